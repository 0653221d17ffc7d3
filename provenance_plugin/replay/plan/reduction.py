"""Delta debugging: takes from a sufficient list whatever it can do without."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


def reductions(
    items: Sequence[_Item], suffices: Callable[[Sequence[_Item]], bool]
) -> Iterator[Sequence[_Item]]:
    """Ever shorter lists that suffice. When it ends, no one item of the last can be left out.

    It tries to remove chunks of halving size, from the front, so earlier items go first.
    """
    failed: set[tuple[_Item, ...]] = set()
    size = max(len(items) // 2, 1)
    while items:
        at, before = 0, len(items)
        while at < len(items):
            rest = (*items[:at], *items[at + size :])
            if rest not in failed and suffices(rest):
                yield (items := rest)
            else:
                failed.add(rest)
                at += size
        # With one item gone, another that was needed may no longer be.
        if size == 1 and len(items) == before:
            return
        size = max(min(size, len(items)) // 2, 1)
