"""Folding and fitting each campaign once, in a process that answers nothing."""
