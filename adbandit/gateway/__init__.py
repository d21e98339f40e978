"""`adbandit serve`: decisions and feedback over HTTP. It is a client of the topics, like any."""
