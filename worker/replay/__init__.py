"""One replay of the topics, shared by `audit`, `rebuild` and the catch-up after a failover."""
