"""From records to elements: what one consumer reads from one topic, as data.

A `Binding` names a PE and a topic, the fields that the PE sees, and a mapping:

    None                      one to one: the record is the element
    Each("mv", "ts", "hz")    one to many: each item of the array `mv`, at ts + index / hz
    Each(...) + Each(...)     several types in one record, numbered in that order
    Function(name)            the user's `function(value)`, which returns element values
    Function(name, by="id")   many to one: the user's `function(values)` sees the records of one
                              key that share `id`, as each arrives, until it returns elements

An item of `Each` has the value that its record would have had if it held that item alone:
`{"ts": 10, "hz": 2, "mv": [7, 8]}` gives `{"ts": 10, "hz": 2, "mv": 7}` and
`{"ts": 10.5, "hz": 2, "mv": 8}`. So a rule on `mv` or `ts` does not depend on packing, as long as
it compares times to within `TIME_TOLERANCE`.

A run publishes `bindings_to_json(...)` as `Topology.declared["bindings"]`. To answer a query:

    binding = bindings_from_json(topology.declared.get("bindings")).get((pe, topic))
    converted = convert(binding, rows, functions)  # rows of one partition, in offset order

Function names are only ever looked up in `functions`, which come from the app that `serve -A`
loaded. A record that cannot be converted stands as one whole element, which is sound, and
`Converted.failed` says why.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from provenance_plugin.errors import FormatError, ProvenanceError, quoted

BINDINGS_VERSION = 1
MAX_ELEMENTS = 1_000_000  # from one call of a user's function
MAX_RECORDS = 1_000  # gathered into one element

# Seconds. Near the present Unix time, floats are a quarter of a microsecond apart, so one
# sample's time differs by about that much between two packings.
TIME_TOLERANCE = 1e-6

# Which element of its trigger the running agent is on, or -1 for the whole record. A typed topic's
# `elements` sets it, and capture reads it at each send.
ELEMENT_CURSOR: ContextVar[int] = ContextVar("element_cursor", default=-1)

Functions = Mapping[str, Callable[[Any], Iterable[Any]]]


@dataclass(frozen=True)
class Each:
    """Each item of an array field. Any other value is one element, and null is none.

    `start` names the field that holds the first item's time. `rate` is the items per second,
    or names the field that holds it.
    """

    field: str
    start: str | None = None
    rate: str | float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.field, str) or not isinstance(self.start, str | None):
            raise ProvenanceError(f"{quoted(self, 120)} must name its fields as text.")
        if self.rate is not None and self.start is None:
            raise ProvenanceError(
                f"The items of {self.field!r} have a rate but no start. "
                "Add start=, the field that holds the first item's time."
            )
        if not isinstance(self.rate, str | None):
            _checked_rate(self.rate)

    def __add__(self, other: "Each | Several") -> "Several":
        return Several((self,)) + other

    def check(self, value: Any) -> None:
        """Raises unless a record's value has this field, and a time and rate that make sense."""
        _field(value, self.field)
        next(_times(self, Row(0, None, 0, value)))

    @property
    def parts(self) -> tuple["Each", ...]:
        return (self,)

    @property
    def needs(self) -> tuple[str, ...]:
        """The fields that a record must have."""
        return tuple(name for name in (self.field, self.start, self.rate) if isinstance(name, str))


@dataclass(frozen=True)
class Several:
    parts: tuple[Each, ...]

    def __add__(self, other: "Each | Several") -> "Several":
        return Several(self.parts + other.parts)

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.needs)


@dataclass(frozen=True)
class Function:
    name: str  # includes a digest of the code, so that a changed function is a missing one
    by: str | None = None

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.by is None else (self.by,)


ElementMapping = Each | Several | Function


@dataclass(frozen=True)
class Binding:
    pe: str
    topic: str
    fields: tuple[str, ...] | None = None  # the top-level fields that the PE sees; None for all
    reader: Any = field(default=None, hash=False)  # a self-contained Avro schema; None for JSON
    mapping: ElementMapping | None = None

    def visible(self, value: Any) -> Any:
        """The part of a decoded value that the PE receives."""
        if self.fields is None or not isinstance(value, dict):
            return value
        return {name: value[name] for name in self.fields if name in value}


