"""Finds the app's code that no PE runs, and that may yet change what a PE reads."""

import ast
import dis
import functools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import faust

from provenance_plugin.analysis import (
    attributes,
    calls,
    kinds,
    library,
    peek,
    roots,
    source,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    Arguments,
    Ref,
)
from provenance_plugin.analysis.world import AppModel
from provenance_plugin.faust_private import inventory

_CALLS = (*calls.CALLABLE, Kind.LIBRARY)
_PASSIVE = ("faust.models.", "faust.types.models.", "pydantic")
_BY_COMPUTED_NAME = {"globals", "locals", "vars", "getmembers", "__dict__", "eval", "exec"}
_SETTERS_UP = ("__init__", "__post_init__", "__new__", "__init_subclass__")


def find(world: AppModel) -> list[tuple[Ref, str]]:
    """Each as a callable and "", or as an object or class and the name of its method."""
    modules = connected_modules(world)
    trees = [world.source(m.value.get("__file__") or "", m.value).tree for m in modules]
    at_import, deferred = _import_time_names(trees)
    dead = _unmentioned(trees)
    registered: list[Any] = [*inventory.callbacks(world.app), world.app]
    held = [thing for module in modules for thing in module.value.values()]
    found: list[tuple[Ref, str]] = []
    thing: Any
    for thing in (*threading.enumerate(), *held):
        if peek.is_a(thing, threading.Thread):
            registered += [thing, _thread_target(thing)]
        elif peek.is_a(thing, faust.Agent) and vars(thing)["app"] is not world.app:
            registered.append(vars(thing)["fun"])
    for thing in registered:
        if world.own.cls(type(thing)):
            found += _methods(world, world.live(thing, "callback", "self"), type(thing), deferred)
        elif peek.is_a(thing, type):
            found += _methods(world, world.live(thing, "", ""), thing, deferred)
        elif (ref := world.live(thing, "callback", "callback")).kind in _CALLS:
            found.append((ref, ""))
    for module in modules:
        for name, thing in list(module.value.items()):
            cls = thing if peek.is_a(thing, type) else type(thing)
            if world.own.cls(cls):
                found += _methods(world, world.part(module, thing, f".{name}"), cls, deferred)
            elif name in dead and _is_plain_function(world, thing, name):
                continue
            elif name in deferred or (name not in at_import and _is_unreached(world, thing)):
                ref = world.live(thing, f"{module.key}.{name}", name)
                found += [(ref, "")] * (ref.kind in _CALLS)
    for ref in list(world.known.values()):
        if ref.kind is Kind.INSTANCE and ref.cls:
            found += _methods(world, ref, ref.cls, deferred)
    return list(dict.fromkeys(found))


def _unmentioned(trees: list[ast.Module]) -> set[str]:
    """The undecorated functions that no name, attribute, import or string leads to."""
    defined: set[str] = set()
    words: set[str] = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                (words if node.decorator_list else defined).add(node.name)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, name, *_]):
                words.add("" if isinstance(name, ast.Constant) else "globals")
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.alias(name=word):
                words.add(word)
            case ast.Constant(value=str(text)):
                words.add(text.replace(":", ".").rpartition(".")[2])
    return set() if words & _BY_COMPUTED_NAME else defined - words


def _is_plain_function(world: AppModel, thing: Any, name: str) -> bool:
    return world.own.function(thing) and thing.__name__ == name and not name.startswith("__")


def _thread_target(thread: object) -> object:
    held = peek.instance_dict(thread)
    target = held.get("function", held.get("_target"))  # the first is a Timer's
    given = (*held.get("_args", ()), *held.get("args", ()))
    if not callable(target):
        return None
    return functools.partial(target, *given, **held.get("_kwargs", {}))


def read(at: Cursor, found: list[tuple[Ref, str]]) -> None:
    for ref, method in found:
        _read(at, ref, method)


def _read(at: Cursor, ref: Ref, method: str) -> None:
    name = f"{ref.name}.{method}" if method else ref.name
    if not method and (function := roots.innermost(ref.value)):
        name = function.__qualname__
    at = at.within(outsider="other code" if at.world.is_coarse else name)
    callees = [ref]
    if method:
        selves = calls.call(at, [ref], Arguments()) if ref.kind is Kind.CLASS else [ref]
        callees = attributes.attribute(at, selves, method)
    first = [at.world.live(at.world.app, "app", "app")] if _takes_app(ref.value) else []
    calls.call(at, callees, Arguments([first] if first else [], spread=[at.make(Kind.DATA)]))


def _takes_app(thing: Any) -> bool:
    return type(thing) is FunctionType and thing.__code__.co_varnames[:1] in (("app",), ("sender",))


