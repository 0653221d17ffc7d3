"""Rules and bindings applied to the index: the `declared` edges of an answer, and its elements."""
