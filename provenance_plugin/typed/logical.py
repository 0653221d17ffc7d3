"""Avro's logical types and default values."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from fastavro.read import LOGICAL_READERS

Conversion = Callable[[Any], Any]

# Python's times stop at microseconds, so these stay numbers.
_UNCONVERTED = ("long-timestamp-nanos", "long-local-timestamp-nanos")
_UNIT = re.compile(r"-(millis|micros)$")
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "int": (int,),
    "long": (int,),
    "float": (int, float, str),  # as in "NaN"
    "double": (int, float, str),
    "array": (list,),
    "map": (dict,),
    "record": (dict,),
    "error": (dict,),
}


def kind_of(node: Any) -> str:
    return str(node["type"] if isinstance(node, dict) else node)


def logical_type(node: Any) -> str:
    """Empty where there is none, or one that is unknown, which Avro says to ignore."""
    name = str(node.get("logicalType", "")) if isinstance(node, dict) else ""
    key = f"{kind_of(node)}-{name}"
    return name if key in LOGICAL_READERS or key in _UNCONVERTED else ""


def without_invalid(node: Any) -> Any:
    """A schema's JSON without its invalid logical types, which Avro says to ignore too."""
    if isinstance(node, list):
        return [without_invalid(each) for each in node]
    if not isinstance(node, dict):
        return node
    inner = node.keys() & {"type", "fields", "items", "values"}
    copy = node | {key: without_invalid(node[key]) for key in inner}
    if not _is_valid(node):
        del copy["logicalType"]
    return copy


def clash(wanted: Any, given: Any) -> bool:
    """Whether both have logical types, of which one cannot be turned into the other."""
    names = logical_type(wanted), logical_type(given)
    return all(names) and len({_UNIT.sub("", name).removeprefix("local-") for name in names}) > 1


def conversion(wanted: Any, given: Any) -> Conversion | None:
    """To the reader's logical type. If the writer names a unit or a scale, the value is in that."""
    if not (name := logical_type(wanted)):
        return None
    node = given if logical_type(given) else wanted
    if name == "decimal":
        # fastavro's would round to the precision, in a context that threads share.
        return lambda data: Decimal(f"{int.from_bytes(data, signed=True)}E-{node.get('scale', 0)}")
    unit = _UNIT.search(logical_type(node))
    read: Any = LOGICAL_READERS.get(f"{node['type']}-{_UNIT.sub(unit[0], name) if unit else name}")
    return read and (lambda data: read(data, node, wanted))


def default_value(node: Any, default: Any, names: dict[str, Any], *, converted: bool) -> Any:
    """What a default stands for, as JSON cannot hold it. Raises ValueError if it does not fit."""

    def value(node: Any, given: Any) -> Any:
        if isinstance(node, list):
            for branch in node:
                try:
                    return value(branch, given)
                except ValueError:
                    continue
            raise ValueError(f"{given!r} fits no branch of the union")
        node = names.get(node, node) if isinstance(node, str) else node
        plain = underlying(node, kind_of(node), given)
        convert = conversion(node, node) if converted else None
        return convert(plain) if convert else plain

    def underlying(node: Any, kind: str, given: Any) -> Any:
        is_unlisted = kind == "enum" and given not in node["symbols"]
        if is_unlisted or type(given) not in _JSON_TYPES.get(kind, (str,)):
            raise ValueError(f"{given!r} is not a valid {kind}")
        if kind in ("bytes", "fixed"):
            return given.encode("latin-1")
        if kind == "array":
            return [value(node["items"], item) for item in given]
        if kind == "map":
            return {name: value(node["values"], item) for name, item in given.items()}
        if kind in ("record", "error"):
            return {
                field["name"]: value(field["type"], given.get(field["name"], field.get("default")))
                for field in node["fields"]
            }
        return float(given) if kind in ("float", "double") else given

    return value(node, default)


def _is_valid(node: dict[str, Any]) -> bool:
    name, size = node.get("logicalType"), node.get("size")
    if name == "duration":
        return bool(size == 12)
    if name != "decimal":
        return True
    precision, scale = node.get("precision"), node.get("scale", 0)
    if type(precision) is not int or type(scale) is not int:
        return False
    most = (8 * size - 1) * math.log10(2) if type(size) is int else math.inf
    return 0 <= scale <= precision and 0 < precision <= most
