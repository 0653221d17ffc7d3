"""A dict's items and values, which say what they hand out at the moment that they do.

A loop that stops early then pays for the items that it took, and not for the whole dict.
"""

from collections.abc import Callable, ItemsView, Iterator, ValuesView
from operator import itemgetter
from typing import Any

Lend = Callable[[Any, Any], None]  # takes a key and its value


class _Lending:
    def __init__(self, items: Any, lend: Lend) -> None:
        self._items, self._lend = items, lend

    def __len__(self) -> int:
        return len(self._items)

    @property
    def mapping(self) -> Any:
        for key, value in self._items:
            self._lend(key, value)
        return self._items.mapping

    def _lent(self, item: tuple[Any, Any]) -> tuple[Any, Any]:
        self._lend(*item)
        return item


class LentItems(_Lending, ItemsView[Any, Any]):
    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return map(self._lent, self._items)

    def __reversed__(self) -> Iterator[tuple[Any, Any]]:
        return map(self._lent, reversed(self._items))

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __repr__(self) -> str:
        return repr(self._items)


class LentValues(_Lending, ValuesView[Any]):
    def __iter__(self) -> Iterator[Any]:
        return map(itemgetter(1), map(self._lent, self._items))

    def __reversed__(self) -> Iterator[Any]:
        return map(itemgetter(1), map(self._lent, reversed(self._items)))

    def __contains__(self, value: object) -> bool:
        return value in map(itemgetter(1), self._items)

    def __repr__(self) -> str:
        return f"dict_values({[value for _, value in self._items]!r})"
