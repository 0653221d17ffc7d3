"""All of the index's rows at one moment: its parts, and the tail that is in no part yet."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from provenance_plugin.index.chunks import Chunks, Mark
from provenance_plugin.index.columns import COLUMNS, SeriesName
from provenance_plugin.index.pages import Page
from provenance_plugin.index.parts import Pages, Part, Pieces, by_series
from provenance_plugin.index.rows import Ints, is_sorted
from provenance_plugin.index.series import NO_PIECES, PART, RANK, Series
from provenance_plugin.index.sorting import table_of

_LARGEST_JOINED = 200_000  # rows. A query may have to wait while so many are sorted


class Unsorted:
    """A stretch of the tail. Each kind is sorted only when a query first needs it."""

    def __init__(self, chunks: Chunks, first: Mark) -> None:
        self._chunks, self.first, self.end = chunks, first, chunks.mark
        self.size = chunks.size - sum(first.values())
        self.pages: dict[str, list[Page]] = {}
        self._pieces: dict[SeriesName, Ints] = {}
        self._lock = threading.Lock()

    def pieces(self, name: SeriesName) -> Ints | None:
        if (kind := name[0]) not in self.pages:
            with self._lock:
                if kind not in self.pages:
                    if table := table_of(self._chunks.between(self.first, self.end), kind):
                        self._pieces |= by_series(kind, table.pieces, 0, 0)
                    self.pages[kind] = list(table.pages()) if table else []
        return self._pieces.get(name)


@dataclass(frozen=True)
class Contents:
    pages: Pages
    parts: Mapping[int, Part] = field(default_factory=dict)
    pieces: Mapping[SeriesName, Ints] = field(default_factory=dict)
    tail: tuple[Unsorted, ...] = ()
    _series: dict[SeriesName, Series] = field(default_factory=dict, init=False)

    def series(self, name: SeriesName) -> Series:
        if (series := self._series.get(name)) is None:
            found = [self.pieces.get(name, NO_PIECES)]
            for at, unsorted in enumerate(self.tail):
                if (pieces := unsorted.pieces(name)) is not None:
                    found.append(pieces.copy())
                    found[-1][PART] = ~at
            pieces = np.concatenate(found, axis=1) if len(found) > 1 else found[0]
            read = partial(_read, self.pages, self.parts, self.tail, name[0])
            series = self._series[name] = Series(COLUMNS[name[0]], pieces, read)
        return series

    def with_tail(self, chunks: Chunks) -> "Contents":
        """Stretches of like size are joined, which keeps their number down."""
        tail = list(self.tail)
        if not (new := Unsorted(chunks, tail[-1].end if tail else {})).size:
            return self
        while tail and (tail[-1].size <= 3 * new.size or not tail[-1].pages):
            if tail[-1].size + new.size > _LARGEST_JOINED:
                break
            new = Unsorted(chunks, tail.pop().first)
        return replace(self, tail=(*tail, new))

    def with_parts(
        self, added: Iterable[tuple[Part, Pieces]], removed: Collection[int] = ()
    ) -> "Contents":
        parts = {number: part for number, part in self.parts.items() if number not in removed}
        pieces, new = dict(self.pieces), defaultdict(list)
        if removed:
            is_removed = np.zeros(max(self.parts) + 1, bool)
            is_removed[list(removed)] = True
            for name, own in self.pieces.items():
                if (is_gone := is_removed[own[PART]]).all():
                    del pieces[name]
                elif is_gone.any():
                    pieces[name] = np.ascontiguousarray(own[:, ~is_gone])
        for part, by_kind in added:
            parts[part.id] = part
            for kind, table in by_kind.items():
                for name, own in by_series(kind, table, part.id, part.rank).items():
                    new[name].append(own)
        for name, more in new.items():
            own = np.concatenate([pieces.get(name, NO_PIECES), *more], axis=1)
            if not is_sorted(own[RANK]):
                own = own.take(np.argsort(own[RANK], kind="stable"), axis=1)
            pieces[name] = own
        return replace(self, parts=parts, pieces=pieces)


def _read(
    pages: Pages,
    parts: Mapping[int, Part],
    tail: tuple[Unsorted, ...],
    kind: str,
    wanted: list[tuple[int, int]],
) -> Iterator[Page]:
    """Not a method, since a cycle would keep a retired part's pages until it was collected."""
    found = [(parts[n] if n >= 0 else tail[~n].pages[kind][page], page) for n, page in wanted]
    return pages.read(kind, found)
