"""`faust-provenance demo`: one module for each example, and the runner that they share."""
