"""Writes the index. One thread calls it; any number use the readers that it publishes.

Each commit is one atomic write that includes the journal position, so a crash loses nothing and
repeats nothing. Keys in the store begin with a letter: v the format, j the progress, n a name,
r a run, t its topology, h its assignments and sessions, k a batch's table keys, c a log's coverage,
a the changelog offsets applied of one origin, s a segment, g a retired one, p a page.
"""

import json
import re
import struct
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.journal import Columns, Header
from provenance_plugin.formats.ops import Port
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index import headers, ingest, migration
from provenance_plugin.index.calls import Times
from provenance_plugin.index.catalog import Catalog, Progress, Raised, TableShard
from provenance_plugin.index.columns import COLUMNS, keys_key, pack_keys
from provenance_plugin.index.coverage import Coverage
from provenance_plugin.index.ownership import Generations, generations_of
from provenance_plugin.index.pages import Pages, Store, paginate
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import Rows, distinct
from provenance_plugin.index.runs import Run, TopicPartition
from provenance_plugin.index.series import Segment, Series, SeriesName

INDEX_VERSION = 4

_RUN_NAME = re.compile(rb"[0-9a-f]{11}")

_NewRows = dict[SeriesName, list[Rows]]


def _key(letter: bytes, number: int) -> bytes:
    return struct.pack(">cQ", letter, number)


def _applied_key(app: str, origin: int) -> bytes:
    return _key(b"a", origin) + app.encode(errors="surrogatepass")


