"""Forgets what lies before the offsets at which the journal's partitions now start."""

from collections.abc import Mapping

import numpy as np

from provenance_plugin.index import headers
from provenance_plugin.index.contents import Contents
from provenance_plugin.index.parts import Part
from provenance_plugin.index.rows import NEVER, Ints, among, distinct, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.index.series import HIGH, LEAST, LOW, PART
from provenance_plugin.index.state import State


def expire(
    state: State, contents: Contents, new_starts: Mapping[int, int], gone_by_ms: Mapping[int, int]
) -> list[int]:
    """Gives the parts that hold nothing more, but not those that support them.

    The tail must be empty.
    """
    progress = state.progress
    # A new leader may have expired less than the last, but what was dropped stays so.
    moved = {p: start for p, start in new_starts.items() if start > progress.starts.get(p, 0)}
    starts = progress.starts | moved
    horizons = {p: ms for p, ms in progress.horizons.items() if p not in moved}
    horizons |= {p: ms for p, ms in gone_by_ms.items() if p in moved}
    # Pages may be out of reach, so nothing changes until they have been read.
    floors, due = {}, _due(contents, starts)
    for run in sorted(state.runs.values(), key=lambda run: run.started_ms):
        if run.position >= starts.get(partition := run.journal_partition, 0):
            known_ms = horizons.get(partition, NEVER)
            floors[run.id], oldest_ms = _oldest(run, contents, starts, due, known_ms)
            horizons[partition] = min(oldest_ms, known_ms)
    progress.starts, progress.horizons = starts, horizons
    progress.unreadable = {
        name: at for name, at in progress.unreadable.items() if at[1] >= starts.get(at[0], 0)
    }
    for number, run in list(state.runs.items()):
        if number not in floors:
            state.forget(number)
        elif floors[number] > run.floor:
            state.changeable(number).floor = floors[number]
            headers.drop_expired(state.runs[number])
    state.regroup()
    state.drop_unknown_origins()
    return [
        part.id
        for part in contents.parts.values()
        if part.ends and all(end <= starts.get(p, 0) for p, end in part.ends.items())
    ]


def freed_by(contents: Contents) -> dict[Part, int]:
    """Oldest first. A supporting part's bytes go with the last part that needs it."""
    stored = (part for part in contents.parts.values() if part.size and part.ends)
    sizes, freed = {rank: part.size for rank, part in contents.supports.items()}, []
    for part in sorted(stored, key=lambda part: -part.rank):
        freed.append((part, part.size + sum(sizes.pop(rank, 0) for rank in part.needs)))
    return dict(reversed(freed))


def _due(contents: Contents, starts: Mapping[int, int]) -> Ints:
    """Each partition's parts up to the first with something to stay, and what those need."""
    waiting, due = {partition for partition, start in starts.items() if start}, set[int]()
    for part in sorted(contents.parts.values(), key=lambda part: part.rank):
        if waiting & part.ends.keys():
            due.update([part.id, *part.needs])
            waiting -= {p for p, end in part.ends.items() if end > starts.get(p, 0)}
    return ints(due)


def _oldest(
    run: Run, contents: Contents, starts: Mapping[int, int], due: Ints, known_ms: int
) -> tuple[int, int]:
    """The seq of its first operation to stay, and an append time no later than that one's.

    No directory is read only to find a time that is after `known_ms`.
    """
    batches = contents.series(("batches", run.id, 0))
    if (outline := batches.outline).size:
        holders = distinct(np.append(outline[PART], batches.pieces[PART]))
        begun_ms = min(contents.parts[number].begun_ms for number in holders.tolist())
        if begun_ms >= known_ms and not among(holders, due).any():
            return batches.key_range().start, begun_ms
        is_read = among(outline[PART], due)
        is_read[np.where(is_read, NEVER, outline[LEAST]).argmin()] = True
        batches = batches.opened(is_read)
    pieces = batches.pieces
    parts = [contents.parts[number] for number in pieces[PART].tolist()]
    # A part of the archive has one partition, which may be of a journal that was since replaced.
    own = (next(iter(part.ends)) if part.archived else run.journal_partition for part in parts)
    start = np.array([starts.get(partition, 0) for partition in own], np.int64)
    at = int(np.flatnonzero(pieces[HIGH] < start).max(initial=-1)) + 1
    if at == len(parts):
        return run.next_seq, run.appended_ms
    if parts[at].archived and pieces[LOW, at] >= start[at]:
        return int(pieces[LEAST, at]), min(parts[at].begun_ms, run.appended_ms)
    rows = batches.only(pieces[:, at : at + 1]).between(low=int(start[at]))
    return int(rows.first[0]), min(int(rows.appended_ms[0]), run.appended_ms)
