"""The tables as they really were, from their changelogs.

The steps that run again make their own writes. Every other write is applied before the first step
that really came after it.
"""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from provenance_plugin.formats import keys, ops
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.topology import Table
from provenance_plugin.incident.changelogs import is_logged, stamp_of
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.rows import has, ints
from provenance_plugin.replay.plan.context import by_log
from provenance_plugin.replay.plan.schedule import Scheduled
from provenance_plugin.replay.plan.scope import Scope, StepName
from provenance_plugin.replay.plan.steps import Logged
from provenance_plugin.replay.plan.timetable import Timetable
from provenance_plugin.replay.protocol import Problem, ReplayError, TableChange
from provenance_plugin.trace.lineage import Lineage

MAX_CELLS = 500_000

_Write = tuple[int, int]  # a run and a seq


def with_real_state(lineage: Lineage, scope: Scope, timetable: Timetable) -> list[Scheduled]:
    """The whole schedule. A value that is gone is a gap."""
    steps = timetable.steps()
    state = _RealState(lineage, [(name, step) for name, step, _ in steps])
    for table in scope.tables({step.pe for _, step, _ in steps}):
        state.read(table)
    return [
        each._replace(step=each.step._replace(changes=(*state.changes[at].values(),)))
        if at in state.changes
        else each
        for at, (_, _, each) in enumerate(steps)
    ]


class _RealState:
    """`changes` has, by a step's place in the order, what to apply before it."""

    def __init__(self, lineage: Lineage, steps: Sequence[tuple[StepName, Logged]]) -> None:
        self.changes: dict[int, dict[tuple[str, int, bytes], TableChange]] = defaultdict(dict)
        self._lineage, self._index, self._steps = lineage, lineage.index, steps
        self._places = {name: at for at, (name, _) in enumerate(steps)}
        self._by_run = by_log(self._places)
        times = ((self._index.runs[run].order_at(n), step.time_ms) for (run, n), step in steps)
        self._times = list(accumulate(times, max))
        self._own: set[_Write] = set()
        for number, own in self._by_run.items():
            cells = self._index.steps(self._index.runs[number], ints(own)).cells
            self._own.update((number, seq) for seq in cells.seq[is_logged(cells)].tolist())
        self._count = 0

    def read(self, table: Table) -> None:
        kafka, has_lost = self._lineage.context.kafka, False
        for (topic, partition), extent in kafka.extents(
            kafka.partitions([table.changelog])
        ).items():
            place, expected, latest = 0, 0, dict[bytes, _Write]()
            batches = kafka.scan(topic, partition, extent.start, extent.end)
            for record in (record for batch in batches for record in batch):
                if record.offset != expected and place:
                    self._lack(table)
                has_lost |= record.offset != expected
                expected = record.offset + 1
                if write := self._write_of(record, latest.get(record.key or b"")):
                    latest[record.key or b""] = write
                place = max(place, self._place(write, record))
                if place >= len(self._steps):
                    break
                if write not in self._own:
                    self._add(
                        place, TableChange(table.name, partition, record.key or b"", record.value)
                    )
        if has_lost:
            self._check_reads(table)

    def _add(self, place: int, change: TableChange) -> None:
        self._lineage.pace()
        self._count += change[:3] not in self.changes[place]
        self.changes[place][change[:3]] = change
        if self._count > MAX_CELLS:
            message = f"Its tables hold over the limit of {MAX_CELLS:,} values."
            raise ReplayError(Problem(GapKind.LIMIT, message))

    def _write_of(self, record: Record, before: _Write | None) -> _Write | None:
        """A deletion has no stamp, so it is the journal's next one of that cell."""
        if stamped := stamp_of(record):
            return stamped.run, stamped.seq
        run = before and self._index.runs.get(before[0])
        if record.value is not None or not (before and run):
            return None
        for shard, cell in self._index.effects(run, ints(before[1:])).cells.tuples("shard", "cell"):
            for number in dict.fromkeys([run.id, *self._by_run]):
                other = self._index.runs[number]
                low = before[1] + 1 if other is run else 0
                if other.order_at(other.next_seq) >= run.order_at(before[1]):
                    rows = self._index.accesses(other, shard, ints([cell]), low, other.next_seq)
                    rows = rows[has(rows.code, ops.GONE) & (rows.code & ops.KIND == ops.CELL)]
                    if len(rows):
                        return number, int(rows.seq[0])
        return None

    def _place(self, write: _Write | None, record: Record) -> int:
        if write is None or (run := self._index.runs.get(write[0])) is None:
            return 0
        own = self._by_run.get(run.id, [])
        if (at := bisect_right(own, write[1])) < len(own):
            return self._places[run.id, own[at]] - (write in self._own)
        last = self._places[run.id, own[-1]] + (write not in self._own) if own else 0
        return max(last, bisect_left(self._times, (run.order_at(write[1]), record.timestamp_ms)))

    def _check_reads(self, table: Table) -> None:
        """Compaction may have removed a value that was replaced only after these steps."""
        shards, known = self._index.catalog.shards, set[int]()
        for at, (_, step) in enumerate(self._steps):
            changes = (
                each for each in self.changes.get(at, {}).values() if each.table == table.name
            )
            known.update(cell for change in changes for cell in _cells_of(change.key))
            for shard, cell, code in step.cells:
                if shards[shard].table == table.name:
                    if code & ops.SEES and not code & ops.MAYBE and cell not in known:
                        return self._lack(table)
                    known.add(cell)
        return None

    def _lack(self, table: Table) -> None:
        message = (
            f"The changelog of table {table.name} has been compacted, or has expired, since these "
            "records came. Some of the values that the table had then are gone."
        )
        self._lineage.gap(GapKind.EXPIRED, message, table=table.name)


def _cells_of(key: bytes) -> list[int]:
    """As the journal would spell it, for RocksDB and for memory."""
    spellings = [keys.bounded(key)]
    with suppress(ValueError, RecursionError):
        spellings.append(keys.memory_key(json.loads(key)))
    cells: list[int] = cell_ids(spellings)[:, 0].tolist()
    return cells
