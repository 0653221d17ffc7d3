"""Sorts table values by how much history they can hide, and whether they can change in place."""

from collections import Counter, defaultdict, deque
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from types import FunctionType
from typing import Any
from uuid import UUID

import faust

SCALARS = frozenset((int, float, str, bytes, bool, type(None)))
NO_DEFAULT = object()

_SCALAR_BASES = (Number, str, bytes, date, time, timedelta, Enum, UUID)
_PURE_FACTORIES = (*SCALARS, list, dict, set, tuple, frozenset, Counter, defaultdict, deque)
_MAX_FLAT = 64


def is_scalar(value: object) -> bool:
    return type(value) in SCALARS or isinstance(value, _SCALAR_BASES)


def is_scalar_class(cls: type) -> bool:
    return cls in SCALARS or issubclass(cls, _SCALAR_BASES)


def is_flat_model(value: object) -> bool:
    """It has no room for old items, as a list or a dict has."""
    return isinstance(value, faust.Record) and is_flat(value)


def is_flat(value: Any) -> bool:
    """Whether it is small and holds only scalars. Large values do not count, to bound the cost."""
    if isinstance(value, list | tuple | set | frozenset | deque):
        members = value
    elif type(value) in (dict, Counter):  # reading a defaultdict changes it
        members = value.values()
    elif not isinstance(value, dict) and (fields := getattr(value, "__dict__", None)):
        members = [member for name, member in fields.items() if not name.startswith("__")]
    else:
        return False
    return len(members) <= _MAX_FLAT and all(map(is_scalar, members))


def is_frozen(value: object) -> bool:
    return isinstance(value, tuple | frozenset) and is_flat(value)


def default_of(factory: Any) -> object:
    """A table's default, where asking for it cannot disturb the app."""
    is_constant = isinstance(factory, FunctionType) and not (
        factory.__code__.co_names or factory.__closure__ or factory.__code__.co_argcount
    )
    return (
        factory() if is_constant or any(factory is kind for kind in _PURE_FACTORIES) else NO_DEFAULT
    )
