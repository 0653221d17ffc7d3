"""Works out, once every write is known, which topics a PE's sends may name.

A computed string has no ref, so the refs of `app.send(name)` cannot show that they are all that
`name` may be. Its text can: it must lead, through names that nothing changes, to literals or to
objects that exist at start-up. Any other form is unresolved.
"""

import ast
from collections.abc import Iterable
from types import MemberDescriptorType, ModuleType
from typing import Any

import faust
from faust.models.fields import FieldDescriptor

from provenance_plugin.analysis import expressions, listing, peek, source
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.refs import ITEMS, Observations, Ref
from provenance_plugin.analysis.world import AppModel
from provenance_plugin.faust_private import inventory

_MOST_STEPS = 2_000
_MADE = object()  # a topic that is made on the spot, which the reading has noted already


class _Built(tuple[Any, ...]):
    """The items of a list that the code builds."""


class _UnresolvedError(Exception):
    """The expression may have a value that its text does not show."""


def resolve(world: AppModel, found: Observations) -> None:
    """Adds to the outputs, or leaves the PE not fully listed."""
    found.is_listed &= found.unresolved_sends <= found.resolved_sends and not world.renames_topics
    for origin in found.addressees:
        try:
            for thing in _Resolver(world).origin(origin):
                if thing is not _MADE and thing is not None:
                    listing.destination(world, found, thing)
        except _UnresolvedError:
            found.is_listed = False
    for stream, origin in found.repartitions:
        try:
            # Faust names the topic after the stream's channel, which each link of a chain changes.
            if len(found.rechained[stream]) > 1 or stream.detail is None:
                raise _UnresolvedError
            for label in _Resolver(world).origin(origin):
                found.outputs.update(_repartition_topics(stream.detail, label))
        except _UnresolvedError:
            found.is_listed = False


def _repartition_topics(reader: Any, label: Any) -> list[str]:
    """As `Stream.group_by` names them, on the stream of an agent or of a topic."""
    if peek.is_a(label, FieldDescriptor) and peek.class_module(type(label)).startswith("faust."):
        label = label.ident
    prefix = ""
    if peek.is_a(reader, faust.Agent):
        channel = inventory.agent_channel(reader)
        is_default = type(channel) is str and channel == f"{reader.app.conf.id}-{reader.name}"
        has_prefix = is_default or peek.instance_dict(channel).get("has_prefix")
        prefix = "" if has_prefix else f"{reader.name}-"
    topics = listing.topic_names(reader)
    if type(label) is not str or not label or not topics:
        raise _UnresolvedError
    return [f"{prefix}{topic}-{label}-repartition" for topic in topics]


