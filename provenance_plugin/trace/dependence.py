"""What depends on what within a step. Every walk asks here.

An effect depends on its step's earlier intakes, but for those that its code says it does not use
(formats/flow.py). In each function, `members` are all operations of some steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import flow, ops
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import NEVER, Ints, Mask, Rows, among, distinct, firsts, has

_AGE_BITS = 40


class Reached(NamedTuple):
    """Of the members."""

    every: Mask
    unsure: Mask  # only because the analysis could not rule it out


def is_intake(code: Ints) -> Mask:
    """Inputs, scans, and reads whose value the rest of the step can use."""
    kind = code & ops.KIND
    intake: Mask = (kind <= ops.INPUT) | (kind == ops.SCAN) | has(code, ops.FEEDS)
    return intake


def is_effect(code: Ints) -> Mask:
    """Sends, and writes of a value that has causes."""
    effect: Mask = (code & ops.KIND == ops.SEND) | (code & (ops.WRITES | ops.BLANK) == ops.WRITES)
    return effect


def sees_until(seq: Ints, code: Ints) -> Ints:
    """An effect depends on its step's intakes before this. A change in place sees them all."""
    return np.where(has(code, ops.LATE), NEVER, seq)


def causes(members: Operations, effects: Rows) -> Reached:
    """The intakes of these effects, which are sorted by step."""
    starts = np.flatnonzero(firsts(effects.step))
    step = np.searchsorted(effects.step[starts], members.step)
    until, groups = sees_until(effects.seq, effects.code), _groups(members)

    def before(which: Mask) -> Mask:
        return members.seq < np.maximum.reduceat(np.where(which, until, -1), starts)[step]

    sure = (groups == flow.ALWAYS) & (members.seq < np.maximum.reduceat(until, starts)[step])
    unsure = np.zeros(len(members), bool)
    for group in _narrowed(groups):
        use = flow.use_of(effects.code, group)
        sure |= (groups == group) & before(use == flow.USES)
        unsure |= (groups == group) & before(use == flow.MAY_USE)
        latest = _latest(members, group, effects[use == flow.USES_LATEST], counts_misses=True)
        sure[latest[latest >= 0]] = True
    return Reached(sure | unsure, unsure & ~sure)


def effects(members: Operations, affected: Rows) -> Reached:
    """The effects of these operations: step and seq. One that is no read affects all after it."""
    steps, groups = distinct(affected.step), _groups(members)
    step, until = np.searchsorted(steps, members.step), sees_until(members.seq, members.code)
    is_read = (groups > flow.ALWAYS) & among(members.seq, distinct(affected.seq))

    def after(which: Rows | Operations) -> Mask:
        earliest = np.full(len(steps), NEVER)
        np.minimum.at(earliest, np.searchsorted(steps, which.step), which.seq)
        return until > earliest[step]

    sure = after(affected[~among(affected.seq, np.sort(members.seq[is_read]))])
    unsure = np.zeros(len(members), bool)
    for group in _narrowed(groups[is_read]):
        use, follows = flow.use_of(members.code, group), after(members[is_read & (groups == group)])
        sure |= follows & (use == flow.USES)
        unsure |= follows & (use == flow.MAY_USE)
        asking = np.flatnonzero(use == flow.USES_LATEST)
        latest = _latest(members, group, members[asking], counts_misses=True)
        sure[asking[(latest >= 0) & is_read[latest]]] = True
    wanted = is_effect(members.code)
    return Reached((sure | unsure) & wanted, unsure & ~sure & wanted)


def last_used(members: Operations, effects: Rows | Operations) -> Iterator[tuple[Ints, Ints]]:
    """For each group, the positions of effects and of the last intake of it that each one uses."""
    for group in (flow.ALWAYS, *_narrowed(_groups(members))):
        use = flow.use_of(effects.code, group)
        for is_latest in (False, True):
            asking = np.flatnonzero(
                (use != flow.IGNORES) & ((use == flow.USES_LATEST) == is_latest)
            )
            found = _latest(members, group, effects[asking], counts_misses=is_latest)
            yield asking[found >= 0], found[found >= 0]


def is_always_used(members: Operations) -> Mask:
    always: Mask = _groups(members) == flow.ALWAYS
    return always


def _groups(members: Operations) -> Ints:
    """-1 for what is no intake."""
    return np.where(is_intake(members.code), flow.group_of(members.code), -1)


def _narrowed(groups: Ints) -> list[int]:
    found: list[int] = distinct(groups[groups > flow.ALWAYS]).tolist()
    return found


def _latest(
    members: Operations, group: int, effects: Rows | Operations, *, counts_misses: bool
) -> Ints:
    """For each effect, the position of its step's last read of a group before it, or -1."""
    is_miss = (members.code & ops.KIND == ops.MARK) & counts_misses & (group > flow.ALWAYS)
    is_read = (is_intake(members.code) | is_miss) & (flow.group_of(members.code) == group)
    if not (len(effects) and is_read.any()):
        return np.full(len(effects), -1)
    steps = distinct(np.concatenate([members.step, effects.step]))

    def order(step: Ints, seq: Ints) -> Ints:
        age = np.minimum(seq - step, (1 << _AGE_BITS) - 1)
        places: Ints = np.searchsorted(steps, step) << _AGE_BITS | age
        return places

    reads = np.flatnonzero(is_read)
    places = order(members.step[reads], members.seq[reads])
    reads, places = reads[by_place := np.argsort(places)], places[by_place]
    count = np.searchsorted(places, order(effects.step, sees_until(effects.seq, effects.code)))
    last = reads[count - 1]
    return np.where((count > 0) & (members.step[last] == effects.step) & ~is_miss[last], last, -1)
