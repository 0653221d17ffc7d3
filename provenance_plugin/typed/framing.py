"""Confluent's two ways of naming a record's schema: a payload prefix, or a header."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from uuid import UUID

VALUE_HEADER = "__value_schema_id"
KEY_HEADER = "__key_schema_id"
JSON_SCHEMA = "JSON Schema"

SchemaId = int | UUID
AnyHeaders = Iterable[tuple[str, bytes | None]] | Mapping[str, bytes | None] | None


class FramedValue(NamedTuple):
    schema_id: SchemaId
    body: bytes


def prefix(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4, "big")


def frames(value: bytes, headers: AnyHeaders = None, name: str = VALUE_HEADER) -> list[FramedValue]:
    """The ways in which `value` may be framed, in the order to try them.

    There can be two, because apps copy headers onto the records that they derive.
    """
    found = []
    header = dict(headers).get(name) if headers else None
    # For Protobuf, the message's place in its file follows the id.
    if header and header[0] == 1 and len(header) >= 17:
        found.append(FramedValue(UUID(bytes=header[1:17]), value))
    elif header and header[0] == 0 and len(header) >= 5:
        found.append(FramedValue(int.from_bytes(header[1:5], "big"), value))
    if len(value) >= 5 and value[0] == 0 and value[1] < 0x80:  # ids are signed
        found.append(FramedValue(int.from_bytes(value[1:5], "big"), value[5:]))
    return found


def json_body(frames: list[FramedValue], loads: Callable[[str], Any] = json.loads) -> Any:
    """The object or array in a record framed for JSON Schema, or None. It needs no registry.

    Only a registry could tell a lone JSON number from Avro, in which "2" is 25.
    """
    for frame in frames:
        if frame.body.lstrip().startswith((b"{", b"[")):
            try:
                return loads(frame.body.decode())
            except (ValueError, RecursionError):
                continue
    return None


def context_of(subject: str | None) -> str:
    """The ":.prod:" of ":.prod:vitals-value". An id names one schema only within a context."""
    context, colon, _ = (subject or "")[1:].partition(":")
    return f":{context}:" if colon and (subject or "").startswith(":.") else ""


def without(headers: Any, name: str) -> Any:
    if not headers:
        return headers
    if isinstance(headers, dict):
        return {key: value for key, value in headers.items() if key != name}
    return [(key, value) for key, value in headers if key != name]
