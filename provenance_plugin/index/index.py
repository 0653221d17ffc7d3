"""Writes the index. One thread calls it; any number read the views that it publishes.

Each commit is one atomic write that includes the journal position, so a crash loses nothing and
repeats nothing. Keys in the store begin with a letter: v the format, j the progress, n a name,
r a run, t its topology, k a batch's table keys, s a segment, g a retired one, p a page.
"""

import json
import re
import struct
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index import ingest
from provenance_plugin.index.catalog import Catalog, Progress, Run
from provenance_plugin.index.pages import Pages, Store, paginate
from provenance_plugin.index.rows import Rows
from provenance_plugin.index.series import Segment, Series, SeriesName
from provenance_plugin.index.view import COLUMNS, View, keys_key, pack_keys

INDEX_VERSION = 1

_RUN_NAME = re.compile(rb"[0-9a-f]{11}")


def _key(letter: bytes, number: int) -> bytes:
    return struct.pack(">cQ", letter, number)


class Index:
    def __init__(self, store: Store, journal_id: str = "") -> None:
        self._store = store
        self._pages = Pages(store)
        self._catalog = Catalog()
        self._progress = Progress(journal_id)
        self._runs: dict[int, Run] = {}
        self._series: dict[SeriesName, Series] = {}
        self._changes: dict[bytes, bytes | None] = {}
        self._changed_runs: set[int] = set()
        # Keys of retired segments that no view can reach any more.
        self._unreachable: deque[list[bytes]] = deque()
        self._load()
        self._saved_names = [len(names.names) for names, _ in self._catalog.tables()]
        self._commit()

    def add(self, records: Iterable[Record]) -> list[FormatError]:
        """Indexes journal records, and returns what was wrong with those that it skipped."""
        new_rows: dict[SeriesName, list[Rows]] = defaultdict(list)
        errors = []
        for record in records:
            self._progress.positions[record.partition] = record.offset + 1
            try:
                self._add_batch(record, new_rows)
            except FormatError as error:
                errors.append(error)
                self._progress.skipped += 1
                if record.key and _RUN_NAME.fullmatch(record.key):
                    self._progress.unreadable[record.key.decode()] = [*record[1:3]]
        for name, parts in new_rows.items():
            self._append(name, parts)
        self._commit()
        return errors

    def expire(self, starts: Mapping[int, int]) -> None:
        """Drops what the journal no longer holds, given where each partition now starts."""
        self._progress.starts.update(starts)
        self._progress.unreadable = {
            name: at
            for name, at in self._progress.unreadable.items()
            if at[1] >= starts.get(at[0], 0)
        }
        for run in list(self._runs.values()):
            self._expire_run(run, starts.get(run.journal_partition, 0))
        for name, series in list(self._series.items()):
            kept = []
            for segment in series.segments:
                if all(last < starts.get(p, 0) for p, last in segment.positions.items()):
                    self._retire(segment)
                else:
                    kept.append(segment)
            if not kept:
                del self._series[name]
            elif len(kept) < len(series.segments):
                self._series[name] = replace(series, segments=tuple(kept))
        self._commit()

    def _add_batch(self, record: Record, new_rows: dict[SeriesName, list[Rows]]) -> None:
        header, columns = journal.decode(record.value or b"")
        topology = None if header.topology is None else Topology.from_json(header.topology)
        known = self._runs.get(header.run)
        if known and header.number < known.next_number:
            self._progress.duplicates += 1
            return
        if known and header.first < known.next_seq:
            raise FormatError("A journal batch overlaps the one before it.")
        if known is None:
            run = self._runs[header.run] = Run(
                header.run, header.app, header.time_ms, record.partition
            )
            self._changed_runs.add(run.id)
            lost = header.shed or journal.run_name(run.id) in self._progress.unreadable
            if self._progress.starts.get(record.partition) and not lost:
                run.floor = run.next_seq = header.first
                run.next_number = header.number
        run = self._changeable(header.run)
        run.journal_partition, run.position = record.partition, record.offset
        count = columns.ops.shape[1]
        ingest.advance(run, header, count)
        if topology and topology != run.topology:
            run.topology = topology
            ingest.learn_topics(self._catalog, topology)
            self._changes[_key(b"t", run.id)] = json.dumps(header.topology).encode()
        if count or columns.acks.size:
            for name, rows in ingest.Sorter(self._catalog, run, header, columns).rows():
                new_rows[name].append(rows)
        if count:
            self._progress.steps += int((columns.ops[0] & ops.KIND == ops.BEGIN).sum())
            batch = Rows.of(
                first=header.first,
                position=record.offset,
                time_ms=header.time_ms,
                appended_ms=record.timestamp_ms,
            )
            new_rows["batches", run.id, 0].append(batch)
        if columns.keys:
            self._changes[keys_key(run.id, header.first)] = pack_keys(columns.keys)

    def _changeable(self, number: int) -> Run:
        if number not in self._changed_runs:
            self._changed_runs.add(number)
            self._runs[number] = self._runs[number].copy()
        return self._runs[number]

    def _expire_run(self, run: Run, start: int) -> None:
        batches = self.view.series("batches", run.id)
        oldest = batches.first_from(start)
        floor = int(oldest.first[0]) if len(oldest) else run.next_seq
        expired = batches.between(run.floor, floor - 1).first.tolist() if floor > run.floor else []
        self._changes.update(dict.fromkeys(keys_key(run.id, first) for first in expired))
        if run.position < start:
            del self._runs[run.id]
            self._changes[_key(b"r", run.id)] = self._changes[_key(b"t", run.id)] = None
        elif expired:
            run = self._changeable(run.id)
            run.floor = floor
            run.holes = [hole for hole in run.holes if hole.end >= floor]
            run.events = ingest.events_in_force(run.events, floor)

    def _append(self, name: SeriesName, parts: list[Rows]) -> None:
        series = self._series.get(name) or Series(COLUMNS[name[0]], self._pages)
        split = len(series.segments) - series.mergeable(sum(map(len, parts)))
        kept, merged = series.segments[:split], series.segments[split:]
        if merged:
            parts = [replace(series, segments=merged).between(), *parts]
        rows = Rows.join(parts).sorted_by(series.columns[0])
        pages, fences = paginate(rows)
        positions = {p: end - 1 for p, end in self._progress.positions.items()}
        segment = Segment(self._progress.next_segment, name, len(rows), positions, fences)
        self._progress.next_segment += 1
        self._changes.update(zip(segment.page_keys(), pages, strict=True))
        self._changes[_key(b"s", segment.id)] = segment.to_bytes()
        for old in merged:
            self._retire(old)
        self._series[name] = replace(series, segments=(*kept, segment))

    def _retire(self, segment: Segment) -> None:
        """Its pages stay until the last query that can see them has ended."""
        self._changes[_key(b"s", segment.id)] = None
        self._changes[_key(b"g", segment.id)] = segment.to_bytes()
        keys = [_key(b"g", segment.id), *segment.page_keys()]
        weakref.finalize(segment, self._unreachable.append, keys)

    def _commit(self) -> None:
        changes = self._changes
        while self._unreachable:
            changes.update(dict.fromkeys(self._unreachable.popleft()))
        for number in self._changed_runs:
            changes[_key(b"r", number)] = json.dumps(self._runs[number].to_json()).encode()
        for table, (names, _) in enumerate(self._catalog.tables()):
            count = len(names.names)
            for number in range(self._saved_names[table], count):
                changes[struct.pack(">cBQ", b"n", table, number)] = json.dumps(
                    names[number]
                ).encode()
            self._saved_names[table] = count
        changes[b"j"] = json.dumps(vars(self._progress)).encode()
        self._store.write(changes)
        self._changes, self._changed_runs = {}, set()
        self.view = View(
            self._catalog, self._progress.copy(), dict(self._runs), dict(self._series), self._pages
        )

    def _load(self) -> None:
        store = self._store
        version, progress = store.get(b"v"), store.get(b"j")
        if version is None and progress is None:
            self._changes[b"v"] = str(INDEX_VERSION).encode()
            return
        if version != str(INDEX_VERSION).encode():
            raise FormatError(f"The index has format {version!r}, not {INDEX_VERSION}.")
        try:
            self._progress = Progress.from_json(json.loads(progress or b""))
            for table, (names, restore) in enumerate(self._catalog.tables()):
                for _, data in store.items(b"n" + bytes([table])):
                    names.id(restore(json.loads(data)))
            for _, data in store.items(b"r"):
                run = Run.from_json(json.loads(data))
                if topology := store.get(_key(b"t", run.id)):
                    run.topology = Topology.from_json(json.loads(topology))
                self._runs[run.id] = run
            segments = defaultdict(list)
            for _, data in store.items(b"s"):
                segment = Segment.from_bytes(data)
                segments[segment.name].append(segment)
            for name, found in segments.items():
                self._series[name] = Series(COLUMNS[name[0]], self._pages, tuple(found))
            for key, data in store.items(b"g"):
                self._unreachable.append([key, *Segment.from_bytes(data).page_keys()])
        except (ValueError, TypeError, LookupError) as error:
            raise FormatError(f"The index is damaged: {error!r}.") from error
