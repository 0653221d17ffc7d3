"""How a reader schema reads what a writer schema wrote, by Avro's resolution rules.

fastavro's own resolution finds a mismatch only record by record, does not say where it is, and
ignores the reader's logical types. So the two schemas are walked once, to make a plan: a schema
with the writer's layout, whose nodes carry the conversions to the reader's types. Nodes here are
as fastavro parses them: every name is a full name.
"""

from functools import partial
from itertools import count
from typing import Any, NamedTuple, NoReturn

import fastavro
from fastavro.read import LOGICAL_READERS

from provenance_plugin.errors import quoted
from provenance_plugin.typed import logical
from provenance_plugin.typed.errors import BadRecordError
from provenance_plugin.typed.logical import Conversion, kind_of, logical_type

NAMED = ("record", "error", "enum", "fixed")
PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
# A logical type of our own, which is how fastavro lets a node have a conversion.
_CONVERTED = "faust-provenance"


def _convert(data: Any, node: Any, _: Any) -> Any:
    return node["convert"](data)


LOGICAL_READERS.update(
    {f"{kind}-{_CONVERTED}": _convert for kind in (*PRIMITIVES, *NAMED, "array", "map")}
)


class Types(NamedTuple):
    root: Any
    names: dict[str, Any]

    def resolve(self, node: Any) -> Any:
        return self.names.get(node, node) if isinstance(node, str) else node


class Plan(NamedTuple):
    schema: Any  # for fastavro: a record whose one field is the value
    mismatch: str | None  # what the reader needs and some records would not give, with the remedy


def plan(reader: Types | None, writer: Types, label: str) -> Plan:
    """With no reader, all is read as written, and a time that Python cannot hold stays a number."""
    planner = _Planner(reader or writer, writer, label, is_lenient=reader is None)
    root = planner.read(planner.reader.root, writer.root, _Place("", "The value"))
    return Plan(fastavro.parse_schema(boxed(root)), next(iter(planner.mismatches), None))


def boxed(node: Any) -> dict[str, Any]:
    """fastavro parses anything but a record again at each use."""
    return {"type": "record", "name": "__Box", "fields": [{"name": "value", "type": node}]}


class _Place(NamedTuple):
    path: str  # by which it was first reached
    field: str  # however it is reached

    def __str__(self) -> str:
        return f"field {self.path!r}" if self.path else "each value"


