"""`adbandit check`, which writes nothing."""