class Row(NamedTuple):
    """A record with its value decoded."""

    offset: int
    key: bytes | None
    timestamp: float  # Kafka's, in seconds
    value: Any


class Element(NamedTuple):
    offset: int  # of the record that completes it; its address is offset#position
    position: int | None  # None where the element is the whole record
    key: bytes | None
    time: float  # seconds: by the mapping's start and rate, or else the record's timestamp
    value: Any
    field: str | None = None  # which part of an `Each` mapping it is an item of
    earlier: tuple[int, ...] = ()  # the other records that it was made from


@dataclass
class Converted:
    elements: list[Element] = field(default_factory=list)
    # By offset, why a record stands as one whole element.
    failed: dict[int, str] = field(default_factory=dict)
    # Many to one only. These records are not converted, because their element may have begun
    # before the first row. Convert again from further back.
    undecided: list[int] = field(default_factory=list)


def convert(
    binding: Binding | None,
    rows: Iterable[Row],
    functions: Functions | None = None,
    *,
    from_start: bool = False,
) -> Converted:
    """The elements of `rows`, in the order that the PE met them.

    Only many to one looks beyond a single record. It needs every row of a key within the span,
    and `from_start` says that nothing came before the span.
    """
    if binding is None or binding.mapping is None:
        return Converted([_whole(row) for row in _visible(binding, rows)])
    mapping, converted = binding.mapping, Converted()
    gatherer = _Gatherer(from_start)
    for row in _visible(binding, rows):
        group = [row]
        try:
            if row.value is None:  # a tombstone holds nothing to split
                converted.elements.append(_whole(row))
            elif not isinstance(mapping, Function):
                converted.elements += _items(mapping.parts, row)
            elif (function := (functions or {}).get(mapping.name)) is None:
                raise ProvenanceError(
                    f"The mapping {quoted(mapping.name, 200)} is not loaded. Start "
                    "`faust-provenance serve` with -A and the app, at the version that ran."
                )
            elif mapping.by is None:
                converted.elements += _call(function, row.value, group)
            elif group := gatherer.add(row, _field(row.value, mapping.by)):
                if made := _call(function, [part.value for part in group], group):
                    converted.elements += made
                    group.clear()
                elif len(group) >= MAX_RECORDS:
                    raise ProvenanceError(f"{MAX_RECORDS} records made no element.")
            else:
                converted.undecided.append(row.offset)
        except ProvenanceError as error:
            converted.failed[row.offset] = str(error)
            earlier = tuple(part.offset for part in group[:-1])
            converted.elements.append(_whole(row)._replace(earlier=earlier))
            group.clear()
    return converted


def seconds(value: Any) -> float:
    """A time field as Unix seconds: a number, a datetime or ISO 8601 text, UTC unless it says."""
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if not isinstance(moment, bool) and math.isfinite(moment):
            return float(moment)
    except (ValueError, TypeError, OverflowError):
        pass
    raise ProvenanceError(f"{quoted(value)} is not a time. Use seconds, or ISO 8601 text.")


class _Gatherer:
    """Per key, the records that have not yet made an element."""

    def __init__(self, from_start: bool) -> None:
        self.from_start = from_start
        self.open: dict[bytes | None, tuple[Any, list[Row] | None]] = {}

    def add(self, row: Row, label: Any) -> list[Row]:
        """The row's group so far, or nothing where the group's beginning was not seen."""
        if row.key not in self.open:
            self.open[row.key] = (label, [] if self.from_start else None)
        elif self.open[row.key][0] != label:
            self.open[row.key] = (label, [])
        group = self.open[row.key][1]
        if group is None:
            return []
        group.append(row)
        return group


def _visible(binding: Binding | None, rows: Iterable[Row]) -> Iterable[Row]:
    if binding is None or binding.fields is None:
        return rows
    return (row._replace(value=binding.visible(row.value)) for row in rows)


def _whole(row: Row) -> Element:
    return Element(row.offset, None, row.key, row.timestamp, row.value)


