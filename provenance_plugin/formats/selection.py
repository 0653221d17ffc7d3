"""How a query names many records: by time, key and predicate, or by their addresses."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats.address import TOPIC_NAME, parse_address
from provenance_plugin.formats.times import iso_time, parse_time

MAX_SELECTED = 100_000

Selected = Mapping[tuple[str, int], Sequence[int]]  # by topic and partition: offsets, in order

_FIELDS = ("topic", "since", "until", "time", "key", "where")
_RANGE = re.compile(r"(.*:[0-9]+)-([0-9]{1,19})")


@dataclass(frozen=True)
class Selection:
    topic: str
    since: float | None = None  # in seconds, inclusive
    until: float | None = None  # exclusive
    time: str | None = None  # the field that has the time, if Kafka's timestamp does not
    key: Any = None
    where: str | None = None

    @property
    def reads_content(self) -> bool:
        return (self.time, self.key, self.where) != (None, None, None)


class _Listed(Sequence[int]):
    """Offsets that stay as ranges, since a short query can name many and then wait its turn."""

    def __init__(self, ranges: list[range]) -> None:
        self._ranges: list[range] = []
        for each in sorted(ranges, key=lambda each: each.start):
            if self._ranges and each.start <= (last := self._ranges[-1]).stop:
                self._ranges[-1] = range(last.start, max(last.stop, each.stop))
            else:
                self._ranges.append(each)
        self._ends = list(accumulate(map(len, self._ranges)))

    def __len__(self) -> int:
        return self._ends[-1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(self)[at]
        number = bisect_right(self._ends, at := range(len(self))[at])
        return self._ranges[number][at - self._ends[number]]


def parse_selection(fields: Any) -> Selection:
    if not isinstance(fields, dict):
        raise ProvenanceError(f'select is {quoted(fields)}. It must be an object with a "topic".')
    given = {name: value for name, value in fields.items() if value is not None}
    for name, value in given.items():
        if name not in _FIELDS:
            raise ProvenanceError(f"select has no field {quoted(name)}. {choices(name, _FIELDS)}")
        if name in ("since", "until"):
            given[name] = parse_time(value)
        elif name != "key" and not (isinstance(value, str) and value.strip()):
            raise ProvenanceError(f"The {name} of select is {quoted(value)}. It must be text.")
    if not TOPIC_NAME.fullmatch(given.get("topic", "")):
        raise ProvenanceError("select needs the name of a topic.")
    selection = Selection(**given)
    check_range(selection.since, selection.until)
    if selection.time and (selection.since, selection.until) == (None, None):
        raise ProvenanceError("A time field says what since and until go by. Give one of those.")
    return selection


def check_range(since: float | None, until: float | None) -> None:
    if since is not None and until is not None and since >= until:
        raise ProvenanceError(
            f"The range is {'reversed' if since > until else 'empty'}: since is "
            f"{iso_time(round(since * 1000))}, and until is {iso_time(round(until * 1000))}. "
            "until must be the later."
        )


def parse_records(addresses: Any) -> Selected:
    """An offset may be a range, as in txns:1:9-40."""
    if not (isinstance(addresses, list) and addresses and all(type(a) is str for a in addresses)):
        raise ProvenanceError('records must be a list of addresses, such as ["txns:1:9-40"].')
    found: dict[tuple[str, int], list[range]] = {}
    for text in addresses:
        ranged = _RANGE.fullmatch(text.strip())
        topic, partition, first, element = parse_address(ranged[1] if ranged else text)
        last = int(ranged[2]) if ranged else first
        if element is not None:
            raise ProvenanceError(f"{quoted(text)} is an element, and a selection has records.")
        if last < first:
            raise ProvenanceError(f"The range {quoted(text)} is reversed. Put the lower first.")
        check_size(last - first + 1)
        found.setdefault((topic, partition), []).append(range(first, last + 1))
    selected = {partition: _Listed(ranges) for partition, ranges in found.items()}
    check_size(sum(map(len, selected.values())))
    return selected


def check_size(count: int) -> None:
    if count > MAX_SELECTED:
        raise ProvenanceError(
            f"The selection has over the limit of {MAX_SELECTED:,} records. "
            "Narrow it, or ask about one stretch of time after another."
        )
