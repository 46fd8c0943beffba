"""The HTTP API: a fleet's jobs, for callers who hold a token and are otherwise not trusted."""
