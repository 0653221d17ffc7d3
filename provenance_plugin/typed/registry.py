"""A client for Confluent's schema registry API.

An id is looked up with the subject, which says in which context it counts. What it means there
never changes, so it is kept.
"""

import json
from copy import copy
from typing import Any
from urllib.parse import quote

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.typed.errors import BadRecordError, NotAvroError, RegistryError
from provenance_plugin.typed.framing import JSON_SCHEMA, FramedValue, SchemaId, context_of
from provenance_plugin.typed.http import Endpoint, RefusedError
from provenance_plugin.typed.schema import Schema

MAX_REFERENCES = 100  # in all, behind one schema

_FORMATS = {"JSON": JSON_SCHEMA, "PROTOBUF": "Protobuf"}


class Registry:
    """The registry at `url` or FAUST_PROVENANCE_REGISTRY. Any thread and event loop may use it."""

    def __init__(self, url: str | None = None, timeout: float | None = None) -> None:
        self._endpoint = Endpoint(url, timeout)
        # By subject and id: a schema, or why records that name it cannot be read.
        self._known: dict[tuple[str | None, SchemaId], Schema | BadRecordError] = {}

    def known(self, schema_id: SchemaId, subject: str | None = None) -> Schema | None:
        """As `schema`, but None where that would have to ask."""
        found = self._known.get((subject, schema_id))
        if isinstance(found, BadRecordError):
            raise copy(found)
        return found

    async def schema(self, schema_id: SchemaId, subject: str | None = None) -> Schema:
        while (found := self.known(schema_id, subject)) is None:
            path = f"schemas/guids/{schema_id}"
            if isinstance(schema_id, int):
                within = f"?subject={quote(subject, safe='')}" if subject else ""
                path = f"schemas/ids/{schema_id}{within}"
            try:
                entry = await self._endpoint.request(path)
            except RefusedError:
                entry = None
            if entry is None:
                raise BadRecordError(f"It names schema {schema_id}, which the registry lacks.")
            await self._learn(schema_id, subject, entry, f"schema {schema_id}")
        return found

    async def decode(
        self, frames: list[FramedValue], reader: Schema | None = None, subject: str | None = None
    ) -> Any:
        """The value under the first framing that fits."""
        problem = BadRecordError("It is not Avro in the registry's framing.")
        for frame in frames:
            try:
                return (await self.schema(frame.schema_id, subject)).decode(frame.body, reader)
            except BadRecordError as error:
                problem = error
        raise problem

    async def versions(self, subject: str) -> list[Schema | str]:
        """Each version of `subject`, oldest first, or why it is unusable."""
        numbers = await self._endpoint.request(f"{_subject(subject)}/versions") or []
        if not isinstance(numbers, list) or not all(isinstance(n, int) for n in numbers):
            raise self._endpoint.confusing("no list of versions")
        found: list[Schema | str] = []
        for number in sorted(numbers):
            if entry := await self._endpoint.request(f"{_subject(subject)}/versions/{number}"):
                schema_id = self._id_in(entry)
                label = f"schema {schema_id} (version {number} of {subject})"
                learnt = await self._learn(schema_id, subject, entry, label)
                found.append(learnt if isinstance(learnt, Schema) else str(learnt))
        return found

    async def find(self, subject: str, schema: Schema) -> int | None:
        """The schema's id, if it is a version of `subject`. This needs no right to write."""
        try:
            entry = await self._endpoint.request(_subject(subject), _submission(schema))
        except RefusedError:
            return None
        return None if entry is None else self._id_in(entry)

    async def register(self, subject: str, schema: Schema) -> int:
        if (known := await self.find(subject, schema)) is not None:
            return known
        try:
            path = f"{_subject(subject)}/versions"
            return self._id_in(await self._endpoint.request(path, _submission(schema)))
        except RefusedError as error:
            raise ProvenanceError(
                f"The registry refuses the schema for subject {subject!r} as {error}. "
                "Change the schema, or the subject's compatibility level."
            ) from None

    def _id_in(self, entry: Any) -> int:
        schema_id = entry.get("id") if isinstance(entry, dict) else None
        if not isinstance(schema_id, int) or not 0 <= schema_id < 2**31:
            raise self._endpoint.confusing("no schema id")
        return schema_id

    async def _learn(
        self, schema_id: SchemaId, subject: str | None, entry: Any, label: str
    ) -> Schema | BadRecordError:
        learnt: Schema | BadRecordError
        try:
            learnt = await self._build(entry, context_of(subject), label, {})
        except RegistryError:
            raise
        except NotAvroError as error:
            learnt = error
        except ProvenanceError as error:
            learnt = BadRecordError(f"Its writer is unusable: {error}")
        self._known[subject, schema_id] = learnt
        return learnt

    async def _build(
        self, entry: Any, context: str, label: str, built: dict[str, Schema | None]
    ) -> Schema:
        try:
            text, kind = str(entry["schema"]), str(entry.get("schemaType") or "AVRO")
            wanted = [(str(r["subject"]), int(r["version"])) for r in entry.get("references") or ()]
        except (KeyError, TypeError, ValueError):
            raise self._endpoint.confusing("no schema") from None
        if kind != "AVRO":
            name = _FORMATS.get(kind) or quoted(kind)
            remedy = " To read it as JSON, give typed_topic no schema." if kind == "JSON" else ""
            error = NotAvroError(f"Its writer, {label}, is {name}, not Avro.{remedy}")
            error.format = name
            raise error
        references = []
        for name, version in wanted:
            # A reference that names no context is in that of the schema which makes it.
            subject = name if context_of(name) else context + name
            path = f"{_subject(subject)}/versions/{version}"
            if path not in built and len(built) < MAX_REFERENCES:
                built[path] = None
                if (inner := await self._endpoint.request(path)) is None:
                    raise ProvenanceError(f"{label} refers to {path}, which the registry lacks.")
                built[path] = await self._build(inner, context_of(subject), path, built)
            if (reference := built.get(path)) is None:
                raise ProvenanceError(
                    f"{label} has references in a circle, or more than {MAX_REFERENCES}."
                )
            references.append(reference)
        return Schema.parse(text, label, references)


def _subject(name: str) -> str:
    return f"subjects/{quote(name, safe='')}"


def _submission(schema: Schema) -> dict[str, str]:
    return {"schema": json.dumps(schema.definition, separators=(",", ":"))}
