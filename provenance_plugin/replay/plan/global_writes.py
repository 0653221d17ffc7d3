"""Follows a what-if's altered writes to global tables through the changelog.

A global table gets the worker's own writes back at any time, even over a newer value. Where the
real value of an altered write came back, the altered value would have.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import ints
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.steps import Logged
from provenance_plugin.replay.protocol import Cell

_REACH = 10_000  # operations before a write, searched for others that are still on their way back


class Values(NamedTuple):
    was: bytes | None
    would: bytes | None


class GlobalWrites:
    def __init__(self, index: IndexReader) -> None:
        self._index = index
        # For each cell, from its first altered write on: by run and step, oldest first.
        self._writes: dict[Cell, dict[tuple[int, int], Values]] = defaultdict(dict)
        # The journal names cells otherwise. These are the shards and cells that one may be.
        self._names: dict[Cell, set[tuple[int, int]]] = {}
        self._real: dict[Cell, set[tuple[int, int]]] = defaultdict(set)  # those really made
        self._last_return: dict[int, int] = {}

    @property
    def cells(self) -> list[Cell]:
        return list(self._writes)

    def last_return(self, run: Run) -> int:
        """The seq by which the altered writes, and those before them, had come back; or -1."""
        return self._last_return.get(run.id, -1)

    def add(self, run: Run, step: Logged, cell: Cell, values: Values, *, is_real: bool) -> None:
        if values.was == values.would and cell not in self._writes:
            return
        self._writes[cell][run.id, step.id] = values
        written = {(shard, key) for shard, key, code in step.cells if code & ops.WRITES}
        if is_real and written:
            self._real[cell].add((run.id, step.id))
            self._names[cell] = self._names.get(cell, written) & written or written
        if values.was != values.would:
            copies = self._index.copies_between(run.id, step.id - _REACH, max(step.id, step.last))
            returns = copies.seq[copies.run == run.id].tolist()
            self._last_return[run.id] = max([self.last_return(run), *returns])

    def altered(self, run: Run, seq: int, cell: Cell, value: bytes | None) -> bytes | None:
        """What a cell would have held at an operation, where it really held this value."""
        writes, origins = self._writes[cell], list(self._origins(run, seq, cell))
        *_, last = writes
        for origin in filter(None, origins):
            if origin in writes and writes[origin].was == value:
                # Steps that wrote only with the change have no record to come back. Theirs follow.
                is_unsent = last not in self._real[cell] and writes[last].was == value
                return writes[last if is_unsent else origin].would
        latest = writes[last]
        is_replaced = bool(origins) and None not in origins and last in self._real[cell]
        return value if is_replaced or latest.was != value else latest.would

    def _origins(self, run: Run, seq: int, cell: Cell) -> Iterator[tuple[int, int] | None]:
        """For each of a cell's names, the run and step of the write that the changelog left there.

        It is None where a step wrote last, and no run's where the journal lacks the write.
        """
        index = self._index
        for shard, key in sorted(self._names.get(cell, ())):
            write = index.last_write(run, shard, ints([key]), 0, seq)
            if not len(write) or write.code[0] & ops.KIND != ops.APPLY:
                yield None
                continue
            origin = index.runs.get(int(write.step[0]))
            steps = index.effects(origin, write.offset).step.tolist() if origin else []
            yield (origin.id, steps[0]) if origin and steps else (0, 0)
