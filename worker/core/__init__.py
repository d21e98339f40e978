"""The model, the counting rules, the tally and the sampler. Nothing here does I/O."""
