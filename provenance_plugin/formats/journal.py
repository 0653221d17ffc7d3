"""The journal's wire format: one Kafka record for each batch of a run's operations.

    "FPJ" | version u8 | crc32 u32 | header length u32 | zlib(JSON header) | zlib(columns)

A batch names everything that it refers to, so it can be read when the ones before it are gone.
journal_columns.py has the columns. Version 2 adds the header's `Evidence`, version 3 calls, and
version 4 flow and the steps that raised.
"""

import base64
import json
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import Endpoint
from provenance_plugin.formats.journal_columns import Columns as Columns
from provenance_plugin.formats.journal_columns import (
    JoinedColumns,
    Lookup,
    Planes,
    cut,
    is_foreign,
    to_planes,
    unpack,
)
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.stamp import RUN_BITS

JOURNAL_VERSION = 4

_ENVELOPE = struct.Struct(">3sBII")
_MAGIC = b"FPJ"
_MAX_UNPACKED = 64 << 20
_MAX_NAMES = 1 << 32
_INLET, _OUTLET, _CHANGELOG = range(3)
_EVENT_FIELDS: dict[str, dict[str, type]] = {
    "assigned": {"generation": int, "partitions": list},
    "positions": {"generation": int, "partitions": list},
    "opened": {"table": str, "partition": int, "identity": str, "sequence": int},
    "closed": {"table": str, "partition": int, "identity": str, "sequence": int},
    "raised": {"step": int, "error": str, "file": str, "line": int},
}
_PARTITION_FIELDS = {"assigned": [str, int], "positions": [str, int, int, int]}


class Watermark(NamedTuple):
    """A partition's end, in one of two passes over all of an app's partitions.

    The second pass begins when the first is over. So a record below any `first` was written before
    a record at or above any `second`, whatever the clocks say.
    """

    topic: str
    topic_id: str
    partition: int
    leader_epoch: int  # as it was before the first pass
    first: int
    second: int


class StoreSequence(NamedTuple):
    """RocksDB's sequence number. Every write that it counts is in this batch or an earlier one."""

    table: str
    partition: int
    sequence: int


class Committed(NamedTuple):
    topic: str
    partition: int
    offset: int


class Fetched(NamedTuple):
    """The highest offset that the run's consumer got from one leader of a partition."""

    topic: str
    partition: int
    leader_epoch: int
    offset: int


class Applied(NamedTuple):
    """The highest changelog offset, among the batch's APPLYs, of the values that one run sent."""

    topic: str
    partition: int
    origin: int  # 0 for records with no stamp
    offset: int


@dataclass
class Evidence:
    """What lets a trace bound the steps that the journal lacks. All of it is optional."""

    # The journal's append time of a batch that was confirmed before this one was sealed. So it is
    # earlier than all that the run does after this batch. An `assigned` event has one of its own,
    # from before the run asked to join that generation.
    after_ms: int = 0
    opened_ms: int = 0  # by the worker's clock, a time before the batch's first operation
    lapsed_ms: int = 0  # for how long before the seal its group may have gone on without it
    # By port: a leader epoch that the partition had reached before the batch's acks. 0 if absent.
    leader_epochs: dict[int, int] = field(default_factory=dict)
    # By topic: whether its size limit leaves room for a stamp on all that the run can send.
    has_room: dict[str, bool] = field(default_factory=dict)
    # These three hold what has changed since the last batch that had them.
    stores: list[StoreSequence] = field(default_factory=list)
    committed: list[Committed] = field(default_factory=list)
    fetched: list[Fetched] = field(default_factory=list)
    applied: list[Applied] = field(default_factory=list)
    watermarks: list[Watermark] = field(default_factory=list)


_EVIDENCE_ROWS: dict[str, Any] = {
    "stores": StoreSequence,
    "committed": Committed,
    "fetched": Fetched,
    "applied": Applied,
    "watermarks": Watermark,
}
_TYPES = {kind: [*kind.__annotations__.values()] for kind in _EVIDENCE_ROWS.values()}


