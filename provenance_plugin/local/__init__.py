"""Real services on loopback, for the demo, the tests and trying things out."""
