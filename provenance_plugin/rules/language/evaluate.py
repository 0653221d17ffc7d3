"""Applying a selector backwards from an output.

A selector becomes a tree of filters, and the port's history is pushed through it newest first.
Whether an element is selected depends only on it and on newer ones, so one pass is enough, and the
pass ends as soon as no filter can select again.

Event time is not ordered, so an old time is no reason to stop: a record before it may be in range.
The history therefore offers a `Summary` of each part before reading it, and skips the parts that
no filter wants. Only a declared `lateness` ends a scan by time.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.rules.elements import TIME_TOLERANCE, seconds
from provenance_plugin.rules.language.predicate import Field, Undecidable
from provenance_plugin.rules.language.rule import fields_read
from provenance_plugin.rules.language.selectors import (
    AllOf,
    AnyOf,
    Between,
    Chain,
    Last,
    Selector,
    Where,
)

SCAN_LIMIT = 1_000_000

# Under a declared lateness, one element that is too old would do. Asking for a run of them means
# that a stray record which breaks the promise does not cut the answer short.
OLD_IN_A_ROW = 32

ANY_TIME = (-math.inf, math.inf)
_MISSING = object()


class Unreadable(NamedTuple):
    """Stands for a value that could not be had."""

    reason: str


class Item(NamedTuple):
    """An element or an output, as a rule sees it. An output's key is that of its trigger."""

    key: bytes | None
    timestamp: float  # Kafka's, in seconds
    value: Any
    origin: Any = None  # the caller's own: an address, say

    def readable(self) -> Any:
        if isinstance(self.value, Unreadable):
            raise Undecidable(self.value.reason)
        return self.value

    def time(self, named: Field | None) -> float | None:
        """None where the field is missing or null."""
        if named is None:
            return self.timestamp
        found = named.get(self.readable())
        try:
            return None if found is None else seconds(found)
        except ProvenanceError:
            raise Undecidable(f"its field {named} is neither seconds nor ISO 8601 text") from None


class Summary(NamedTuple):
    """Bounds on a part of a history. The default says nothing."""

    times: Mapping[str | None, tuple[float, float]] = {}  # least and greatest, by time field
    keys: Container[bytes | None] | None = None


UNKNOWN = Summary()


class History(Protocol):
    def __call__(self, wanted: Callable[[Summary], bool], /) -> Iterable[Item]:
        """What the PE had processed before the output, newest first, read as it is asked for.

        It may leave out any part that is not `wanted` at the moment it is reached.
        """


@dataclass
class Selection:
    items: list[Item] = field(default_factory=list)  # newest first
    undecided: list[tuple[Item, str]] = field(default_factory=list)  # left out, and why
    stopped_at: Item | None = None  # the first element past the scan limit
    later: list[Item] = field(default_factory=list)  # left out for being later than the output
    scanned: int = 0
    absent: list[str] = field(default_factory=list)  # fields that no scanned element had


def select(
    selector: Selector, output: Item, history: History, limit: int = SCAN_LIMIT
) -> Selection:
    """Raises Undecidable if the output lacks a time that the selector needs."""
    selection = Selection()
    selection.items = list(scan(selector, output, history, selection, limit))
    return selection


def scan(
    selector: Selector, output: Item, history: History, notes: Selection, limit: int = SCAN_LIMIT
) -> Iterator[Item]:
    """The selected elements one by one, for a caller that may not need them all."""
    root = _filter(selector, output, notes)
    keyed = keeps_to_key(selector)
    unseen = {named.path: named for named in fields_read(selector)}
    scanned = 0
    for item in history(root.wants):
        if keyed and item.key != output.key:
            continue
        if (scanned := scanned + 1) > limit:
            notes.stopped_at = item
            break
        if unseen:
            unseen = {p: f for p, f in unseen.items() if f.get(item.value, _MISSING) is _MISSING}
        if root.takes(item):
            yield item
        if root.done:
            break
    notes.scanned = scanned
    if scanned and not notes.undecided:
        notes.absent = [str(named) for named in unseen.values()]


def keeps_to_key(selector: Selector) -> bool:
    """Whether elements with other keys make no difference to the selector."""
    if isinstance(selector, Between | Last | Where):
        return selector.per_key
    if isinstance(selector, AnyOf):
        return all(map(keeps_to_key, selector.parts))
    assert isinstance(selector, Chain | AllOf)
    keyed = False
    for part in selector.parts:
        if keeps_to_key(part):
            keyed = True
        elif _counts(part) and not (keyed and isinstance(selector, Chain)):
            return False
    return keyed


def output_time(selector: Between, output: Item) -> float:
    if (time := output.time(selector.output_field)) is None:
        raise Undecidable(f"it has no field {selector.output_field}")
    return time


def window(selector: Between, time: float) -> tuple[float, float]:
    slack = TIME_TOLERANCE * selector.hops
    return time - selector.start - slack, time - selector.end + slack


