"""Finds the write that gave a table cell its value: now, or at a time.

A cell's value is the one in the store of the run that holds its partition, so it looks there.
"""

from collections.abc import Iterator
from typing import NamedTuple

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats import ops
from provenance_plugin.formats.topology import Table
from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.ownership import UnownedInterval
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import NEVER, Ints, Rows, has, ints
from provenance_plugin.index.runs import Assignment, Run, TopicPartition
from provenance_plugin.trace import folders, notes
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.lineage import Lineage


class _Holder(NamedTuple):
    run: Run
    partitions: frozenset[TopicPartition] | None  # None for a run with no journaled assignment
    end: int  # its store is wanted as it was before this seq
    unsure_from: int  # or before any seq from this one on


class CellWrite(NamedTuple):
    run: Run  # whose operation it is
    seq: int
    code: int
    cell: int
    shard: int
    holder: _Holder
    partition: TopicPartition | None  # of the step that wrote it


def find_table(index: IndexReader, name: str, app: str | None) -> tuple[str, Table]:
    tables = {
        (run.app, table.name): table
        for run in sorted(index.runs.values(), key=lambda run: run.appended_ms)
        if run.topology and app in (None, run.app)
        for table in run.topology.tables
    }
    apps = sorted(owner for owner, table in tables if table == name)
    if not apps:
        where = f" in app {quoted(app)}" if app else ""
        known = choices(name, {table for _, table in tables})
        raise ProvenanceError(f"No table {quoted(name)} has been captured{where}. {known}")
    if len(apps) > 1:
        raise ProvenanceError(f"Apps {', '.join(apps)} each have a table {name}. Name the app.")
    return apps[0], tables[apps[0], name]


