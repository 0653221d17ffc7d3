"""From reads of a store back to the captured writes that they may have seen."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Ints, Rows, Seen, among, covered, distinct, has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.calls import naming
from provenance_plugin.trace.calls.callers import Callers, Use
from provenance_plugin.trace.calls.visibility import ANY_CELL, visibility
from provenance_plugin.trace.calls.writers import check_writers
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.lineage import Lineage


class WritesBehind:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._index = lineage, lineage.index
        self._reads: dict[str, list[Rows]] = defaultdict(list)  # by system
        self._seen: dict[int, Seen] = defaultdict(Seen)
        self._targets = naming.Targets(lineage)
        self._history: dict[tuple[str, int], Rows] = {}

    def __bool__(self) -> bool:
        return bool(self._reads)

    def add_reads(self, run: Run, reads: Rows, steps: Operations) -> None:
        """`steps` has all operations of the reads' steps."""
        for number, rows in reads.groups("endpoint"):
            if (endpoint := self._index.catalog.endpoints[number]).link:
                rows = self._index.timed_calls(run, rows, steps.returns)
                # What a read brought after the journal's end is no cause of anything in it.
                rows = rows.plus(until_ms=np.minimum(rows.until_ms, run.appended_ms))
                rows = rows.plus(end=np.minimum(rows.end, run.next_seq))
                self._reads[endpoint.system].append(rows[~has(rows.outcome, ops.GONE)])

    def writes(self) -> Batch:
        """Those behind the reads that were added since the last call, and that are new."""
        found: dict[int, list[Rows]] = defaultdict(list)
        while self._reads:
            system, parts = self._reads.popitem()
            reads = Rows.join(parts)
            is_written = among(reads.cell, self._load(system, distinct(reads.cell).tolist()))
            linked = [reads[~is_written].plus(since_ms=0)]
            for cell, rows in reads[is_written].groups("cell"):
                self._lineage.pace()
                linked.append(rows.plus(since_ms=self._link(system, cell, rows, found)))
            for family, same in self._targets.by_family(Rows.join(linked)):
                check_writers(self._lineage, self._callers, Use(system, True, family), same)
        batch = [(self._index.runs[run], Rows.join(parts)) for run, parts in found.items()]
        for run, writes in batch:
            naming.add_calls(self._lineage, run, writes)
        return batch

    @cached_property
    def _callers(self) -> Callers:
        return Callers(self._index)

    def _load(self, system: str, cells: list[int]) -> Ints:
        """Gives those that have writes."""
        wanted = {cell for cell in cells if (system, cell) not in self._history}
        if ANY_CELL in wanted:
            self._history[system, ANY_CELL] = self._index.call_writes(system, None)
        if wanted := wanted - {ANY_CELL}:
            writes = self._index.call_writes(system, ints([*wanted, ANY_CELL]))
            anywhere, by_cell = writes[writes.cell == ANY_CELL], dict(writes.groups("cell"))
            for cell in wanted:
                own = by_cell.get(cell)
                self._history[system, cell] = Rows.join([own, anywhere]) if own else anywhere
        return ints(cell for cell in cells if self._history[system, cell])

    def _link(self, system: str, cell: int, reads: Rows, found: dict[int, list[Rows]]) -> Ints:
        """Adds to `found`, and gives each read's `since_ms`."""
        writes = self._history[system, cell]
        visible = visibility(self._index.catalog, writes, reads, is_one_target=cell != ANY_CELL)
        for run, own, low, high in visible.spans:
            own = own[covered(low, high, len(own))]
            if len(own := own[self._seen[run].add(own.seq)]):
                found[run].append(own)
                naming.went_through(self._lineage, system)
        return visible.since_ms
