"""Objects of other libraries that are taken on trust: fitted models, and builders of values."""

import dis
import importlib.util
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from provenance_plugin.analysis import client_types, kinds, library, peek
from provenance_plugin.analysis.app_code import AppCode
from provenance_plugin.analysis.kinds import Kind

_MOST_FUNCTIONS = 300


def only_builds_values(cls: type, own: AppCode) -> bool:
    """Whether a class's code, and all the code that it names, is Python that names no I/O."""
    waiting: list[Any] = [cls]
    seen = {id(cls)}
    for thing in waiting:
        if len(waiting) > _MOST_FUNCTIONS or (named := _named_by(thing, own)) is None:
            return False
        fresh = {id(x): x for x in named if id(x) not in seen and not peek.is_scalar(x)}
        waiting += fresh.values()
        seen.update(fresh)
    return True


def _verdict(dotted: str) -> bool | None:
    """Whether what has this name is free of I/O. None if its name does not say."""
    if library.among(dotted, library.OUTSIDE | library.DYNAMIC) or client_types.family(dotted):
        return False
    is_known = library.among(dotted, library.PURE | library.HARMLESS)
    return True if is_known or not library.is_third_party(dotted.lstrip("_")) else None


def _named_by(thing: Any, own: AppCode) -> list[object] | None:
    """What using it may lead to. None if that may be I/O, or cannot be told."""
    if type(thing) in (staticmethod, classmethod):
        return [thing.__func__]
    if type(thing) is property:
        return [thing.fget, thing.fset]
    if type(thing) in (FunctionType, BuiltinFunctionType):
        is_python = type(thing) is FunctionType
        home = thing.__globals__.get("__name__") if is_python else thing.__module__
        if (verdict := _verdict(f"{home}.{thing.__name__}")) is None and is_python:
            return _named_in(thing)
        return [] if verdict else None
    if peek.is_a(thing, type):
        if (verdict := _verdict(peek.class_name(thing))) is not None:
            return [] if verdict else None
        members = peek.namespace(thing)
        is_python = not any(peek.class_name(type(x)) in _NATIVE for x in members.values())
        return [*peek.mro(thing), *members.values()] if is_python else None
    if kinds.of_object(thing, own) is Kind.CONTAINER:
        return [item for _, item in peek.entries(thing)]
    return [type(thing), *peek.attributes(thing).values()]


_NATIVE = ("builtins.method_descriptor", "builtins.wrapper_descriptor")


def _named_in(function: FunctionType) -> list[object] | None:
    names = set(peek.names_in(function.__code__))
    if names & (library.OUTSIDE_METHODS | {"input", "eval", "exec", "__import__"}):
        return None
    for module in _imports(function.__code__):
        package = module.partition(".")[0]
        if not _verdict(module) and (not package or importlib.util.find_spec(package)):
            return None
    found = [peek.contents(cell) for cell in peek.closure(function).values()]
    spaces = [function.__globals__]
    for space in spaces:
        for thing in (space[name] for name in names if name in space):
            if not peek.is_a(thing, ModuleType):
                found.append(thing)
            elif not any(vars(thing) is known for known in spaces):
                spaces.append(vars(thing))
    return found


def _imports(code: CodeType) -> Iterator[str]:
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _imports(inner)
