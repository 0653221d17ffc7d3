"""The reads and writes of Faust's tables."""

import ast
from typing import Any

import faust
from faust.tables.wrappers import WindowWrapper

from provenance_plugin.analysis import library, peek
from provenance_plugin.analysis.flow import calls, heap
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.reading import TABLE_RANK, Reading
from provenance_plugin.analysis.flow.values import (
    ANY_DEPTH,
    ANY_FIELD,
    NOTHING,
    Root,
    Value,
    joined,
    value_of,
)
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.faust_private import hooks

SCALAR_DEFAULTS = (int, float, str, bool)
WINDOW_READS = ("value", "now", "current", "delta")
_SCANS = ("keys", "values", "items", "copy", "as_ansitable", "__len__", "__iter__")
# Beside each table: what decided its writes, and the objects that they stored.
_DECIDED = ("#decided",)


def are_tables(value: Value) -> bool:
    return bool(value.places) and all(root.kind is Kind.TABLE for root in value.roots)


def split(value: Value) -> tuple[list[Root], Value]:
    rest = frozenset(place for place in value.places if place[0].kind is not Kind.TABLE)
    return [root for root in value.roots if root.kind is Kind.TABLE], Value(value.taint, rest)


def _is_windowed(root: Root) -> bool:
    return peek.is_a(root.thing, WindowWrapper)


def _plain(at: Reading, root: Root) -> Root:
    return at.live.root(root.thing.table) if _is_windowed(root) else root


def _view(at: Reading, root: Root) -> Root:
    """Of an iterator or a window set, which shows later writes too."""
    table = _plain(at, root)
    return at.views.setdefault(table, Root(Kind.MEMBER, detail=table))


def _shares_objects(table: Any) -> bool:
    """Capture checks a table that is taken to hold scalars, as it meets its values."""
    if peek.is_a(table, faust.SetTable):
        return True
    return hooks.store_kind(table) != "rocksdb" and not holds_scalars(table)


def holds_scalars(table: Any) -> bool:
    return any(table.default is kind for kind in SCALAR_DEFAULTS)


def _values(at: Reading, node: ast.AST, tables: list[Root], key: int, *, is_one: bool) -> Value:
    label = at.read(node, TABLE_RANK, of_one_cell=is_one)
    found = Value(label | key)
    for table in (_plain(at, root) for root in tables):
        _check_hooks(at, node, table.thing)
        is_shared = _shares_objects(table.thing)
        root = at.make(node, Kind.STORED, table if is_shared else None)
        at.state.put(root, (ANY_DEPTH,), NOTHING)
        at.access(node).holders.add(table)
        found |= value_of(root) | at.state.heap.get(table, {}).get(_DECIDED, NOTHING)
    return found


def _check_hooks(at: Reading, node: ast.AST, table: Any) -> None:
    """Of the app's code that runs within an access."""
    if not calls.only_computes(at, table.default):
        at.give_up(node, "uses a table whose default does more than make a value")
    if at.live.own.cls(type(table)):
        at.access(node).is_unread = True
    if at.live.acts_unseen(type(table)):
        at.give_up(node, heap.acts_unseen(type(table)))


def item(at: Reading, node: ast.AST, owner: Value, key: int) -> tuple[Value, Value]:
    """What comes of the tables that the owner may be, and the rest of the owner."""
    tables, rest = split(owner)
    key |= owner.taint
    found = joined(value_of(_view(at, root), key) for root in tables if _is_windowed(root))
    if plain := [root for root in tables if not _is_windowed(root)]:
        found |= _values(at, node, plain, key, is_one=not rest.places)
        may_miss = any(root.thing.default is None for root in plain)
        at.may_raise(found.taint if may_miss else key)
    for root in rest.roots:
        if root.kind is Kind.REGISTRY:
            members = root.thing.data.values()
            found |= joined(heap.live_value(at, node, each) for each in members).tainted(key)
            rest = Value(rest.taint, frozenset(p for p in rest.places if p[0] is not root))
    return found, rest


def contains(at: Reading, node: ast.AST, tables: Value, key: int) -> int:
    is_one = isinstance(node, ast.Compare) and len(node.ops) == 1
    return _values(at, node, split(tables)[0], key | tables.taint, is_one=is_one).taint


