"""Campaigns as people type, file and read them."""
