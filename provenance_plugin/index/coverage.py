"""Which offsets of a partition the journal accounts for, kept up to date at ingest."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from provenance_plugin.index.catalog import numbered
from provenance_plugin.index.rows import NEVER, Ints, ranges_of

# A topic that others write too has a range between every two sends. The nearest are then joined.
MAX_RANGES = 512

Ranges = Ints  # rows of first and end: half-open, sorted and apart
_EVERYWHERE, _NOWHERE = np.array([[0, NEVER]]), np.empty((0, 2), np.int64)


def without(ranges: Ranges, taken: Ranges) -> Ranges:
    bounds = np.concatenate([ranges[:, 0], taken[:, 1], ranges[:, 1], taken[:, 0]])
    change = np.repeat([1, -1], len(ranges) + len(taken))
    order = np.argsort(bounds, kind="stable")
    bounds = bounds[order]
    inside = np.flatnonzero((np.cumsum(change[order])[:-1] == 1) & (bounds[1:] > bounds[:-1]))
    return np.stack([bounds[inside], bounds[inside + 1]], axis=1)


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

    def with_sends(self, offsets: Ints) -> "Coverage":
        """Takes sorted, distinct offsets."""
        ranges = self.unaccounted
        if offsets[0] == ranges[-1, 0] and offsets[-1] - offsets[0] == len(offsets) - 1:
            ranges = ranges.copy()
            ranges[-1, 0] = offsets[-1] + 1
            return replace(self, unaccounted=ranges)
        ranges = without(ranges, ranges_of(offsets) + np.array([0, 1]))
        if len(ranges) <= MAX_RANGES:
            return replace(self, unaccounted=ranges)
        return replace(self, unaccounted=joined(ranges), is_joined=True)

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
        return cls(
            np.array(data["unaccounted"]), data["is_joined"], numbered(data["fetched"]), acked
        )
