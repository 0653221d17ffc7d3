"""Inference on real data: chain files, and the topics or CSV files that hold a chain's ends."""