class CellSearch:
    """`time` is when to look, unless the table has windows, where it has picked the cells."""

    def __init__(
        self, lineage: Lineage, app: str, table: Table, cells: Ints, time: float | None
    ) -> None:
        self._lineage, self._index, self._app, self._table = lineage, lineage.index, app, table
        self._ownership = lineage.index.ownership(app)
        self._time_ms = NEVER if table.window or time is None else round(time * 1000)
        self._cells = cells
        self._holders = list(self._find_holders())

    def writes(self) -> list[CellWrite]:
        """One for each store that holds the key for a partition of its own."""
        found = [write for holder in self._holders for write in self._last_writes(holder)]
        own = [
            write
            for write in found
            if write.partition is None
            or write.holder.partitions is None
            or write.partition in write.holder.partitions
            or self._index.catalog.shards[write.shard].partition >= 0
        ]
        return own or found

    def values(self, writes: list[CellWrite]) -> Batch:
        """What to trace. A store with no write is traced for the gaps that it may show."""
        values: Batch = []
        for write in writes:
            holder = write.holder
            seqs = [holder.end - 1, *self._unsure_writes(holder, write.shard, write.cell)]
            values.append((holder.run, Rows.of(shard=write.shard, cell=write.cell, seq=seqs)))
        for holder in self._holders:
            if writes and not any(_is_rival(holder, write) for write in writes):
                continue
            # Its own write, and so the later one, may have expired.
            if writes and holder.run.floor and all(write.holder != holder for write in writes):
                notes.hole_gap(self._lineage, holder.run, holder.run.missing[0])
            for shard in self._shards(holder):
                values.append(
                    (holder.run, Rows.of(shard=shard, cell=self._cells, seq=holder.end - 1))
                )
        self._check_holders(writes)
        return values

    def as_of_ms(self) -> int:
        now_ms = self._lineage.now_ms
        runs = self._index.runs_by_app[self._app]
        live = [run for run in runs if self._index.is_live(run, now_ms)]
        # Since a holder stopped, a worker without capture may have had its partitions.
        known = [*live, *(holder.run for holder in self._holders if self._time_ms == NEVER)]
        return min([now_ms, *(run.journaled_until_ms for run in known)])

    def _find_holders(self) -> Iterator[_Holder]:
        ownership, runs = self._ownership, self._index.runs_by_app[self._app]
        held: dict[tuple[int, int], set[TopicPartition]] = {}
        for partition in self._partitions():
            self._lineage.pace()
            latest = self._latest_holders(partition)
            late = self._late_arrivals(partition, latest)
            # One that may not have recovered has the same value, unless another was not done.
            holders = ownership.holders(partition) if len(latest) > 1 else ()
            if not all(ownership.handed_over(h) for h in holders if h.order <= latest[-1].order):
                late += latest[:-1]
            for holder in [*latest[-1:], *late]:
                following = self._index.runs[holder.run].next_assignment(holder)
                held.setdefault((holder.run, following.seq if following else NEVER), set()).add(
                    partition
                )
            if late:
                message = f"The journal does not show which run of {self._app} had the cell last."
                self._lineage.widen(
                    "overlap", message, "Ask again after a rebalance.", app=self._app
                )
        unassigned = [run for run in runs if not run.assignments and run.shards]
        if not held and unassigned:
            run = max(unassigned, key=lambda run: run.appended_ms)
            yield self._holder(run, None, NEVER)
        for (number, end), partitions in held.items():
            yield self._holder(self._index.runs[number], frozenset(partitions), end)

    def _late_arrivals(
        self, partition: TopicPartition, latest: list[Assignment]
    ) -> list[Assignment]:
        late = self._ownership.late_arrivals(partition, latest[-1]) if latest else []
        return [each for each in late if each.time_ms <= self._time_ms]

    def _latest_holders(self, partition: TopicPartition) -> list[Assignment]:
        """Newest first, back to one that surely recovered: it said so, or it went to work."""
        latest, catalog = (
            self._ownership.latest_holders(partition, self._time_ms),
            self._index.catalog,
        )
        for at, holder in enumerate(latest[:-1]):
            run = self._index.runs[holder.run]
            end = following.seq if (following := run.next_assignment(holder)) else NEVER
            logs = {catalog.ports[port].log for port in run.highest}
            own = (log for log in logs if catalog.logs[log].partition == partition[1])
            if any(
                (self._index.last_taken(run, log, end - 1).seq >= holder.seq).any() for log in own
            ):
                return latest[: at + 1]
        return latest

    def _partitions(self) -> set[TopicPartition]:
        pes = (
            pe
            for run in self._index.runs_by_app[self._app]
            if run.topology
            for pe in run.topology.pes
        )
        users = [pe for pe in pes if self._table.name in pe.tables or not pe.is_fully_listed]
        topics = {topic for pe in users for topic in pe.inputs}
        known = self._ownership.partitions
        return {name for name in known if name[0] in topics} or known

    def _holder(self, run: Run, partitions: frozenset[TopicPartition] | None, end: int) -> _Holder:
        time_ms = self._time_ms
        if end == NEVER and run.lapsed_ms:  # what it wrote since may be a zombie's
            time_ms = min(time_ms, run.latest_ms - run.lapsed_ms)
        end = min(end, run.next_seq)
        unsure = self._index.seqs_at(run, time_ms) if time_ms < NEVER else range(end, end)
        return _Holder(run, partitions, min(end, unsure.stop), min(end, unsure.start))

    def _shards(self, holder: _Holder) -> list[int]:
        ids, name = self._index.catalog.shards.ids, self._table.name
        if holder.partitions is None:
            return [s for s in holder.run.shards if self._index.catalog.shards[s].table == name]
        numbers = {number for _, number in holder.partitions}
        table = holder.run.topology.table(name) if holder.run.topology else None
        is_memory = table.store == "memory" if table else not holder.run.sessions
        return [
            ids[s]
            for n in ([-1] if is_memory else numbers)
            if (s := TableShard(self._app, name, n)) in ids
        ]

    def _last_writes(self, holder: _Holder) -> Iterator[CellWrite]:
        index = self._index
        for shard in self._shards(holder):
            sessions = folders.sessions_of(index, holder.run, shard)
            begun = (each for each in reversed(sessions) if each.first <= holder.end)
            session, end, others = next(begun, None), holder.end, None
            while session:
                self._lineage.pace()
                run = index.runs[session.run]
                row = index.last_write(run, shard, self._cells, session.first, end)
                if len(row):
                    ((seq, code, cell),) = row.tuples("seq", "code", "cell")
                    yield CellWrite(
                        run, seq, code, cell, shard, holder, self._partition_of(run, row)
                    )
                    break
                others = others or folders.all_sessions(index, shard)
                if session := folders.inheritance(index, shard, session, others).writer:
                    end = folders.end_of(index, session)

    def _partition_of(self, run: Run, write: Rows) -> TopicPartition | None:
        index, origin = self._index, run
        if write.code[0] & ops.KIND == ops.APPLY:
            if (found := index.runs.get(int(write.step[0]))) is None:
                return None
            origin, write = found, index.effects(found, write.offset).cells
        port = int(index.with_ports(origin, write).port.max(initial=-1))
        log = index.catalog.ports[port].log if port >= 0 else -1
        name = (
            (index.catalog.logs[log].topic, index.catalog.logs[log].partition) if log >= 0 else None
        )
        return name if name in self._ownership.partitions else None

    def _unsure_writes(self, holder: _Holder, shard: int, cell: int) -> Ints:
        """The journal has the time of each batch, and not of each step within it."""
        rows = self._index.accesses(holder.run, shard, ints([cell]), holder.unsure_from, holder.end)
        if len(seqs := rows.seq[has(rows.code, ops.WRITES)]):
            message = "The cell was written so near to that time that the write may be after it."
            self._lineage.widen(
                "time", message, "Ask about a time a second either side.", app=self._app
            )
        return seqs - 1

    def _check_holders(self, writes: list[CellWrite]) -> None:
        """Whoever had a partition since may have written the cell unseen."""
        lineage, index, ownership = self._lineage, self._index, self._ownership
        for holder in self._holders:
            for partition in holder.partitions or ():
                lineage.pace()
                latest = self._latest_holders(partition)
                for each in [*latest, *self._late_arrivals(partition, latest)]:
                    run = index.runs[each.run]
                    following = run.next_assignment(each)
                    for hole in index.holes(run, lineage.now_ms):
                        is_later = hole.end > each.seq and (each is not latest[-1] or hole.is_tail)
                        is_held = following is None or hole.first < following.seq
                        if (
                            is_later
                            and is_held
                            and (not hole.is_tail or run.latest_ms <= self._time_ms)
                        ):
                            notes.hole_gap(lineage, run, hole)
                for interval in ownership.unowned(partition, lineage.now_ms):
                    if interval.until > latest[-1].order and self._has_worker(partition, interval):
                        lineage.behind |= any(
                            index.is_live(r, lineage.now_ms) for r in index.runs_by_app[self._app]
                        )
                        notes.uncaptured_worker(lineage, self._app)
        if not any(index.is_live(run, lineage.now_ms) for run in index.runs_by_app[self._app]):
            lineage.warn(f"No worker of {self._app} is running with capture on.")

    def _has_worker(self, partition: TopicPartition, interval: UnownedInterval) -> bool:
        if self._time_ms < NEVER and interval.committed < NEVER:
            return interval.committed > interval.low and interval.after_ms <= self._time_ms
        return interval.is_witnessed and interval.after_ms <= self._time_ms


def _is_rival(holder: _Holder, write: CellWrite) -> bool:
    """Whether it may have had the write's partition later than the write's own holder."""
    partitions = {write.partition} if write.partition else write.holder.partitions or set()
    return holder != write.holder and not partitions.isdisjoint(holder.partitions or ())
