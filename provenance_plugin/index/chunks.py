"""Rows in the journal's order, before sorting.py makes series of them."""

from typing import NamedTuple

import numpy as np

from provenance_plugin.index.rows import Ints, Rows


class Chunk(NamedTuple):
    """Beside the small kinds, which have `owner`, it holds "operations" and "addresses"."""

    rows: dict[str, Rows]
    keys: list[bytes]  # for the rows of that kind


Mark = dict[str, int]  # how many rows of each kind there were


class Chunks:
    """One thread appends. Any may read up to a mark, since what is there never changes."""

    def __init__(self) -> None:
        self.mark: Mark = {}
        self._columns: dict[str, dict[str, Ints]] = {}
        self._keys: list[bytes] = []

    @property
    def size(self) -> int:
        return sum(self.mark.values())

    def append(self, chunk: Chunk) -> None:
        mark = dict(self.mark)
        for kind, rows in chunk.rows.items():
            start, own = mark.get(kind, 0), self._columns.setdefault(kind, {})
            end = mark[kind] = start + len(rows)
            for name, values in rows.columns.items():
                if name not in own or len(own[name]) < end:
                    larger = np.empty(4 * end, np.int64)  # what is not written to takes no memory
                    larger[:start] = own[name][:start] if start else ()
                    own[name] = larger
                own[name][start:end] = values
        self._keys += chunk.keys
        self.mark = mark

    def between(self, first: Mark, end: Mark) -> Chunk:
        spans = {kind: slice(first.get(kind, 0), end[kind]) for kind in end}
        rows = {
            kind: Rows(**{name: column[span] for name, column in self._columns[kind].items()})
            for kind, span in spans.items()
            if span.start < span.stop
        }
        return Chunk(rows, self._keys[spans.get("keys", slice(0))])

    def whole(self) -> Chunk:
        return self.between({}, self.mark)
