"""Looks records up in an answer's `doubtful`, which may hold millions of ranges."""

from bisect import bisect_left
from collections import defaultdict
from typing import Any

from provenance_plugin.formats.answer import Answer, entry_ranges


class DoubtfulRecords:
    def __init__(self, answer: Answer) -> None:
        self._ranges: dict[tuple[str, int], list[list[int]]] = defaultdict(list)
        for entry in answer.get("doubtful") or ():
            self._ranges[entry["topic"], entry["partition"]] += entry_ranges(entry)
        self.total = 0
        for ranges in self._ranges.values():
            ranges.sort()
            self.total += _size(ranges)

    def among(self, place: dict[str, Any], ranges: list[list[int]]) -> list[list[int]]:
        """The doubtful part of these ranges of an entry's, or a node's, partition."""
        doubtful, found = self._ranges.get((place["topic"], place["partition"]), []), []
        for first, last in ranges if doubtful else ():
            at = bisect_left(doubtful, first, key=lambda span: span[1])
            while at < len(doubtful) and doubtful[at][0] <= last:
                found.append([max(first, doubtful[at][0]), min(last, doubtful[at][1])])
                at += 1
        return found

    def holds(self, place: dict[str, Any], offset: int) -> bool:
        return bool(self.among(place, [[offset, offset]]))

    def label(self, node: dict[str, Any]) -> str:
        """What to say of a node of records. It is empty if none of them is doubtful."""
        ranges = node["ranges"]
        if node.get("truncated"):  # it lists only its first ranges
            ranges = [[ranges[0][0], 2**63]]
        count = _size(self.among(node, ranges))
        return "" if not count else "doubtful" if count == node["count"] else f"{count:,} doubtful"


def _size(ranges: list[list[int]]) -> int:
    return sum(last - first + 1 for first, last in ranges)
