"""The analysis's picture of the app: which things may hold which, and who reads and changes them.

A `Ref` stands for one object that exists at start-up, or for all that one expression makes. A cell
is a field of a ref. Code is read again and again until no cell gains a ref, so the order of
statements does not matter, and an alias leads to the same cell as the original name.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from provenance_plugin.analysis import client_types, kinds, library, peek
from provenance_plugin.analysis.app_code import AppCode
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    EVERY,
    HeapCell,
    Observations,
    Ref,
    Refs,
    Spot,
    Write,
    unique,
)
from provenance_plugin.analysis.source import FunctionNode, Scope, Source

# Past the first limit the analysis starts again, coarsely. Past the second it gives up.
FINE_LIMIT = 100_000
WORK_LIMIT = 500_000
_FEW = 8  # constants matter only as topic names, so a cell stops taking them past this size
_DECLARABLE = (*kinds.MUTABLE, Kind.OPAQUE, Kind.CLIENT, Kind.MODEL, Kind.FROZEN)


class TooLargeError(Exception):
    """The work limit was reached."""


def _is_mere_part(member: Ref) -> bool:
    """Whether it is a field of an event or the like, as opposed to a method that matters."""
    kind = member.parent and member.parent.kind
    return kind in (Kind.CONSTANT, *kinds.SHAPELESS) and member.detail not in library.ACTS


class AppModel:
    """A coarse world merges all calls of a function, and all of a step's shapeless values.

    That is as sound and much quicker, but it may find state where there is none.
    """

    def __init__(
        self, app: Any, own: AppCode, constants: Sequence[object], home: Path, is_coarse: bool
    ) -> None:
        self.app, self.own, self.home, self.is_coarse = app, own, home, is_coarse
        self.declared = {id(constant) for constant in constants}
        self.reading = Observations()
        self._lookers: dict[HeapCell, set[Observations]] = defaultdict(set)
        self.work = 0
        self.heap: dict[Ref, dict[str, dict[Ref, None]]] = defaultdict(dict)
        self.writes: dict[HeapCell, list[Write]] = defaultdict(list)
        self.changed: set[Ref] = set()  # even if only within the step that made it
        self.data_classes: dict[int, type] = {}  # of which events and table values may be
        self.changed_classes: set[int] = set()
        self.renames_topics = False
        self.reached: set[ast.AST] = set()
        self.modules: dict[int, Ref] = {}
        self.known: dict[int, Ref] = {}
        self.memo: dict[Hashable, Any] = {}
        self._globals: dict[int, tuple[str, str, Spot]] = {}
        self._sources: dict[str, Source] = {}
        self._scopes: dict[FunctionNode, Scope] = {}

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > (WORK_LIMIT if self.is_coarse else FINE_LIMIT):
            raise TooLargeError

    def source(self, file: str, module_globals: dict[str, Any]) -> Source:
        if file not in self._sources:
            linecache.checkcache(file)
            self._sources[file] = Source(file, "".join(linecache.getlines(file, module_globals)))
        return self._sources[file]

    def scope(self, function: FunctionNode) -> Scope:
        if function not in self._scopes:
            self._scopes[function] = Scope(function)
        return self._scopes[function]

    def relative(self, file: str) -> str:
        path = Path(file)
        return path.relative_to(self.home).as_posix() if path.is_relative_to(self.home) else file

    def files(self) -> dict[str, str]:
        return {path: self.relative(path) for path in self._sources}

    def module(self, names: Any) -> Ref:
        """The module with these globals. One of the app's gives its names to what it defines."""
        if id(names) not in self.modules:
            name, file = str(names.get("__name__")), str(names.get("__file__") or "")
            own = self.own.module(name, file)
            lines = self.source(file, names).assignments if own else {}
            spot = Spot(self.relative(file), 1) if own else None
            self.modules[id(names)] = Ref(Kind.MODULE, name, name, spot, names, detail=lines)
            for label, line in lines.items():
                if spot and not peek.is_scalar(thing := names.get(label)):
                    place = Spot(spot.file, line)
                    self._globals.setdefault(id(thing), (f"{name}.{label}", label, place))
        return self.modules[id(names)]

    def is_global(self, thing: object) -> bool:
        return id(thing) in self._globals

    def live(self, thing: Any, key: str, name: str, spot: Spot | None = None) -> Ref:
        if id(thing) not in self.known:
            given, thing = thing, client_types.unwrapped(thing)
            traced = client_types.function_traced_by_user(given)
            kind = Kind.LIBRARY if traced else kinds.of_object(thing, self.own)
            if kind is Kind.MODULE:
                self.known[id(thing)] = self.module(peek.instance_dict(thing))
                return self.known[id(thing)]
            if id(thing) in self.declared and kind in _DECLARABLE:
                kind = Kind.CONSTANT
            key, name, spot = self._globals.get(id(thing), (key, name, spot))
            if kind is Kind.CLASS:
                key = peek.class_name(thing)
                name = key.rpartition(".")[2]
            ref = Ref(kind, key, name, spot, thing, type(thing), client=traced)
            ref.detail = None if given is thing else given  # the adapter's wrapper
            return self.known.setdefault(id(given), ref)
        return self.known[id(thing)]

    def part(self, whole: Ref, thing: Any, suffix: str) -> Ref:
        return self.live(thing, whole.key + suffix, whole.name + suffix, whole.spot)

    def derived(self, kind: Kind, parent: Ref, detail: Hashable) -> Ref:
        """A member, bound method or super() of `parent`."""
        key = (kind, parent, detail)
        if key not in self.memo:
            self.memo[key] = Ref(
                kind, parent.key, parent.name, parent.spot, parent=parent, detail=detail
            )
        ref: Ref = self.memo[key]
        return ref

    def held(self, ref: Ref, name: str) -> Refs:
        self._lookers[ref, name].add(self.reading)
        fields = self.heap.get(ref)
        if fields is None:
            return []
        if name == EVERY:
            return unique(held for refs in fields.values() for held in refs)
        return list(fields.get(name, ()))

    def hold(self, ref: Ref, name: str, values: Refs) -> None:
        if values:
            self.spend(len(values) // 8)
            cell = self.heap[ref].setdefault(name, {})
            size = len(cell)
            for value in values:
                if value.kind is Kind.MEMBER and value.parent and _is_mere_part(value):
                    cell[value.parent] = None
                elif value.kind is not Kind.CONSTANT or len(cell) < _FEW:
                    cell[value] = None
            if len(cell) > size:
                for key in ((ref, name), (ref, EVERY)):
                    for findings in self._lookers.pop(key, ()):
                        findings.is_stale = True

    def data_classes_with(self, name: str) -> list[type]:
        """The classes of events and table values that may have this attribute."""
        key = ("classes", name, self.class_count)
        if key not in self.memo:
            self.memo[key] = [
                cls
                for cls in self.data_classes.values()
                if any(
                    id(base) in self.changed_classes
                    or self._matters(peek.namespace(base).get(name))
                    for base in filter(self.own.cls, peek.mro(cls))
                )
            ]
        classes: list[type] = self.memo[key]
        return classes

    def _matters(self, attribute: object) -> bool:
        """Faust gives every model the same methods and fields, which need no reading."""
        if type(attribute) is FunctionType and "__wrapped__" not in vars(attribute):
            return self.own.function(attribute) or attribute.__closure__ is not None
        if peek.class_module(type(attribute)).startswith("faust.models."):
            return not peek.is_scalar(peek.instance_dict(attribute).get("default"))
        return attribute is not None

    def add_data_class(self, cls: type | None) -> None:
        if cls and id(cls) not in self.data_classes and self.own.cls(cls):
            self.data_classes[id(cls)] = cls

    @property
    def class_count(self) -> int:
        """When this grows, every earlier reading is stale."""
        return len(self.data_classes) + len(self.changed_classes)
