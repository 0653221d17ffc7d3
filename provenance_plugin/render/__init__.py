"""Answers as text for a terminal, and in other tools' formats. Each keeps every caveat."""
