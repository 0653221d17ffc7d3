"""Finds offsets that have held two records, because a log lost its end and was written again.

Kafka knows where each leader's records end. An offset that a run saw under an earlier leader, and
that lies beyond that leader's end, now holds another record or none.
"""

import numpy as np

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.coverage import Ranges, clipped
from provenance_plugin.index.rows import (
    NEVER,
    NO_INTS,
    Ints,
    Mask,
    Offsets,
    Rows,
    among,
    distinct,
    union,
)
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.trace.lineage import Lineage, in_pieces
from provenance_plugin.trace.stamps import ABSENT, Stamps

_OVERWRITTEN = (
    "were lost when the broker's log was truncated, as after a power cut or an unclean leader "
    "election. Their addresses may now name other records."
)

_NO_RANGES = np.empty((0, 2), np.int64)


def unchanged_below(context: TraceContext, log: int, leader_epoch: int) -> int:
    """The log has not been truncated below this offset since that leader had it."""
    extent, (topic, _, partition) = context.extent(log), context.index.catalog.logs[log]
    if extent is None or extent.leader_epoch <= leader_epoch:
        return NEVER
    return context.kafka.epoch_end(topic, partition, leader_epoch)


def overwritten(context: TraceContext, log: int) -> Ranges:
    """Offsets that a run took, and that have since been lost."""
    fetched = context.index.coverage(log).fetched.items()
    return _ranges([(unchanged_below(context, log, epoch), last + 1) for epoch, last in fetched])


def unsure_sends(context: TraceContext, log: int) -> Ranges:
    """Offsets of sends near a change of leader. Only their stamps show whether they survived."""
    acked = context.index.coverage(log).acked.items()
    ends = ((unchanged_below(context, log, epoch), ranges) for epoch, ranges in acked)
    found = (clipped(ranges, end, NEVER) for end, ranges in ends if end < ranges[-1, 1])
    return np.concatenate([_ranges([]), *found])


def unsure_triggers(context: TraceContext, run: Run, stamps: Rows) -> Mask:
    """Marks lost steps whose trigger, in the column `trigger_log`, may since have been replaced."""
    unsure = np.zeros(len(stamps), bool)
    for log in distinct(stamps.trigger_log).tolist() if run.has_evidence else ():
        if log >= 0:
            sure = unchanged_below(context, log, run.leader_epochs.get(log, 0))
            unsure |= (stamps.trigger_log == log) & (stamps.trigger >= sure)
    return unsure


def add_gap(lineage: Lineage, log: int, offsets: Ints) -> None:
    lineage.gap_at(GapKind.TRUNCATED, log, offsets, _OVERWRITTEN)


def within(offsets: Ints, ranges: Ranges) -> Ints:
    return union(offsets[(offsets >= first) & (offsets < end)] for first, end in ranges.tolist())


def avoiding(lineage: Lineage, log: int, offsets: Ints) -> Mask:
    """Marks the offsets that a trace may go on through, and gives a gap for the others."""
    replaced = among(offsets, lineage.context.replaced.get(log, NO_INTS))
    add_gap(lineage, log, offsets[replaced])
    return ~replaced


def find_replaced(lineage: Lineage, stamps: Stamps, roots: Offsets) -> dict[int, Ints]:
    """By log, such offsets that a trace went through."""
    context, ports = lineage.context, lineage.index.catalog.ports
    used: dict[int, list[Ints]] = {log: [offsets] for log, offsets in roots.items()}
    for _, rows, _ in in_pieces(lineage.consumed):
        for port, part in rows.only("port", "offset").groups("port"):
            used.setdefault(ports[port].log, []).append(part.offset)
    for _, rows, _ in in_pieces(lineage.produced):
        for log, part in rows.only("log", "offset").groups("log"):
            used.setdefault(log, []).append(part.offset)
    used.pop(-1, None)
    found = {}
    for log, extent in context.extents(list(used)).items():
        context.pace()
        lost, unsure = overwritten(context, log), unsure_sends(context, log)
        if len(lost) or len(unsure):
            offsets = union(used[log])
            replaced = _replaced(lineage, stamps, log, within(offsets, unsure), extent.end)
            found[log] = union([within(offsets, lost), replaced])
    return {log: offsets for log, offsets in found.items() if len(offsets)}


def _replaced(lineage: Lineage, stamps: Stamps, log: int, offsets: Ints, end: int) -> Ints:
    sends, read = lineage.index.senders(log, offsets), stamps.read(log, offsets)
    unread = ~among(sends.offset, read.offset)
    predicate = "were sent near a change of leader, and are too many to check that they survived."
    lineage.gap_at(GapKind.LIMIT, log, sends.offset[unread], predicate, about=GapKind.TRUNCATED)
    sends = sends[~unread]
    read = read[np.searchsorted(read.offset, sends.offset)]
    differs = (read.run != sends.run) | (read.seq != sends.seq)
    replaced: Ints = sends.offset[np.where(read.run == ABSENT, read.offset >= end, differs)]
    return replaced


def _ranges(bounds: list[tuple[int, int]]) -> Ranges:
    kept = [pair for pair in bounds if pair[0] < pair[1]]
    return np.array(kept, np.int64) if kept else _NO_RANGES