def scan(at: Reading, node: ast.AST, value: Value) -> Value:
    if not (tables := split(value)[0]):
        return NOTHING
    views = joined(value_of(_view(at, root)) for root in tables)
    return heap.whole(at, node, _values(at, node, tables, value.taint, is_one=False) | views)


def write(at: Reading, node: ast.AST, owner: Value, key: int, value: Value) -> Value:
    """Gives what else the owner may be."""
    tables, rest = split(owner)
    if tables:
        value = heap.whole(at, node, value)
        access = at.effect(node, value.taint | key | owner.taint, TABLE_RANK)
        access.holders |= value.roots
        for root in tables:
            table = _plain(at, root)
            access.holders.add(table)
            _check_hooks(at, node, table.thing)
            objects = value.places if _shares_objects(table.thing) else frozenset()
            at.stored.setdefault(table, set()).update(root for root, _ in objects)
            decided = key | owner.taint | at.control | _window_time(at, node, root)
            at.state.put(table, _DECIDED, Value(decided, objects))
            at.state.put(_view(at, root), (ANY_DEPTH,), value.tainted(decided))
            at.effect(node, decided, TABLE_RANK)
            # Other steps can now change the object, so capture reads it again when they have run.
            for held in {place[0] for place in objects}:
                heap.put(at, held, (ANY_DEPTH,), Value(at.read(node, 0)))
    return rest


def update(at: Reading, node: ast.AugAssign, tables: Value, key: int, operand: Value) -> None:
    """`t[k] += x`, whose own read feeds nothing else."""
    plain = [_plain(at, root) for root in split(tables)[0]]
    if any(at.live.own.cls(type(table.thing)) for table in plain):
        operand |= _values(at, node.target, plain, key, is_one=False)  # capture sees no `+=` there
    write(at, node.target, tables, key, operand)
    for table in plain:
        if _shares_objects(table.thing):
            old = value_of(at.make(node, Kind.STORED, table), key | tables.taint)
            old |= at.state.heap[table][_DECIDED]
            heap.store(
                at, node, old, ANY_FIELD, operand, doubt="may change a table's list in place"
            )


def _window_time(at: Reading, node: ast.AST, root: Root) -> int:
    """A field of the event may choose the window, and the code may have changed that."""
    return heap.taint_of(at, node, value_of(at.event)) if _is_windowed(root) else 0


def changed(at: Reading, node: ast.AST, target: Value, taint: int) -> None:
    """A change to a window set, or to a set of a SetTable, is a write."""
    for root in target.roots:
        is_set = root.kind is Kind.STORED and peek.is_a(
            getattr(root.detail, "thing", 0), faust.SetTable
        )
        if is_set or root.kind is Kind.MEMBER:
            taint |= target.taint | heap.taint_of(at, node, value_of(at.event))
            at.effect(node, taint, TABLE_RANK).holders.add(root.detail)
            at.state.put(root.detail, _DECIDED, Value(taint | at.control))


def window_read(at: Reading, node: ast.AST, views: Value, given: int) -> Value:
    tables = [root.detail for root in views.roots if root.kind is Kind.MEMBER]
    given |= views.taint | heap.taint_of(at, node, value_of(at.event))
    found = _values(at, node, tables, given, is_one=len(tables) == len(views.places))
    at.may_raise(found.taint)
    return found


def method(at: Reading, node: ast.AST, tables: Value, name: str, given: Arguments) -> Value:
    every = heap.whole(at, node, given.every()).tainted(tables.taint)
    roots = split(tables)[0]
    at.may_raise(every.taint)
    if name == "get" and not any(map(_is_windowed, roots)):
        key = heap.taint_of(at, node, given.at(0)) | tables.taint
        return (
            _values(at, node, roots, key, is_one=True) | given.at(1, "default") | Value(every.taint)
        )
    if name.startswith("relative_to_"):
        return tables.tainted(every.taint)
    if name not in library.TABLE_MEMBERS:
        return calls.unread(at, node, every, f"calls a table's {name}")
    found = NOTHING if name == "update" else scan(at, node, tables.tainted(every.taint))
    at.may_raise(found.taint)
    if name not in (*_SCANS, *WINDOW_READS, "get"):
        write(at, node, tables, every.taint | found.taint, every | scan(at, node, every))
    return found | every


def may_grow(at: Reading, root: Root) -> bool:
    return root is at.shared or root.kind is Kind.STORED or root.detail == "defaultdict"