@dataclass
class Header:
    run: int
    app: str
    number: int
    first: int  # the seq of the first operation
    time_ms: int
    generation: int  # of the app's consumer group
    ports: dict[int, Port] = field(default_factory=dict)
    shards: dict[int, Shard] = field(default_factory=dict)
    endpoints: dict[int, Endpoint] = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)
    open_steps: list[int] = field(default_factory=list)
    # Each has a `kind` and a `seq`. A reader keeps the kinds that it does not know. An `ordinal`
    # tells an event that happened again, with no operation between, from one that was sent again.
    events: list[dict[str, Any]] = field(default_factory=list)
    topology: dict[str, Any] | None = None
    shed: int = 0  # steps that this run has shed so far
    closed: bool = False
    evidence: Evidence = field(default_factory=Evidence)
    version: int = JOURNAL_VERSION  # from the envelope


def run_name(run: int) -> str:
    return f"{run:011x}"


def header_to_json(header: Header) -> dict[str, Any]:
    evidence = {name: value for name, value in vars(header.evidence).items() if value}
    fields = {name: value for name, value in vars(header).items() if name != "version"}
    if not header.endpoints:
        del fields["endpoints"]
    return fields | {"evidence": evidence}


def encode(header: Header, packed_columns: bytes) -> bytes:
    head = _deflate(json.dumps(header_to_json(header), separators=(",", ":")).encode())
    body = head + packed_columns
    return _ENVELOPE.pack(_MAGIC, JOURNAL_VERSION, zlib.crc32(body), len(head)) + body


def pack(columns: Columns, first: int) -> bytes:
    return _deflate(to_planes(columns, first))


def decode(data: bytes) -> tuple[Header, Columns]:
    header, planes = decode_header(data)
    return header, decode_columns([header], [planes])


def is_of_a_later_release(data: bytes) -> bool:
    return data[:3] == _MAGIC and data[3:4] > bytes([JOURNAL_VERSION])


def decode_header(data: bytes) -> tuple[Header, Planes]:
    if len(data) < _ENVELOPE.size or data[:3] != _MAGIC:
        raise FormatError("This is not a journal batch.")
    _, version, checksum, length = _ENVELOPE.unpack_from(data)
    if not 1 <= version <= JOURNAL_VERSION:
        raise FormatError(
            f"A journal batch has format {version}, and this release reads up to "
            f"{JOURNAL_VERSION}. Upgrade the service."
        )
    body = data[_ENVELOPE.size :]
    if zlib.crc32(body) != checksum:
        raise FormatError("A journal batch fails its checksum.")
    try:
        header = header_from_json(json.loads(_inflate(body[:length])) | {"version": version})
        return header, cut(_inflate(body[length:]), header.first)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error) as e:
        raise FormatError(f"A journal batch is malformed: {e!r}.") from e


def decode_columns(headers: Sequence[Header], planes: Sequence[Planes]) -> JoinedColumns:
    """Of several batches. If it refuses them, it would refuse one of them alone."""
    try:
        columns = unpack(planes)
        _check(headers, columns)
    except (ValueError, LookupError) as error:
        raise FormatError(f"A journal batch is malformed: {error!r}.") from error
    return columns


def _deflate(data: bytes) -> bytes:
    # Setting up zlib's default 256 KB of tables costs more than compressing a batch.
    deflater = zlib.compressobj(1, zlib.DEFLATED, 12, 5)
    return deflater.compress(data) + deflater.flush()


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, _MAX_UNPACKED)
    if not inflater.eof:
        raise ValueError("compressed data is cut short or too large")
    return inflated


def header_from_json(data: dict[str, Any]) -> Header:
    """`data` has the version too."""
    data["evidence"] = _evidence(data.get("evidence", {}))
    endpoints = data.setdefault("endpoints", {})
    header = Header(**{name: data[name] for name in Header.__dataclass_fields__})
    ports = data["ports"]
    header.ports = dict(zip(map(int, ports), starmap(_port, ports.values()), strict=True))
    header.shards = {int(i): _shard(*s) for i, s in data["shards"].items()}
    header.endpoints = {int(i): Endpoint(*_typed(e, [str] * 3)) for i, e in endpoints.items()}
    counts = [header.number, header.first, header.time_ms, header.shed, *header.open_steps]
    _typed(
        [header.run, header.app, header.generation, header.closed, header.events],
        [int, str, int, bool, list],
    )
    _check_numbers(counts)
    names = [0, *header.ports, *header.shards, *header.endpoints]
    _typed(list(header.topic_ids.values()), [str] * len(header.topic_ids))
    if min(counts + names) < 0 or max(names) >= _MAX_NAMES or not 0 < header.run < 2**RUN_BITS:
        raise ValueError("a number in the header is out of range")
    for event in header.events:
        fields = {"kind": str, "seq": int, **_EVENT_FIELDS.get(event["kind"], {})}
        _typed([event[name] for name in fields], list(fields.values()))
        _typed([event.get("ordinal", 0), event.get("after_ms", 0)], [int, int])
        _typed([event.get("logged_after", 0)], [int])
        for write in event.get("logged", ()):
            base64.b64decode(_typed(write, [int, str])[1], validate=True)
        if types := _PARTITION_FIELDS.get(event["kind"]):
            for partition in event["partitions"]:
                _typed(partition, types)
    return header


