"""Queries and answers in Avro. Fields that the schemas lack travel as JSON text in `more`."""

import asyncio
import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

from provenance_plugin.bundled import bundle_root
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.answer import Answer, error_answer, to_bytes
from provenance_plugin.formats.query import (
    MAX_ID_LENGTH,
    MAX_QUERY_BYTES,
    Query,
    QueryError,
    parse_query,
)
from provenance_plugin.service.parts import Service
from provenance_plugin.typed import framing
from provenance_plugin.typed.decoder import Decoder

if TYPE_CHECKING:
    from provenance_plugin.typed.schema import Schema

_PATIENCE_SECONDS = 5.0


async def install(service: Service) -> None:
    service.wires.append(AvroWire(f"{service.options.topics.answers}-value"))


class AvroWire:
    """It needs the registry, and fastavro, only once a query comes in Avro."""

    def __init__(self, subject: str, registry: str | None = None) -> None:
        self._subject = subject
        self._url = registry
        self._decoder = Decoder(registry)
        self._answer_id: int | None = None
        # Queries that wait for the registry take one thread between them.
        self._reading = asyncio.Lock()

    def accepts(self, data: bytes | None, headers: dict[str, bytes]) -> bool:
        # JSON in UTF-16 can begin with a zero byte too.
        return bool(data and framing.frames(data, headers) and not _is_json(data))

    async def read(self, data: bytes | None, headers: dict[str, bytes]) -> Query:
        try:
            # By the writer's schema alone, so that a field that we do not know is an error.
            async with self._reading:
                fields = await asyncio.to_thread(self._decoder.decode, data, headers)
        except ProvenanceError as error:
            raise QueryError(f"Cannot read an Avro query. {error}", None) from error
        if not isinstance(fields, dict):
            raise QueryError("An Avro query is a record, as in schemas/query.avsc.", None)
        given = {name: value for name, value in fields.items() if value is not None}
        more, query_id = given.pop("more", "{}"), given.get("id")
        try:
            text = exact_json.dumps(given | exact_json.loads(more) | given)
        except (ValueError, TypeError, RecursionError):
            raise QueryError(
                "The field more must be the text of a JSON object.",
                query_id[:MAX_ID_LENGTH] if isinstance(query_id, str) else None,
            ) from None
        return parse_query(text.encode())

    async def write(self, parts: list[Answer]) -> list[bytes]:
        if self._answer_id is None:
            from provenance_plugin.typed.registry import Registry

            try:
                registry = Registry(self._url, _PATIENCE_SECONDS)
                self._answer_id = await registry.register(self._subject, self._schema)
            except ProvenanceError as error:
                # An error in the wrong encoding is still better than silence.
                message = f"Cannot answer in Avro. {error}"
                return [to_bytes(error_answer(parts[0]["id"], message))]
        prefix = framing.prefix(self._answer_id)
        return [prefix + await asyncio.to_thread(self._encode, part) for part in parts]

    @cached_property
    def _schema(self) -> "Schema":
        from provenance_plugin.typed.schema import Schema

        return Schema.load(bundle_root() / "schemas" / "answer.avsc")

    def _encode(self, part: Answer) -> bytes:
        return self._schema.encode(self._fitted(part, self._schema.types.root))

    def _fitted(self, value: dict[str, Any], record: Any) -> dict[str, Any]:
        """`value` with the fields of `record`, and all its others in `more`."""
        types = {field["name"]: field["type"] for field in record["fields"]}
        del types["more"]
        rest = {name: held for name, held in value.items() if name not in types}
        fitted: dict[str, Any] = {"more": to_bytes(rest).decode() if rest else None}
        for name, kind in types.items():
            held, inner = value.get(name), self._record_in(kind)
            fitted[name] = [self._fitted(item, inner) for item in held] if held and inner else held
        return fitted

    def _record_in(self, kind: Any) -> Any:
        """The type of the items, if `kind` is an array of records, or null or such an array."""
        kind = kind[-1] if isinstance(kind, list) else kind
        items = self._schema.types.resolve(kind.get("items")) if isinstance(kind, dict) else None
        return items if isinstance(items, dict) and "fields" in items else None


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data[: MAX_QUERY_BYTES + 1])
    except (ValueError, RecursionError):
        return False
    return True
