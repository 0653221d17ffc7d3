"""What a group's steps add to the journal: marks, and the checksums of their sends."""

import zlib
from collections.abc import Iterable

# Labels of marks. They are part of the journal's format.
TIMESTAMP = 0  # of a trigger that is not kept, or the time of a timer; in milliseconds
PARTITION = 1  # that an event in a channel claimed, if not 0
WINDOW = 2  # a piece of the key of the window that closes
CALLED = 3  # the window's close reached the app's callback
# 4 is `formats.flow.MISSED`.

_PIECE = 7


def checksum(key: bytes | None, value: bytes | None) -> int:
    """Never 0, which in the journal means that there is none."""
    lengths = (0 if key is None else len(key) + 1) << 1 | (value is None)
    return zlib.crc32(value or b"", zlib.crc32(key or b"", lengths & 0xFFFFFFFF)) or 1


def pieces_of(text: bytes) -> list[int]:
    """Text, which has no zero byte, as the values of marks."""
    return [int.from_bytes(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE)]


def text_of(pieces: Iterable[int]) -> bytes:
    return b"".join((piece % 2**56).to_bytes(_PIECE).lstrip(b"\0") for piece in pieces)
