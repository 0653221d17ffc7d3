"""Makes a part of journal records. The same records and cursors always give the same rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from provenance_plugin.archive import files
from provenance_plugin.archive.manifest import Manifest
from provenance_plugin.archive.names import stable_catalog
from provenance_plugin.formats.records import Record
from provenance_plugin.index.chunks import Chunks
from provenance_plugin.index.columns import COLUMNS
from provenance_plugin.index.index import PART_MS, PART_ROWS
from provenance_plugin.index.ingest import ingest, sends_in
from provenance_plugin.index.intake import Cursor, Intake
from provenance_plugin.index.sorting import table_of
from provenance_plugin.index.summaries import Digest

_CURSOR_MS = 86_400_000  # a run that is silent for longer will not repeat its last batch


class Draft:
    def __init__(self, first: int, cursors: Mapping[str, list[Any]]) -> None:
        self.first = self.end = first
        self.start: int | None = None
        self._cursors = {
            int(run): Cursor._make([*fields, {int(step): port for step, port in ports.items()}])
            for run, (*fields, ports) in cursors.items()
        }
        self._catalog, self._digest = stable_catalog(), Digest()
        self._chunks = Chunks()
        self._pieces: dict[str, list[list[int]]] = {}
        self._files: dict[str, list[Any]] = {}
        self._rows = 0

    @property
    def is_full(self) -> bool:
        begun_ms = min(self._digest.begun_ms.values(), default=self._digest.ended_ms)
        return self._rows >= PART_ROWS or self._digest.ended_ms - begun_ms >= PART_MS

    def add(self, records: Iterable[Record], *, until_full: bool = True) -> None:
        """`end` then says how many it took."""
        waiting = iter(records := list(records))
        if records and self.start is None:
            self.start = records[0].offset
        while not (until_full and self.is_full):
            if not (intake := Intake(waiting, self._cursors.get, self._digest)).count:
                return
            self._chunks.append(ingest(self._catalog, intake, self._digest))
            self._cursors |= intake.cursors
            self._rows = self._chunks.size
            (self.end,) = self._digest.ends.values()

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Each file's name and content. Nothing may be added afterwards."""
        chunk, self._chunks = self._chunks.whole(), Chunks()
        self._digest.sends = sends_in(chunk)
        for kind in COLUMNS:
            if table := table_of(chunk, kind):
                data, info = files.table_file(kind, table)
                self._pieces[kind], self._files[kind] = table.pieces.tolist(), list(info)
                yield f"{kind}.parquet", data
        yield "names.parquet", files.names_file(self._catalog)

    def manifest(self, now_ms: int) -> Manifest:
        """After `files`."""
        recent_ms = self._digest.ended_ms - _CURSOR_MS
        return Manifest(
            first=self.first,
            end=self.end,
            start=self.start or 0,
            written_ms=now_ms,
            rows=self._rows,
            names=[names.names for names, _ in self._catalog.tables()],
            digest=self._digest.to_json(),
            cursors={str(r): [*c] for r, c in self._cursors.items() if c.appended_ms >= recent_ms},
            pieces=self._pieces,
            files=self._files,
        )
