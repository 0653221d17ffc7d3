"""Confluent's two ways of naming a record's schema: a payload prefix, or a header."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from uuid import UUID

VALUE_HEADER = "__value_schema_id"
KEY_HEADER = "__key_schema_id"

SchemaId = int | UUID
AnyHeaders = Iterable[tuple[str, bytes | None]] | Mapping[str, bytes | None] | None


class FramedValue(NamedTuple):
    schema_id: SchemaId
    body: bytes


def prefix(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4, "big")


def frames(value: bytes, headers: AnyHeaders = None) -> list[FramedValue]:
    """The ways in which `value` may be framed, in the order to try them.

    There can be two, because apps copy headers onto the records that they derive.
    """
    found = []
    header = dict(headers).get(VALUE_HEADER) if headers else None
    if header and header[0] == 1 and len(header) == 17:
        found.append(FramedValue(UUID(bytes=header[1:]), value))
    elif header and header[0] == 0 and len(header) == 5:
        found.append(FramedValue(int.from_bytes(header[1:], "big"), value))
    if len(value) >= 5 and value[0] == 0 and value[1] < 0x80:  # ids are signed
        found.append(FramedValue(int.from_bytes(value[1:5], "big"), value[5:]))
    return found


def without(headers: Any, name: str) -> Any:
    if not headers:
        return headers
    if isinstance(headers, dict):
        return {key: value for key, value in headers.items() if key != name}
    return [(key, value) for key, value in headers if key != name]
