"""How well a review finds seeded bugs. Run `python -m benchmarks.quality --help`."""
