"""Follows causes through the index, backwards and forwards, a whole frontier at a time."""
