"""Answers and the topology in other tools' formats. Each carries its answer's gaps with it."""
