"""Record values as plain JSON data, for the service's query threads."""

import asyncio
import base64
import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from datetime import date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.records import Record
from provenance_plugin.rules.elements import Binding, Row
from provenance_plugin.settings import text_setting
from provenance_plugin.typed import framing
from provenance_plugin.typed.errors import BadRecordError, NotAvroError, RegistryError
from provenance_plugin.typed.framing import AnyHeaders, FramedValue, SchemaId

if TYPE_CHECKING:
    from provenance_plugin.typed.registry import Registry
    from provenance_plugin.typed.schema import Schema

_PATIENCE_SECONDS = 5.0
# A query over many records must not wait for the registry once for each.
_REMEMBER_FAILURE_SECONDS = 5.0
_MAX_REMEMBERED = 256


class Decoder:
    """Blocking and thread-safe: call it off the event loop. JSON needs no registry or extra.

    `subjects` gives the subject of each topic whose app names one.
    """

    def __init__(
        self, registry: str | None = None, subjects: Callable[[], Mapping[str, str]] = dict
    ) -> None:
        self.has_registry = bool(registry or text_setting("REGISTRY"))
        self._url = registry
        self._subjects = subjects
        self._registry: Registry | None = None
        self._lock = threading.Lock()
        # By subject and id, or None for the whole registry.
        self._failures: dict[object, tuple[float, ProvenanceError]] = {}
        self._last_reader: tuple[Any, Schema | None] = (None, None)

    def subject(self, topic: str) -> str:
        return self._subjects().get(topic) or f"{topic}-value"

    def key_subject(self, topic: str) -> str:
        return f"{framing.context_of(self.subject(topic))}{topic}-key"

    def decode(
        self,
        value: bytes | None,
        headers: AnyHeaders = None,
        reader: Any = None,
        topic: str | None = None,
    ) -> Any:
        """A value in JSON, or framed for Avro or JSON Schema. `reader` is an Avro schema's JSON.

        Raises BadRecordError if it is none of these, and another ProvenanceError if the registry
        or the extra is missing.
        """
        if value is None:
            return None
        problem = BadRecordError("It is neither JSON nor registry-framed Avro.")
        if frames := framing.frames(value, headers):
            try:
                return self.unframed(frames, topic and self.subject(topic), reader)
            except BadRecordError as error:
                problem = error
        if reader is None:
            with suppress(ValueError, RecursionError):
                return exact_json.loads_finite(value.decode())
        raise problem

    def unframed(self, frames: list[FramedValue], subject: str | None, reader: Any = None) -> Any:
        """The value under the first framing that fits."""
        problems: list[ProvenanceError] = []
        for frame in frames:
            try:
                writer = self._writer(frame.schema_id, subject)
                return json_safe(writer.decode(frame.body, self._reader(reader)))
            except RecursionError:
                raise BadRecordError("It is nested too deeply.") from None
            except ProvenanceError as error:
                problems.append(error)
                is_json = isinstance(error, NotAvroError) and error.format == framing.JSON_SCHEMA
                if is_json and reader is None:
                    try:
                        return exact_json.loads_finite(frame.body.decode())
                    except (ValueError, RecursionError):
                        problems[-1] = BadRecordError("It names a JSON Schema, and is not JSON.")
        if (
            reader is None
            and (body := framing.json_body(frames, exact_json.loads_finite)) is not None
        ):
            return body
        # A record is called bad only if the registry had its say on every framing.
        raise next(
            (each for each in problems if not isinstance(each, BadRecordError)), problems[-1]
        )

    def row(self, record: Record, binding: Binding | None = None) -> Row:
        """A record as the binding's PE received it."""
        reader = binding.reader if binding else None
        value = self.decode(record.value, record.headers, reader, record.topic)
        visible = binding.visible(value) if binding else value
        return Row(record.offset, record.key, record.timestamp_ms / 1000, visible)

    def _reader(self, definition: Any) -> "Schema | None":
        last, schema = self._last_reader
        if definition is not last:
            schema = None if definition is None else _parsed_reader(json.dumps(definition))
            self._last_reader = (definition, schema)
        return schema

    def _writer(self, schema_id: SchemaId, subject: str | None) -> "Schema":
        if self._registry and (known := self._registry.known(schema_id, subject)):
            return known
        with self._lock:
            for scope in (None, (subject, schema_id)):
                until, failure = self._failures.get(scope, (0, None))
                if failure and time.monotonic() < until:
                    raise copy(failure)
            if self._registry is None:
                from provenance_plugin.typed.registry import Registry

                self._registry = Registry(self._url, _PATIENCE_SECONDS)
            try:
                return asyncio.run(self._registry.schema(schema_id, subject))
            except ProvenanceError as error:
                if len(self._failures) >= _MAX_REMEMBERED:
                    self._failures.clear()
                scope = None if isinstance(error, RegistryError) else (subject, schema_id)
                self._failures[scope] = (time.monotonic() + _REMEMBER_FAILURE_SECONDS, error)
                raise


@lru_cache(maxsize=_MAX_REMEMBERED)
def _parsed_reader(text: str) -> "Schema":
    from provenance_plugin.typed.schema import Schema

    return Schema.parse(text, "The reader schema")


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
        return exact_json.number(f"{value:f}")
    return f"{value:f}" if isinstance(value, Decimal) else str(value)
