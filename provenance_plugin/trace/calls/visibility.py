"""Which writes to a store each read may have seen.

Operations of one run are ordered by seq, and those of two runs by the journal's append times. A
read may have seen any write that began before the read ended. Only a write that replaced the target
hides anything: the writes that had ended before it began, from the reads that began after it ended.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import ANY_TARGET
from provenance_plugin.index.catalog import Catalog
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.rows import NEVER, Ints, Rows, distinct, has

ANY_CELL = int(cell_ids([ANY_TARGET.encode()])[0, 0])


class Span(NamedTuple):
    """Some of one run's writes in order, and for each read the half-open range that it can see."""

    run: int
    writes: Rows
    low: Ints
    high: Ints


class Visibility(NamedTuple):
    spans: list[Span]
    # For each read, an append time before the last write that replaced what it saw, or 0.
    since_ms: Ints


def visibility(catalog: Catalog, writes: Rows, reads: Rows, *, is_one_target: bool) -> Visibility:
    """Both have the columns of the index's calls."""
    groups = list(_in_order(writes))
    since_ms = np.zeros(len(reads), np.int64)
    hidden = [np.zeros(len(reads), np.int64) for _ in groups]
    # Another name may be a replica's, which can lag, and a late look says nothing of when.
    servers = np.where(has(reads.code, ops.MAYBE), -1, reads.endpoint)
    for server in distinct(servers[servers >= 0]).tolist() if is_one_target else ():
        for at, (run, own) in enumerate(groups if catalog.endpoints[server].server else ()):
            is_replacing = (own.endpoint == server) & ~has(own.code, ops.SEES)
            if len(replacing := own[is_replacing & (own.cell != ANY_CELL)]):
                count = _ended_before(replacing, run, reads) * (servers == server)
                last, is_replaced = replacing[count - 1], count > 0
                since_ms = np.maximum(since_ms, last.after_ms * is_replaced)
                before = _so_far(own.end).searchsorted(last.seq)
                hidden[at] = np.maximum(hidden[at], before * is_replaced)
    spans = []
    for (run, own), low in zip(groups, hidden, strict=True):
        begun_ms = np.minimum.accumulate(own.after_ms[::-1])[::-1]
        by_time = begun_ms.searchsorted(reads.until_ms, "right")
        high = np.where(reads.run == run, own.seq.searchsorted(reads.end), by_time)
        low = np.maximum(low, _so_far(own.until_ms).searchsorted(since_ms))
        spans.append(Span(run, own, np.minimum(low, high), high))
    return Visibility(spans, since_ms)


def _in_order(writes: Rows) -> Iterator[tuple[int, Rows]]:
    """A write that failed, as by a timeout, may yet take effect. So it never ends."""
    is_open = has(writes.outcome, ops.MAYBE) | (writes.end == NEVER)
    for part in (writes[~is_open], writes[is_open].plus(end=NEVER, until_ms=NEVER)):
        for run, rows in part.groups("run"):
            yield run, rows.sorted_by("seq")


def _ended_before(writes: Rows, run: int, reads: Rows) -> Ints:
    by_time = _so_far(writes.until_ms).searchsorted(reads.after_ms)
    return np.where(reads.run == run, _so_far(writes.end).searchsorted(reads.seq), by_time)


def _so_far(ends: Ints) -> Ints:
    """By when each write, and all before it, had ended."""
    return np.maximum.accumulate(ends)
