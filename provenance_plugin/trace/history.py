"""A stretch of some cells' accesses, in order, with which write follows from which."""

import numpy as np

from provenance_plugin.formats import flow, ops
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import Ints, distinct, firsts, has
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.pieces import PIECE_ROWS

# A lookup reads this many operations' worth of a cell's history, then GROWTH times more each
# round, so its cost follows the length of the history and not that of the run.
FIRST_SPAN = 8192
GROWTH = 8
# But no more than this at once, so that the time limit is looked at often.
LAST_SPAN = 1 << 22


def next_span(span: int, edges: int) -> int:
    """After one that gave this many edges. Through a busy cell it stays at about a piece."""
    return min(span * GROWTH, LAST_SPAN, max(FIRST_SPAN, span * 2 * PIECE_ROWS // max(edges, 1)))


class CellHistory:
    def __init__(
        self, lineage: Lineage, run: Run, shard: int, cells: Ints | None, low: int, high: int
    ) -> None:
        self.rows = rows = lineage.index.accesses(run, shard, cells, low, high)
        self._low, self._span = low, high - low + 2
        self.cells = distinct(rows.cell) if cells is None else cells
        self.places = self.place(rows.cell, rows.seq)

        first = firsts(rows.cell)
        if (firsts(rows.check) & ~first).any():
            table = lineage.index.catalog.shards[shard].table
            message = f"Two keys of table {table} have the same 64-bit hash."
            lineage.gap(GapKind.COLLISION, message, about=table)

        # `t[k] = t[k] + 1` continues a history just as `t[k] += 1` does.
        after_own_read = np.zeros(len(rows), bool)
        after_own_read[1:] = has(rows.code[:-1], ops.FEEDS) & (rows.step[:-1] == rows.step[1:])
        use = flow.use_of(rows.code[1:], flow.group_of(rows.code[:-1]))
        after_own_read[1:] &= use != flow.IGNORES
        after_own_read &= ~first & (rows.code & (ops.KIND | ops.BLANK) == ops.CELL)
        is_write = has(rows.code, ops.WRITES)
        self.writes = rows[is_write]
        self.write_places = self.places[is_write]
        self.continues = (has(rows.code, ops.SEES) | after_own_read)[is_write]
        self.is_first = firsts(self.writes.cell)
        lineage.pace()

    def place(self, cell: Ints, seq: Ints) -> Ints:
        """One number that orders by cell and then by seq."""
        within = np.minimum(np.maximum(seq - self._low + 1, 0), self._span - 1)
        rank = 0 if len(self.cells) == 1 else np.searchsorted(self.cells, cell)
        places: Ints = rank * self._span + within
        return places

    def lifetimes(self, end: int) -> Ints:
        """For each write, the seq of the cell's next write, or `end`."""
        until = np.full(len(self.writes), end)
        until[:-1] = np.where(self.is_first[1:], end, self.writes.seq[1:])
        return until