class _Planner:
    def __init__(self, reader: Types, writer: Types, label: str, *, is_lenient: bool) -> None:
        self.reader, self._writer, self._label = reader, writer, label
        self.mismatches: list[str] = []
        self._is_lenient = is_lenient
        self._records: dict[tuple[str | None, str], str] = {}
        self._names = (f"T{number}" for number in count())

    def read(self, wanted: Any, given: Any, place: _Place) -> Any:
        """The plan's node. `wanted` is None for what the reader passes over."""
        wanted, given = self.reader.resolve(wanted), self._writer.resolve(given)
        if isinstance(given, list):
            return [self.read(wanted, branch, place) for branch in given]
        if wanted is None:
            return self._matched(None, given, place)
        branches = [
            self.reader.resolve(b) for b in (wanted if isinstance(wanted, list) else [wanted])
        ]
        if matches := [branch for branch in branches if _matches(branch, given)]:
            return self._matched(min(matches, key=partial(_distance, given)), given, place)
        remedy = "Change the type in the reader schema"
        if kind_of(given) in NAMED and kind_of(given) in map(kind_of, branches):
            remedy = "Use the writer's name and size in the reader schema, or add an alias"
        refuse = self._refusal(
            f"{place} as {' or '.join(map(_describe, branches))}, but {self._label} writes "
            f"{_describe(given)}. {remedy}, or change the producer."
        )
        passed = self._matched(None, given, place)
        return _converted(boxed(passed) | {"name": next(self._names)}, refuse)

    def _matched(self, wanted: Any, given: Any, place: _Place) -> Any:
        kind = kind_of(given)
        if kind in ("record", "error"):
            return self._record(wanted, given, place.path)
        if kind in ("array", "map"):
            inner, place = (
                "items" if kind == "array" else "values",
                place._replace(path=f"{place.path}[]"),
            )
            return {"type": kind, inner: self.read(wanted and wanted[inner], given[inner], place)}
        node = {"type": kind}
        if kind in NAMED:
            node |= {key: given[key] for key in given.keys() & {"size", "symbols"}}
            node["name"] = next(self._names)
        elif kind in ("string", "bytes"):  # which are written alike
            node["type"] = kind_of(wanted or "bytes")
        if convert := wanted and self._conversion(wanted, given, place):
            return _converted(node, convert)
        return node if kind in NAMED else node["type"]

    def _conversion(self, wanted: Any, given: Any, place: _Place) -> Conversion | None:
        if kind_of(wanted) == "enum":
            return self._symbols(wanted, given, place)
        if kind_of(wanted) in ("float", "double") and kind_of(given) in ("int", "long"):
            return float
        if (convert := logical.conversion(wanted, given)) is None:
            return None
        is_lenient, name = self._is_lenient, logical_type(wanted)

        def checked(data: Any) -> Any:
            try:
                return convert(data)
            except (ValueError, ArithmeticError):
                if is_lenient:
                    return data
                raise BadRecordError(
                    f"{place.field} is {quoted(data)}, which Python cannot hold as a {name}. "
                    f"To receive it, read it as a plain {kind_of(wanted)}."
                ) from None

        return checked

    def _symbols(self, wanted: Any, given: Any, place: _Place) -> Conversion | None:
        if not (unknown := [name for name in given["symbols"] if name not in wanted["symbols"]]):
            return None
        if "default" in wanted:
            return lambda symbol: wanted["default"] if symbol in unknown else symbol
        refuse = self._refusal(
            f"{place} as one of {', '.join(wanted['symbols'])}, but {self._label} also "
            f"writes {', '.join(unknown)}. Add to the reader's enum, or give it a default."
        )
        return lambda symbol: refuse(symbol) if symbol in unknown else symbol

    def _record(self, wanted: Any, given: Any, path: str) -> Any:
        if (pair := (wanted and wanted["name"], given["name"])) in self._records:
            return self._records[pair]
        name = self._records[pair] = next(self._names)
        unread = {field["name"]: field for field in (wanted["fields"] if wanted else ())}
        readers = {f["name"]: unread.pop(f["name"]) for f in given["fields"] if f["name"] in unread}
        fields, passed = [], []
        for written in given["fields"]:
            aliased = (
                n for n, field in unread.items() if written["name"] in field.get("aliases", ())
            )
            if field := readers.get(written["name"]) or unread.pop(next(aliased, ""), None):
                place = _place_of(field, wanted, path)
                node = self.read(field["type"], written["type"], place)
                fields.append({"name": field["name"], "type": node})
            else:
                passed.append(f"-{written['name']}")
                node = self.read(None, written["type"], _Place("", ""))
                fields.append({"name": passed[-1], "type": node})
        absent = {n: self._default(field, wanted, given, path) for n, field in unread.items()}

        def completed(value: dict[str, Any]) -> dict[str, Any]:
            for each in passed:
                del value[each]
            for each, default in absent.items():
                value[each] = default(None)
            return value

        node = {"type": "record", "name": name, "fields": fields}
        return _converted(node, completed) if wanted and (passed or absent) else node

    def _default(self, field: Any, wanted: Any, given: Any, path: str) -> Conversion:
        place = _place_of(field, wanted, path)
        if "default" not in field:
            written = ", ".join(each["name"] for each in given["fields"]) or "none"
            return self._refusal(
                f"{place}, but {self._label} has only {written}"
                f"{f' in {path!r}' if path else ''}. Give {field['name']!r} a default in the "
                "reader schema, or restore it in the producer."
            )
        make = partial(
            logical.default_value,
            field["type"],
            field["default"],
            self.reader.names,
            converted=True,
        )
        try:
            value = make()
        except (ValueError, ArithmeticError) as error:
            return self._refusal(
                f"the default of {place}, which is unusable: {error}. Correct the reader schema."
            )
        return lambda _: make() if isinstance(value, dict | list) else value

    def _refusal(self, mismatch: str) -> Conversion:
        self.mismatches.append(mismatch)

        def refuse(_: Any) -> NoReturn:
            raise BadRecordError(f"The reader needs {mismatch}")

        return refuse


def _converted(node: dict[str, Any], convert: Conversion) -> dict[str, Any]:
    return node | {"logicalType": _CONVERTED, "convert": convert}


def _place_of(field: Any, record: Any, path: str) -> _Place:
    name = field["name"]
    return _Place(f"{path}.{name}" if path else name, f"Field {name!r} of {record['name']}")


def _describe(node: Any) -> str:
    kind = kind_of(node)
    if kind == "fixed":
        return f"fixed {node['name']} of {node['size']} bytes"
    return f"{kind} {node['name']}" if kind in NAMED else logical_type(node) or kind


def _matches(wanted: Any, given: Any) -> bool:
    if logical.clash(wanted, given):
        return False
    if kind_of(wanted) != kind_of(given):
        return kind_of(wanted) in _PROMOTIONS.get(kind_of(given), ())
    if kind_of(wanted) not in NAMED:
        return True
    short = given["name"].rpartition(".")[2]
    accepted = {wanted["name"].rpartition(".")[2], *wanted.get("aliases", ())}
    return bool({short, given["name"]} & accepted) and wanted.get("size") == given.get("size")


def _distance(given: Any, wanted: Any) -> bool:
    """Of a union's branches that match, the writer's own type is taken before any other."""
    if kind_of(given) in NAMED:
        return bool(wanted["name"] != given["name"])
    return kind_of(wanted) != kind_of(given)