def _field(value: Any, name: str) -> Any:
    if not isinstance(value, dict) or name not in value:
        raise ProvenanceError(f"The record has no field {quoted(name)}, which its mapping needs.")
    return value[name]


def _checked_rate(rate: Any) -> float:
    if isinstance(rate, bool) or not isinstance(rate, int | float) or not 1e-12 < rate < 1e12:
        raise ProvenanceError(f"{quoted(rate)} is not a rate. Use items per second, above zero.")
    return float(rate)


def _items(parts: tuple[Each, ...], row: Row) -> list[Element]:
    found = [_field(row.value, part.field) for part in parts]
    split = {part.field for part in parts}
    shared = {name: value for name, value in row.value.items() if name not in split}
    elements: list[Element] = []
    for part, held in zip(parts, found, strict=True):
        items = held if isinstance(held, list) else [] if held is None else [held]
        for item, time in zip(items, _times(part, row), strict=False):
            value = {**shared, part.field: item}
            if part.start is not None:
                value[part.start] = time
            elements.append(Element(row.offset, len(elements), row.key, time, value, part.field))
    return elements


def _times(part: Each, row: Row) -> Iterator[float]:
    start = row.timestamp if part.start is None else seconds(_field(row.value, part.start))
    rate = part.rate
    if isinstance(rate, str):
        rate = _checked_rate(_field(row.value, rate))
    index = 0
    while True:
        yield start if rate is None else start + index / rate
        index += 1


def _call(
    function: Callable[[Any], Iterable[Any]], argument: Any, rows: list[Row]
) -> list[Element]:
    try:
        made = function(argument)
        if isinstance(made, dict | str | bytes):
            raise TypeError("it must return a list of elements, or yield them")
        values = list(islice(made or (), MAX_ELEMENTS + 1))
    except Exception as error:
        raise ProvenanceError(f"The mapping failed: {quoted(error, 200)}.") from error
    if len(values) > MAX_ELEMENTS:
        raise ProvenanceError(f"The mapping made more than {MAX_ELEMENTS} elements at once.")
    last, earlier = rows[-1], tuple(row.offset for row in rows[:-1])
    return [
        Element(last.offset, position, last.key, last.timestamp, value, None, earlier)
        for position, value in enumerate(values)
    ]


def bindings_to_json(bindings: Iterable[Binding]) -> dict[str, Any]:
    return {
        "version": BINDINGS_VERSION,
        "bindings": [
            {
                "pe": binding.pe,
                "topic": binding.topic,
                "fields": None if binding.fields is None else list(binding.fields),
                "reader": binding.reader,
                "mapping": _mapping_to_json(binding.mapping),
            }
            for binding in bindings
        ],
    }


def bindings_from_json(data: Any) -> dict[tuple[str, str], Binding]:
    """Bindings by PE and topic. A topology without any gives none."""
    if not data:
        return {}
    try:
        if data["version"] != BINDINGS_VERSION:
            raise FormatError(
                f"Bindings have format {quoted(data['version'])}, and this release reads "
                f"{BINDINGS_VERSION}. Upgrade the service."
            )
        bindings = [
            Binding(
                str(entry["pe"]),
                str(entry["topic"]),
                None if entry["fields"] is None else tuple(map(str, entry["fields"])),
                entry["reader"],
                _mapping_from_json(entry["mapping"]),
            )
            for entry in data["bindings"]
        ]
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError, ProvenanceError) as error:
        raise FormatError(f"Bindings are damaged: {quoted(error, 200)}.") from error
    return {(binding.pe, binding.topic): binding for binding in bindings}


def _mapping_to_json(mapping: ElementMapping | None) -> dict[str, Any] | None:
    if mapping is None:
        return None
    if isinstance(mapping, Function):
        return {"function": mapping.name, "by": mapping.by}
    return {"each": [dict(vars(part)) for part in mapping.parts]}


def _mapping_from_json(data: Any) -> ElementMapping | None:
    if data is None:
        return None
    if "function" in data:
        return Function(str(data["function"]), None if data["by"] is None else str(data["by"]))
    first, *rest = (Each(part["field"], part["start"], part["rate"]) for part in data["each"])
    return Several((first, *rest)) if rest else first
