"""What became of values that a changelog copied to other stores.

Every recovery copies a cell's old values, so a fleet has many copies, and steps use few of them.
To sort the others out here is far cheaper than a round of the walk for each.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.rows import NEVER, Rows, ints
from provenance_plugin.index.runs import Run, StoreSession
from provenance_plugin.trace import folders
from provenance_plugin.trace.history import FIRST_SPAN
from provenance_plugin.trace.lineage import Lineage

# More than this are quicker to walk as arrays.
_FEW = 1000


@dataclass
class SortedCopies:
    to_follow: Rows
    # By run and shard: the last seq at which another copy replaced the changelog's latest value.
    replaced: dict[tuple[int, int], int] = field(default_factory=dict)
    # The shards, sessions and cells in which a copy lay unused to the end.
    left: list[tuple[int, StoreSession, int]] = field(default_factory=list)


class Copies:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._index = lineage, lineage.index
        # By run, shard and cell: from a seq on, the seqs and codes of its accesses.
        self._accesses: dict[tuple[int, int, int], tuple[int, list[int], list[int]]] = {}
        self._stores: dict[tuple[int, int], tuple[list[StoreSession], list[int] | None]] = {}

    def sort(self, copies: Rows) -> SortedCopies:
        """Takes them as `IndexReader.copies` gives them."""
        found = SortedCopies(copies)
        if len(copies) > _FEW:
            return found
        by_cell = defaultdict(list)
        for at, (number, shard, cell, seq) in enumerate(
            copies.tuples("run", "shard", "cell", "seq")
        ):
            by_cell[number, shard, cell].append((at, seq))
        used: list[int] = []
        for (number, shard, cell), places in by_cell.items():
            run = self._index.runs[number]
            is_plain = not run.holes and not self._index.has_scans(run, shard)
            used += (
                at
                for at, seq in places
                if not (is_plain and self._ends_unused(found, run, shard, cell, seq))
            )
        found.to_follow = copies[np.array(used, np.int64)]
        return found

    def _ends_unused(self, found: SortedCopies, run: Run, shard: int, cell: int, seq: int) -> bool:
        first, seqs, codes = self._accesses.get(name := (run.id, shard, cell), (NEVER, [], []))
        if not first <= seq < first + FIRST_SPAN:
            self._lineage.pace()
            rows = self._index.accesses(run, shard, ints([cell]), seq, seq + 2 * FIRST_SPAN)
            first, seqs, codes = self._accesses[name] = seq, rows.seq.tolist(), rows.code.tolist()
        sessions, recoveries = self._stores.get(store := name[:2]) or self._learn(run, shard)
        session = sessions[0]
        if len(sessions) > 1:
            session = next((each for each in reversed(sessions) if each.first <= seq), session)
        at, end = bisect_right(seqs, seq), folders.end_of(self._index, session)
        if at < len(seqs) and seqs[at] < end:
            is_replaced = codes[at] & ops.KIND == ops.APPLY
            # A recovery passes through old values, long after their holders replaced them.
            was_latest = recoveries is None or (
                bisect_right(recoveries, seq) < bisect_right(recoveries, seqs[at])
            )
            if is_replaced and was_latest:
                found.replaced[store] = max(seqs[at], found.replaced.get(store, 0))
            return is_replaced
        if is_left := end <= first + 2 * FIRST_SPAN:
            found.left.append((shard, session, cell))
        return is_left

    def _learn(self, run: Run, shard: int) -> tuple[list[StoreSession], list[int] | None]:
        """A store's sessions, and the seqs at which its recoveries ended, if those bound them."""
        table = run.topology and run.topology.table(self._index.catalog.shards[shard].table)
        is_bounded = table and not table.is_global and run.has_evidence and run.assignments
        recoveries = sorted([each.recovered_at for each in run.assignments]) if is_bounded else None
        self._stores[run.id, shard] = folders.sessions_of(self._index, run, shard), recoveries
        return self._stores[run.id, shard]
