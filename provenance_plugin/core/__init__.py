"""Formats and algorithms. Nothing here does I/O or imports Faust or Kafka."""
