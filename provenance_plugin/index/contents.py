"""All of the index's rows at one moment: its parts, and the tail that is in no part yet."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from provenance_plugin.index.chunks import Chunks, Mark
from provenance_plugin.index.columns import COLUMNS, SeriesName
from provenance_plugin.index.pages import Page
from provenance_plugin.index.parts import Pages, Part, Pieces, by_series
from provenance_plugin.index.rows import NEVER, NO_INTS, Ints, among, ints
from provenance_plugin.index.series import NO_PIECES, PAGE, PART, RANK, Series, in_order
from provenance_plugin.index.sorting import table_of

_LARGEST_JOINED = 200_000  # rows. A query may have to wait while so many are sorted

_BySeries = Mapping[SeriesName, Ints]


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
                        self._pieces |= by_series(kind, [(table.pieces, 0, 0)])
                    self.pages[kind] = list(table.pages()) if table else []
        return self._pieces.get(name)


@dataclass(frozen=True)
class Contents:
    pages: Pages
    parts: Mapping[int, Part] = field(default_factory=dict)
    supports: Mapping[int, Part] = field(default_factory=dict)  # the supporting ones, by rank
    pieces: _BySeries = field(default_factory=dict)  # but for those that directories have
    outlines: _BySeries = field(default_factory=dict)
    # The directories that have lost some of their parts, so that their outlines say too much.
    outdated: Ints = field(default_factory=lambda: NO_INTS)
    tail: tuple[Unsorted, ...] = ()
    _series: dict[SeriesName, Series] = field(default_factory=dict, init=False)

    def series(self, name: SeriesName) -> Series:
        if (series := self._series.get(name)) is None:
            found = [self.pieces.get(name, NO_PIECES)]
            for at, unsorted in enumerate(self.tail):
                if (pieces := unsorted.pieces(name)) is not None:
                    found.append(pieces.copy())
                    found[-1][PART], found[-1][RANK] = ~at, NEVER + at
            series = Series(
                COLUMNS[name[0]],
                np.concatenate(found, axis=1) if len(found) > 1 else found[0],
                partial(_read, self.pages, self.parts, self.tail, name[0]),
                self.outlines.get(name, NO_PIECES),
                partial(_listed, self.pages, self.parts),
            )
            if series.outline.size:
                series = series.opened(among(series.outline[PART], self.outdated))
            self._series[name] = series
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
        """A part that is both removed and added gets other pieces."""
        added = list(added)
        parts = {number: part for number, part in self.parts.items() if number not in removed}
        parts |= {part.id: part for part, _ in added}
        supports = {part.rank: part for part in parts.values() if not part.ends}
        needed = Counter(rank for part in parts.values() for rank in part.needs)
        return replace(
            self,
            parts=parts,
            supports=supports,
            pieces=_changed(self.pieces, [each for each in added if not each[0].lists], removed),
            outlines=_changed(self.outlines, [each for each in added if each[0].lists], removed),
            outdated=ints(part.id for part in supports.values() if needed[part.rank] < part.lists),
        )


def _changed(
    known: _BySeries, added: list[tuple[Part, Pieces]], removed: Collection[int]
) -> _BySeries:
    pieces, numbers, new = dict(known), ints(removed), defaultdict(list)
    for name, own in known.items() if removed else ():
        if (is_gone := among(own[PART], numbers)).all():
            del pieces[name]
        elif is_gone.any():
            pieces[name] = own.compress(~is_gone, axis=1)
    for part, by_kind in added:
        for kind, table in by_kind.items():
            new[kind].append((table, part.id, part.rank))
    for kind, tables in new.items():
        for name, more in by_series(kind, tables).items():
            pieces[name] = in_order(pieces.get(name, NO_PIECES), more)
    return pieces


# These are not methods, since a cycle would keep a retired part's pages until it was collected.


def _read(
    pages: Pages,
    parts: Mapping[int, Part],
    tail: tuple[Unsorted, ...],
    kind: str,
    wanted: list[tuple[int, int]],
) -> Iterator[Page]:
    found = [(parts[n] if n >= 0 else tail[~n].pages[kind][page], page) for n, page in wanted]
    return pages.read(kind, found)


def _listed(pages: Pages, parts: Mapping[int, Part], outline: Ints) -> Ints:
    numbers, starts, stops, directories = outline[PAGE:RANK].tolist()
    read = pages.read("pieces", [(parts[d], n) for d, n in zip(directories, numbers, strict=True)])
    found = [page.table[:, a:b].copy() for page, a, b in zip(read, starts, stops, strict=True)]
    pieces = np.concatenate(found, axis=1)
    return pieces[:, np.fromiter(map(parts.__contains__, pieces[PART].tolist()), bool)]