def _is_unreached(world: AppModel, thing: object) -> bool:
    for function in calls.hidden_functions(world, thing):
        code = function.__code__
        nodes = world.source(code.co_filename, function.__globals__).definitions(code)
        if not world.reached.intersection(nodes):
            return True
    return False


def _methods(world: AppModel, ref: Ref, cls: type, deferred: set[str]) -> Iterator[tuple[Ref, str]]:
    """The methods that a library may call: a service's, a sensor's or a thread's."""
    bases = [peek.class_name(base) for base in peek.mro(cls) if not world.own.cls(base)]
    is_driven = any(
        not base.startswith(("builtins.", "abc.", "typing.", "enum.", "collections.", *_PASSIVE))
        for base in bases
    )
    for name in attributes.own_methods(world, cls):
        unreached = name not in _SETTERS_UP and _is_unreached(world, peek.lookup(cls, name))
        if name in deferred or (is_driven and unreached):
            yield ref, name


def connected_modules(world: AppModel) -> list[Ref]:
    """The app's modules that the PEs run, and those that can name anything in them."""
    others = [
        names
        for name, module in sorted(sys.modules.copy().items())
        if peek.is_a(module, ModuleType)
        and id(names := peek.instance_dict(module)) not in world.modules
        and world.own.module(name, str(names.get("__file__") or ""))
    ]
    while True:
        connected = [module for module in world.modules.values() if module.spot]
        things = {
            id(thing)
            for module in connected
            for name, thing in (("", sys.modules.get(module.key)), *module.value.items())
            if not name.startswith(("__", "@")) and _belongs_to_app(world, thing)
        }
        last_names = {module.key.rpartition(".")[2] for module in connected}
        joining = [names for names in others if _refers_to(names, things, last_names)]
        if not joining:
            return connected
        others = [names for names in others if not any(names is new for new in joining)]
        for names in joining:
            world.module(names)


def _belongs_to_app(world: AppModel, thing: Any) -> bool:
    if peek.is_a(thing, ModuleType):
        return world.own.module(str(peek.instance_dict(thing).get("__name__")))
    if peek.is_a(thing, type):
        return world.own.cls(thing)
    if peek.class_module(type(thing)) == "__future__" or thing is os.environ:
        return False
    if peek.is_scalar(thing) or (type(thing) is tuple and not thing):
        return False
    return kinds.of_object(thing, world.own) not in (Kind.CONSTANT, Kind.HARMLESS, Kind.LIBRARY)


def _refers_to(names: Any, things: set[int], modules: set[str]) -> bool:
    for thing in list(names.values()):
        if id(thing) in things:
            return True
        members = peek.namespace(thing).values() if peek.is_a(thing, type) else [thing]
        for function in members:
            if type(function) is FunctionType and function.__globals__ is names:
                named = {name.rpartition(".")[2] for name in peek.names_in(function.__code__)}
                if named & modules and _imported_by(function.__code__) & modules:
                    return True
    return False


def _imported_by(code: CodeType) -> set[str]:
    """The last part of each name that the code imports. An attribute of that name is not one."""
    imports = (i.argval for i in dis.get_instructions(code) if i.opname.startswith("IMPORT_"))
    nested = (_imported_by(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return {name.rpartition(".")[2] for name in imports if name}.union(*nested)


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _import_time_names(trees: list[ast.Module]) -> tuple[set[str], set[str]]:
    """The functions that only run during import, and those that are handed to a thread."""
    callers: dict[str, set[str]] = defaultdict(set)  # "" is the import itself, and "?" anything
    deferred: set[str] = set()
    lasting: set[str] = set()

    def visit(node: ast.AST, caller: str) -> None:
        called: list[ast.expr] = getattr(node, "decorator_list", [])
        inner = caller
        if isinstance(node, ast.Call):
            called = [node.func]
            if _last_name(node.func) in library.DEFERS:
                lasting.add(caller)
                if not caller:
                    deferred.update(
                        map(_last_name, (*node.args, *(k.value for k in node.keywords)))
                    )
        elif isinstance(node, source.FunctionNode):
            inner = caller or getattr(node, "name", "?")
            if isinstance(node, ast.AsyncFunctionDef):
                inner = "?"
                lasting.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute):
            callers[_last_name(node)].add("?")
        for child in ast.iter_child_nodes(node):
            if child in called and isinstance(child, ast.Name | ast.Attribute):
                callers[_last_name(child)].add(caller)
                for part in ast.iter_child_nodes(child):
                    visit(part, caller)
            else:
                visit(child, caller if child in called else inner)

    for tree in trees:
        visit(tree, "")
    at_import = {""}
    while more := {n for n, by in callers.items() if by <= at_import} - at_import - lasting:
        at_import |= more
    return at_import, deferred
