"""Calls in a trace: naming them, and going on through the stores that captured steps share."""
