"""How a RocksDB folder passes from one session to the next, and what the journal lacks of it."""

from typing import NamedTuple

import numpy as np

from provenance_plugin.formats.ops import Shard
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import Ints, Rows, ints
from provenance_plugin.index.runs import Run, StoreSession


class Inheritance(NamedTuple):
    """What a session found in its folder."""

    writer: StoreSession | None  # the last session that the journal shows to have written to it
    # The cells that were written after the journal lost sight of it. None if they may be any.
    unexplained: Ints | None
    # To open a folder starts a new write-ahead log, so one that began earlier had no other writer.
    is_sole_writer: bool = False

    @property
    def is_explained(self) -> bool:
        return self.unexplained is not None and not len(self.unexplained)


def sessions_of(index: IndexReader, run: Run, shard: int) -> list[StoreSession]:
    """The memory store, and a RocksDB whose opening has expired, count as one empty session."""
    sessions = run.sessions.get(Shard(*index.catalog.shards[shard][1:]), ())
    if sessions and (sessions[0].first == 0 or not run.floor):
        return list(sessions)
    return [StoreSession(run.id, 0, sessions[0].first if sessions else None), *sessions]


def by_session(
    sessions: list[StoreSession], rows: Rows, seqs: Ints
) -> list[tuple[StoreSession, Rows]]:
    if len(sessions) == 1:
        return [(sessions[0], rows)]
    at = np.searchsorted([session.first for session in sessions], seqs, "right") - 1
    parts = rows.plus(session=np.maximum(at, 0)).groups("session")
    return [(sessions[number], part) for number, part in parts]


def end_of(index: IndexReader, session: StoreSession) -> int:
    return index.runs[session.run].next_seq if session.end is None else session.end


def all_sessions(index: IndexReader, shard: int) -> list[StoreSession]:
    return index.sessions.get(index.catalog.shards[shard], [])


def inheritance(
    index: IndexReader, shard: int, session: StoreSession, others: list[StoreSession] | None = None
) -> Inheritance:
    """RocksDB counts every write, so equal sequence numbers show that nothing came between."""
    if not session.opened_at:
        return Inheritance(None, ints(()))
    every = all_sessions(index, shard) if others is None else others
    same = [other for other in every if other.identity == session.identity]
    earlier = [other for other in same if other.opened_at < session.opened_at]

    def recency(other: StoreSession) -> tuple[int, ...]:
        # Of those that opened the same state, only the last can have changed it.
        wrote = _last_sequence(index, shard, other) != other.opened_at
        return other.opened_at, wrote, other.closed_at is None, other.opened_ms

    writer = max(earlier, key=recency, default=None)
    seen = _last_sequence(index, shard, writer) if writer else 0
    if seen == session.opened_at:
        return Inheritance(writer, ints(()))
    # Opening a folder empties its write-ahead log, so only the first to find it so has read that.
    for finder in (session, *(other for other in same if other.opened_at == session.opened_at)):
        if writer and finder.logged_after <= seen < session.opened_at:
            cells = ints(cell for cell, at in finder.logged if at > seen)
            return Inheritance(writer, cells, finder.logged_after < seen)
    return Inheritance(writer, None)


def successors(index: IndexReader, shard: int, session: StoreSession) -> list[StoreSession]:
    """The sessions that found the folder as this one, or something unseen after it, had left it."""
    if not session.identity:
        return []
    same = [other for other in all_sessions(index, shard) if other.identity == session.identity]
    later = (other for other in same if other.opened_at > session.opened_at)
    return [other for other in later if inheritance(index, shard, other, same).writer == session]


def _last_sequence(index: IndexReader, shard: int, session: StoreSession) -> int:
    if session.closed_at is not None:
        return session.closed_at
    run, name = index.runs[session.run], Shard(*index.catalog.shards[shard][1:])
    is_open = run.sessions[name][-1] == session
    return run.sequences.get(name, session.opened_at) if is_open else session.opened_at
