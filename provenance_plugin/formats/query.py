"""Queries as they arrive on the topic. They come from anyone, so every field is checked."""

import json
import re
from dataclasses import dataclass
from typing import Any

from provenance_plugin.errors import ProvenanceError, choices, quoted
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.address import TOPIC_NAME, Address, parse_address
from provenance_plugin.formats.selection import (
    Selected,
    Selection,
    check_range,
    parse_records,
    parse_selection,
)
from provenance_plugin.formats.times import parse_end, parse_time

MAX_QUERY_BYTES = 65_536
MAX_NESTING = 32
MAX_ID_LENGTH = 256
MAX_TIMEOUT = 60.0
MAX_FIND = 10_000
DEFAULT_TIMEOUT = 10.0

_MANY = ("select", "records")
_TRACE = ("record", *_MANY, "values", "graph", "depth", "packed", "rules")
KINDS = {
    "why": (*_TRACE, "table", "key", "app", "time", "wrote", "target", "minimal", "test"),
    "impact": _TRACE,
    "verify": ("record",),
    "whatif": ("record", *_MANY, "value", "drop"),
    "erasure": (*_MANY, "packed"),
    "whynot": ("record", "topic"),
    "failures": ("app", "since", "until"),
    "backtest": _MANY,
    "step": ("record",),
    "evidence": ("record",),
    "infer": ("record", "chain"),
    "find": ("topic", "partition", "key", "time", "limit", "ranges", *_MANY, "after"),
    "topology": ("history",),
}
_COMMON = ("id", "kind", "timeout", "progress")

_ONE_THING = {"record", "table", "key", "time", "wrote", "target", "topic", "partition", "ranges"}

_ESCAPES = re.compile(r"\\.", re.DOTALL)
_STRINGS = re.compile(r'"[^"]*"?')
_BRACKETS = re.compile(r"[][{}]")
_LEADING_ID = re.compile(rb'"id"\s*:\s*("(?:[^"\\]|\\.){1,256}")')


class QueryError(ProvenanceError):
    """A query that cannot be run. Without an id it cannot be answered either."""

    def __init__(self, message: str, query_id: str | None) -> None:
        super().__init__(message)
        self.query_id = query_id


@dataclass(frozen=True)
class Query:
    id: str
    kind: str
    timeout: float = DEFAULT_TIMEOUT  # how long to wait for the journal to catch up
    record: Address | None = None
    table: str | None = None
    app: str | None = None
    key: Any = None
    wrote: str | None = None  # a number is its text
    target: str | None = None
    time: float | None = None  # seconds since the epoch
    values: bool = False
    graph: str = "summary"
    depth: int | None = None
    packed: bool = False
    rules: bool = True
    topic: str | None = None
    partition: int | None = None
    ranges: tuple[tuple[int, int], ...] | None = None
    limit: int = 10
    chain: str | None = None
    value: Any = None
    drop: bool = False
    history: bool = False
    minimal: bool = False
    test: bool = False
    progress: bool = False
    select: Selection | None = None
    selected: Selected | None = None  # the `records`, or what the service has found for `select`
    after: Address | None = None
    since: float | None = None
    until: float | None = None


def parse_query(data: bytes | None) -> Query:
    if not data:
        raise QueryError("The query is empty. Send a JSON object.", None)
    if len(data) > MAX_QUERY_BYTES:
        message = f"The query has {len(data):,} bytes, and the limit is {MAX_QUERY_BYTES:,}."
        raise QueryError(message, _salvaged_id(data))
    try:
        text = data.decode(json.detect_encoding(data)).removeprefix("\ufeff")
        if nesting(text) > MAX_NESTING:
            message = f"The query is nested deeper than the limit of {MAX_NESTING} levels."
            raise QueryError(message, _salvaged_id(data))
        fields = exact_json.loads(text)
    except ValueError as error:
        message = f"The query is not JSON: {str(error)[:200]}. Send a JSON object."
        raise QueryError(message, _salvaged_id(data)) from error
    return query_from_fields(fields)


def query_from_fields(fields: Any) -> Query:
    if not isinstance(fields, dict):
        raise QueryError("A query is a JSON object with an id and a kind.", None)
    query_id = fields.get("id")
    if not isinstance(query_id, str) or not query_id:
        usable = type(query_id) is int and abs(query_id) < 10**30
        message = 'A query needs an id that is a string, such as "q1".'
        raise QueryError(message, str(query_id) if usable else None)
    if len(query_id) > MAX_ID_LENGTH:
        message = f"The id has {len(query_id):,} characters, and the limit is {MAX_ID_LENGTH}."
        raise QueryError(message, query_id[:MAX_ID_LENGTH])
    try:
        return _checked({name: value for name, value in fields.items() if value is not None})
    except ProvenanceError as error:
        raise QueryError(str(error), query_id) from error


