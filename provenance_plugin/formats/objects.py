"""Python values as bytes, for tables in memory, in-memory channels, and calls' recorded values.

A table's own serializer will not do: it gives back a list for a tuple, and text for a date. This
is JSON in which every array begins with a tag. Reading it imports nothing and calls no
constructor of the app's.
"""

import base64
import json
import sys
from binascii import b2a_base64
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from provenance_plugin.errors import FormatError, ProvenanceError

# Finds a class by its module and qualified name, or raises LookupError.
FindClass = Callable[[str, str], type[Any]]

SCALARS = frozenset((int, float, str, bool, type(None)))

_SIZED = frozenset((list, tuple, set, frozenset, dict, bytes, bytearray))
_ONLY_TEXT = frozenset((str,))
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}
_TEXTS: dict[str, Any] = {"Decimal": Decimal, "UUID": UUID, "Fraction": Fraction}
_TIMES: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set, Counter, deque)}
_BUILT_IN = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class UnsupportedError(ProvenanceError):
    """A value has no form here."""


class TooLargeError(UnsupportedError):
    """A value has more members and bytes than there was room for."""


def encode(value: object) -> bytes:
    try:
        return _dumps(_tree(value)).encode()
    except (RecursionError, ValueError):
        raise UnsupportedError("a value that contains itself, or is too deep or large") from None


def decode(data: bytes, find_class: FindClass) -> Any:
    try:
        return _value(json.loads(data), find_class)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise FormatError(f"A stored value cannot be read: {error!r}.") from error


def no_class(module: str, name: str) -> type[Any]:
    """For what must be plain data."""
    raise LookupError(name)


def displayed(data: bytes | None) -> bytes | None:
    """An encoded value as ordinary JSON, for people."""
    plain = None if data is None else _plain(json.loads(data))
    return None if plain is None else _dumps(plain).encode()


def plain_tree(value: Any, room: list[int], other: Callable[[Any, list[int]], Any]) -> Any:
    """A copy that is fit for JSON. `other` gives the tree of whatever is not plain data.

    Each member and each byte takes one from `room[0]`, so that a huge value is soon given up.
    """
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind in _SIZED:
        room[0] -= len(value)
        if room[0] < 0:
            raise TooLargeError("a value that is too large")
        if kind is bytes or kind is bytearray:
            return [kind.__name__, b2a_base64(value, newline=False).decode()]
        if kind is dict:
            if _ONLY_TEXT.issuperset(map(type, value)):
                return {
                    key: member if type(member) in SCALARS else plain_tree(member, room, other)
                    for key, member in value.items()
                }
            value = [part for pair in value.items() for part in pair]
        elif kind is set or kind is frozenset:
            return [kind.__name__, *sorted((plain_tree(m, room, other) for m in value), key=_dumps)]
        tree = [kind.__name__]
        for member in value:
            tree.append(member if type(member) in SCALARS else plain_tree(member, room, other))
        return tree
    name = kind.__name__
    if kind is _TEXTS.get(name):
        return [name, str(value)]
    if kind is _TIMES.get(name):
        return [name, value.isoformat(), getattr(getattr(value, "tzinfo", None), "key", None)]
    if kind is timedelta:
        return [name, value.days, value.seconds, value.microseconds]
    return other(value, room)


def _tree(value: Any) -> Any:
    return plain_tree(value, [sys.maxsize], _other_tree)


def _other_tree(value: Any, room: list[int]) -> Any:
    kind = type(value)
    name = kind.__name__
    if kind is _MAPPINGS.get(name):
        return [name, *_pairs(value)]
    if kind is deque:
        return [name, value.maxlen, *map(_tree, value)]
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return [name, value.default_factory.__name__, *_pairs(value)]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcMm":
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return ["array", value.dtype.str, shape, base64.b64encode(value.tobytes()).decode()]
    return _instance(value)


