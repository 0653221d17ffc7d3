"""Takes values out of objects, and puts them in."""

import ast
from typing import Any

from provenance_plugin.analysis import peek
from provenance_plugin.analysis.flow.live import DATA_KINDS, as_method
from provenance_plugin.analysis.flow.reading import Reading
from provenance_plugin.analysis.flow.values import (
    ANY_DEPTH,
    ANY_FIELD,
    MOST_DEPTH,
    NOTHING,
    VARIABLES,
    Path,
    Place,
    Root,
    Value,
    doubted,
    joined,
    may_overlap,
    value_of,
)
from provenance_plugin.analysis.kinds import Kind

# Nothing is kept in these. A table's values have roots of their own.
_CLOSED = (
    *(Kind.CONSTANT, Kind.HARMLESS, Kind.METRIC, Kind.MODEL, Kind.LIBRARY, Kind.TABLE),
    *(Kind.APP, Kind.AGENT, Kind.CHANNEL, Kind.STREAM, Kind.REGISTRY),
)


def live_value(at: Reading, node: ast.AST, thing: Any) -> Value:
    if thing is peek.MISSING or peek.is_scalar(thing):
        return NOTHING
    root = at.live.root(thing)
    if root.kind is Kind.ITERATOR:
        return shared(at, node)
    if at.live.acts_unseen(type(thing)):
        at.give_up(node, acts_unseen(type(thing)))
    return NOTHING if root.kind is Kind.CONSTANT else value_of(root)


def acts_unseen(cls: type) -> str:
    name = peek.class_name(cls).rpartition(".")[2]
    return f"may use a {name}, whose special methods or properties do more than compute"


def shared(at: Reading, node: ast.AST) -> Value:
    for cls in filter(at.live.acts_unseen, at.live.shared_classes):
        at.give_up(node, acts_unseen(cls))
    return value_of(at.shared, VARIABLES)


def named(at: Reading, node: ast.AST, names: Any, name: str) -> Value:
    """A global of a module."""
    if (key := (id(names), name)) in at.private:
        return at.state.names[key]
    value = live_value(at, node, names.get(name, peek.MISSING))
    return value | _if_changed(at, node, names, name)


def _if_changed(at: Reading, node: ast.AST, thing: object, name: str) -> Value:
    if client := at.live.client_in(thing, name):
        return value_of(client, VARIABLES)
    return shared(at, node) if at.live.is_changed(thing, name) else NOTHING


def whole(at: Reading, node: ast.AST, value: Value) -> Value:
    """The value with all that is in it, at any depth."""
    taint, waiting, found = value.taint, list(value.places), set[Place]()
    while waiting:
        root, path = waiting.pop()
        is_open = root.has_fields and ANY_DEPTH not in path
        place = root, (*path, ANY_DEPTH) if is_open else path
        if place not in found:
            found.add(place)
            entries = {} if root.kind in _CLOSED else at.state.heap.get(root, {})
            parts = [held for key, held in entries.items() if may_overlap(key, path)]
            for part in (*parts, _lasting_parts(at, node, root)):
                taint |= part.taint
                waiting += part.places
    return Value(taint, frozenset(found))


def taint_of(at: Reading, node: ast.AST, value: Value) -> int:
    return whole(at, node, value).taint if value.places else value.taint


def _lasting_parts(at: Reading, node: ast.AST, root: Root) -> Value:
    if root is at.shared:
        return Value(VARIABLES)
    if not root.is_live:
        return shared(at, node) if _is_carried(at, root) else NOTHING
    if root.kind not in DATA_KINDS:
        return shared(at, node) if at.live.is_changed(root.thing) else NOTHING
    is_changed, actors = at.live.contents(root.thing)
    if actors is None:
        at.give_up(node, "uses an object that holds too much to list")
    parts = joined(live_value(at, node, actor) for actor in actors or ())
    return parts | shared(at, node) if is_changed else parts


def _is_carried(at: Reading, root: Root) -> bool:
    """Made before the loop, so that earlier steps, or other PEs, may have changed it."""
    is_data = root.kind not in (*_CLOSED, Kind.FUNCTION, Kind.MEMBER)
    return at.has_variables and at.is_in_step and not root.is_of_step and is_data


def load(at: Reading, node: ast.AST, owner: Value, field: str) -> Value:
    found = [Value(owner.taint)]
    for root, path in owner.places:
        if root.is_live and root.kind in (Kind.MODULE, Kind.CLASS) and field[0] == ".":
            found.append(_attribute(at, node, root, field[1:]))
        elif not root.has_fields or ANY_DEPTH in path or len(path) == MOST_DEPTH:
            found.append(whole(at, node, Value(0, frozenset([(root, path)]))))
        else:
            found.append(_field(at, node, root, (*path, field)))
    return joined(found)


def _field(at: Reading, node: ast.AST, root: Root, path: Path) -> Value:
    found = [
        held
        for key, held in at.state.heap.get(root, {}).items()
        if may_overlap(key, path) and (len(key) == len(path) or ANY_DEPTH in key[: len(path)])
    ]
    field = path[-1]
    if root.kind is Kind.DATA:
        found.append(Value(0, frozenset([(root, path)])))
    elif root.is_live and field[0] == ".":
        found.append(_attribute(at, node, root, field[1:]))
    elif root.is_live:
        found.append(_item(at, node, root, field))
    elif root.kind is Kind.INSTANCE and field[0] == ".":
        found.append(_of_class(at, node, root.detail, field[1:]))
    return joined(found) | (
        shared(at, node) if _is_carried(at, root) and not root.is_live else NOTHING
    )


