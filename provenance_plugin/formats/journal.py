"""The journal's wire format: one Kafka record for each batch of a run's operations.

    "FPJ" | version u8 | crc32 u32 | header length u32 | zlib(JSON header) | zlib(columns)

A batch names everything that it refers to, so it can be read when the ones before it are gone.
Columns are differences from a predictable value, zigzag-coded and split into byte planes, which
leaves mostly zeros for zlib. Version 2 adds the header's `Evidence`, version 3 calls, and version 4
flow and the steps that raised.
"""

import base64
import json
import struct
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import Endpoint
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.stamp import RUN_BITS

JOURNAL_VERSION = 4

Ints = NDArray[np.int64]

_ENVELOPE = struct.Struct(">3sBII")
_MAGIC = b"FPJ"
_MAX_UNPACKED = 64 << 20
_MAX_ROWS = 1 << 20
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


@dataclass
class Columns:
    ops: Ints  # rows: code, step, a, b
    acks: Ints  # rows: seq, port, offset (-1 if the send failed or has no address)
    keys: list[bytes]


def run_name(run: int) -> str:
    return f"{run:011x}"


def encode(header: Header, packed_columns: bytes) -> bytes:
    evidence = {name: value for name, value in vars(header.evidence).items() if value}
    fields = {name: value for name, value in vars(header).items() if name != "version"}
    if not header.endpoints:
        del fields["endpoints"]
    text = json.dumps(fields | {"evidence": evidence}, separators=(",", ":")).encode()
    head = _deflate(text)
    body = head + packed_columns
    return _ENVELOPE.pack(_MAGIC, JOURNAL_VERSION, zlib.crc32(body), len(head)) + body


def decode(data: bytes) -> tuple[Header, Columns]:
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
        header = _header(json.loads(_inflate(body[:length])) | {"version": version})
        columns = _unpack(_inflate(body[length:]), header.first)
        _check(header, columns)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error) as e:
        raise FormatError(f"A journal batch is malformed: {e!r}.") from e
    return header, columns


def pack(columns: Columns, first: int) -> bytes:
    code, step, a, b = columns.ops
    sent, port, offset = columns.acks
    age = np.where(_foreign(code), step, np.arange(first, first + len(code)) - step)
    lengths = np.fromiter(map(len, columns.keys), np.int64, len(columns.keys))
    parts = (
        np.array([len(code), len(sent), len(lengths)]),
        code,
        age,
        a,
        _differences(b, _series(code, a)),
        np.diff(sent, prepend=first),
        port,
        _differences(offset, port),
        lengths,
    )
    return _deflate(b"".join([*map(_planes, parts), *columns.keys]))


def _unpack(data: bytes, first: int) -> Columns:
    at = 0

    def column(count: int) -> Ints:
        nonlocal at
        width = data[at]
        if width > 8 or not 0 <= count <= _MAX_ROWS:
            raise ValueError("a column's size is out of range")
        planes = np.zeros((count, 8), np.uint8)
        planes[:, :width] = (
            np.frombuffer(data, np.uint8, width * count, at + 1).reshape(width, count).T
        )
        at += 1 + width * count
        zigzag = planes.view("<u8")[:, 0]
        values: Ints = (zigzag >> 1).astype(np.int64) ^ -(zigzag & 1).astype(np.int64)
        return values

    count, ack_count, key_count = column(3).tolist()
    if not (count or ack_count or key_count) and data[at:] == bytes(8):  # a heartbeat
        return Columns(np.empty((4, 0), np.int64), np.empty((3, 0), np.int64), [])
    code, age, a, b = (column(count) for _ in range(4))
    sent, port, offset = (column(ack_count) for _ in range(3))
    lengths = column(key_count)
    ends = (np.cumsum(lengths) + at).tolist()
    if (lengths < 0).any() or (ends[-1] if ends else at) != len(data):
        raise ValueError("the keys do not fill the batch")
    step = np.where(_foreign(code), age, np.arange(first, first + count) - age)
    return Columns(
        ops=np.stack([code, step, a, _sums(b, _series(code, a))]),
        acks=np.stack([np.cumsum(sent) + first, port, _sums(offset, port)]),
        keys=[data[start:end] for start, end in zip([at, *ends], ends, strict=False)],
    )


def _foreign(code: Ints) -> NDArray[np.bool_]:
    kind = code & ops.KIND
    foreign: NDArray[np.bool_] = (kind == ops.APPLY) | (kind == ops.ORIGIN)
    return foreign


def _series(code: Ints, a: Ints) -> Ints:
    """Groups the operations whose `b` values follow on from each other. Checksums do not."""
    kind = code & ops.KIND
    return np.where(kind == ops.SEND, -1, a << 3 | kind)


