"""Whether a reader schema can read all that a writer schema allows, by Avro's resolution rules.

fastavro only finds out record by record, and does not say where. Nodes here are as it parses
them: every name is a full name.
"""

from typing import Any, NamedTuple

NAMED = ("record", "error", "enum", "fixed")

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


class Types(NamedTuple):
    root: Any
    names: dict[str, Any]

    def resolve(self, node: Any) -> Any:
        return self.names.get(node, node) if isinstance(node, str) else node


def mismatch(reader: Types, writer: Types, label: str) -> str | None:
    """What the reader needs and the writer `label` does not give, with the remedy."""
    return _Comparison(reader, writer, label).compare(reader.root, writer.root, "")


class _Comparison:
    def __init__(self, reader: Types, writer: Types, label: str) -> None:
        self.reader, self.writer, self.label = reader, writer, label
        self.entered: set[tuple[str, str]] = set()

    def compare(self, wanted: Any, given: Any, path: str) -> str | None:
        wanted, given = self.reader.resolve(wanted), self.writer.resolve(given)
        if isinstance(given, list):
            reasons = (self.compare(wanted, branch, path) for branch in given)
            return next(filter(None, reasons), None)
        branches = [
            self.reader.resolve(b) for b in (wanted if isinstance(wanted, list) else [wanted])
        ]
        match = next((branch for branch in branches if _matches(branch, given)), None)
        where = f"field {path!r}" if path else "each value"
        if match is None:
            remedy = "Change the type in the reader schema"
            if _kind(given) in NAMED and _kind(given) in map(_kind, branches):
                remedy = "Use the writer's name and size in the reader schema, or add an alias"
            return (
                f"{where} as {' or '.join(map(_describe, branches))}, but {self.label} writes "
                f"{_describe(given)}. {remedy}, or change the producer."
            )
        kind = _kind(match)
        if kind in ("array", "map"):
            inner = "items" if kind == "array" else "values"
            return self.compare(match[inner], given[inner], f"{path}[]")
        if kind == "enum" and "default" not in match:
            if unknown := [name for name in given["symbols"] if name not in match["symbols"]]:
                return (
                    f"{where} as one of {', '.join(match['symbols'])}, but {self.label} also "
                    f"writes {', '.join(unknown)}. Add to the reader's enum, or give it a default."
                )
        elif kind in ("record", "error"):
            return self._compare_fields(match, given, path)
        return None

    def _compare_fields(self, wanted: Any, given: Any, path: str) -> str | None:
        if (wanted["name"], given["name"]) in self.entered:
            return None
        self.entered.add((wanted["name"], given["name"]))
        written = {field["name"]: field["type"] for field in given["fields"]}
        for field in wanted["fields"]:
            inner = f"{path}.{field['name']}" if path else field["name"]
            names = [name for name in (field["name"], *field.get("aliases", ())) if name in written]
            if names:
                if reason := self.compare(field["type"], written[names[0]], inner):
                    return reason
            elif "default" not in field:
                return (
                    f"field {inner!r}, but {self.label} has only {', '.join(written) or 'none'}"
                    f"{f' in {path!r}' if path else ''}. Give {field['name']!r} a default in the "
                    "reader schema, or restore it in the producer."
                )
        return None


def _kind(node: Any) -> str:
    return str(node["type"] if isinstance(node, dict) else node)


def _describe(node: Any) -> str:
    if _kind(node) == "fixed":
        return f"fixed {node['name']} of {node['size']} bytes"
    return f"{_kind(node)} {node['name']}" if _kind(node) in NAMED else _kind(node)


def _matches(wanted: Any, given: Any) -> bool:
    if _kind(wanted) != _kind(given):
        return _kind(wanted) in _PROMOTIONS.get(_kind(given), ())
    if _kind(wanted) not in NAMED:
        return True
    short = given["name"].rpartition(".")[2]
    accepted = {wanted["name"].rpartition(".")[2], *wanted.get("aliases", ())}
    return bool({short, given["name"]} & accepted) and wanted.get("size") == given.get("size")
