"""What provenance costs, and how fast it answers. Run `python -m benchmarks.cost --help`."""
