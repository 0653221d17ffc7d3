"""An Avro schema: loading it, and writing and reading bodies with it."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from provenance_plugin.errors import ProvenanceError, missing_extra, quoted
from provenance_plugin.typed.errors import BadRecordError
from provenance_plugin.typed.resolution import NAMED, Types, mismatch

try:
    import fastavro
    from fastavro import _read_py
    from fastavro.validation import ValidationError, validate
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
        try:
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
        """From a file, or from a schema's JSON as a dict or list."""
        if isinstance(source, dict | list):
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

    def cannot_read(self, writer: "Schema") -> str | None:
        """Why some record of `writer` could not be read as this schema, naming the field."""
        return mismatch(self.types, writer.types, writer.label)

    def encode(self, value: Any) -> bytes:
        body = io.BytesIO()
        try:
            # The writer alone would let through, say, an int that needs more than 32 bits.
            validate(value, self._parsed)
            fastavro.schemaless_writer(body, self._parsed, value, strict_allow_default=True)
        except ValidationError as error:
            wrong = error.errors[0]
            where = f"Field {wrong.field!r}" if wrong.field else "The value"
            raise ProvenanceError(
                f"{where} is {quoted(wrong.datum)}, which is not a valid {_brief(wrong.schema)}."
            ) from None
        except (ValueError, TypeError, OverflowError) as error:
            raise ProvenanceError(f"The value does not fit: {str(error)[:300]}.") from error
        return body.getvalue()

    def decode(self, body: bytes, reader: "Schema | None" = None) -> Any:
        """Reads a body that this schema wrote, as `reader` sees it."""
        stream = io.BytesIO(body)
        # The compiled reader has no depth limit: a deep enough record would crash the process.
        read: Any = _read_py.schemaless_reader if self._recursive else fastavro.schemaless_reader
        try:
            value = read(stream, self._parsed, reader and reader.types.root)
        except Exception as error:
            if reader and (reason := reader.cannot_read(self)):
                raise BadRecordError(f"The reader needs {reason}") from error
            raise BadRecordError(
                f"Its bytes do not follow {self.label}: {quoted(error, 100)}."
            ) from error
        if stream.tell() != len(body):
            raise BadRecordError(f"Its length does not fit {self.label}.")
        return value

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
