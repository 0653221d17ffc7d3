"""A stretch of some cells' accesses, in order, with which write follows from which."""

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.catalog import Run, StoreSession
from provenance_plugin.index.rows import Ints, Rows, distinct, firsts, has
from provenance_plugin.trace.lineage import Lineage

# A lookup reads this many operations' worth of a cell's history, then GROWTH times more each
# round, so its cost follows the length of the history and not that of the run.
FIRST_SPAN = 8192
GROWTH = 8


class History:
    def __init__(
        self, lineage: Lineage, run: Run, shard: int, cells: Ints | None, low: int, high: int
    ) -> None:
        series = lineage.view.series("cells", run.id, shard)
        rows = (
            series.between(low=low, high=high) if cells is None else series.select(cells, low, high)
        )
        self.rows = rows = rows.sorted_by("cell")
        self._low, self._span = low, high - low + 2
        self.cells = distinct(rows.cell) if cells is None else cells
        self.places = self.place(rows.cell, rows.seq)

        first = firsts(rows.cell)
        if (firsts(rows.check) & ~first).any():
            table = lineage.view.catalog.shards[shard].table
            lineage.gap("collision", f"Two keys of table {table} have the same 64-bit hash.")

        # `t[k] = t[k] + 1` continues a history just as `t[k] += 1` does.
        after_own_read = np.zeros(len(rows), bool)
        after_own_read[1:] = has(rows.code[:-1], ops.FEEDS) & (rows.step[:-1] == rows.step[1:])
        after_own_read &= ~first & (rows.code & (ops.KIND | ops.BLANK) == ops.CELL)
        is_write = has(rows.code, ops.WRITES)
        self.writes = rows[is_write]
        self.write_places = self.places[is_write]
        self.continues = (has(rows.code, ops.SEES) | after_own_read)[is_write]
        self.is_first = firsts(self.writes.cell)
        lineage.pace()

    def place(self, cell: Ints, seq: Ints) -> Ints:
        """One number that orders by cell and then by seq."""
        within = np.clip(seq - self._low + 1, 0, self._span - 1)
        rank = 0 if len(self.cells) == 1 else np.searchsorted(self.cells, cell)
        places: Ints = rank * self._span + within
        return places

    def lifetimes(self, end: int) -> Ints:
        """For each write, the seq of the cell's next write, or `end`."""
        until = np.full(len(self.writes), end)
        until[:-1] = np.where(self.is_first[1:], end, self.writes.seq[1:])
        return until


def sessions_of(lineage: Lineage, run: Run, shard: int) -> list[StoreSession]:
    """The memory store, and a RocksDB whose opening has expired, count as one empty session."""
    sessions = run.sessions(lineage.view.catalog.shards[shard])
    if sessions and (sessions[0].first == 0 or not run.floor):
        return sessions
    return [
        StoreSession(run.id, 0, sessions[0].first if sessions else None, "", 0, None),
        *sessions,
    ]


def by_session(
    sessions: list[StoreSession], rows: Rows, seqs: Ints
) -> list[tuple[StoreSession, Rows]]:
    if len(sessions) == 1:
        return [(sessions[0], rows)]
    at = np.searchsorted([session.first for session in sessions], seqs, "right") - 1
    return [
        (sessions[i], part) for i, part in rows.plus(session=np.maximum(at, 0)).groups("session")
    ]


def predecessor(
    lineage: Lineage, shard: int, session: StoreSession
) -> tuple[StoreSession | None, bool]:
    """The session that last wrote to this one's directory, and whether that is certain."""
    name = lineage.view.catalog.shards[shard]
    earlier = [
        other
        for run in lineage.view.runs.values()
        if run.app == name.app
        for other in run.sessions(name)
        if other.identity == session.identity and other.opened_at < session.opened_at
    ]
    if not earlier:
        return None, False

    def recency(other: StoreSession) -> tuple[int, ...]:
        # Of those that opened the same state, only the last can have changed it.
        may_have_written = other.closed_at != other.opened_at
        generation = lineage.view.runs[other.run].generation
        return other.opened_at, may_have_written, other.closed_at is not None, generation

    last = max(earlier, key=recency)
    return last, last.closed_at == session.opened_at


def successors(lineage: Lineage, shard: int, session: StoreSession) -> list[StoreSession]:
    if not session.identity:
        return []
    name = lineage.view.catalog.shards[shard]
    return [
        other
        for run in lineage.view.runs.values()
        if run.app == name.app
        for other in run.sessions(name)
        if other.identity == session.identity and predecessor(lineage, shard, other)[0] == session
    ]


def filled_unseen_after(lineage: Lineage, shard: int, generation: int) -> bool:
    """Whether a later run opened a directory that a worker outside the journal had written to."""
    name = lineage.view.catalog.shards[shard]
    for run in lineage.view.runs.values():
        for session in run.sessions(name) if run.app == name.app else ():
            if session.opened_at and run.generation_at(session.first) > generation:
                last, certain = predecessor(lineage, shard, session)
                if last is None or not (certain or last.closed_at is None):
                    return True
    return False
