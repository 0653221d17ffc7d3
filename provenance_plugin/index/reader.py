"""The index at one moment. A query holds one reader, and ingest never changes what it sees.

Nothing outside this package knows of series or pages. Offsets, steps, seqs and cells are passed
sorted and distinct.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import BY_KEY
from provenance_plugin.index import recoveries
from provenance_plugin.index.calls import with_ends
from provenance_plugin.index.catalog import Catalog, Progress
from provenance_plugin.index.columns import COLUMNS
from provenance_plugin.index.contents import Contents
from provenance_plugin.index.coverage import Coverage, Ranges, clipped, size_of, without
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.ownership import Generations, Ownership
from provenance_plugin.index.rows import NEVER, Ints, Rows, among, distinct, firsts, has, union
from provenance_plugin.index.runs import Hole, Run, StoreSession, TopicPartition
from provenance_plugin.index.series import Series
from provenance_plugin.index.watermarks import WatermarkHistory

_MOST_REFINED = 2_000_000  # offsets, to tell exactly which of them are unaccounted for
_FEW_BATCHES = 8  # to look up one by one
_NO_COVERAGE = Coverage()


@dataclass(frozen=True)
class IndexReader:
    catalog: Catalog
    progress: Progress
    runs: Mapping[int, Run]
    _generations: Mapping[str, Generations]
    _coverage: Mapping[int, Coverage]
    _applied: Mapping[tuple[str, int], Mapping[TopicPartition, int]]
    _contents: Contents

    # Apps and their runs

    @cached_property
    def runs_by_app(self) -> dict[str, list[Run]]:
        by_app = defaultdict(list)
        for run in self.runs.values():
            by_app[run.app].append(run)
        return dict(by_app)

    @cached_property
    def sessions(self) -> dict[tuple[str, str, int], list[StoreSession]]:
        """Every run's, by app, table and partition."""
        found: dict[tuple[str, str, int], list[StoreSession]] = defaultdict(list)
        for run in self.runs.values():
            for shard, sessions in run.sessions.items():
                found[run.app, *shard] += sessions
        return dict(found)

    def ownership(self, app: str) -> Ownership:
        return self._ownerships[app]

    def is_live(self, run: Run, now_ms: int) -> bool:
        return self.ownership(run.app).is_live(run, now_ms)

    def holes(self, run: Run, now_ms: int) -> list[Hole]:
        return self.ownership(run.app).holes(run, now_ms)

    def watermarks(self, app: str) -> WatermarkHistory:
        return WatermarkHistory(self._series("watermarks", self.catalog.apps.ids.get(app, -1)))

    def ports_of(self, log: int) -> list[int]:
        return self._ports_by_log.get(log, [])

    def topics(self) -> set[str]:
        """Every topic that a captured app is known to read or write."""
        return set(self.catalog.topics.names)

    def writers_of(self, topic: str) -> list[str]:
        return sorted(app for app, written in list(self.catalog.writers.names) if written == topic)

    @property
    def part_count(self) -> int:
        return len(self._contents.parts)

    @property
    def horizon_ms(self) -> int | None:
        """An append time after which nothing has expired. None if nothing has at all."""
        expired = (partition for partition, start in self.progress.starts.items() if start)
        return max((self.progress.horizons.get(p, NEVER) for p in expired), default=None)

    # A run's operations

    def steps(self, run: Run, steps: Ints) -> Operations:
        return Operations(self._series("steps", run.id).select(steps, run.floor or -NEVER))

    def steps_between(self, run: Run, first: int, last: int, since: int = 0) -> Operations:
        """Of the steps that began from first to last, the operations from a seq on."""
        low = max(since, run.floor) or -NEVER
        return Operations(self._series("steps", run.id).between(first, last, low))

    def operations_between(self, run: Run, first: int, end: int) -> Operations:
        series = self._series("steps", run.id)
        return Operations(series.between(low=max(first, run.floor), high=end))

    def effects(self, run: Run, seqs: Ints) -> Operations:
        """The sends and writes with these seqs."""
        rows = self._series("steps", run.id).select_by_second(seqs[seqs >= run.floor])
        rows = rows[(rows.code & ops.KIND == ops.SEND) | has(rows.code, ops.WRITES)]
        return Operations(rows.sorted_by("seq"))

    def with_ports(self, run: Run, rows: Rows) -> Rows:
        """Fills in the port of steps that began in an earlier batch, where the journal has it."""
        unknown = np.flatnonzero(rows.port < 0)
        if not len(unknown):
            return rows
        begins = self.steps(run, distinct(rows.step[unknown])).begins.sorted_by("step")
        found = unknown[among(rows.step[unknown], begins.step)]
        port = rows.port.copy()
        port[found] = begins.port[np.searchsorted(begins.step, rows.step[found])]
        return rows.plus(port=port)

    def batch_of(self, run: Run, seq: int) -> Rows:
        """No row or one: first, time_ms (the worker's, at the seal) and appended_ms."""
        return self._series("batches", run.id).at_or_before(seq)

    def batches_of(self, run: Run, seqs: Ints) -> Rows:
        """As `batch_of`, for each of some operations that the journal has."""
        return self._of_batches("batches", run, seqs)

    def time_ms(self, run: Run, seq: int) -> int:
        batch = self.batch_of(run, seq)
        return int(batch.time_ms[0]) if len(batch) else run.started_ms

    def after_ms(self, run: Run, seq: int) -> int:
        """An append time of the journal that is earlier than an operation, or 0."""
        return int(self._series("beginnings", run.id).at_or_before(seq).after_ms.max(initial=0))

    def seqs_at(self, run: Run, time_ms: int) -> range:
        """The operations that may be either side of a time on the worker's clock."""
        batches = self._series("batches", run.id).between(run.floor)
        later = np.flatnonzero(batches.time_ms > time_ms)[:2]
        first, end = [*batches.first[later].tolist(), run.next_seq, run.next_seq][:2]
        begun = self._series("beginnings", run.id).between(first, first).opened_ms
        return range(first, first if len(begun) and begun[0] > time_ms else end)

    def raised(self, run: Run, first: int = 0, last: int = NEVER) -> Rows:
        """The steps that ended in an exception: step, and error, its number in the catalog."""
        return self._series("raised", run.id).between(max(first, run.floor), last)

    # Records

    def addresses(self, run: Run, seqs: Ints) -> Rows:
        """Where sends went: seq, log and offset, which is -1 for one that failed."""
        return self._series("acks", run.id).select(seqs)

    def addresses_between(self, run: Run, first: int, last: int) -> Rows:
        return self._series("acks", run.id).between(first, last)

    def unstamped_writes(self, run: Run, seqs: Ints) -> Rows:
        """As `addresses`, for changelog records that had no room for a stamp."""
        return self._series("unstamped_writes", run.id).select(seqs)

    def senders(self, log: int, offsets: Ints) -> Rows:
        """The sends that made records: offset, run and seq."""
        return self._unexpired(self._series("outputs", log).select(offsets))

    def takers(self, log: int, offsets: Ints) -> Rows:
        """The operations that took records in: offset, run, seq, step and port."""
        return self._unexpired(self._series("inputs", log).select(offsets))

    def takers_between(self, log: int, first: int, last: int) -> Rows:
        return self._unexpired(self._series("inputs", log).between(first, last))

    def used_between(self, log: int, first: int, last: int) -> Ints:
        """The offsets that any step took or sent, even one that has expired."""
        parts = [self._series(kind, log).between(first, last) for kind in ("inputs", "outputs")]
        return distinct(np.concatenate([part.offset for part in parts]))

    def taken_range(self, log: int) -> range:
        return self._series("inputs", log).key_range()

    def sent_range(self, log: int) -> range:
        return self._series("outputs", log).key_range()

    def taken(self, run: Run, log: int, first: int, last: int) -> Rows:
        """A run's inputs from a log, between two seqs: seq, offset, step, port and code."""
        return self._series("taken", run.id, log).between(max(first, run.floor), last)

    def last_taken(self, run: Run, log: int, last: int) -> Rows:
        rows = self._series("taken", run.id, log).at_or_before(last)
        return rows[rows.seq >= run.floor]

    def taken_in_pieces(self, run: Run, log: int) -> tuple[Ints, Ints]:
        """Seqs that cut `taken` into cheap pieces, and the highest offset by the end of each."""
        return self._series("taken", run.id, log).page_bounds()

    def coverage(self, log: int) -> Coverage:
        return self._coverage.get(log, _NO_COVERAGE)

    def unaccounted(self, log: int, first: int, end: int) -> Ranges:
        """The offsets that no journaled send has. Where those are very many, perhaps others too."""
        coverage = self.coverage(log)
        ranges = clipped(coverage.unaccounted, first, end)
        if coverage.is_joined and len(ranges) and size_of(ranges) <= _MOST_REFINED:
            series = self._series("outputs", log)
            for low, high in ranges.tolist():
                starts, lasts = series.coverage(low, high - 1)
                ends = np.maximum.accumulate(lasts + 1)
                starts[1:] = np.maximum(starts[1:], ends[:-1])
                ranges = without(ranges, np.stack([starts, ends], axis=1))
        return ranges

    # Cells

    def accesses(self, run: Run, shard: int, cells: Ints | None, low: int, high: int) -> Rows:
        """By cell and then by seq: cell, seq, step, code, port, the trigger's offset, and check.

        For an APPLY, `step` and `offset` are the run and the seq of the write that it copies.
        """
        series = self._series("cells", run.id, shard)
        rows = (
            series.between(low=low, high=high) if cells is None else series.select(cells, low, high)
        )
        if len(shared := recoveries.accesses(self._contents, run.id, shard, cells, low, high)):
            rows = Rows.join([rows, shared]).sorted_by("seq")
        return self._with_origins(rows).sorted_by("cell")

    def last_write(self, run: Run, shard: int, cells: Ints, low: int, high: int) -> Rows:
        """No row or one, as `accesses` gives them."""
        found, low = Rows.none(*COLUMNS["cells"]), max(low, run.floor)
        for series in (
            self._series("cells", run.id, shard).within(low=low, high=high).newest_first()
        ):
            rows = series.select(cells, low, high)
            if len(rows) and len(writes := rows[has(rows.code, ops.WRITES)]):
                found = writes.sorted_by("seq")[-1:]
                low = int(found.seq[0])
                break
        shared = recoveries.accesses(self._contents, run.id, shard, cells, low, high)
        return self._with_origins(shared[-1:] if len(shared) else found)

    def scans(self, run: Run, shard: int, first: int, last: int, begun_before: int = NEVER) -> Rows:
        """Reads of a whole shard: seq, step, port and size."""
        return self._series("scans", run.id, shard).between(first, last, high=begun_before)

    def has_scans(self, run: Run, shard: int) -> bool:
        return bool(self._series("scans", run.id, shard))

    def copies(self, origin: int, seqs: Ints) -> Rows:
        """Where the changelog took a run's writes: origin (their seq), run, seq, shard and cell."""
        return self._copies(origin, lambda series: series.select(seqs))

    def copies_between(self, origin: int, first: int, last: int) -> Rows:
        return self._copies(origin, lambda series: series.between(first, last))

    def unexplained_copies(self, log: int, first: int) -> Rows:
        """Those of changelog records with no stamp and no ack: offset, run, seq, shard and cell."""
        rows = self._copied(self._series("unstamped_copies", log).between(first))
        return rows[~among(rows.offset, self._writers(log, distinct(rows.offset)).offset)]

    def applied_offsets(self, app: str) -> dict[int, Mapping[TopicPartition, int]]:
        """By origin, or 0 for none: the highest offset of each changelog that a run applied."""
        applied = {
            origin: found for (owner, origin), found in self._applied.items() if owner == app
        }
        runs = self.runs_by_app.get(app, ()) if 0 in applied else ()
        logs = union(self._series("unstamped_writes", run.id).between().log for run in runs)
        for log in logs.tolist():
            topic, _, partition = self.catalog.logs[log]
            name, copied = (topic, partition), self._series("unstamped_copies", log).between()
            writers = self._writers(log, offsets := distinct(copied.offset))
            for run, rows in writers.groups("run"):
                known = applied.get(run, {})
                applied[run] = {**known, name: max(int(rows.offset.max()), known.get(name, 0))}
            if applied[0].get(name) in writers.offset:
                unexplained = offsets[~among(offsets, writers.offset)]
                applied[0] = {**applied[0], name: int(unexplained.max(initial=-1))}
        return applied

    def key_of(self, run: Run, seq: int, cell: int) -> bytes | None:
        """The key of the cell that an operation used."""
        if seq < run.floor:
            return None
        key = self._series("keys", run.id).text(cell, seq)
        return recoveries.key_of(self._contents, cell) if key is None else key

    # Calls. Each has the columns of `call_reads`, with its end filled in if the journal has that.

    def timed_calls(self, run: Run, calls: Rows, returns: Rows) -> Rows:
        """Takes them as `Operations` has them."""
        calls = with_ends(calls, returns)
        until_ms = self._of_batches("batches", run, calls.end).appended_ms
        return calls.plus(
            run=run.id,
            after_ms=self._of_batches("beginnings", run, calls.seq).after_ms,
            until_ms=np.where(calls.end < NEVER, until_ms, NEVER),
        ).only(*COLUMNS["call_reads"])

    def call_reads(self, system: str, cells: Ints | None) -> Rows:
        return self._calls("call_reads", system, cells)

    def call_writes(self, system: str, cells: Ints | None) -> Rows:
        return self._calls("call_writes", system, cells)

    def replaceable_writes(self, system: str, cells: Ints) -> Rows:
        endpoints = list(self.catalog.endpoints.names)
        is_keyed = any((each.system, each.link) == (system, BY_KEY) for each in endpoints)
        return self.call_writes(system, cells if is_keyed else cells[:0])

    def _calls(self, kind: str, system: str, cells: Ints | None) -> Rows:
        series = self._series(kind, self.catalog.systems.ids.get(system, -1))
        rows = self._unexpired(series.between() if cells is None else series.select(cells))
        parts = [rows[rows.end < NEVER]]
        for run, calls in rows[rows.end == NEVER].groups("run"):
            returns = self._series("returns", run).between().sorted_by("seq")
            calls = with_ends(calls, returns)
            at = returns.seq.searchsorted(calls.end)
            parts.append(calls.plus(until_ms=np.append(returns.until_ms, NEVER)[at]))
        return Rows.join(parts)

    def _of_batches(self, kind: str, run: Run, seqs: Ints) -> Rows:
        """For each seq, the row of its batch."""
        series, wanted = self._series(kind, run.id), distinct(np.minimum(seqs, run.next_seq))
        if len(wanted) > _FEW_BATCHES:
            low, high = int(wanted[0]), int(wanted[-1])
            parts = [series.at_or_before(low), series.between(low + 1, high)]
        else:
            parts = [series.at_or_before(seq) for seq in wanted.tolist()]
        rows = Rows.join(parts)
        return rows[rows.first.searchsorted(seqs, "right") - 1]

    @cached_property
    def _ports_by_log(self) -> dict[int, list[int]]:
        by_log = defaultdict(list)
        for number, port in enumerate(list(self.catalog.ports.names)):
            by_log[port.log].append(number)
        return dict(by_log)

    @cached_property
    def _runs_by_shard(self) -> dict[int, list[int]]:
        by_shard = defaultdict(list)
        for run in self.runs.values():
            for shard in run.shards:
                by_shard[shard].append(run.id)
        return dict(by_shard)

    @cached_property
    def _ownerships(self) -> dict[str, Ownership]:
        return {
            app: Ownership(self._generations.get(app, ()), self.runs) for app in self.runs_by_app
        }

    def _copies(self, origin: int, pick: Callable[[Series], Rows]) -> Rows:
        parts = [pick(self._series("applied", origin))]
        if self._series("unstamped_writes", origin):
            for log, acks in pick(self._series("unstamped_writes", origin)).groups("log"):
                acks = acks.unique("offset")
                rows = self._series("unstamped_copies", log).select(acks.offset)
                parts.append(rows.plus(origin=acks.seq[acks.offset.searchsorted(rows.offset)]))
        return self._copied(Rows.join(parts))

    def _copied(self, rows: Rows) -> Rows:
        if len(rows) and rows.run.min() == recoveries.SHARED:
            rows = recoveries.with_copiers(rows, self._contents, self._runs_by_shard)
        return self._unexpired(rows)

    def _writers(self, log: int, offsets: Ints) -> Rows:
        """The senders of changelog records, but for offsets that a truncation gave two."""
        rows = self.senders(log, offsets).sorted_by("offset")
        return rows[~among(rows.offset, rows.offset[~firsts(rows.offset)])]

    def _with_origins(self, accesses: Rows) -> Rows:
        """Gives an APPLY with no stamp the write whose acknowledgement names its record."""
        if accesses.step.all():
            return accesses
        is_addressed = (accesses.code & ops.KIND == ops.APPLY) & (accesses.port >= 0)
        step, offset = accesses.step.copy(), np.where(is_addressed, 0, accesses.offset)
        places = accesses.only("port", "offset").plus(at=np.arange(len(step)))[is_addressed]
        for log, rows in places.groups("port"):
            writers = self._writers(log, distinct(rows.offset))
            rows = rows[among(rows.offset, writers.offset)]
            writers = writers[writers.offset.searchsorted(rows.offset)]
            step[rows.at], offset[rows.at] = writers.run, writers.seq
        port = np.where(is_addressed, -1, accesses.port)
        return accesses.plus(step=step, offset=offset, port=port)

    def _series(self, kind: str, owner: int, part: int = 0) -> Series:
        return self._contents.series((kind, owner, part))

    def _unexpired(self, rows: Rows) -> Rows:
        """Parts go whole, so rows of expired operations linger. This drops them."""
        if not len(rows) or not any(self.progress.starts.values()):
            return rows
        keep = np.zeros(len(rows), bool)
        for number in distinct(rows.run).tolist():
            if run := self.runs.get(number):
                keep |= (rows.run == number) & (rows.seq >= run.floor)
        return rows[keep]
