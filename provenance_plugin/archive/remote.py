"""Reads archived parts' pages for the index: a row group at a time, and many at once."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from provenance_plugin.archive import files
from provenance_plugin.archive.bucket import Bucket, MissingObjectError
from provenance_plugin.archive.cache import DiskCache
from provenance_plugin.archive.checkpoints import Slot
from provenance_plugin.archive.files import GROUP_PAGES, FileInfo
from provenance_plugin.archive.manifest import Chain, DamagedError
from provenance_plugin.archive.names import Translation
from provenance_plugin.errors import ArchiveError, FormatError
from provenance_plugin.index.columns import COLUMNS, NAMED
from provenance_plugin.index.pages import Page, decode
from provenance_plugin.index.parts import Part

_T = TypeVar("_T")
_PARTS_AT_ONCE = 8  # a parsed footer takes half a megabyte


class Place(NamedTuple):
    """Where a part is in the archive. `Part.archived` has these fields."""

    journal_id: str
    partition: int
    first: int
    end: int
    start: int
    manifest: str
    size: int  # the manifest's
    files: dict[str, list[Any]] | list[Any]  # or the `Slot` in which a directory has them
    rows: int = 0

    @property
    def chain(self) -> Chain:
        return Chain(self.journal_id, self.partition)

    @classmethod
    def of(cls, part: Part) -> "Place":
        return cls(**part.archived or {})


class RemotePages:
    def __init__(
        self,
        bucket: Bucket,
        cache: DiskCache,
        names: Translation,
        threads: ThreadPoolExecutor,
        on_damage: Callable[[Place], None],
    ) -> None:
        self._bucket, self._cache, self._names = bucket, cache, names
        self._threads, self._on_damage = threads, on_damage

    def pages(
        self, kind: str, wanted: Mapping[Part, list[int]]
    ) -> Iterator[tuple[Part, int, Page]]:
        if kind == "pieces":
            names = [(part, number) for part, numbers in wanted.items() for number in numbers]
            yield from self._threads.map(self._directory_page, names)
            return
        waiting = iter(wanted.items())
        while some := dict(islice(waiting, _PARTS_AT_ONCE)):
            yield from self._pages(kind, some)

    def _directory_page(self, name: tuple[Part, int]) -> tuple[Part, int, Page]:
        place, number = name[0].archived or {}, name[1]
        slot = Slot(place["name"], *place["bounds"][number : number + 2])
        return *name, decode("pieces", self._in_directory(slot))

    def _in_directory(self, slot: Slot) -> bytes:
        def inflate(data: bytes) -> bytes:
            try:
                return zlib.decompress(data)
            except zlib.error as error:
                raise DamagedError("It fails its checksum.") from error

        try:
            return self._cached(*slot, inflate)
        except (DamagedError, MissingObjectError) as error:
            raise FormatError(f"{self._bucket.url}/{slot.name} is missing or damaged.") from error

    def _pages(
        self, kind: str, wanted: Mapping[Part, list[int]]
    ) -> Iterator[tuple[Part, int, Page]]:
        groups: dict[tuple[Part, int], set[int]] = {}
        for part, numbers in wanted.items():
            for number in numbers:
                groups.setdefault((part, number // GROUP_PAGES), set()).add(number)
        spread = map if len(groups) == 1 else self._threads.map
        footers = dict(zip(wanted, spread(partial(self._footer, kind), wanted), strict=True))

        def read(name: tuple[Part, int]) -> list[tuple[Part, int, Page]]:
            pages = self._group(kind, *name, *footers[name[0]])
            return [(name[0], n, self._own(kind, pages[n % GROUP_PAGES])) for n in groups[name]]

        for found in spread(read, groups):
            yield from found

    def _footer(self, kind: str, part: Part) -> tuple[FileInfo, Any]:
        own = Place.of(part).files
        infos = own if isinstance(own, dict) else json.loads(self._in_directory(Slot(*own)))
        info = FileInfo(*infos[kind])
        read = partial(files.read_footer, info=info)
        return info, self._read(kind, part, info.size - info.footer, info.size, read)

    def _group(self, kind: str, part: Part, group: int, info: FileInfo, footer: Any) -> list[Page]:
        read = partial(files.read_group, kind, info, footer, group)
        return self._read(kind, part, *files.group_range(footer, group), read)

    def _own(self, kind: str, page: Page) -> Page:
        """With the index's numbers for names, and apart from the rest of its group."""
        table = page.table.copy()
        for name, column in zip(COLUMNS[kind], table, strict=True):
            if name in NAMED or name == "a":
                self._names.apply(column)
        return Page(table, page.keys)

    def _read(self, kind: str, part: Part, start: int, end: int, use: Callable[[bytes], _T]) -> _T:
        place = Place.of(part)
        name = f"{place.chain.rows(place.first, place.end)}/{kind}.parquet"
        try:
            return self._cached(name, start, end, use)
        except (DamagedError, MissingObjectError) as error:
            self._on_damage(place)
            state = "missing" if isinstance(error, MissingObjectError) else "damaged"
            raise ArchiveError(
                f"{self._bucket.url}/{name} is {state}. If the journal still has its records, it "
                f"is being written again, so ask again soon. If not, restore it, or delete "
                f"{place.manifest} to go on with a gap."
            ) from error

    def _cached(self, name: str, start: int, end: int, use: Callable[[bytes], _T]) -> _T:
        if (data := self._cache.get(key := (name, start, end))) is not None:
            with suppress(DamagedError):
                return use(data)
        found = use(data := self._fetch(name, start, end))
        self._cache.put(key, data)
        return found

    def _fetch(self, name: str, start: int, end: int) -> bytes:
        try:
            return self._bucket.get(name, start, end)
        except MissingObjectError:
            raise
        except ArchiveError as error:
            if self._bucket.size(name) < end:
                raise DamagedError("It was cut short.") from error
            raise
