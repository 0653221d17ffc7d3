"""How a table key is spelled in the journal, which is what tells one cell from another.

RocksDB compares serialised keys, so those bytes are used as they are. The memory store compares
Python objects, for which 1, 1.0 and True are one key, so those get one spelling.
"""

import math
from hashlib import blake2b
from json.encoder import encode_basestring_ascii
from typing import Any

_MAX_KEY = 96
_DIGEST = 16
_EMPTY = blake2b(digest_size=16)
_SEQUENCES = (tuple, list)


def bounded(key: bytes) -> bytes:
    """A long key keeps its start, for people to read, and a digest of the whole."""
    if len(key) <= _MAX_KEY:
        return key
    return key[: _MAX_KEY + 1 - _DIGEST] + blake2b(key, digest_size=_DIGEST).digest()


def start_of(stored: bytes) -> bytes:
    """All that the journal has of a key, without any digest."""
    return stored if len(stored) <= _MAX_KEY else stored[:-_DIGEST]


def memory_key(key: object) -> bytes:
    return bounded(spelled(key).encode("utf-8", "backslashreplace"))


def spelled(key: Any) -> str:
    if isinstance(key, str):
        return encode_basestring_ascii(key)
    if isinstance(key, int):
        return str(int(key))
    if isinstance(key, _SEQUENCES):
        return f"[{','.join([str(k) if type(k) is int else spelled(k) for k in key])}]"
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(spelled, key)))}}}"
    if isinstance(key, bytes):
        return repr(key)
    if key is None:
        return "null"
    if hasattr(key, "__float__") and math.isfinite(key):
        # Decimals and numpy's numbers equal Python's own, and then find the same cell.
        if key % 1 == 0:
            return str(int(key))
        if float(key) == key:
            return repr(float(key))
    # Objects that compare by identity can print alike.
    by_identity = key.__class__.__hash__ is object.__hash__
    return f"{key!r}#{hash(key):x}" if by_identity else repr(key)


def key_digest(key: bytes) -> bytes:
    """Sixteen bytes: the index sorts by the first half and tells collisions by the second."""
    state = _EMPTY.copy()  # which is quicker than a new one
    state.update(key)
    return state.digest()
