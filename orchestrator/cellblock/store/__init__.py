"""Owner-only folders that hold each job's sources, logs, artifacts and result."""
