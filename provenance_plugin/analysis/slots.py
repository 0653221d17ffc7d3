"""Tells a name that only ever holds a client from a variable.

`if session is None: session = ClientSession()` changes a global, yet carries nothing from one event
to the next. It would if an event chose the client, or if more than its making hung on the test.
"""

import ast
from collections.abc import Iterable

from provenance_plugin.analysis import library, peek, source
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import EVERY, ITEMS, HeapCell, Made, Observations, Ref, Refs
from provenance_plugin.analysis.world import AppModel

_PLAIN = (ast.Assign, ast.AnnAssign, ast.Expr, ast.Import, ast.ImportFrom, ast.Pass, ast.If)
_BLOCKS = (ast.With, ast.AsyncWith, ast.Try, ast.Raise, ast.Global)


def assigned(at: Cursor, node: ast.Assign | ast.AnnAssign, refs: Refs) -> Refs:
    """The values of an assignment, marked if it only sets or clears a client."""
    is_none = isinstance(node.value, ast.Constant) and node.value.value is None
    made = [ref for ref in refs if not (ref.is_live and ref.value is None)]
    if not is_none and not (made and all(map(_client, made))):
        return refs
    return Made(refs) if not _has_events(at) or _is_fixed(at, node, set()) else refs


def _client(ref: Ref) -> Ref | None:
    """MongoDB's databases and collections are attributes. Another client's may be replies."""
    owner = ref.parent if ref.kind is Kind.MEMBER else None
    if owner and owner.kind is Kind.CLIENT and owner.client and owner.client.library == "pymongo":
        return owner
    # One of the app's own objects may be no more than a wrapper. That is known only at the end.
    return ref if ref.kind is Kind.CLIENT or (ref.kind is Kind.INSTANCE and ref.born) else None


def _clients(refs: Refs) -> Refs:
    return [client for ref in refs if (client := _client(ref))]


def _has_events(at: Cursor) -> bool:
    return bool(at.context.steps) or at.context.root.takes_data


def _is_fixed(at: Cursor, node: ast.AST, checked: set[str]) -> bool:
    """Whether nothing of an event can reach it through a local."""
    frame = at.frame
    names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}
    for name in names - checked:
        checked.add(name)
        owner = frame
        while name not in owner.names and owner.parent:
            owner = owner.parent
        if name not in owner.names:
            continue
        held = at.world.held(owner.locals, name)
        if held and all(_is_settled(at, ref) for ref in held):
            continue
        if owner.scope is None:
            return False
        if not all(map(_is_literal, owner.passed.get(name, ()))):
            return False
        for binder in _binders(owner.scope, name):
            if binder is None or not _is_fixed(at._replace(frame=owner), binder, checked):
                return False
    return True


def _is_settled(at: Cursor, ref: Ref) -> bool:
    """A name that holds a text may also hold a computed one, which no ref stands for."""
    if ref.kind is Kind.CONSTANT:
        return ref.value is None
    return ref.kind is Kind.CLIENT or at.outlived_by(ref)


def _is_literal(origin: object) -> bool:
    if isinstance(origin, Cursor):
        return isinstance(origin.node, ast.Constant)
    return isinstance(origin, Ref) and origin.is_live


def _binders(scope: source.Scope, name: str) -> Iterable[ast.AST | None]:
    """What gives a local its values. None stands for a loop, a pattern or the like."""
    for node in source.in_scope(scope.body):
        if source.binds(node) == name:
            parent = scope.parents.get(node)
            is_plain = isinstance(parent, ast.Assign | ast.AnnAssign | ast.withitem)
            yield node if isinstance(node, ast.alias) else parent if is_plain else None


def tested(at: Cursor, refs: Refs) -> None:
    """The code asks whether these are there."""
    clients = _clients(refs)
    if clients and not _only_decides_making(at):
        at.found.tested.update(clients)


