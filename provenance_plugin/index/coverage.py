"""Which offsets of a partition the journal accounts for, kept up to date at ingest."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from provenance_plugin.index.catalog import numbered
from provenance_plugin.index.rows import NEVER, Ints, ranges_of

# A topic that others write too has a range between every two sends. The nearest are then joined.
MAX_RANGES = 512

Ranges = Ints  # rows of first and end: half-open, sorted and apart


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
    unaccounted: Ranges = field(default_factory=lambda: np.array([[0, NEVER]]))
    is_joined: bool = False
    # By leader epoch, what runs saw of the log. It shows whether the log has since been truncated.
    fetched: dict[int, int] = field(default_factory=dict)  # the highest offset of that epoch
    acked: dict[int, tuple[int, int]] = field(default_factory=dict)  # of that epoch or a later one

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
        apart = np.sort(np.argsort(ranges[1:, 0] - ranges[:-1, 1])[-MAX_RANGES // 2 :])
        firsts, ends = ranges[[0, *(apart + 1)], 0], ranges[[*apart, -1], 1]
        return replace(self, unaccounted=np.stack([firsts, ends], axis=1), is_joined=True)

    def with_acks(self, epoch: int | None, first: int, last: int) -> "Coverage":
        epoch = max(self.acked, default=0) if epoch is None else epoch
        low, high = self.acked.get(epoch, (first, last))
        return replace(self, acked=self.acked | {epoch: (min(low, first), max(high, last))})

    def with_fetch(self, epoch: int, offset: int) -> "Coverage":
        highest = max(offset, self.fetched.get(epoch, offset))
        return replace(self, fetched=self.fetched | {epoch: highest})

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"unaccounted": self.unaccounted.tolist()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Coverage":
        acked = {int(epoch): (low, high) for epoch, (low, high) in data["acked"].items()}
        return cls(
            np.array(data["unaccounted"]), data["is_joined"], numbered(data["fetched"]), acked
        )
