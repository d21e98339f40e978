"""The worker's main thread: poll, apply, publish, commit. Any step may be repeated."""
