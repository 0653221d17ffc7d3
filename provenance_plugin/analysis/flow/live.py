"""What a step's flow needs to know of the objects and classes that exist at start-up."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

import faust

from provenance_plugin.analysis import client_types, kinds, library, peek, source
from provenance_plugin.analysis.flow.values import Root
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import EVERY, ITEMS, Ref
from provenance_plugin.analysis.world import AppModel

DATA_KINDS = (Kind.CONTAINER, Kind.FROZEN, Kind.INSTANCE)
_INERT_KINDS = (Kind.CONSTANT, Kind.HARMLESS, Kind.METRIC, Kind.MODULE)
_MOST_PARTS, _MOST_ACTORS = 200_000, 100
_MAKERS = ("__init__", "__post_init__", "__init_subclass__")
# These look at all of an object wherever they are used, so its fields can still be told apart.
_WHOLE = (*_MAKERS, "__str__", "__repr__", "__eq__", "__hash__", "__lt__", "__format__")
# The bases whose code calls only those methods of a subclass that it defines itself.
_QUIET_BASES = frozenset(
    ("builtins", "abc", "typing", "enum", "collections", "faust", "mode", "sqlalchemy", "django")
)
# Faust calls an app's subclasses of these within a step, and the code does not show where.
_HOOK_BASES = (faust.Codec, faust.Schema, faust.Stream)


class Contents(NamedTuple):
    """Of an object, at any depth."""

    is_changed: bool
    actors: list[Any] | None  # all that is more than data. None if there is too much to list


class LiveObjects:
    """`is_inert(self, function, may_change_first)` says whether a function only computes."""

    def __init__(self, world: AppModel, is_inert: Callable[["LiveObjects", Any, bool], bool]):
        self.world, self.own, self._is_inert = world, world.own, is_inert
        self.aliases: dict[Root, set[Root]] = {}  # tables that may hold the very same objects
        self._changed: dict[int, dict[str, Ref]] = defaultdict(dict)
        for (ref, name), writes in world.writes.items():
            if writes and ref.is_live:
                self._changed[id(ref.value)][name] = ref
        self._roots: dict[int, Root] = {}
        self._kept: list[object] = []
        self._clients: dict[tuple[int, str], Root] = {}
        self._contents: dict[int, Contents] = {}
        self._inert: dict[tuple[int, bool], bool] = {}

    def root(self, thing: Any) -> Root:
        if id(thing) not in self._roots:
            plain = client_types.unwrapped(thing)
            traced = client_types.function_traced_by_user(thing)
            kind = Kind.CLIENT if traced else kinds.of_object(plain, self.own)
            self._roots[id(thing)] = Root(kind, plain, kind in DATA_KINDS)
            self._kept.append(thing)  # so that its id stays its own
        return self._roots[id(thing)]

    def is_changed(self, thing: object, name: str = EVERY) -> bool:
        names = self._changed.get(id(thing), {})
        is_named = bool(names) if name == EVERY else name in names or ITEMS in names
        return is_named or id(thing) in self.world.declared

    def client_in(self, thing: object, name: str) -> Root | None:
        """For a name that is given a client at first use, and nothing else."""
        ref = self._changed.get(id(thing), {}).get(name)
        if ref is None or not all(write.is_made for write in self.world.writes[ref, name]):
            return None
        held = [r for r in self.world.held(ref, name) if r.value is not None]
        reaches = [r.client for r in held if r.kind is Kind.CLIENT and r.client]
        if not held or len(reaches) < len(held):
            return None
        made = Root(Kind.CLIENT, detail=reaches[0].merged(reaches))
        return self._clients.setdefault((id(thing), name), made)

    def contents(self, whole: object) -> Contents:
        if id(whole) not in self._contents:
            self._contents[id(whole)] = self._look_into(whole)
        return self._contents[id(whole)]

    def _look_into(self, whole: object) -> Contents:
        waiting, seen, actors, is_changed = [whole], {id(whole)}, [], False
        kinds_by_type: dict[int, Kind] = {}
        while waiting:
            thing = waiting.pop()
            kind = kinds_by_type.get(id(type(thing))) or kinds.of_object(thing, self.own)
            is_changed |= self.is_changed(thing) or kind is Kind.ITERATOR
            if kind in DATA_KINDS:
                kinds_by_type[id(type(thing))] = kind
                is_changed |= any(map(self.is_changed, peek.mro(type(thing))))
                for part in _parts(thing):
                    if not peek.is_scalar(part) and id(part) not in seen:
                        seen.add(id(part))
                        waiting.append(part)
            elif kind is Kind.CLASS and thing is whole:
                waiting += [m for m in _class_data(thing) if id(m) not in seen]
            is_data = kind in DATA_KINDS and not self.acts_unseen(type(thing))
            if thing is not whole and not is_data and kind not in _INERT_KINDS:
                actors.append(thing)
            if len(seen) > _MOST_PARTS or len(actors) > _MOST_ACTORS:
                return Contents(True, None)
        return Contents(is_changed, actors)

    def definition(self, function: FunctionType) -> source.FunctionNode | None:
        code = function.__code__
        file = self.world.source(code.co_filename, function.__globals__)
        found = file.definitions(code) if file.compiles_to(code) else []
        return found[0] if len(found) == 1 else None

    def is_rebound(self, file: str, names: dict[str, Any], cell: str) -> bool:
        tree = self.world.source(file, names).tree
        return any(isinstance(n, ast.Nonlocal) and cell in n.names for n in ast.walk(tree))

    # Code that runs with no call to show for it

    def is_inert(self, function: Any, *, may_change_first: bool = False) -> bool:
        key = id(function), may_change_first
        if key not in self._inert:
            self._inert[key] = False  # for one that leads back to itself
            self._inert[key] = self._is_inert(self, function, may_change_first)
        return self._inert[key]

    def acts_unseen(self, cls: type, *, is_made_unseen: bool = False) -> bool:
        """Whether an operator, a property or a library may run code of its that is not inert."""
        return not all(
            self.is_inert(function, may_change_first=name in _MAKERS)
            for name, function in self._implicit(cls)
            if is_made_unseen or name not in _MAKERS
        )

    def has_only_inert_methods(self, cls: type) -> bool:
        members = [
            m for b in filter(self.own.cls, peek.mro(cls)) for m in peek.namespace(b).items()
        ]
        functions = (as_method(member) for name, member in members if name not in _MAKERS)
        return all(map(self.is_inert, filter(self.own.function, functions)))

    def has_fields(self, cls: type) -> bool:
        return all(name in _WHOLE for name, _ in self._implicit(cls))

    def _implicit(self, cls: type) -> Iterator[tuple[str, FunctionType]]:
        if not self.own.cls(cls):
            return
        theirs = [base for base in peek.mro(cls) if not self.own.cls(base)]
        calls_any = not all(library.among(peek.class_name(b), _QUIET_BASES) for b in theirs)
        for base in filter(self.own.cls, peek.mro(cls)):
            for name, member in peek.namespace(base).items():
                is_called = name.startswith("__") or any(name in peek.namespace(b) for b in theirs)
                method = as_method(member)
                if method is None:
                    yield from ((name, function) for function in self._functions_in(member, 3))
                elif self.own.function(method) and (is_called or calls_any):
                    yield name, method

    def _functions_in(self, thing: object, depth: int) -> Iterator[FunctionType]:
        """Those of a property, a descriptor, or a field's default."""
        if self.own.function(thing):
            yield thing  # type: ignore[misc]
        elif depth and not peek.is_scalar(thing) and not peek.is_a(thing, type):
            if type(thing) is property:
                parts: list[Any] = [thing.fget, thing.fset, thing.fdel]
            elif peek.lookup(type(thing), "__get__") is peek.MISSING:
                is_field = peek.class_module(type(thing)).startswith(("dataclasses", "pydantic"))
                is_plain = type(thing) in (dict, tuple, list)
                parts = list(_parts(thing)) if is_field or is_plain else []
            else:
                own = [function for _, function in self._implicit(type(thing))]
                parts = [*own, *peek.attributes(thing).values()]
            for part in parts[:100]:
                yield from self._functions_in(part, depth - 1)

    # What an object of unknown class may be

    @cached_property
    def classes(self) -> list[type]:
        """Those of the app's that its modules define or import."""
        found, waiting = {}, [object]
        while waiting:
            for cls in type.__subclasses__(waiting.pop()):
                if id(cls) not in found:
                    found[id(cls)] = cls
                    waiting.append(cls)
        modules = [module.value for module in self.world.modules.values() if module.spot]
        named = {id(thing) for names in modules for thing in (names, *names.values())}

        def is_connected(cls: type) -> bool:
            home = sys.modules.get(peek.class_module(cls))
            return not named.isdisjoint(map(id, (cls, home, peek.instance_dict(home))))

        own = (cls for cls in found.values() if self.own.cls(cls))
        return [cls for cls in own if id(cls) in self.world.data_classes or is_connected(cls)]

    @cached_property
    def data_classes(self) -> list[type]:
        """Of events, tables' values and replies."""
        stored = [cls for cls in self.classes if client_types.is_orm_model(cls)]
        return [*self.world.data_classes.values(), *stored]

    @cached_property
    def shared_classes(self) -> list[type]:
        """Of what the app may keep in a name or an object that it changes."""
        world = self.world
        waiting = [ref for cell in list(world.writes) for ref in (cell[0], *world.held(*cell))]
        seen = set(waiting)
        while waiting:
            if (ref := waiting.pop()).kind is not Kind.MODULE:
                waiting += (new := set(world.held(ref, EVERY)) - seen)
                seen |= new
        held = {id(ref.cls): ref.cls for ref in seen if ref.cls and self.own.cls(ref.cls)}
        return [*held.values(), *self.data_classes]

    @cached_property
    def hooks(self) -> list[type]:
        fields = faust.models.FieldDescriptor
        return [c for c in self.classes if any(peek.derives(c, b) for b in (*_HOOK_BASES, fields))]

    @cached_property
    def has_plain_events(self) -> bool:
        """Whether an event is a tree, no part of which changes with another."""
        return not self.hooks and all(map(self.has_fields, self.world.data_classes.values()))


def as_method(member: Any) -> Any:
    """The function that a class's member calls, or None if it is no method."""
    if type(member) in (staticmethod, classmethod):
        return member.__func__
    return member if type(member) is FunctionType else None


def _class_data(cls: Any) -> Iterator[object]:
    """A class's containers, and the defaults of its fields, which its instances share."""
    for name, member in peek.namespace(cls).items():
        is_field = peek.class_module(type(member)).startswith("faust.models.")
        value = peek.instance_dict(member).get("default") if is_field else member
        is_method = peek.lookup(type(value), "__get__") is not peek.MISSING
        if not (name.startswith("__") or name == "_options" or is_method or peek.is_scalar(value)):
            yield value


def _parts(thing: object) -> Iterator[object]:
    for key, item in peek.entries(thing):
        yield from (item,) if key is peek.MISSING else (key, item)
    yield from peek.attributes(thing).values()
    if type(thing) is defaultdict:
        yield thing.default_factory
