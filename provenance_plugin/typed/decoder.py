"""Record values as plain JSON data, for the provenance agent's query threads."""

import asyncio
import base64
import json
import math
import threading
import time
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.records import Record
from provenance_plugin.rules.elements import Binding, Row
from provenance_plugin.typed.errors import BadRecordError, RegistryError
from provenance_plugin.typed.framing import AnyHeaders, SchemaId, frames

if TYPE_CHECKING:
    from provenance_plugin.typed.registry import Registry
    from provenance_plugin.typed.schema import Schema

_PATIENCE_SECONDS = 5.0
# A query over many records must not wait for the registry once for each.
_REMEMBER_FAILURE_SECONDS = 5.0
_MAX_REMEMBERED = 256


class Decoder:
    """Blocking and thread-safe: call it off the event loop. JSON needs no registry or extra."""

    def __init__(self, registry: str | None = None) -> None:
        self._url = registry
        self._registry: Registry | None = None
        self._lock = threading.Lock()
        self._failures: dict[SchemaId | None, tuple[float, ProvenanceError]] = {}
        self._last_reader: tuple[Any, Schema | None] = (None, None)

    def decode(self, value: bytes | None, headers: AnyHeaders = None, reader: Any = None) -> Any:
        """A JSON or registry-framed Avro value. `reader` is an Avro schema's JSON.

        Raises BadRecordError if it is neither, and another ProvenanceError if the registry or
        the extra is missing.
        """
        if value is None:
            return None
        problem: ProvenanceError = BadRecordError("It is neither JSON nor registry-framed Avro.")
        for frame in frames(value, headers):
            try:
                writer = self._writer(frame.schema_id)
                return json_safe(writer.decode(frame.body, self._reader(reader)))
            except BadRecordError as error:
                problem = error
            except RecursionError:
                raise BadRecordError("It is nested too deeply.") from None
        if reader is None:
            try:
                return json.loads(value.decode(), parse_constant=str, parse_float=_finite)
            except (ValueError, RecursionError):
                pass
        raise problem

    def row(self, record: Record, binding: Binding | None = None) -> Row:
        """A record as the binding's PE received it."""
        value = self.decode(record.value, record.headers, binding.reader if binding else None)
        visible = binding.visible(value) if binding else value
        return Row(record.offset, record.key, record.timestamp_ms / 1000, visible)

    def _reader(self, definition: Any) -> "Schema | None":
        last, schema = self._last_reader
        if definition is not last:
            schema = None if definition is None else _parsed_reader(json.dumps(definition))
            self._last_reader = (definition, schema)
        return schema

    def _writer(self, schema_id: SchemaId) -> "Schema":
        known = self._registry.known.get(schema_id) if self._registry else None
        if known is not None and not isinstance(known, str):
            return known
        with self._lock:
            for scope in (None, schema_id):
                until, failure = self._failures.get(scope, (0, None))
                if failure and time.monotonic() < until:
                    raise type(failure)(*failure.args)
            if self._registry is None:
                from provenance_plugin.typed.registry import Registry

                self._registry = Registry(self._url, _PATIENCE_SECONDS)
            try:
                return asyncio.run(self._registry.schema(schema_id))
            except ProvenanceError as error:
                if len(self._failures) >= _MAX_REMEMBERED:
                    self._failures.clear()
                scope = None if isinstance(error, RegistryError) else schema_id
                self._failures[scope] = (time.monotonic() + _REMEMBER_FAILURE_SECONDS, error)
                raise


@lru_cache(maxsize=_MAX_REMEMBERED)
def _parsed_reader(text: str) -> "Schema":
    from provenance_plugin.typed.schema import Schema

    return Schema.parse(text, "The reader schema")


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def json_safe(value: Any) -> Any:
    """Bytes become base64, times ISO 8601, and numbers that JSON cannot hold become text."""
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, dict):
        return {name: json_safe(item) for name, item in value.items()}
    if isinstance(value, list):
        return [json_safe(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime | date | time_of_day):
        return value.isoformat()
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    return str(value)
