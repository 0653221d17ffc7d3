"""`faust-provenance demo`: one module for each example, on a shared stage."""
