"""Remembers the records that a selector's leading predicates reject, whatever the output.

A query may apply `where(p).last(n)` for thousands of outputs. Where matches are rare, each would
otherwise walk the same long stretches between them.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import TypeVar

from provenance_plugin.rules.language.evaluate import Item
from provenance_plugin.rules.language.predicate import Undecidable
from provenance_plugin.rules.language.selectors import Chain, Selector, Where

_Row = TypeVar("_Row", bound=tuple[int, ...])


class Sieve:
    def __init__(self, selector: Selector) -> None:
        parts = selector.parts if isinstance(selector, Chain) else (selector,)
        leading = takewhile(lambda part: isinstance(part, Where), parts)
        self.tests = [part.predicate.test for part in leading if isinstance(part, Where)]
        self._rejected: set[tuple[int, ...]] = set()
        self._passed: set[tuple[int, ...]] = set()

    def judge(self, row: tuple[int, ...], items: Sequence[Item]) -> None:
        if row in self._passed:
            return
        try:
            passes = any(all(test(item.readable()) for test in self.tests) for item in items)
        except Undecidable:
            passes = True
        (self._passed if passes else self._rejected).add(row)

    def sifted(self, rows: list[_Row]) -> list[_Row]:
        return [row for row in rows if row not in self._rejected]
