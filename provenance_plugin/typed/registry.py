"""A client for Confluent's schema registry API. What an id means never changes, so it is kept."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.typed.errors import BadRecordError, RegistryError
from provenance_plugin.typed.framing import FramedValue, SchemaId
from provenance_plugin.typed.http import Endpoint, RefusedError
from provenance_plugin.typed.schema import Schema

MAX_REFERENCES = 100  # in all, behind one schema


class Registry:
    """The registry at `url` or FAUST_PROVENANCE_REGISTRY. Any thread and event loop may use it."""

    def __init__(self, url: str | None = None, timeout: float | None = None) -> None:
        self._endpoint = Endpoint(url, timeout)
        # A schema, or why records that name this id cannot be read.
        self._by_id: dict[SchemaId, Schema | str] = {}

    @property
    def known(self) -> Mapping[SchemaId, Schema | str]:
        return self._by_id

    async def schema(self, schema_id: SchemaId) -> Schema:
        if schema_id not in self._by_id:
            kind = "ids" if isinstance(schema_id, int) else "guids"
            try:
                entry = await self._endpoint.request(f"schemas/{kind}/{schema_id}")
            except RefusedError:
                entry = None
            if entry is None:
                raise BadRecordError(f"It names schema {schema_id}, which the registry lacks.")
            await self._learn(schema_id, entry, f"schema {schema_id}")
        found = self._by_id[schema_id]
        if isinstance(found, str):
            raise BadRecordError(found)
        return found

    async def decode(self, frames: list[FramedValue], reader: Schema | None = None) -> Any:
        """The value under the first framing that fits."""
        problem = BadRecordError("It is not Avro in the registry's framing.")
        for frame in frames:
            try:
                return (await self.schema(frame.schema_id)).decode(frame.body, reader)
            except BadRecordError as error:
                problem = error
        raise problem

    async def versions(self, subject: str) -> list[Schema | str]:
        """Each version of `subject`, oldest first, or why it is unusable."""
        numbers = await self._endpoint.request(f"{_subject(subject)}/versions") or []
        if not isinstance(numbers, list) or not all(isinstance(n, int) for n in numbers):
            raise self._endpoint.confusing("no list of versions")
        found = []
        for number in sorted(numbers):
            if entry := await self._endpoint.request(f"{_subject(subject)}/versions/{number}"):
                schema_id = self._id_in(entry)
                label = f"schema {schema_id} (version {number} of {subject})"
                await self._learn(schema_id, entry, label)
                found.append(self._by_id[schema_id])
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

    async def _learn(self, schema_id: SchemaId, entry: Any, label: str) -> None:
        try:
            self._by_id[schema_id] = await self._build(entry, label, {})
        except RegistryError:
            raise
        except ProvenanceError as error:
            self._by_id[schema_id] = f"Its writer is unusable: {error}"

    async def _build(self, entry: Any, label: str, built: dict[str, Schema | None]) -> Schema:
        try:
            text, kind = str(entry["schema"]), entry.get("schemaType") or "AVRO"
            paths = [
                f"{_subject(reference['subject'])}/versions/{int(reference['version'])}"
                for reference in entry.get("references") or ()
            ]
        except (KeyError, TypeError, ValueError):
            raise self._endpoint.confusing("no schema") from None
        if kind != "AVRO":
            raise ProvenanceError(f"{label} is {quoted(kind)}, not Avro.")
        references = []
        for path in paths:
            if path not in built and len(built) < MAX_REFERENCES:
                built[path] = None
                if (inner := await self._endpoint.request(path)) is None:
                    raise ProvenanceError(f"{label} refers to {path}, which the registry lacks.")
                built[path] = await self._build(inner, path, built)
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
