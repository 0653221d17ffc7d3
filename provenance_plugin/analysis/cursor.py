"""A point in the reading, and what can be noted there."""

import ast
from collections.abc import Hashable
from typing import Any, NamedTuple

from provenance_plugin.analysis.drivers import Reach
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    ITEMS,
    CallFrame,
    Context,
    Made,
    Observations,
    Ref,
    Refs,
    Spot,
    Write,
    variable,
)
from provenance_plugin.analysis.world import AppModel
from provenance_plugin.formats.topology import Site, Variable

_MERGED = (Kind.DATA, Kind.CONTAINER, Kind.FROZEN, Kind.ITERATOR)


class Cursor(NamedTuple):
    """A point in the reading."""

    world: AppModel
    frame: CallFrame
    context: Context
    node: ast.AST

    @property
    def found(self) -> Observations:
        return self.context.root.found

    @property
    def spot(self) -> Spot:
        return Spot(self.frame.file, getattr(self.node, "lineno", 0))

    def on(self, node: ast.AST) -> "Cursor":
        return Cursor(self.world, self.frame, self.context, node)

    def within(self, **changes: Any) -> "Cursor":
        return Cursor(self.world, self.frame, self.context._replace(**changes), self.node)

    def in_step(self) -> "Cursor":
        steps = self.context.steps
        return self if self.node in steps else self.within(steps=(*steps, self.node))

    def first_time(self, *what: Hashable) -> bool:
        key = (self.context, *what)
        if key in self.found.done:
            return False
        self.found.done.add(key)
        return True

    def make(
        self,
        kind: Kind,
        items: Refs | None = None,
        cls: type | None = None,
        client: Reach | None = None,
    ) -> Ref:
        """The ref for whatever this expression makes."""
        context = self.context
        key: Hashable = (self.frame, context, self.node, kind, id(cls), client)
        is_brief = context.steps or context.outsider or not context.root.is_agent
        if (
            self.world.is_coarse
            and is_brief
            and kind in _MERGED
            and (cls is None or not self.world.own.cls(cls))
        ):
            key, kind, cls = (context, client), Kind.DATA, None
        if key not in self.world.memo:
            place = f"{context.root.name}:{self.frame.locals.key}"
            made = Ref(kind, place, "", self.spot, cls=cls, born=context, client=client)
            self.world.memo[key] = made
        ref: Ref = self.world.memo[key]
        self.world.hold(ref, ITEMS, items or [])
        return ref

    def read(self, ref: Ref, name: str) -> None:
        if (ref, name) not in self.found.reads:
            self.found.reads[ref, name] = self.spot

    def outlived_by(self, ref: Ref) -> bool:
        """Whether `ref` was there before the current step, so that others can see it change."""
        born, now = ref.born, self.context
        return (
            born is None
            or born.root is not now.root
            or len(now.steps) > len(born.steps)
            or (born.cache is not None and born.cache is not now.cache)
            or (bool(now.outsider) and not born.outsider and not born.steps)
        )

    def write(self, ref: Ref, name: str, values: Refs) -> None:
        self.world.hold(ref, name, values)
        self.world.changed.add(ref)
        if ref.kind is Kind.INSTANCE and not isinstance(values, Made):
            self.found.data_cells.add((ref, ITEMS))
        if ref.kind is Kind.CLASS:
            self.world.changed_classes.add(id(ref.value))
        if self.outlived_by(ref) and id(ref.value) not in self.world.declared:
            cache = ref.born.cache if ref.born else None
            cell = (cache, ITEMS) if cache else (ref, name)
            write = Write(self.context, self.spot, isinstance(values, Made))
            self.found.writes.append((cell, write))

    def text(self) -> str:
        """The expression, short enough to serve as a name."""
        node = self.node.func if isinstance(self.node, ast.Call) else self.node
        text = ast.unparse(node).partition("\n")[0]
        return text if len(text) <= 40 else text[:37] + "..."

    def note(self, name: str, reason: str, spot: Spot | None = None) -> Variable:
        return variable(f"{self.context.root.name}:{name}", name, spot or self.spot, reason)

    def carry(self, name: str, reason: str, spot: Spot | None = None) -> Variable:
        noted = self.note(name, reason, spot)
        return self.found.variables.setdefault(noted.id, noted)

    def unlist(self) -> None:
        """The code may send to a topic, or use a table, that the analysis does not see."""
        self.found.is_listed = False

    def gap(self, reason: str, name: str = "") -> None:
        noted = self.note(name or self.text(), reason)
        self.found.opaque.setdefault(noted.id, noted)
        self.found.explained_lines.update(self.lines())

    def sink(self, reason: str, name: str = "") -> None:
        noted = self.note(name or self.text(), reason)
        self.found.sinks.setdefault(noted.id, noted)
        self.found.explained_lines.update(self.lines())

    def trust(self, dotted: str) -> None:
        self.found.pure_calls.setdefault(dotted, Site(dotted, *self.spot))
        self.found.trusted_lines.update(self.lines())

    def lines(self) -> list[tuple[str, int]]:
        first = self.spot.line
        last = (self.node.end_lineno if isinstance(self.node, ast.expr) else None) or first
        return [(self.frame.file, line) for line in range(first, last + 1)]
