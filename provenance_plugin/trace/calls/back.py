"""From reads of a store back to the captured writes that they may have seen."""

from collections import defaultdict

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Ints, Rows, Seen, covered, distinct, has, ints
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
            reads, by_family = Rows.join(parts), defaultdict(list)
            self._load(system, distinct(reads.cell).tolist())
            for cell, rows in reads.groups("cell"):
                self._lineage.pace()
                rows = rows.plus(since_ms=self._link(system, cell, rows, found))
                endpoint = self._index.catalog.endpoints[int(rows.endpoint[0])]
                by_family[naming.family_at(self._lineage, endpoint, rows)].append(rows)
            known = Callers(self._index)
            for family, same in by_family.items():
                check_writers(self._lineage, known, Use(system, True, family), Rows.join(same))
        batch = [(self._index.runs[run], Rows.join(parts)) for run, parts in found.items()]
        for run, writes in batch:
            naming.add_calls(self._lineage, run, writes)
        return batch

    def _load(self, system: str, cells: list[int]) -> None:
        wanted = {cell for cell in cells if (system, cell) not in self._history}
        if ANY_CELL in wanted:
            self._history[system, ANY_CELL] = self._index.call_writes(system, None)
        if wanted := wanted - {ANY_CELL}:
            writes = self._index.call_writes(system, ints([*wanted, ANY_CELL]))
            anywhere, by_cell = writes[writes.cell == ANY_CELL], dict(writes.groups("cell"))
            for cell in wanted:
                own = by_cell.get(cell)
                self._history[system, cell] = Rows.join([own, anywhere]) if own else anywhere

    def _link(
        self, system: str, cell: int, reads: Rows, found: dict[int, list[Rows]]
    ) -> Ints | int:
        """Adds to `found`, and gives each read's `since_ms`."""
        if not len(writes := self._history[system, cell]):
            return 0
        visible = visibility(self._index.catalog, writes, reads, is_one_target=cell != ANY_CELL)
        for run, own, low, high in visible.spans:
            own = own[covered(low, high, len(own))]
            if len(own := own[self._seen[run].add(own.seq)]):
                found[run].append(own)
                naming.went_through(self._lineage, system)
        return visible.since_ms
