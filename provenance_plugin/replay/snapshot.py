"""The snapshots topic's format.

    "FPS" | version u8 | kind u8 | zlib(body)

A *chunk* is bytes, named by their digest, so what has not changed is stored once. A *manifest* is
JSON: whose state it is, where in the journal it was taken, and a *layer* of chunks for each table.
A manifest with a `parent` holds only the keys that have changed since that one.

A layer's chunks hold entries: a key, and a value or none. Chunks end after keys that their
checksum picks, so a change to one key leaves the other chunks as they were. A long layer lists its
chunks, with their first keys, in chunks of its own, and is then read only where it is needed.

Version 2 keeps every record small. A large body goes as several chunks, and then a *join*: the
body's kind in one byte, and the digests of those chunks. Version 1 had records of up to 8 MB.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from hashlib import blake2b
from typing import NamedTuple

from provenance_plugin.errors import FormatError

SNAPSHOT_VERSION = 2
CHUNK, MANIFEST, JOIN = 0, 1, 2
CHUNK_BYTES = 32 << 10  # on average
MAX_BODY_BYTES = 64 << 20

_ENVELOPE = struct.Struct(">3sBB")
_MAGIC = b"FPS"
_LENGTHS = struct.Struct("<II")
_NO_VALUE = 2**32 - 1
_LISTED_CHUNKS = 8
_PIECE_BYTES = 256 << 10
_DIGEST_BYTES = 16

Entry = tuple[bytes, bytes | None]
ReadChunk = Callable[[str], bytes]


class Chunk(NamedTuple):
    digest: str
    body: bytes

    @classmethod
    def of(cls, body: bytes) -> "Chunk":
        return cls(blake2b(body, digest_size=_DIGEST_BYTES).hexdigest(), body)


@dataclass(frozen=True)
class Layer:
    """Entries of one store: a RocksDB partition, sorted by key, or all of memory, as -1."""

    table: str
    partition: int
    chunks: tuple[str, ...]
    indexed: bool = False


@dataclass(frozen=True)
class Manifest:
    run: int
    unit: str
    seq: int  # the state is that before this step
    parent: int | None
    generation: int
    time_ms: int
    code: dict[str, str]  # each PE's digest
    layers: tuple[Layer, ...] = ()
    clocks: tuple[tuple[str, int, float], ...] = ()  # a windowed table's latest time, by partition
    saved: tuple[str, ...] | None = None  # the chunks of what the group's `save` returned
    problem: str = ""  # why this state could not be saved

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, body: bytes) -> "Manifest":
        try:
            data = json.loads(body)
            manifest = cls(
                run=int(data["run"]),
                unit=str(data["unit"]),
                seq=int(data["seq"]),
                parent=None if data["parent"] is None else int(data["parent"]),
                generation=int(data["generation"]),
                time_ms=int(data["time_ms"]),
                code={str(pe): str(digest) for pe, digest in data["code"].items()},
                layers=tuple(
                    Layer(str(x["table"]), int(x["partition"]), _digests(x["chunks"]), x["indexed"])
                    for x in data["layers"]
                ),
                clocks=tuple((str(t), int(p), float(time)) for t, p, time in data["clocks"]),
                saved=None if data["saved"] is None else _digests(data["saved"]),
                problem=str(data["problem"]),
            )
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise FormatError(f"A snapshot's manifest is damaged: {error!r}.") from error
        except RecursionError:
            raise FormatError("A snapshot's manifest is nested too deeply.") from None
        parent = -1 if manifest.parent is None else manifest.parent
        if not (0 <= manifest.run < 2**62 and -1 <= parent < manifest.seq < 2**62):
            raise FormatError("A number in a snapshot's manifest is out of range.")
        return manifest


def _digests(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(bytes.fromhex(text).hex() for text in texts)


def pack(kind: int, body: bytes) -> bytes:
    return _ENVELOPE.pack(_MAGIC, SNAPSHOT_VERSION, kind) + zlib.compress(body, 1)


def to_records(kind: int, body: bytes) -> Iterator[bytes]:
    """What to write to the topic, in this order."""
    if len(body) <= _PIECE_BYTES:
        yield pack(kind, body)
        return
    join = bytearray([kind])
    for at in range(0, len(body), _PIECE_BYTES):
        piece = Chunk.of(body[at : at + _PIECE_BYTES])
        join += bytes.fromhex(piece.digest)
        yield pack(CHUNK, piece.body)
    yield pack(JOIN, bytes(join))


def joined(join: bytes, read: ReadChunk) -> tuple[int, bytes]:
    """The kind and the body that a join stands for."""
    starts = range(1, len(join), _DIGEST_BYTES)
    if not 0 < len(starts) <= MAX_BODY_BYTES // _PIECE_BYTES:
        raise FormatError("Part of a snapshot is cut short or too large.")
    return join[0], b"".join(read(join[at : at + _DIGEST_BYTES].hex()) for at in starts)


def unpack(data: bytes) -> tuple[int, bytes]:
    if len(data) < _ENVELOPE.size or data[:3] != _MAGIC:
        raise FormatError("This is not part of a snapshot.")
    _, version, kind = _ENVELOPE.unpack_from(data)
    if not 1 <= version <= SNAPSHOT_VERSION:
        raise FormatError(
            f"A snapshot has format {version}, and this release reads up to {SNAPSHOT_VERSION}. "
            "Upgrade the service."
        )
    inflater = zlib.decompressobj()
    try:
        body = inflater.decompress(data[_ENVELOPE.size :], MAX_BODY_BYTES)
    except zlib.error as error:
        raise FormatError(f"Part of a snapshot is damaged: {error}.") from error
    if not inflater.eof:
        raise FormatError("Part of a snapshot is cut short or too large.")
    return kind, body


class LayerWriter:
    """Iterate `chunks` to its end, storing each, and then read `layer`."""

    def __init__(self, table: str, partition: int, entries: Iterable[Entry]) -> None:
        self.layer = Layer(table, partition, ())
        self.size = 0
        self._entries = entries

    def chunks(self) -> Iterator[Chunk]:
        index: list[Entry] = []
        for first, chunk in _cut(self._entries):
            index.append((first, chunk.digest.encode()))
            self.size += len(chunk.body)
            yield chunk
        digests = [(digest or b"").decode() for _, digest in index]
        if indexed := len(index) > _LISTED_CHUNKS:
            digests = []
            for _, chunk in _cut(index):
                digests.append(chunk.digest)
                yield chunk
        self.layer = Layer(self.layer.table, self.layer.partition, tuple(digests), indexed)


def _cut(entries: Iterable[Entry]) -> Iterator[tuple[bytes, Chunk]]:
    body, first, odds = bytearray(), b"", 2**32 // CHUNK_BYTES
    for key, value in entries:
        if not body:
            first = key
        before = len(body)
        body += _LENGTHS.pack(len(key), _NO_VALUE if value is None else len(value))
        body += key
        body += value or b""
        if zlib.crc32(key) < (len(body) - before) * odds or len(body) > 4 * CHUNK_BYTES:
            yield first, Chunk.of(bytes(body))
            body.clear()
    if body:
        yield first, Chunk.of(bytes(body))


def opaque_chunks(data: bytes) -> list[Chunk]:
    return [Chunk.of(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES)]


def entries_in(body: bytes) -> Iterator[Entry]:
    at = 0
    while at < len(body):
        if at + _LENGTHS.size > len(body):
            raise FormatError("A chunk of a snapshot is cut short.")
        key_length, length = _LENGTHS.unpack_from(body, at)
        start = at + _LENGTHS.size + key_length
        at = start if length == _NO_VALUE else start + length
        yield body[start - key_length : start], None if length == _NO_VALUE else body[start:at]


def chunk_index(layer: Layer, read: ReadChunk) -> list[tuple[bytes, str]]:
    """The first key and the digest of each chunk of entries."""
    if not layer.indexed:
        return [(next(entries_in(read(digest)))[0], digest) for digest in layer.chunks]
    listed = (entry for digest in layer.chunks for entry in entries_in(read(digest)))
    return [(first, (digest or b"").decode()) for first, digest in listed]


def layer_entries(layer: Layer, read: ReadChunk) -> Iterator[Entry]:
    digests = [d for _, d in chunk_index(layer, read)] if layer.indexed else layer.chunks
    for digest in digests:
        yield from entries_in(read(digest))
