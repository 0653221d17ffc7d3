"""How a table key is spelled in the journal, which is what tells one cell from another.

RocksDB compares serialised keys, so those bytes are used as they are. The memory store compares
Python objects, for which 1, 1.0 and True are one key, so those get one spelling.
"""

import json
import math
from hashlib import blake2b
from json.encoder import encode_basestring_ascii
from typing import Any

_MAX_KEY = 96
_DIGEST = 16
_SEQUENCES = (tuple, list)


def bounded(key: bytes) -> bytes:
    """A long key keeps its start, for people to read, and a digest of the whole."""
    if len(key) <= _MAX_KEY:
        return key
    return key[: _MAX_KEY + 1 - _DIGEST] + blake2b(key, digest_size=_DIGEST).digest()


def start_of(stored: bytes) -> bytes:
    """All that the journal has of a key, without any digest."""
    return stored if len(stored) <= _MAX_KEY else stored[:-_DIGEST]


def whole_spelling(key: object) -> str:
    return _spelled(key)


def memory_key(key: object) -> bytes:
    return bounded(_spelled(key).encode("utf-8", "backslashreplace"))


def _spelled(key: Any) -> str:
    if isinstance(key, str):
        return encode_basestring_ascii(key)
    if isinstance(key, int):
        return str(int(key))
    if isinstance(key, _SEQUENCES):
        return f"[{','.join([str(k) if type(k) is int else _spelled(k) for k in key])}]"
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(_spelled, key)))}}}"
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
    # Objects that compare by identity, as Faust's models do in a dict, can print alike.
    by_identity = key.__class__.__hash__ is object.__hash__
    return f"{key!r}#{hash(key):x}" if by_identity else repr(key)


def spellings(key: Any) -> set[bytes]:
    """Every way in which a store may have spelled a key that a query gives as JSON."""
    texts = [json.dumps(key, separators=(",", ":"), ensure_ascii=plain) for plain in (True, False)]
    found = {bounded(text.encode("utf-8", "backslashreplace")) for text in texts}
    if isinstance(key, str):
        raw = key.encode("utf-8", "backslashreplace")
        found.add(bounded(raw))
    return found if isinstance(key, dict) else found | {memory_key(key)}


def key_text(key: bytes) -> str:
    if len(key) > _MAX_KEY:
        return key[:-_DIGEST].decode(errors="backslashreplace") + "..."
    return key.decode(errors="backslashreplace")


def key_digest(key: bytes) -> bytes:
    """Sixteen bytes: the index sorts by the first half and tells collisions by the second."""
    return blake2b(key, digest_size=16).digest()