class _Resolver:
    """Each method gives every value that its subject may have, or raises _UnresolvedError."""

    def __init__(self, world: AppModel) -> None:
        self._world = world
        self._steps = 0
        self._open: set[tuple[Ref, str]] = set()

    def origin(self, origin: object) -> list[Any]:
        if isinstance(origin, Cursor):
            return self._expression(origin, origin.node)
        if isinstance(origin, Ref) and origin.is_live:
            return [origin.value]
        raise _UnresolvedError

    def _expression(self, at: Cursor, node: ast.AST) -> list[Any]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _UnresolvedError
        match node:
            case ast.Constant():
                return [node.value]
            case ast.IfExp():
                return self._each(at, [node.body, node.orelse])
            case ast.BoolOp():
                return self._each(at, node.values)
            case ast.List() | ast.Tuple():
                return [_Built(self._each(at, node.elts))]
            case ast.Name():
                return self._name(at, node.id)
            case ast.Attribute():
                name = expressions.mangled(at, node.attr)
                return [self._attribute(x, name) for x in self._expression(at, node.value)]
            case ast.Subscript() if not isinstance(node.slice, ast.Slice):
                key = node.slice.value if isinstance(node.slice, ast.Constant) else peek.MISSING
                return self._items(self._expression(at, node.value), key)
            case ast.Call(func=ast.Attribute(value=receiver, attr=name)):
                things = self._expression(at, receiver)
                if name in ("topic", "channel") and all(x is self._world.app for x in things):
                    return [_MADE]
                if name in ("get", "values") and all(type(x) is dict for x in things):
                    items = self._items(things)
                    defaults = self._each(at, node.args[1:])
                    return [_Built(items)] if name == "values" else items + defaults
        raise _UnresolvedError

    def _each(self, at: Cursor, nodes: Iterable[ast.AST]) -> list[Any]:
        return [thing for node in nodes for thing in self._expression(at, node)]

    def _name(self, at: Cursor, name: str) -> list[Any]:
        holder, _ = expressions.holder(at, name)
        if holder.is_live:
            self._check_unchanged(holder, name)
            is_module = type(holder.value) is dict
            thing = (
                holder.value.get(name, peek.MISSING) if is_module else peek.contents(holder.value)
            )
            return [thing]
        frame = at.frame
        while frame.locals is not holder and frame.parent:
            frame = frame.parent
        if frame.scope is None:
            raise _UnresolvedError
        if (holder, name) in self._open:
            raise _UnresolvedError
        self._open.add((holder, name))
        found = [x for origin in frame.passed.get(name, ()) for x in self.origin(origin)]
        found += self._assigned(at._replace(frame=frame), frame.scope, name)
        self._open.discard((holder, name))
        if any(type(thing) is _Built for thing in found):
            raise _UnresolvedError  # once it has a name, it can be added to
        return found

    def _assigned(self, at: Cursor, scope: source.Scope, name: str) -> list[Any]:
        if any(isinstance(n, ast.Nonlocal) and name in n.names for n in ast.walk(scope.function)):
            raise _UnresolvedError
        found: list[Any] = []
        understood: set[ast.AST] = set()
        for node in source.in_scope(scope.body):
            match node:
                case (
                    ast.Assign(targets=[ast.Name() as target], value=value)
                    | ast.AnnAssign(target=ast.Name() as target, value=ast.expr() as value)
                ) if target.id == name:
                    understood.add(target)
                    found += self._expression(at, value)
                case ast.For(target=ast.Name() as target) if target.id == name:
                    understood.add(target)
                    things = self._expression(at, node.iter)
                    if any(peek.is_a(thing, dict) for thing in things):
                        raise _UnresolvedError
                    found += self._items(things)
                case _ if node not in understood and source.binds(node) == name:
                    raise _UnresolvedError
        return found

    def _attribute(self, thing: Any, name: str) -> Any:
        if peek.is_a(thing, faust.Agent) and name == "channel":
            return thing
        is_class = peek.is_a(thing, type)
        cls = thing if is_class else type(thing)
        for owner in (thing, *peek.mro(cls)):
            self._check_unchanged(self._world.known.get(id(owner)), name)
        inherited = peek.lookup(cls, name)
        if peek.is_a(inherited, FieldDescriptor) and is_class:
            return inherited
        is_computed = peek.lookup(type(inherited), "__get__") is not peek.MISSING
        if is_computed and type(inherited) is not MemberDescriptorType:
            raise _UnresolvedError
        if peek.is_a(thing, ModuleType):
            self._check_unchanged(self._world.modules.get(id(peek.instance_dict(thing))), name)
        return inherited if is_class else peek.attributes(thing).get(name, inherited)

    def _items(self, things: list[Any], key: object = peek.MISSING) -> list[Any]:
        found = []
        for thing in things:
            if type(thing) not in (dict, list, tuple, set, frozenset, _Built):
                raise _UnresolvedError
            self._check_unchanged(self._world.known.get(id(thing)), ITEMS)
            pairs = peek.entries(thing)
            if type(key) is str:
                pairs = [(k, item) for k, item in pairs if type(k) is str and k == key]
            found += [item for _, item in pairs]
        return found

    def _check_unchanged(self, holder: Ref | None, name: str) -> None:
        if any((holder, field) in self._world.writes for field in (name, ITEMS)):
            raise _UnresolvedError
