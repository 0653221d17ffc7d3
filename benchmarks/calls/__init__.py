"""What following calls costs a worker."""
