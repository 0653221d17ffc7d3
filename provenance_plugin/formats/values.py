"""How records appear in answers, and how a key that was shown is known again."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from provenance_plugin.formats import exact_json
from provenance_plugin.formats.query import nesting
from provenance_plugin.formats.records import Record

MAX_VALUE_BYTES = 16_384
MAX_NESTING = 100
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# As Kafka's own serializers write integers: big-endian, and signed.
_INTEGERS = {"int32": 4, "int64": 8}

# Gives a record's `key` and `value` as an answer shows them, or nothing where they are withheld.
Presenter = Callable[[Record], dict[str, Any]]


def plain_value(data: bytes | None, most: int = MAX_VALUE_BYTES) -> Any:
    """JSON if it is that, else text, else base64. What is too long is cut, and says so."""
    if data is None:
        return None
    if len(data) > most:
        return {"bytes": len(data), "start": data[:200].decode(errors="backslashreplace")}
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return as_base64(data)
    try:
        return text if nesting(text) > MAX_NESTING else exact_json.loads_finite(text)
    except ValueError:
        return text


def plain_key(data: bytes | None) -> Any:
    """As a value, but four or eight bytes that are not text are named as the integer they make."""
    for name, size in _INTEGERS.items():
        if data and len(data) == size and not is_text(data):
            return {name: int.from_bytes(data, signed=True)}
    return plain_value(data)


def as_base64(data: bytes) -> dict[str, Any]:
    return {"base64": base64.b64encode(data).decode()}


def is_text(data: bytes) -> bool:
    return not _CONTROL.search(data) and data.decode(errors="ignore").encode() == data


def binary_key(shown: Any) -> bytes | None:
    """The bytes of a key that is shown as base64 or as an integer of some size."""
    with suppress(ValueError, TypeError, OverflowError, AttributeError):
        for name, held in shown.items():
            if name == "base64":
                return base64.b64decode(held, validate=True)
            if name in _INTEGERS and len(shown) == 1:
                return int.to_bytes(held, _INTEGERS[name], signed=True)
    return None


def likeness(key: Any) -> Any:
    """What is the same in keys that people would take for one: 7 and "7", or fields reordered."""
    if isinstance(key, str):
        return key
    if isinstance(key, list | tuple):
        return tuple(map(likeness, key))
    if not isinstance(key, dict):
        return str(key) if type(key) is int else exact_json.dumps(key)
    if len(key) == 1 and key.keys() <= _INTEGERS.keys():
        return likeness(*key.values())
    return frozenset((name, likeness(held)) for name, held in key.items() if name != "__faust")


def present_plainly(record: Record) -> dict[str, Any]:
    return {"key": plain_key(record.key), "value": plain_value(record.value)}


def shown_record(record: Record, present: Presenter) -> dict[str, Any]:
    return {"offset": record.offset, "timestamp": record.timestamp_ms, **present(record)}