def _checked(fields: dict[str, Any]) -> Query:
    kind = fields.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise ProvenanceError(f"{quoted(kind)} is not a kind of query. {choices(str(kind), KINDS)}")
    allowed = (*_COMMON, *KINDS[kind])
    for name in fields:
        if name not in allowed:
            raise ProvenanceError(
                f"A {kind} query has no field {quoted(name)}. {choices(name, allowed)}"
            )
        is_end = (kind, name) == ("find", "time")
        fields[name] = parse_end(fields[name]) if is_end else _field(name, fields[name])
    is_many = bool(fields.keys() & _MANY)
    if is_many and (others := fields.keys() & _ONE_THING or (fields.keys() >= {*_MANY} and _MANY)):
        raise ProvenanceError(f"A selection stands alone. Take out {max(others)}.")
    query = Query(selected=fields.pop("records", None), **fields)
    check_range(query.since, query.until)
    if is_many:
        if kind == "whatif" and not query.drop:
            raise ProvenanceError("A whatif takes a selection only with drop.")
    elif kind in ("erasure", "backtest"):
        raise ProvenanceError(f"A {kind} query needs select, or records.")
    elif query.after:
        raise ProvenanceError("after goes on from a page of a selection. Give select too.")
    elif query.wrote is not None:
        if fields.keys() & {"record", "table", "key", "time"}:
            raise ProvenanceError("Ask why of one thing: a record, a cell, or what was written.")
    elif query.target is not None:
        raise ProvenanceError("A target narrows a search for what was written. Give wrote too.")
    elif kind == "why" and query.table is not None:
        if query.record or query.key is None:
            raise ProvenanceError("Ask why of either a record, or a table and a key.")
    elif "record" in allowed and query.record is None:
        raise ProvenanceError(f'A {kind} query needs a record, such as "alerts:0:41".')
    if query.minimal and query.record is None:
        raise ProvenanceError("The minimal records are those that make a record. Give its address.")
    if query.test and not query.minimal:
        raise ProvenanceError(
            "A test is written from the minimal records. Set minimal to true too."
        )
    if kind in ("find", "whynot") and query.topic is None and not is_many:
        raise ProvenanceError(f"A {kind} query needs a topic.")
    if query.ranges is not None and query.partition is None:
        raise ProvenanceError("Ranges of offsets need a partition.")
    if kind == "whatif" and query.drop == (query.value is not None):
        raise ProvenanceError("A whatif query needs either a value, or drop set to true.")
    return query


def _field(name: str, value: Any) -> Any:
    def expect(holds: bool, what: str) -> None:
        if not holds:
            raise ProvenanceError(f"The field {name} is {quoted(value)}. It must be {what}.")

    if name in _MANY:
        return parse_selection(value) if name == "select" else parse_records(value)
    if name in ("record", "after", "table", "app", "chain", "topic"):
        expect(isinstance(value, str), "a string")
    if name in ("record", "after"):
        return parse_address(value)
    if name == "wrote":
        expect(isinstance(value, str | int | float), "a string, a number, true or false")
        return value if isinstance(value, str) else exact_json.dumps(value)
    if name == "target":
        expect(isinstance(value, str) and bool(value), "a key, a table, or a method and a URL")
    if name in ("time", "since", "until"):
        return parse_time(value)
    if name == "topic":
        expect(bool(TOPIC_NAME.fullmatch(value)), "the name of a topic")
    elif name in ("values", "packed", "drop", "rules", "history", "minimal", "test", "progress"):
        expect(isinstance(value, bool), "true or false")
    elif name == "graph":
        expect(value in ("summary", "full", "none"), '"summary", "full" or "none"')
    elif name == "timeout":
        expect(
            type(value) in (int, float, exact_json.Number) and 0 <= value <= MAX_TIMEOUT,
            f"0 to {MAX_TIMEOUT:g} seconds",
        )
    elif name in ("depth", "partition", "limit"):
        low, high = {"depth": (1, 10**6), "partition": (0, 2**31 - 1), "limit": (1, MAX_FIND)}[name]
        expect(
            type(value) is int and low <= value <= high, f"a whole number from {low} to {high:,}"
        )
    elif name == "ranges":
        expect(
            isinstance(value, list) and all(map(_is_range, value)),
            "a list of [first, last] offsets",
        )
        return tuple(map(tuple, value))
    return value


def _is_range(value: Any) -> bool:
    return (
        isinstance(value, list)
        and list(map(type, value)) == [int, int]
        and 0 <= value[0] <= value[1] < 2**62
    )


def nesting(text: str) -> int:
    depth = deepest = 0
    for bracket in _BRACKETS.findall(_STRINGS.sub("", _ESCAPES.sub("", text))):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
    return deepest


def _salvaged_id(data: bytes) -> str | None:
    """The id of a query that cannot be parsed, so that its sender still hears why."""
    match = _LEADING_ID.search(data[:4096]) or _LEADING_ID.search(data[-4096:])
    try:
        return str(json.loads(match[1])) if match else None
    except ValueError:
        return None