def _counts(selector: Selector) -> bool:
    return any(isinstance(primitive, Last) for primitive in selector.primitives())


class _Filter:
    done = False  # it will select nothing more
    counts = False  # it must see elements that it does not select in the end

    def takes(self, item: Item) -> bool:
        raise NotImplementedError

    def wants(self, summary: Summary) -> bool:
        """False only if passing over such elements changes nothing."""
        raise NotImplementedError


class _Primitive(_Filter):
    def __init__(self, selector: Between | Last | Where, output: Item, notes: Selection) -> None:
        self.per_key, self.key, self.notes = selector.per_key, output.key, notes

    def takes(self, item: Item) -> bool:
        if self.done or (self.per_key and item.key != self.key):
            return False
        try:
            return self.matches(item)
        except Undecidable as error:
            self.notes.undecided.append((item, str(error)))
            return False

    def matches(self, item: Item) -> bool:
        raise NotImplementedError

    def wants(self, summary: Summary) -> bool:
        elsewhere = self.per_key and summary.keys is not None and self.key not in summary.keys
        return not (self.done or elsewhere)


class _Last(_Primitive):
    counts = True

    def __init__(self, selector: Last, output: Item, notes: Selection) -> None:
        super().__init__(selector, output, notes)
        self.left = selector.count

    def matches(self, item: Item) -> bool:
        self.left -= 1
        self.done = not self.left
        return True


class _Where(_Primitive):
    def __init__(self, selector: Where, output: Item, notes: Selection) -> None:
        super().__init__(selector, output, notes)
        self.test = selector.predicate.test

    def matches(self, item: Item) -> bool:
        return self.test(item.readable())


class _Between(_Primitive):
    def __init__(self, selector: Between, output: Item, notes: Selection) -> None:
        super().__init__(selector, output, notes)
        self.selector, self.field = selector, selector.input_field
        self.low, self.high = window(selector, output_time(selector, output))
        self.too_old = -math.inf if selector.lateness is None else self.low - selector.lateness
        self.old_in_a_row = 0
        # A window that simply ends at the output's own time was not meant to leave such out.
        self.notes_later = not selector.end and selector.output_time == selector.time

    def matches(self, item: Item) -> bool:
        if (time := item.time(self.field)) is None:
            return False
        self.old_in_a_row = self.old_in_a_row + 1 if time < self.too_old else 0
        self.done = self.old_in_a_row >= OLD_IN_A_ROW
        if time > self.high and self.notes_later:
            self.notes.later.append(item)
        return self.low <= time <= self.high

    def wants(self, summary: Summary) -> bool:
        least, greatest = bounds = summary.times.get(self.selector.time, ANY_TIME)
        if not super().wants(summary):
            return False
        if least > self.high:
            return self.notes_later and not self.notes.later and least < math.inf
        if self.selector.lateness is None:
            return greatest >= self.low
        # Old elements are wanted, since they end the scan. What is lost beyond one is no loss.
        return bounds != ANY_TIME or not self.old_in_a_row or summary.keys is not None


class _Compound(_Filter):
    def __init__(self, parts: list[_Filter]) -> None:
        self.parts = parts
        self.counts = any(part.counts for part in parts)


class _Chain(_Compound):
    def takes(self, item: Item) -> bool:
        for part in self.parts:
            taken = part.takes(item)
            self.done |= part.done
            if not taken:
                return False
        return True

    def wants(self, summary: Summary) -> bool:
        for part in self.parts:
            if self.done or not part.wants(summary):
                return False
            if part.counts:
                break
        return True


class _AllOf(_Compound):
    def takes(self, item: Item) -> bool:
        taken = [part.takes(item) for part in self.parts]
        self.done = any(part.done for part in self.parts)
        return all(taken)

    def wants(self, summary: Summary) -> bool:
        wanting = [part for part in self.parts if part.wants(summary)]
        everyone = len(wanting) == len(self.parts)
        return not self.done and (everyone or any(part.counts for part in wanting))


class _AnyOf(_Compound):
    def takes(self, item: Item) -> bool:
        taken = [part.takes(item) for part in self.parts if not part.done]
        self.done = all(part.done for part in self.parts)
        return any(taken)

    def wants(self, summary: Summary) -> bool:
        return any(part.wants(summary) for part in self.parts)


def _filter(selector: Selector, output: Item, notes: Selection) -> _Filter:
    if isinstance(selector, Between):
        return _Between(selector, output, notes)
    if isinstance(selector, Last):
        return _Last(selector, output, notes)
    if isinstance(selector, Where):
        return _Where(selector, output, notes)
    assert isinstance(selector, Chain | AllOf | AnyOf)
    kind = {Chain: _Chain, AllOf: _AllOf, AnyOf: _AnyOf}[type(selector)]
    return kind([_filter(part, output, notes) for part in selector.parts])
