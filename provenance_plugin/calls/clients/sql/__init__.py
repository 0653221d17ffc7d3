"""What the adapters for SQL databases share."""
