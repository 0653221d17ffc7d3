"""An Avro schema: loading it, and writing and reading bodies with it."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from provenance_plugin.errors import ProvenanceError, missing_extra, quoted
from provenance_plugin.typed.errors import BadRecordError

try:
    import fastavro
    from fastavro import _read_py
    from fastavro.validation import ValidationError, validate

    from provenance_plugin.typed import logical
    from provenance_plugin.typed.resolution import NAMED, PRIMITIVES, Plan, Types, boxed, plan
except ImportError as error:
    raise missing_extra("Avro", "avro") from error

MAX_SCHEMA_BYTES = 1 << 20

SchemaSource = str | os.PathLike[str] | dict[str, Any] | list[Any]


class Schema:
    """`definition` is the schema's JSON. `references` define the names that it only mentions."""

    def __init__(self, definition: Any, label: str, references: Sequence["Schema"] = ()) -> None:
        self.label = label
        self.definition = definition
        names: dict[str, Any] = {}
        self._plans: WeakKeyDictionary[Schema, Plan] = WeakKeyDictionary()  # by reader
        try:
            definition = logical.without_invalid(definition)
            if references:
                for reference in references:
                    names.update(reference.types.names)
                definition = _inlined(fastavro.parse_schema(definition, names), names, set())
                self.definition, names = definition, {}
            self._parsed = fastavro.parse_schema(definition, names)
            self.types: Types = Types(self._parsed, names)
            self._recursive = any(self._contains(name, node, set()) for name, node in names.items())
            self._check_sizes()
        except ProvenanceError:
            raise
        except Exception as error:  # fastavro lets KeyError, TypeError and the like through
            raise ProvenanceError(
                f"{label} is not a valid Avro schema: {quoted(error, 200)}. Correct it."
            ) from error

    @classmethod
    def load(cls, source: SchemaSource) -> "Schema":
        """From a file, or from a schema's JSON as a dict, a list or a primitive type's name."""
        if isinstance(source, dict | list) or source in PRIMITIVES:
            return cls(source, "The schema")
        if not isinstance(source, str | os.PathLike):
            raise ProvenanceError(f"{quoted(source)} is not a schema. Give a path, or a dict.")
        try:
            with Path(source).open("rb") as file:
                data = file.read(MAX_SCHEMA_BYTES + 1)
        except (OSError, ValueError) as error:
            raise ProvenanceError(
                f"Cannot read the schema file {quoted(os.fspath(source), 200)}: "
                f"{getattr(error, 'strerror', error)}. Give the path of an .avsc file, or a dict."
            ) from error
        return cls.parse(data, os.fspath(source))

    @classmethod
    def parse(cls, text: str | bytes, label: str, references: Sequence["Schema"] = ()) -> "Schema":
        if len(text) > MAX_SCHEMA_BYTES:
            raise ProvenanceError(f"{label} is over the limit of 1 MiB for a schema.")
        try:
            definition = json.loads(text)  # which detects UTF-16 and a byte order mark
        except UnicodeDecodeError as error:
            raise ProvenanceError(f"{label} is not Unicode text. Save it as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise ProvenanceError(f"{label} is not JSON: {error}. Correct it.") from error
        return cls(definition, label, references)

    @property
    def fields(self) -> tuple[str, ...] | None:
        """The names of its fields, if it is one record."""
        root = self.types.resolve(self.types.root)
        if isinstance(root, dict) and "fields" in root:
            return tuple(field["name"] for field in root["fields"])
        return None

    @cached_property
    def is_bytes(self) -> bool:
        """Confluent's serializers then write a value as it is, with no length before it."""
        return logical.kind_of(self.types.root) == "bytes"

    def cannot_read(self, writer: "Schema") -> str | None:
        """Why some record of `writer` could not be read as this schema, naming the field."""
        return writer._plan(self).mismatch  # noqa: SLF001

    def encode(self, value: Any) -> bytes:
        body, box = io.BytesIO(), {"value": value}
        try:
            # The writer alone would let through, say, an int that needs more than 32 bits.
            validate(box, self._writing)
            fastavro.schemaless_writer(body, self._writing, box, strict_allow_default=True)
        except ValidationError as error:
            wrong = error.errors[0]
            field = wrong.field.removeprefix("__Box.value")
            where = f"Field {field!r}" if field else "The value"
            raise ProvenanceError(
                f"{where} is {quoted(wrong.datum)}, which is not a valid {_brief(wrong.schema)}."
            ) from None
        except (ValueError, TypeError, OverflowError) as error:
            raise ProvenanceError(f"The value does not fit: {str(error)[:300]}.") from error
        if self.is_bytes:
            return bytes(fastavro.schemaless_reader(io.BytesIO(body.getvalue()), "bytes"))  # type: ignore[arg-type]
        return body.getvalue()

    def decode(self, body: bytes, reader: "Schema | None" = None) -> Any:
        """Reads a body that this schema wrote, as `reader` sees it."""
        if self.is_bytes:
            fastavro.schemaless_writer(counted := io.BytesIO(), "bytes", body)
            body = counted.getvalue()
        stream = io.BytesIO(body)
        # The compiled reader has no depth limit: a deep enough record would crash the process.
        read: Any = _read_py.schemaless_reader if self._recursive else fastavro.schemaless_reader
        try:
            value = read(stream, self._plan(reader).schema)["value"]
        except BadRecordError:
            raise
        except Exception as error:
            raise BadRecordError(
                f"Its bytes do not follow {self.label}: {quoted(error, 100)}."
            ) from error
        if stream.tell() != len(body):
            raise BadRecordError(f"Its length does not fit {self.label}.")
        return value

    def _plan(self, reader: "Schema | None") -> Plan:
        if reader is None:
            return self._as_written
        if (known := self._plans.get(reader)) is None:
            known = self._plans[reader] = plan(reader.types, self.types, self.label)
        return known

    @cached_property
    def _as_written(self) -> Plan:
        return plan(None, self.types, self.label)

    @cached_property
    def _writing(self) -> Any:
        """fastavro writes a default as it stands, so here each is the value that it stands for."""
        names: dict[str, Any] = {}
        parsed = fastavro.parse_schema(boxed(logical.without_invalid(self.definition)), names)
        for field in (field for node in names.values() for field in node.get("fields", ())):
            with suppress(KeyError, ValueError):  # it has none, or one that `validate` will name
                default = field["default"]
                field["default"] = logical.default_value(
                    field["type"], default, names, converted=False
                )
        return parsed

    def _contains(self, name: str, node: Any, seen: set[str]) -> bool:
        for child in _children(node):
            if child == name:
                return True
            if isinstance(child, str) and child in self.types.names and child not in seen:
                seen.add(child)
                child = self.types.names[child]
            if self._contains(name, child, seen):
                return True
        return False

    def _check_sizes(self) -> None:
        """Refuses arrays of items that take no bytes: ten bytes could claim 2**62 of them."""
        pending = [self._parsed]
        while pending:
            node = pending.pop()
            pending += _children(node)
            if isinstance(node, dict) and node["type"] == "array" and self._empty(node["items"]):
                raise ProvenanceError(
                    f"{self.label} has an array whose items hold no data. Use a count instead."
                )

    def _empty(self, node: Any) -> bool:
        node = self.types.resolve(node)
        if isinstance(node, dict) and "fields" in node:
            return all(self._empty(field["type"]) for field in node["fields"])
        if isinstance(node, dict):
            return bool(node["type"] == "null" or (node["type"] == "fixed" and not node["size"]))
        return bool(node == "null")


def _children(node: Any) -> Iterator[Any]:
    if isinstance(node, list):
        yield from node
    elif isinstance(node, dict):
        yield from (field["type"] for field in node.get("fields", ()))
        yield from (node[key] for key in ("items", "values") if key in node)


def _inlined(node: Any, names: dict[str, Any], defined: set[str]) -> Any:
    """A parsed schema as plain JSON, with each name defined where it is first used."""
    if isinstance(node, list):
        return [_inlined(branch, names, defined) for branch in node]
    if isinstance(node, str):
        return _inlined(names[node], names, defined) if node in names.keys() - defined else node
    plain = {key: value for key, value in node.items() if not key.startswith("__")}
    if node["type"] in NAMED:
        if node["name"] in defined:
            return node["name"]
        defined.add(node["name"])
        if "." not in node["name"]:
            plain["namespace"] = ""  # or it would take the namespace of what encloses it
    if "fields" in node:
        plain["fields"] = [
            {**field, "type": _inlined(field["type"], names, defined)} for field in node["fields"]
        ]
    for key in plain.keys() & {"items", "values"}:
        plain[key] = _inlined(node[key], names, defined)
    return plain


def _brief(node: Any) -> str:
    if isinstance(node, list):
        return " or ".join(map(_brief, node))
    return str(node.get("name", node["type"]) if isinstance(node, dict) else node)