def _evidence(data: dict[str, Any]) -> Evidence:
    evidence = Evidence(**data)
    epochs = evidence.leader_epochs
    evidence.leader_epochs = dict(zip(map(int, epochs), epochs.values(), strict=True))
    _check_numbers([evidence.after_ms, evidence.opened_ms, evidence.lapsed_ms, *epochs.values()])
    _typed(list(evidence.has_room.values()), [bool] * len(evidence.has_room))
    for name, kind in _EVIDENCE_ROWS.items():
        if name in data:
            setattr(evidence, name, _rows(kind, data[name]))
    return evidence


def _rows(kind: Any, rows: list[list[Any]]) -> list[Any]:
    found = list(map(kind._make, rows))
    _typed(list(chain.from_iterable(found)), _TYPES[kind] * len(found))
    return found


def _check_numbers(values: Sequence[Any]) -> None:
    if set(map(type, values)) != {int}:
        raise TypeError("a field of the header has the wrong type")
    if max(values) >= 2**62 or min(values) <= -(2**62):
        raise ValueError("a number in the header is out of range")


def _typed(values: list[Any], types: list[type]) -> list[Any]:
    if list(map(type, values)) != types:
        raise TypeError("a field of the header has the wrong type")
    for value in values:
        if type(value) is int and not -(2**62) < value < 2**62:
            raise ValueError("a number in the header is out of range")
    return values


@lru_cache(maxsize=8192)
def _shard(*fields: Any) -> Shard:
    return Shard(*_typed([*fields], [str, int]))


@lru_cache(maxsize=8192)
def _port(*fields: Any) -> Port:
    return Port(*_typed([*fields], [str, str, int, str]))


@lru_cache(maxsize=8192)
def _use_of(port: Port) -> int:
    return _CHANGELOG if port.role == ops.CHANGELOG else _INLET if port.pe or port.role else _OUTLET


def _check(headers: Sequence[Header], columns: JoinedColumns) -> None:
    """Refuses references to what a batch does not name, so that the index can trust them."""
    if not columns.counts.any():
        return
    (code, step, a, b), batch = columns.ops, columns.batch
    kind = code & ops.KIND
    stored, called = (kind == ops.CELL) | (kind == ops.APPLY), kind == ops.CALL
    keyed, sharded = stored | called, stored | (kind == ops.SCAN)
    Lookup([header.shards for header in headers]).places(batch[sharded], a[sharded])
    Lookup([header.endpoints for header in headers]).places(batch[called], a[called])
    ports = Lookup([header.ports for header in headers])
    uses = np.fromiter(map(_use_of, chain.from_iterable(h.ports.values() for h in headers)), int)
    wanted = (
        (kind <= ops.INPUT, _INLET),
        (kind == ops.SEND, _OUTLET),
        (code == ops.ORIGIN | ops.ADDRESSED, _CHANGELOG),
    )
    applies, origins = np.flatnonzero(kind == ops.APPLY), np.flatnonzero(kind == ops.ORIGIN)
    if (
        any((uses[ports.places(batch[at], a[at])] != use).any() for at, use in wanted)
        or (uses[ports.places(columns.ack_batch, columns.acks[1])] == _INLET).any()
        or max(map(len, columns.keys), default=0) > 255
        or ((b[keyed] < 0) | (b[keyed] >= columns.counts[2, batch[keyed]])).any()
        or ((step < 0) | (~is_foreign(code) & (step > columns.seq))).any()
        or not np.array_equal(applies + 1, origins)
        or (batch[applies] != batch[origins]).any()
    ):
        raise ValueError("an operation refers to something that the batch does not hold")
