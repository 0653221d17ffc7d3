"""Thin adapters over aiokafka."""
