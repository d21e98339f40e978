"""What `Bandit` has in place of topics and Redis."""
