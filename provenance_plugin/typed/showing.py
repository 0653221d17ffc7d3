"""Keys and values as answers show them: decoded where they can be, and otherwise named."""

from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.query import nesting
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import (
    MAX_NESTING,
    MAX_VALUE_BYTES,
    as_base64,
    is_text,
    plain_key,
    plain_value,
)
from provenance_plugin.typed import framing
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.errors import BadRecordError, NotAvroError
from provenance_plugin.typed.framing import FramedValue

_MAX_DECODED_BYTES = 1 << 20


class Undecoded(dict[str, Any]):
    """Bytes that name a schema, with its id and why they are not decoded."""


def shown_value(decoder: Decoder, record: Record) -> Any:
    data = record.value
    if data is None or len(data) > _MAX_DECODED_BYTES:
        return plain_value(data)
    frames = _frames(data, record, framing.VALUE_HEADER)
    if not frames:
        return plain_value(data)
    try:
        return _decoded(decoder, data, frames, decoder.subject(record.topic))
    except ProvenanceError as error:
        return _undecoded(data, frames[-1], error)


def shown_key(decoder: Decoder, record: Record) -> Any:
    data = record.key
    frames = _frames(data, record, framing.KEY_HEADER) if data else []
    if not data or not frames or len(data) > MAX_VALUE_BYTES:
        return plain_key(data)
    try:
        return _decoded(decoder, data, frames, decoder.key_subject(record.topic))
    except ProvenanceError as error:
        # A long begins with a zero byte too, and is taken for one unless a registry may differ.
        is_unframed = type(error) is BadRecordError or not decoder.has_registry
        if len(data) == 8 and is_unframed and frames[0].body is not data:
            return plain_key(data)
        return _undecoded(data, frames[-1], error)


def _frames(data: bytes, record: Record, header: str) -> list[FramedValue]:
    """No schema has the id 0, which is how every small integer begins."""
    return [frame for frame in framing.frames(data, record.headers, header) if frame.schema_id]


def _decoded(decoder: Decoder, data: bytes, frames: list[FramedValue], subject: str | None) -> Any:
    value = decoder.unframed(frames, subject)
    try:
        text = exact_json.dumps(value)
    except RecursionError:
        text = None
    if text is None or nesting(text) > MAX_NESTING:
        raise BadRecordError("It is nested too deeply.")
    return value if len(data) <= MAX_VALUE_BYTES else {"bytes": len(data), "start": text[:200]}


def _undecoded(data: bytes, frame: FramedValue, error: ProvenanceError) -> Any:
    # Apps copy headers onto what they derive, so a header alone proves nothing.
    # Protobuf can pass for text, when it begins with the tag of a first field that is a string.
    is_copied = frame.body is data and is_text(data) and not data.startswith(b"\n")
    if is_copied:
        return plain_value(data)
    named = {"format": error.format} if isinstance(error, NotAvroError) else {}
    schema_id = frame.schema_id if isinstance(frame.schema_id, int) else str(frame.schema_id)
    content = as_base64(data) if len(data) <= MAX_VALUE_BYTES else {"bytes": len(data)}
    return Undecoded(**named, schema_id=schema_id, **content, unreadable=str(error))