def _only_decides_making(at: Cursor) -> bool:
    scope = at.frame.scope
    node: ast.AST | None = at.node
    while scope and node and not isinstance(node, ast.stmt):
        node = scope.parents.get(node)
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.BoolOp | ast.IfExp):
        return ast.unparse(node.targets[0]) in ast.unparse(node.value)
    if not scope or not isinstance(node, ast.If):
        return isinstance(node, ast.Assert)
    return _is_making(scope, node) or _is_shortcut(node) or _is_closing(node)


def _is_shortcut(node: ast.If) -> bool:
    """`if session is not None: return session`, or a complaint that it is not there."""
    last = node.body[-1]
    if len(node.body) > 1 or node.orelse:
        return False
    if isinstance(last, ast.Return) and last.value:
        return not isinstance(last.value, ast.Constant) and (
            ast.unparse(last.value) in ast.unparse(node.test)
        )
    return isinstance(last, ast.Raise)


def _is_closing(node: ast.If) -> bool:
    return not node.orelse and all(
        isinstance(part, ast.Expr)
        and any(getattr(inner, "attr", "") in library.CLOSES for inner in ast.walk(part))
        for part in node.body
    )


def _is_making(scope: source.Scope, node: ast.If) -> bool:
    """Whether the block sets what its test asks about, and leaves no other trace."""
    inside = set(source.in_scope([node]))
    elsewhere = {
        n.id for n in source.in_scope(scope.body) if isinstance(n, ast.Name) and n not in inside
    }
    asked = {word for part in ast.walk(node.test) if (word := _word(part))}
    stores = [n for n in inside if type(getattr(n, "ctx", None)) is ast.Store]
    slots = [ast.unparse(n) for n in stores if _word(n) in asked]
    return (
        bool(slots)
        and not node.orelse
        and all(isinstance(n, _PLAIN + _BLOCKS) for n in inside if isinstance(n, ast.stmt))
        and not any(
            isinstance(n, ast.Yield) or getattr(n, "attr", "") in library.SENDS for n in inside
        )
        and all(
            ast.unparse(n).startswith(tuple(slots))
            or (isinstance(n, ast.Name) and n.id in scope.locals - elsewhere)
            for n in stores
        )
    )


def _word(node: ast.AST) -> object:
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(value=str(word)):
            return word
        case ast.Subscript():
            return _word(node.slice)
    return None


def is_setting_up(at: Cursor) -> bool:
    """Whether no event reaches this statement: none is about, or it is where a client is made."""
    if not _has_events(at):
        return True
    scope, statement = at.frame.scope, None
    node: ast.AST | None = at.node
    while scope and node:
        statement = statement or (node if isinstance(node, ast.stmt) else None)
        if statement and isinstance(node, ast.If) and _is_making(scope, node):
            return _is_fixed(at, statement, set())
        node = scope.parents.get(node)
    return False


def holds_only_clients(
    world: AppModel, cell: HeapCell, readings: list[Observations], by_events: bool
) -> bool:
    """Of a cell whose every assignment is `Made`."""
    clients = _clients(world.held(*cell))
    if not clients or not all(_carries_nothing(world, r, readings, set()) for r in clients):
        return False
    if not by_events:
        return True
    choices = {(r.spot, r.detail, r.is_live) for r in world.held(*cell) if _client(r)}
    is_one = len(choices) == 1 and not any(ref.is_live for ref in clients)
    return is_one and not any(found.tested.intersection(clients) for found in readings[:-1])


def _carries_nothing(
    world: AppModel, ref: Ref, readings: list[Observations], seen: set[Ref]
) -> bool:
    if ref.kind is Kind.CLIENT:
        # If it outlives the steps that change it, it is a variable in its own right.
        return not (ref in world.changed and ref.born and not ref.born.outsider)
    if ref in seen or any((ref, ITEMS) in found.data_cells for found in readings):
        return False
    parts = _clients(world.held(ref, EVERY))
    return (
        world.own.function(peek.lookup(ref.cls or object, "__init__"))
        and bool(parts)
        and all(_carries_nothing(world, part, readings, seen | {ref}) for part in parts)
    )
