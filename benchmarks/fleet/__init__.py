"""What a query costs in a large app's history, with no broker. Run `python -m benchmarks.fleet`."""
