"""Parts: the rows of one stretch of the journal, which never change, and where their pages are."""

import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from provenance_plugin.errors import FormatError
from provenance_plugin.index import pages
from provenance_plugin.index.catalog import numbered
from provenance_plugin.index.columns import COLUMNS, SeriesName
from provenance_plugin.index.pages import Page, Store
from provenance_plugin.index.rows import Ints, firsts
from provenance_plugin.lru import LruCache

PAGE = b"q"  # what pages' keys begin with

_CACHE_BYTES = 48 << 20
_MOST_KEPT = 300  # a larger read would only push out the pages that small queries keep warm
_AT_ONCE = 128  # pages, of those that the archive has

Pieces = Mapping[str, Ints]  # by kind, as `Table.pieces` gives them


@dataclass(eq=False)
class Part:
    """One with no `ends` is a supporting part: it stays for as long as another needs it."""

    id: int
    rank: int  # its place among the parts, which passes to any that replaces it
    ends: dict[int, int]  # it has nothing from these offsets on, by journal partition
    begun_ms: int  # append times
    ended_ms: int
    pages: dict[str, int]  # how many the local store has, by kind
    size: int = 0  # of those
    archived: dict[str, Any] | None = None  # what the archive needs to find its pages
    needs: list[int] = field(default_factory=list)  # the ranks of supporting parts
    lists: int = 0  # for a directory: how many parts' pieces

    def page_keys(self) -> list[bytes]:
        return [page_key(self.id, kind, n) for kind in self.pages for n in range(self.pages[kind])]

    def to_bytes(self, pieces: Pieces) -> bytes:
        counts = {kind: each.shape[1] for kind, each in pieces.items()}
        arrays = (each.astype("<i8").tobytes() for each in pieces.values())
        data = b"".join([json.dumps([vars(self), counts]).encode(), b"\n", *arrays])
        return zlib.compress(data, 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> tuple["Part", Pieces]:
        head, _, rest = zlib.decompress(data).partition(b"\n")
        fields, counts = json.loads(head)
        numbers, pieces = np.frombuffer(rest, "<i8").astype(np.int64, copy=False), {}
        for kind, count in counts.items():
            pieces[kind], numbers = numbers[: 9 * count].reshape(9, count), numbers[9 * count :]
        return cls(**fields | {"ends": numbered(fields["ends"])}), pieces


def page_key(part: int, kind: str, page: int) -> bytes:
    return struct.pack(">cQ", PAGE, part) + kind.encode() + struct.pack(">I", page)


def part_of(key: bytes) -> int:
    """Of a page's key, or a part's own."""
    return int.from_bytes(key[1:9])


def by_series(kind: str, tables: list[tuple[Ints, int, int]]) -> dict[SeriesName, Ints]:
    """Tables' pieces, each given with its part and its rank, as `Series` has them."""
    pieces = np.concatenate([table for table, *_ in tables], axis=1)
    whose = np.repeat([part for _, *part in tables], [each[0].shape[1] for each in tables], axis=0)
    own = np.concatenate([pieces, whose.T]).take(np.lexsort(pieces[1::-1]), axis=1)
    starts = np.flatnonzero(firsts(own[0]) | firsts(own[1]))
    ends = [*starts[1:].tolist(), own.shape[1]]
    return {
        (kind, owner, other): own[2:, start:end]
        for owner, other, start, end in zip(
            *own[:2, starts].tolist(), starts.tolist(), ends, strict=True
        )
    }


class Remote(Protocol):
    def pages(
        self, kind: str, wanted: Mapping[Part, list[int]]
    ) -> Iterator[tuple[Part, int, Page]]:
        """These pages of archived parts."""


class Pages:
    """Reads parts' pages, and keeps the latest few. Safe across threads."""

    def __init__(self, store: Store) -> None:
        self.remote: Remote | None = None
        self._store = store
        self._cache: LruCache[tuple[int, str, int], Page] = LruCache(_CACHE_BYTES)

    def read(self, kind: str, wanted: list[tuple[Part | Page, int]]) -> Iterator[Page]:
        """A page that is at hand stands for itself."""
        is_kept = len(wanted) <= _MOST_KEPT
        fetched: dict[tuple[int, str, int], Page] = {}
        for at, (part, number) in enumerate(wanted):
            if isinstance(part, Page):
                yield part
                continue
            if (page := self._cache.get(name := (part.id, kind, number))) is None:
                if part.archived and name not in fetched:
                    fetched = self._fetch(kind, wanted[at : at + _AT_ONCE])
                page = fetched[name] if part.archived else self._stored(*name)
                if is_kept:
                    self._cache.put(name, page, page.size)
            yield page

    def _stored(self, part: int, kind: str, number: int) -> Page:
        data = self._store.get(page_key(part, kind, number))
        if data is None or len((page := pages.decode(kind, data)).table) != len(COLUMNS[kind]):
            raise FormatError("A page of the index is missing.")
        return page

    def _fetch(
        self, kind: str, wanted: list[tuple[Part | Page, int]]
    ) -> dict[tuple[int, str, int], Page]:
        if self.remote is None:
            raise FormatError("The index follows an archive, and the service was given none.")
        missing = defaultdict(list)
        for at, (part, number) in enumerate(wanted):
            if isinstance(part, Page) or not part.archived:
                continue
            if not at or self._cache.get((part.id, kind, number)) is None:
                missing[part].append(number)
        return {(p.id, kind, n): page for p, n, page in self.remote.pages(kind, missing)}
