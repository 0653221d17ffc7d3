"""What became of values that a changelog copied to other stores.

Every recovery copies a cell's old values, so a fleet has many copies, and steps use few of them.
To sort the others out here is far cheaper than a round of the walk for each.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.rows import NEVER, Rows
from provenance_plugin.index.runs import Run, StoreSession
from provenance_plugin.trace import folders
from provenance_plugin.trace.history import FIRST_SPAN
from provenance_plugin.trace.lineage import Lineage

# More than this are quicker to walk as arrays.
_FEW = 1000
_UNREAD: tuple[int, list[int], list[int]] = (NEVER, [], [])


@dataclass
class SortedCopies:
    to_follow: Rows
    # By run and shard: the last seq at which another copy replaced the changelog's latest value.
    replaced: dict[tuple[int, int], int] = field(default_factory=dict)
    # The shards, sessions and cells in which a copy lay unused to the end, and the copies' seqs.
    left: list[tuple[int, StoreSession, int, int]] = field(default_factory=list)


class _Store(NamedTuple):
    run: Run
    sessions: list[StoreSession]
    firsts: list[int]  # the seqs at which those begin,
    ends: list[int]  # and end
    recoveries: list[int] | None  # those at which its recoveries ended, if these bound them
    # By cell: from a seq on, the seqs and codes of its accesses.
    accesses: dict[int, tuple[int, list[int], list[int]]]


class Copies:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self._index = lineage, lineage.index
        # By run and shard. None for one that holes or scans leave to the walk.
        self._stores: dict[tuple[int, int], _Store | None] = {}

    def sort(self, copies: Rows) -> SortedCopies:
        """Takes them as `IndexReader.copies` gives them."""
        found, stores, used = SortedCopies(copies), self._stores, []
        if len(copies) > _FEW:
            return found
        for at, (run, shard, cell, seq) in enumerate(copies.tuples("run", "shard", "cell", "seq")):
            if (run, shard) not in stores:
                stores[run, shard] = self._learn(self._index.runs[run], shard)
            store = stores[run, shard]
            if not (store and self._ends_unused(found, store, shard, cell, seq)):
                used.append(at)
        found.to_follow = copies[np.array(used, np.int64)]
        return found

    def _ends_unused(
        self, found: SortedCopies, store: _Store, shard: int, cell: int, seq: int
    ) -> bool:
        run, sessions, firsts, ends, recoveries, accesses = store
        first, seqs, codes = accesses.get(cell, _UNREAD)
        if not first <= seq < first + FIRST_SPAN:
            self._lineage.pace()
            rows = self._index.accesses(run, shard, np.array([cell]), seq, seq + 2 * FIRST_SPAN)
            first, seqs, codes = accesses[cell] = seq, rows.seq.tolist(), rows.code.tolist()
        session, at = bisect_right(firsts, seq, 1) - 1, bisect_right(seqs, seq)
        if at < len(seqs) and (then := seqs[at]) < ends[session]:
            if codes[at] & ops.KIND != ops.APPLY:
                return False
            # A recovery passes through old values, long after their holders replaced them.
            if recoveries is None or bisect_right(recoveries, seq) < bisect_right(recoveries, then):
                found.replaced[run.id, shard] = max(then, found.replaced.get((run.id, shard), 0))
            return True
        if is_left := ends[session] <= first + 2 * FIRST_SPAN:
            found.left.append((shard, sessions[session], cell, seq))
        return is_left

    def _learn(self, run: Run, shard: int) -> _Store | None:
        index = self._index
        if run.holes or index.has_scans(run, shard):
            return None
        table = run.topology and run.topology.table(index.catalog.shards[shard].table)
        is_bounded = table and not table.is_global and run.has_evidence and run.assignments
        recoveries = sorted([each.recovered_at for each in run.assignments]) if is_bounded else None
        sessions = folders.sessions_of(index, run, shard)
        ends = [folders.end_of(index, session) for session in sessions]
        return _Store(run, sessions, [session.first for session in sessions], ends, recoveries, {})
