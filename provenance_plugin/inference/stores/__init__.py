"""Where a chain's stored views are read from: topics or CSV files."""
