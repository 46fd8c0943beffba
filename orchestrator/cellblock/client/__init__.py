"""How programs reach a fleet: directly through Redis and the store, or through its HTTP API."""