class Index:
    def __init__(self, store: Store, journal_id: str = "") -> None:
        self._store = store
        self._pages = Pages(store)
        self._catalog = Catalog()
        self._progress = Progress(journal_id)
        self._runs: dict[int, Run] = {}
        self._generations: dict[str, Generations] = {}
        self._coverage: dict[int, Coverage] = {}
        self._applied: dict[tuple[str, int], dict[TopicPartition, int]] = {}  # by app and origin
        self._series: dict[SeriesName, Series] = {}
        self._changes: dict[bytes, bytes | None] = {}
        # Keys of retired segments that no reader can reach any more.
        self._unreachable: deque[list[bytes]] = deque()
        # What the store has. Ingest copies a thing before it changes it, so identity tells.
        self._saved: dict[bytes, object] = {}
        self._changed_runs: set[int] = set()
        self._load()
        self._saved_names = [len(names.names) for names, _ in self._catalog.tables()]
        self._commit()

    def add(self, records: Iterable[Record]) -> list[FormatError]:
        """Indexes journal records, and returns what was wrong with those that it skipped."""
        new_rows: _NewRows = defaultdict(list)
        errors = []
        for record in records:
            self._progress.positions[record.partition] = record.offset + 1
            self._progress.horizons.setdefault(record.partition, record.timestamp_ms)
            try:
                self._add_batch(record, new_rows)
            except FormatError as error:
                errors.append(error)
                self._progress.skipped += 1
                if record.key and _RUN_NAME.fullmatch(record.key):
                    self._progress.unreadable[record.key.decode()] = [*record[1:3]]
        for name, parts in new_rows.items():
            rows = Rows.join(parts)
            self._append(name, rows)
            if name[0] == "outputs":
                self._coverage[name[1]] = self._covered(name[1]).with_sends(distinct(rows.offset))
        self._commit()
        return errors

    def expire(self, starts: Mapping[int, int]) -> None:
        """Drops what the journal no longer holds, given where each partition now starts."""
        progress = self._progress
        for partition, start in starts.items():
            if start > progress.starts.get(partition, 0):
                progress.horizons.pop(partition, None)
            # A new leader may have expired less than the last, but what was dropped stays so.
            progress.starts[partition] = max(start, progress.starts.get(partition, 0))
        starts = progress.starts
        progress.unreadable = {
            name: at for name, at in progress.unreadable.items() if at[1] >= starts.get(at[0], 0)
        }
        for run in list(self._runs.values()):
            self._expire_run(run, progress.starts.get(run.journal_partition, 0))
        self._generations = generations_of(self._runs.values())
        for app, origin in [
            name for name in self._applied if name[1] and name[1] not in self._runs
        ]:
            # What a forgotten run wrote is as little explained as what has no stamp.
            self._changes[key := _applied_key(app, origin)] = None
            self._saved.pop(key, None)
            for changelog, offset in self._applied.pop((app, origin)).items():
                self._note_applied(app, 0, changelog, offset)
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

    def _add_batch(self, record: Record, new_rows: _NewRows) -> None:
        header, columns = journal.decode(record.value or b"")
        topology = None if header.topology is None else Topology.from_json(header.topology)
        known = self._runs.get(header.run)
        if known and header.number < known.next_number:
            self._progress.duplicates += 1
            return
        if known and header.first < known.next_seq:
            raise FormatError("A journal batch overlaps the one before it.")
        run = self._changeable(header.run) if known else self._new_run(header, record)
        run.journal_partition, run.position = record.partition, record.offset
        count, after_ms, sealed_ms = columns.ops.shape[1], run.after_ms, run.latest_ms
        self._take_header(run, header, count, record.timestamp_ms)
        if topology and topology != run.topology:
            run.topology = topology
            ingest.learn_topics(self._catalog, topology)
            self._changes[_key(b"t", run.id)] = json.dumps(header.topology).encode()
        sorter = ingest.Sorter(self._catalog, run, header, columns)
        if count or columns.acks.size:
            for name, rows in sorter.rows(Times(after_ms, record.timestamp_ms)):
                new_rows[name].append(rows)
        if count:
            self._progress.steps += int((columns.ops[0] & ops.KIND == ops.BEGIN).sum())
            times = {"time_ms": header.time_ms, "appended_ms": record.timestamp_ms}
            batch = Rows.of(first=header.first, position=record.offset, **times)
            new_rows["batches", run.id, 0].append(batch)
            opened_ms = header.evidence.opened_ms or sealed_ms
            beginning = Rows.of(first=header.first, opened_ms=opened_ms, after_ms=after_ms)
            new_rows["beginnings", run.id, 0].append(beginning)
        for event in (event for event in header.events if event["kind"] == "raised"):
            error = self._catalog.errors.id(Raised(*(event[name] for name in Raised._fields)))
            new_rows["raised", run.id, 0].append(Rows.of(step=event["step"], error=error))
        if columns.keys:
            self._changes[keys_key(run.id, header.first)] = pack_keys(columns.keys)
        if run.has_evidence:
            self._take_evidence(run, header, columns, sorter)
        if header.evidence.watermarks:
            number = self._progress.watermarks.get(run.app, 0)
            self._progress.watermarks[run.app] = number + 1
            rows = ingest.watermark_rows(self._catalog, header.evidence.watermarks)
            rows = rows.plus(number=number, run=run.id, after_ms=after_ms, until_ms=run.appended_ms)
            name = "watermarks", self._catalog.apps.id(run.app), 0
            new_rows[name].append(rows.only(*COLUMNS["watermarks"]))

    def _new_run(self, header: Header, record: Record) -> Run:
        run = self._runs[header.run] = Run(header.run, header.app, header.time_ms, record.partition)
        self._changed_runs.add(run.id)
        lost = header.shed or journal.run_name(run.id) in self._progress.unreadable
        if self._progress.starts.get(record.partition) and not lost:
            run.floor = run.next_seq = header.first
            run.next_number = header.number
        return run

    def _take_header(self, run: Run, header: Header, count: int, appended_ms: int) -> None:
        ids = header.topic_ids
        if remade := {topic for topic in ids if run.topic_ids.get(topic, ids[topic]) != ids[topic]}:
            headers.forget_offsets(run, remade)
            self._generations = generations_of(self._runs.values())
        headers.advance(run, header, count, appended_ms)
        for event in header.events:
            known = self._generations.get(run.app, ())
            self._generations[run.app] = headers.take_event(run, known, event, header.time_ms)
        if watermarks := header.evidence.watermarks:
            known = self._generations.get(run.app, ())
            self._generations[run.app] = headers.note_size(run, known, watermarks)
        if run.lapsed_ms:
            self._generations[run.app] = headers.note_lapse(run, self._generations.get(run.app, ()))

    def _take_evidence(
        self, run: Run, header: Header, columns: Columns, sorter: ingest.Sorter
    ) -> None:
        evidence = header.evidence
        run.sequences.update(((table, p), number) for table, p, number in evidence.stores)
        run.committed.update(((topic, p), offset) for topic, p, offset in evidence.committed)
        for topic, has_room in evidence.has_room.items():
            run.has_room = run.has_room | {topic: has_room and run.has_room.get(topic, True)}
        for topic, partition, epoch, offset in evidence.fetched:
            if topic in run.topic_ids:
                log = self._catalog.log(topic, run.topic_ids[topic], partition)
                self._coverage[log] = self._covered(log).with_fetch(epoch, offset)
                run.leader_epochs[log] = epoch
        acked: dict[int, list[int]] = defaultdict(list)
        for port, offset in columns.acks[1:].T.tolist():
            acked[port].append(offset)
        for port, offsets in acked.items():
            outlet = header.ports.get(port, Port(""))
            if not outlet.role and (log := sorter.log_of(outlet)) >= 0:
                acks = evidence.leader_epochs.get(port, 0), min(offsets), max(offsets) + 1
                self._coverage[log] = self._covered(log).with_acks(*acks)
        for topic, partition, origin, offset in evidence.applied:
            self._note_applied(run.app, origin, (topic, partition), offset)

    def _note_applied(self, app: str, origin: int, partition: TopicPartition, offset: int) -> None:
        known = self._applied.get((app, origin), {})
        if offset > known.get(partition, -1):
            self._applied[app, origin] = known | {partition: offset}

    def _covered(self, log: int) -> Coverage:
        return self._coverage.get(log) or Coverage()

    def _changeable(self, number: int) -> Run:
        if number not in self._changed_runs:
            self._changed_runs.add(number)
            self._runs[number] = self._runs[number].copy()
        return self._runs[number]

    def _expire_run(self, run: Run, start: int) -> None:
        batches = self._series.get(("batches", run.id, 0)) or Series(
            COLUMNS["batches"], self._pages
        )
        oldest = batches.first_from(start)
        floor = int(oldest.first[0]) if len(oldest) else run.next_seq
        expired = batches.between(run.floor, floor - 1).first.tolist() if floor > run.floor else []
        self._changes.update(dict.fromkeys(keys_key(run.id, first) for first in expired))
        if run.position < start:
            del self._runs[run.id]
            for key in (_key(letter, run.id) for letter in (b"r", b"t", b"h")):
                self._changes[key] = None
                self._saved.pop(key, None)
            return
        horizons, partition = self._progress.horizons, run.journal_partition
        oldest_ms = int(oldest.appended_ms.min(initial=run.appended_ms))
        horizons[partition] = min(oldest_ms, horizons.get(partition, oldest_ms))
        if expired:
            run = self._changeable(run.id)
            run.floor = floor
            headers.drop_expired(run)

    def _append(self, name: SeriesName, rows: Rows) -> None:
        series = self._series.get(name) or Series(COLUMNS[name[0]], self._pages)
        split = len(series.segments) - series.mergeable(len(rows))
        kept, merged = series.segments[:split], series.segments[split:]
        if merged:
            rows = Rows.join([replace(series, segments=merged).between(), rows])
        pages, fences = paginate(rows.sorted_by(series.columns[0]))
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
        stored: dict[bytes, Any] = {b"j": vars(self._progress)}
        for run in map(self._runs.__getitem__, self._changed_runs):
            stored[_key(b"r", run.id)] = run.to_json()
            if self._is_new(_key(b"h", run.id), (run.assignments, run.sessions)):
                stored[_key(b"h", run.id)] = run.history_to_json()
                for name in run.sessions:  # a folder may hold values that no journaled step used
                    self._catalog.shards.id(TableShard(run.app, *name))
        for log, coverage in self._coverage.items():
            if self._is_new(_key(b"c", log), coverage):
                stored[_key(b"c", log)] = coverage.to_json()
        for (app, origin), applied in self._applied.items():
            if self._is_new(key := _applied_key(app, origin), applied):
                stored[key] = [app, origin, [[*name, offset] for name, offset in applied.items()]]
        for table, (names, _) in enumerate(self._catalog.tables()):
            count = len(names.names)
            for number in range(self._saved_names[table], count):
                stored[struct.pack(">cBQ", b"n", table, number)] = names[number]
            self._saved_names[table] = count
        self._store.write(
            changes | {key: json.dumps(value).encode() for key, value in stored.items()}
        )
        self._changes, self._changed_runs = {}, set()
        for generation in chain.from_iterable(self._generations.values()):
            generation.prepare()
        self.reader = IndexReader(
            self._catalog,
            self._progress.copy(),
            dict(self._runs),
            dict(self._generations),
            dict(self._coverage),
            dict(self._applied),
            dict(self._series),
            self._pages,
        )

    def _is_new(self, key: bytes, value: object) -> bool:
        saved, self._saved[key] = self._saved.get(key), value
        return saved is not value and saved != value

    def _load(self) -> None:
        store = self._store
        version, progress = store.get(b"v"), store.get(b"j")
        self._changes[b"v"] = str(INDEX_VERSION).encode()
        if version is None and progress is None:
            return
        if version not in (b"1", b"2", b"3", self._changes[b"v"]):  # 2 and 3 open as they are
            raise FormatError(f"The index has format {version!r}, not {INDEX_VERSION}.")
        try:
            self._progress = Progress.from_json(json.loads(progress or b""))
            for table, (names, restore) in enumerate(self._catalog.tables()):
                for _, data in store.items(b"n" + bytes([table])):
                    names.id(restore(json.loads(data)))
            segments = defaultdict(list)
            for _, data in store.items(b"s"):
                segment = Segment.from_bytes(data)
                segments[segment.name].append(segment)
            for name, found in segments.items():
                self._series[name] = Series(COLUMNS[name[0]], self._pages, tuple(found))
            for key, data in store.items(b"g"):
                self._unreachable.append([key, *Segment.from_bytes(data).page_keys()])
            self._load_runs(is_format_1=version == b"1")
            for key, data in store.items(b"c"):
                self._coverage[int.from_bytes(key[1:])] = Coverage.from_json(json.loads(data))
            for app, origin, rows in (json.loads(data) for _, data in store.items(b"a")):
                self._applied[app, origin] = {(topic, p): offset for topic, p, offset in rows}
        except (ValueError, TypeError, LookupError) as error:
            raise FormatError(f"The index is damaged: {error!r}.") from error

    def _load_runs(self, *, is_format_1: bool) -> None:
        store = self._store
        stored = [json.loads(data) for _, data in store.items(b"r")]
        if is_format_1:
            self._runs = migration.runs_from_1(stored, self._progress, self._series)
            self._coverage = migration.coverage_from_1(self._series)
            self._changed_runs.update(self._runs)
        for data in () if is_format_1 else stored:
            history = json.loads(store.get(_key(b"h", data["id"])) or b"")
            self._runs[data["id"]] = Run.from_json(data, history)
        for run in self._runs.values():
            if topology := store.get(_key(b"t", run.id)):
                run.topology = Topology.from_json(json.loads(topology))
        self._generations = generations_of(self._runs.values())