def _attribute(at: Reading, node: ast.AST, root: Root, name: str) -> Value:
    thing = root.thing
    if root.kind is Kind.MODULE:
        names = peek.instance_dict(thing)
        is_lazy = name not in names and not at.live.is_changed(names, name)
        return value_of(at.make(node, Kind.UNKNOWN)) if is_lazy else named(at, node, names, name)
    cls = thing if root.kind is Kind.CLASS else type(thing)
    own = (
        peek.MISSING if root.kind is Kind.CLASS else peek.attributes(thing).get(name, peek.MISSING)
    )
    value = live_value(at, node, own) | _if_changed(at, node, thing, name)
    if own is not peek.MISSING:
        return value
    member = peek.lookup(cls, name)
    is_computed = member is peek.MISSING or peek.lookup(type(member), "__get__") is not peek.MISSING
    if is_computed and as_method(member) is None:
        value |= whole(at, node, value_of(root))
    return value | _of_class(at, node, cls, name)


def _of_class(at: Reading, node: ast.AST, cls: type, name: str) -> Value:
    changed = joined(_if_changed(at, node, base, name) for base in peek.mro(cls))
    member = peek.lookup(cls, name)
    if as_method(member) is not None:
        return changed | value_of(at.make(node, Kind.BOUND))
    if peek.class_module(type(member)).startswith("faust.models."):
        member = peek.instance_dict(member).get("default")
    elif peek.lookup(type(member), "__get__") is not peek.MISSING:
        member = None
    return changed | live_value(at, node, member)


def _item(at: Reading, node: ast.AST, root: Root, field: str) -> Value:
    thing = root.thing
    if field[0] == "[" and type(thing) is dict and not at.live.is_changed(thing):
        return live_value(at, node, thing.get(field[1:]))
    inside = whole(at, node, value_of(root))
    # A dict of functions, or of tables, gives one of those and nothing else.
    is_flat = root.kind is not Kind.INSTANCE and not at.live.contents(thing).is_changed
    others = frozenset(place for place in inside.places if place[0] is not root)
    if is_flat and others:
        is_flat = all(at.live.root(item).kind not in DATA_KINDS for _, item in peek.entries(thing))
    return Value(inside.taint, others) if is_flat and others else inside


def store(
    at: Reading, node: ast.AST, owner: Value, field: str, value: Value, *, doubt: str = ""
) -> None:
    """With a `doubt`, the code is only not known to leave the owner alone."""
    value = value.tainted(owner.taint | at.control)
    for root, path in owner.places:
        if root.kind in _CLOSED:
            continue
        if doubt:
            at.doubt(node, doubt, value.taint)
            value = Value(doubted(value.taint), value.places)
        is_exact = root.has_fields and ANY_DEPTH not in path
        key = (*path, field) if is_exact else path if ANY_DEPTH in path else (ANY_DEPTH,)
        for each in _same_as(at, root):
            put(at, each, key if each is root else (ANY_DEPTH,), value)
        if root.kind is Kind.STORED and root.detail:
            for table in at.live.aliases.get(root.detail, [root.detail]):
                at.changes[table] = at.changes.get(table, NOTHING) | value


def put(at: Reading, root: Root, path: Path, value: Value) -> None:
    at.state.put(root, path, value)
    root = root.newer or root
    at.changes[root] = at.changes.get(root, NOTHING) | value


def _same_as(at: Reading, root: Root) -> list[Root]:
    """Two reads of a table may have given one object. A later read sees the change as a write."""
    if root.kind is Kind.STORED and root.detail:
        tables = at.live.aliases.get(root.detail, [root.detail])
        return [root, *(r for r in at.state.heap if r.kind is Kind.STORED and r.detail in tables)]
    is_lasting = _is_carried(at, root) or (root.is_live and root.kind is not Kind.CLIENT)
    at.changes_lasting |= is_lasting
    return [root, at.shared] if is_lasting else [root]


def holding(at: Reading, node: ast.AST, kind: Kind, held: Value) -> Value:
    """A new object of a library's, which may keep any of this."""
    root = at.make(node, kind)
    put(at, root, (ANY_DEPTH,), held)
    return value_of(root, held.taint)


def with_fields(at: Reading, node: ast.AST, kind: Kind, fields: list[tuple[str, Value]]) -> Value:
    root = at.make(node, kind, has_fields=True)
    for field, value in fields:
        put(at, root, (field,), value)
    return value_of(root)


def item_field(key: ast.AST, owner: Value | None = None) -> str:
    """Only a tuple's items stay where they are."""
    if isinstance(key, ast.Constant) and type(key.value) is str:
        return f"[{key.value}"
    if isinstance(key, ast.Constant) and type(key.value) is int and owner:
        return position_field(key.value, owner)
    return ANY_FIELD


def position_field(position: int, owner: Value) -> str:
    is_tuple = all(root.kind is Kind.FROZEN and not root.is_live for root in owner.roots)
    return f"#{position}" if is_tuple else ANY_FIELD