def _differences(values: Ints, groups: Ints) -> Ints:
    """Values sorted by group, each but those of group -1 as the change from the one before."""
    ordered = values[np.argsort(groups, kind="stable")]
    raw = np.count_nonzero(groups < 0)
    ordered[raw + 1 :] = ordered[raw + 1 :] - ordered[raw:-1]
    return ordered


def _sums(differences: Ints, groups: Ints) -> Ints:
    raw = np.count_nonzero(groups < 0)
    differences[raw:] = np.cumsum(differences[raw:])
    values = np.empty_like(differences)
    values[np.argsort(groups, kind="stable")] = differences
    return values


def _planes(values: Ints) -> bytes:
    if not len(values):
        return b"\0"
    zigzag = (values << 1 ^ values >> 63).astype("<u8")
    width = (int(zigzag.max()).bit_length() + 7) // 8
    return bytes([width]) + zigzag.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes()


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


def _header(data: dict[str, Any]) -> Header:
    data["evidence"] = _evidence(data.get("evidence", {}))
    endpoints = data.setdefault("endpoints", {})
    header = Header(**{name: data[name] for name in Header.__dataclass_fields__})
    header.ports = {
        int(i): Port(*_typed(p, [str, str, int, str])) for i, p in data["ports"].items()
    }
    header.shards = {int(i): Shard(*_typed(s, [str, int])) for i, s in data["shards"].items()}
    header.endpoints = {int(i): Endpoint(*_typed(e, [str] * 3)) for i, e in endpoints.items()}
    counts = [header.number, header.first, header.time_ms, header.shed, *header.open_steps]
    _typed(
        [header.run, header.app, header.generation, header.closed, header.events],
        [int, str, int, bool, list],
    )
    counts += [*header.ports, *header.shards, *header.endpoints]
    _typed(counts, [int] * len(counts))
    _typed(list(header.topic_ids.values()), [str] * len(header.topic_ids))
    if min(counts) < 0 or not 0 < header.run < 2**RUN_BITS:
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
    evidence.leader_epochs = {int(port): epoch for port, epoch in evidence.leader_epochs.items()}
    numbers = [evidence.after_ms, evidence.opened_ms, evidence.lapsed_ms]
    numbers += evidence.leader_epochs.values()
    _typed(numbers, [int] * len(numbers))
    _typed(list(evidence.has_room.values()), [bool] * len(evidence.has_room))
    for name, kind in _EVIDENCE_ROWS.items():
        types = list(kind.__annotations__.values())
        setattr(evidence, name, [kind(*_typed(row, types)) for row in data.get(name, ())])
    return evidence


def _typed(values: list[Any], types: list[type]) -> list[Any]:
    if list(map(type, values)) != types:
        raise TypeError("a field of the header has the wrong type")
    if any(type(value) is int and abs(value) >= 2**62 for value in values):
        raise ValueError("a number in the header is out of range")
    return values


def _check(header: Header, columns: Columns) -> None:
    """Refuses references to what the batch does not name, so that the index can trust them."""
    if not (columns.ops.size or columns.acks.size or columns.keys):
        return
    code, step, a, b = columns.ops
    kind = code & ops.KIND
    stored, called = (kind == ops.CELL) | (kind == ops.APPLY), kind == ops.CALL
    keyed = stored | called
    changelogs = {i for i, port in header.ports.items() if port.role == ops.CHANGELOG}
    inlets = {i for i, port in header.ports.items() if port.pe or port.role} - changelogs
    outlets = header.ports.keys() - inlets - changelogs
    own = ~_foreign(code)
    if (
        not inlets.issuperset(a[kind <= ops.INPUT].tolist())
        or not outlets.issuperset(a[kind == ops.SEND].tolist())
        or not (outlets | changelogs).issuperset(columns.acks[1].tolist())
        or not changelogs.issuperset(a[code == ops.ORIGIN | ops.ADDRESSED].tolist())
        or not header.shards.keys() >= set(a[stored | (kind == ops.SCAN)].tolist())
        or not header.endpoints.keys() >= set(a[called].tolist())
        or max(map(len, columns.keys), default=0) > 255
        or ((b[keyed] < 0) | (b[keyed] >= len(columns.keys))).any()
        or ((step < 0) | (own & (step > np.arange(len(code)) + header.first))).any()
        or not np.array_equal(
            np.flatnonzero(kind == ops.APPLY) + 1, np.flatnonzero(kind == ops.ORIGIN)
        )
    ):
        raise ValueError("an operation refers to something that the batch does not hold")
