"""Looks inside live objects without running any of their code.

`isinstance`, `getattr`, `==` and iteration can all call a property, a lazy proxy or a metaclass.
Everything here goes through the interpreter's own descriptors instead.
"""

import gc
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, GetSetDescriptorType, MappingProxyType, MemberDescriptorType
from typing import Any

MISSING: Any = object()
_SCALARS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes)))
_TYPE = vars(type)
# Python 3.14 compiles annotations into functions under these names. No step calls them.
_ANNOTATORS = ("__annotate__", "__annotate_func__")


def mro(cls: type) -> tuple[type, ...]:
    bases: tuple[type, ...] = _TYPE["__mro__"].__get__(cls)
    return bases


def namespace(cls: type) -> Mapping[str, Any]:
    return _without_annotators(_class_dict(cls))


def _class_dict(cls: type) -> Mapping[str, Any]:
    names: Mapping[str, Any] = _TYPE["__dict__"].__get__(cls)
    return names


def _without_annotators(names: Mapping[str, Any]) -> Mapping[str, Any]:
    if names.keys().isdisjoint(_ANNOTATORS):
        return names
    return {name: thing for name, thing in names.items() if name not in _ANNOTATORS}


def class_module(cls: type) -> str:
    with suppress(AttributeError):
        if type(module := _TYPE["__module__"].__get__(cls)) is str:
            return module
    return "builtins"


def class_name(cls: type) -> str:
    return f"{class_module(cls)}.{_TYPE['__qualname__'].__get__(cls)}"


def derives(cls: type, base: type) -> bool:
    return any(ancestor is base for ancestor in mro(cls))


def is_a(thing: object, cls: type) -> bool:
    return derives(type(thing), cls)


def is_scalar(thing: object) -> bool:
    return id(type(thing)) in _SCALARS


def lookup(cls: type, name: str) -> Any:
    return next((names[name] for names in map(_class_dict, mro(cls)) if name in names), MISSING)


def instance_dict(thing: object) -> Mapping[str, Any]:
    descriptor = lookup(type(thing), "__dict__")
    if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
        with suppress(AttributeError, TypeError):
            if type(found := descriptor.__get__(thing)) in (dict, MappingProxyType):
                names: Mapping[str, Any] = found
                return names
    return {}


def attributes(thing: object) -> dict[str, Any]:
    """What the object itself holds, in its `__dict__` or its slots."""
    found = dict(_without_annotators(instance_dict(thing)))
    for base in mro(type(thing)):
        if "__slots__" in _class_dict(base):
            for name, slot in namespace(base).items():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):
                        found[name] = slot.__get__(thing)
    return found


def entries(thing: Any) -> list[tuple[object, object]]:
    """A built-in container's (key, item) pairs. The key is MISSING where there is none."""
    if type(thing) is MappingProxyType:
        return entries(gc.get_referents(thing)[0])
    if is_a(thing, dict):
        return list(dict.items(thing))
    sequences: tuple[Any, ...] = (list, tuple, deque)
    for base in sequences:
        if is_a(thing, base):
            return list(enumerate(base.__iter__(thing)))
    sets: tuple[Any, ...] = (set, frozenset)
    for base in sets:
        if is_a(thing, base):
            return [(MISSING, item) for item in base.__iter__(thing)]
    return []


def closure(function: Any) -> dict[str, Any]:
    """A function's cells, by name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from names_in(constant)