def _pairs(mapping: Any) -> list[Any]:
    return [_tree(part) for pair in mapping.items() for part in pair]


def _instance(value: Any) -> list[Any]:
    kind = type(value)
    place = [kind.__module__, kind.__qualname__]
    if "<locals>" not in kind.__qualname__:
        if isinstance(value, Enum):
            return ["enum", *place, _tree(value.value)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", *place, *map(_tree, value)]
        if _is_plain(kind):
            slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
            fields = {n: getattr(value, n) for n in slots if n[:2] != "__" and hasattr(value, n)}
            return ["object", *place, _tree(fields | getattr(value, "__dict__", {}))]
    raise UnsupportedError(f"a value of type {'.'.join(place)}")


def _is_plain(kind: type[Any]) -> bool:
    """Whether an instance is its attributes and no more, and does nothing as it comes or goes."""
    in_python = not any(base.__flags__ & _BUILT_IN for base in kind.__mro__[:-1])
    special = (
        name for base in kind.__mro__[:-1] for name in ("__new__", "__del__") if name in vars(base)
    )
    return in_python and not any(special)


def _value(tree: Any, find_class: FindClass) -> Any:
    if isinstance(tree, dict):
        return {key: _value(member, find_class) for key, member in tree.items()}
    if not isinstance(tree, list):
        return tree
    tag = tree[0]
    if tag == "array":
        array = np.frombuffer(base64.b64decode(tree[3]), np.dtype(tree[1])).copy()
        return array[0] if tree[2] is None else array.reshape(tree[2])
    parts = [_value(p, find_class) if type(p) not in SCALARS else p for p in tree[1:]]
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](parts)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(zip(parts[::2], parts[1::2], strict=True)))
    if tag == "defaultdict":
        return defaultdict(_FACTORIES[parts[0]], zip(parts[1::2], parts[2::2], strict=True))
    if tag in ("bytes", "bytearray"):
        return (bytes if tag == "bytes" else bytearray)(base64.b64decode(parts[0]))
    if tag == "deque":
        return deque(parts[1:], parts[0])
    if tag in _TEXTS:
        return _TEXTS[tag](parts[0])
    if tag in _TIMES:
        moment = _TIMES[tag].fromisoformat(parts[0])
        return moment.astimezone(ZoneInfo(parts[1])) if parts[1] and tag == "datetime" else moment
    if tag == "timedelta":
        return timedelta(*parts)
    return _restored(tag, find_class(parts[0], parts[1]), parts[2:])


def _restored(tag: str, kind: type[Any], parts: list[Any]) -> Any:
    if tag == "enum" and issubclass(kind, Enum):
        return kind(parts[0])
    if tag == "namedtuple":
        return tuple.__new__(kind, parts)
    if tag != "object" or not _is_plain(kind):
        raise ValueError(f"the tag {tag!r}")
    instance = object.__new__(kind)
    for name, member in parts[0].items():
        if hasattr(instance, "__dict__") and name not in getattr(kind, "__slots__", ()):
            vars(instance)[name] = member
        else:
            object.__setattr__(instance, name, member)
    return instance


def _plain(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _plain(member) for key, member in tree.items() if key[:2] != "__"}
    if not isinstance(tree, list):
        return tree
    tag, *parts = tree
    if tag in ("bytes", "bytearray"):
        return base64.b64decode(parts[0]).decode(errors="backslashreplace")
    if tag in _TEXTS or tag in _TIMES:
        return parts[0]
    if tag in ("enum", "object"):
        return _plain(parts[2])
    if tag == "array":
        return np.frombuffer(base64.b64decode(parts[2]), np.dtype(parts[0])).astype(str).tolist()
    skipped = {"deque": 1, "defaultdict": 1, "namedtuple": 2}.get(tag, 0)
    members = list(map(_plain, parts[skipped:]))
    if tag in _MAPPINGS or tag == "defaultdict":
        return dict(zip(map(str, members[::2]), members[1::2], strict=True))
    return members
