"""Which keys a RocksDB folder took last, by the end of its write-ahead log.

A killed worker leaves the log in the folder's `*.log` files, until RocksDB next opens the folder.
A file is a series of 32 KB blocks. A block holds whole fragments, a record is one or more
fragments, and each record is a write batch:

    fragment: checksum u32 | length u16 | type u8 | data
    batch:    first sequence number u64 | count u32 | count writes
    write:    1 | key | value   or   0 | key,   where a key or a value follows its varint length

Checksums are left to RocksDB. It recovers nothing from a damaged record on, and then opens at a
sequence number at which this log does not end.

The worker that opens the folder may be killed before it has journaled what it found. So the files
get a second name in a subfolder, and keep it until the folder's next write.
"""

import shutil
import struct
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_KEPT = "provenance-log"
_BLOCK = 32 * 1024
_TAIL_BYTES = 1024 * 1024
_MAX_KEYS = 4096
_FRAGMENT = struct.Struct("<4xHB")
_BATCH = struct.Struct("<QI")
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_DELETE, _PUT = 0, 1


class Piece(NamedTuple):
    """A log file from the start of a block to its end."""

    path: Path
    data: bytes
    is_whole: bool


def keep_tail(folder: Path) -> list[Piece]:
    """The end of the last log that had any write, saved from the opening that is about to come."""
    if not (tail := read_tail(folder)):
        return read_tail(folder / _KEPT)
    forget_tail(folder)
    with suppress(OSError):  # not every file system has hard links
        (folder / _KEPT).mkdir()
        for piece in tail:
            (folder / _KEPT / piece.path.name).hardlink_to(piece.path)
    return tail


def forget_tail(folder: Path) -> None:
    shutil.rmtree(folder / _KEPT, ignore_errors=True)


def read_tail(folder: Path) -> list[Piece]:
    """The end of the log, newest file first. Nothing if it cannot be read."""
    pieces, room = [], _TAIL_BYTES
    try:
        for path in sorted(folder.glob("*.log"), key=lambda path: -int(path.stem)):
            size = path.stat().st_size
            start = max(size - room, 0) // _BLOCK * _BLOCK
            with path.open("rb") as file:
                # A file that is compressed or recycled says so in its first fragment.
                if size >= _FRAGMENT.size and file.read(_FRAGMENT.size)[-1] not in (_FULL, _FIRST):
                    return []
                file.seek(start)
                pieces.append(Piece(path, file.read(size - start), not start))
            if (room := room - size) <= 0:
                break
    except (OSError, ValueError, IndexError):
        return []
    return [piece for piece in pieces if piece.data]


def logged(tail: list[Piece], sequence: int, ignored: bytes, room: int) -> dict[str, Any]:
    """The fields of an `opened` event that list the last keys, in `room` bytes of JSON.

    There are none unless the log leads without a break to `sequence`, at which the folder opened.
    Long keys stay whole, because the index shortens what it is given.
    """
    after, seen = sequence, {ignored}
    entries: list[list[int | str]] = []
    try:
        for number, key in _writes_backwards(tail):
            if number != after:
                return {}
            if key not in seen:
                text = b64encode(key).decode()
                room -= len(f'[{number}, "{text}"], ')
                if room < 0 or len(entries) == _MAX_KEYS:
                    break
                seen.add(key)
                entries.append([number, text])
            after -= 1
    except (ValueError, IndexError, struct.error):
        return {}
    return {"logged_after": after, "logged": entries[::-1]} if after < sequence else {}


def _writes_backwards(tail: list[Piece]) -> Iterator[tuple[int, bytes]]:
    for piece in tail:
        for batch in reversed(list(_records(piece))):
            yield from reversed(_writes(batch))


def _records(piece: Piece) -> Iterator[bytes]:
    """Without one that began before the piece, and one that the kill tore."""
    data, at = piece.data, 0
    parts: list[bytes] = []
    is_cut = not piece.is_whole
    while at + _FRAGMENT.size <= len(data):
        left = _BLOCK - at % _BLOCK
        if left < _FRAGMENT.size:
            at += left
            continue
        length, kind = _FRAGMENT.unpack_from(data, at)
        is_cut = is_cut and kind in (_MIDDLE, _LAST)
        expected = (_MIDDLE, _LAST) if parts or is_cut else (_FULL, _FIRST)
        if kind not in expected or _FRAGMENT.size + length > left:
            raise ValueError(f"a fragment of type {kind} and length {length} is out of place")
        at += _FRAGMENT.size + length
        if at <= len(data) and not is_cut:
            parts.append(data[at - length : at])
            if kind in (_FULL, _LAST):
                yield b"".join(parts)
                parts = []


def _writes(batch: bytes) -> list[tuple[int, bytes]]:
    first, count = _BATCH.unpack_from(batch)
    writes, at = [], _BATCH.size
    for number in range(first, first + count):
        kind = batch[at]
        if kind not in (_PUT, _DELETE):
            raise ValueError(f"a write of type {kind} is neither a put nor a delete")
        start, at = _span(batch, at + 1)
        writes.append((number, batch[start:at]))
        if kind == _PUT:
            _, at = _span(batch, at)
    if at != len(batch):
        raise ValueError("a batch does not end with its last write")
    return writes


def _span(batch: bytes, at: int) -> tuple[int, int]:
    """Where the bytes begin and end whose length is at `at`."""
    length = 0
    for shift in range(0, 35, 7):
        byte, at = batch[at], at + 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return at, at + length
    raise ValueError("a length has more than five bytes")
