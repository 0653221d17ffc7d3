"""Which offsets of a partition the journal accounts for, kept up to date at ingest."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from provenance_plugin.index.catalog import numbered
from provenance_plugin.index.rows import NEVER, Ints, ranges_of

# A topic that others write too has a range between every two sends. The nearest are then joined.
MAX_RANGES = 512
_ROUNDS = 4  # of parts, by which one partition of the journal may be ahead of another

Ranges = Ints  # rows of first and end: half-open, sorted and apart
_EVERYWHERE, _NOWHERE = np.array([[0, NEVER]]), np.empty((0, 2), np.int64)


def without(ranges: Ranges, taken: Ranges) -> Ranges:
    bounds = np.concatenate([ranges[:, 0], taken[:, 1], ranges[:, 1], taken[:, 0]])
    change = np.repeat([1, -1], len(ranges) + len(taken))
    order = np.argsort(bounds, kind="stable")
    bounds = bounds[order]
    inside = np.flatnonzero((np.cumsum(change[order])[:-1] == 1) & (bounds[1:] > bounds[:-1]))
    return np.stack([bounds[inside], bounds[inside + 1]], axis=1)


def ranges_in(offsets: Ints) -> Ranges:
    """Takes sorted, distinct offsets."""
    if offsets[-1] - offsets[0] == len(offsets) - 1:
        return np.array([[offsets[0], offsets[-1] + 1]])
    ranges = ranges_of(offsets)
    ranges[:, 1] += 1
    return ranges


def clipped(ranges: Ranges, first: int, end: int) -> Ranges:
    ranges = np.clip(ranges, first, max(first, end))
    return ranges[ranges[:, 1] > ranges[:, 0]]


def joined(ranges: Ranges) -> Ranges:
    """Half of MAX_RANGES, which hold these and what lies between the nearest."""
    apart = np.sort(np.argsort(ranges[1:, 0] - ranges[:-1, 1])[-MAX_RANGES // 2 :])
    return np.stack([ranges[[0, *(apart + 1)], 0], ranges[[*apart, -1], 1]], axis=1)


def size_of(ranges: Ranges) -> int:
    return int((ranges[:, 1] - ranges[:, 0]).sum())


def offsets_in(ranges: Ranges) -> Ints:
    sizes = ranges[:, 1] - ranges[:, 0]
    offsets: Ints = np.repeat(ranges[:, 1] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
    return offsets


@dataclass(frozen=True, eq=False)
class Coverage:
    """Of one partition."""

    # Every offset that no journaled send has is in one of these. If joined, they hold others too.
    unaccounted: Ranges = field(default_factory=_EVERYWHERE.copy)
    is_joined: bool = False
    # By leader epoch, what runs saw of the log. It shows whether the log has since been truncated.
    fetched: dict[int, int] = field(default_factory=dict)  # the highest offset of that epoch
    acked: dict[int, Ranges] = field(default_factory=dict)  # of that epoch or a later one
    recent: int = 0  # how many of the latest ranges are not to be joined

    def with_sends(self, sent: Ranges, others: int = 0) -> "Coverage":
        """`others` counts the journal's partitions that may yet account for offsets among these."""
        ranges = self.unaccounted
        if len(sent) == 1 and sent[0, 0] == ranges[-1, 0]:
            ranges = ranges.copy()
            ranges[-1, 0] = sent[0, 1]
        else:
            ranges = without(ranges, sent)
        recent = max(_ROUNDS * others * len(sent), self.recent - self.recent // (8 * others + 1))
        if len(ranges) <= MAX_RANGES + recent:
            return Coverage(ranges, self.is_joined, self.fetched, self.acked, recent)
        split = len(ranges) - recent
        ranges = np.concatenate([joined(ranges[:split]), ranges[split:]])
        return Coverage(ranges, True, self.fetched, self.acked, recent)

    def with_acks(self, epoch: int, first: int, end: int) -> "Coverage":
        """Acks of a past epoch are kept apart: each one's stamp may have to be read."""
        ranges = self.acked.get(epoch, _NOWHERE)
        if len(ranges) == 1 and epoch == max(self.acked):
            ranges = np.array([[min(first, ranges[0, 0]), max(end, ranges[0, 1])]])
        else:
            others = without(without(_EVERYWHERE, ranges), np.array([[first, end]]))
            ranges = without(_EVERYWHERE, others)
        ranges = ranges if len(ranges) <= MAX_RANGES else joined(ranges)
        return replace(self, acked=self.acked | {epoch: ranges})

    def with_fetch(self, epoch: int, offset: int) -> "Coverage":
        highest = max(offset, self.fetched.get(epoch, offset))
        return replace(self, fetched=self.fetched | {epoch: highest})

    def to_json(self) -> dict[str, Any]:
        acked = {epoch: ranges.tolist() for epoch, ranges in self.acked.items()}
        return vars(self) | {"unaccounted": self.unaccounted.tolist(), "acked": acked}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Coverage":
        acked = {int(epoch): np.array(ranges) for epoch, ranges in data["acked"].items()}
        fetched, recent = numbered(data["fetched"]), data.get("recent", 0)
        return cls(np.array(data["unaccounted"]), data["is_joined"], fetched, acked, recent)
