"""Declared dependencies: the rule language, elements, and rules applied to the index. No I/O."""
