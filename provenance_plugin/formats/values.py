"""How records appear in answers."""

import base64
import json
from collections.abc import Callable
from typing import Any

from provenance_plugin.formats.query import nesting
from provenance_plugin.formats.records import Record

MAX_VALUE_BYTES = 16_384
_MAX_NESTING = 100

# Gives a record's `key` and `value` as an answer shows them, or nothing where they are withheld.
Presenter = Callable[[Record], dict[str, Any]]


def plain_value(data: bytes | None) -> Any:
    """JSON if it is that, else text, else base64. What is too long is cut, and says so."""
    if data is None:
        return None
    if len(data) > MAX_VALUE_BYTES:
        return {"bytes": len(data), "start": data[:200].decode(errors="backslashreplace")}
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
    try:
        if nesting(text) > _MAX_NESTING:
            return text
        return json.loads(text, parse_constant=str, parse_float=_finite)
    except ValueError:
        return text


def _finite(text: str) -> float | str:
    number = float(text)
    return number if abs(number) != float("inf") else text


def present_plainly(record: Record) -> dict[str, Any]:
    return {"key": plain_value(record.key), "value": plain_value(record.value)}


def shown_record(record: Record, present: Presenter) -> dict[str, Any]:
    return {"offset": record.offset, "timestamp": record.timestamp_ms, **present(record)}
