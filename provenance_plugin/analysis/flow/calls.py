"""Calls: finds what each may call, and hands it to the part that knows that kind of thing."""

import ast
from dataclasses import replace
from types import FunctionType
from typing import Any

from provenance_plugin.analysis import client_types, library, peek, source
from provenance_plugin.analysis.flow import (
    clients,
    expressions,
    framework,
    heap,
    inlining,
    library_calls,
    names,
    tables,
)
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.live import as_method
from provenance_plugin.analysis.flow.reading import CALL_RANK, Reading
from provenance_plugin.analysis.flow.values import (
    ANY_DEPTH,
    ANY_FIELD,
    NOTHING,
    Place,
    Root,
    Value,
    value_of,
)
from provenance_plugin.analysis.kinds import FAUST, Kind

CALLABLE = (Kind.FUNCTION, Kind.BOUND, Kind.PARTIAL, Kind.LIBRARY)


def evaluate(at: Reading, node: ast.Call, *, is_consumed: bool) -> Value:
    callee, name = node.func, ""
    if isinstance(node.func, ast.Attribute):
        callee, name = node.func.value, at.frame.mangled(node.func.attr)
        if isinstance(callee, ast.Call) and ast.unparse(callee) == "super()":
            return _super(at, node, name, _arguments(at, node, consumes=False))
    target = expressions.evaluate(at, callee)
    if name and target.places and all(root.kind is Kind.MODULE for root in target.roots):
        target, name = heap.load(at, node, target, f".{name}"), ""
    consumes = library_calls.consumes(target, name, is_consumed=is_consumed)
    given = replace(_arguments(at, node, consumes=consumes), is_consumed=is_consumed)
    return method(at, node, target, name, given) if name else call(at, node, target, given)


def _arguments(at: Reading, node: ast.Call, *, consumes: bool) -> Arguments:
    given = Arguments(is_awaited=isinstance(at.frame.scope.parents.get(node), ast.Await))
    given.first = node.args[0] if node.args else None
    every = [*node.args, *(keyword.value for keyword in node.keywords)]
    # A generator runs once the other arguments are there.
    in_order = sorted(every, key=lambda part: isinstance(part, ast.GeneratorExp))
    values = {part: expressions.evaluate(at, part, is_consumed=consumes) for part in in_order}
    for part in node.args:
        if isinstance(part, ast.Starred) or given.spread is not None:
            given.spread = (given.spread or NOTHING) | values[part]
        else:
            given.positional.append(values[part])
    for keyword in node.keywords:
        if keyword.arg is None:
            spread = expressions.items(at, node, values[keyword.value])
            given.spread = (given.spread or NOTHING) | spread
        else:
            given.keywords[keyword.arg] = values[keyword.value]
    return given


def _either(at: Reading, decided_by: int, ways: list[Any]) -> Value:
    """Each way is a function that gives a value. Any one of them may be what runs."""
    before, ended, results = at.state, None, Value(decided_by)
    with at.deciding(decided_by):
        for way in ways:
            at.state = before.copy() if len(ways) > 1 else before
            results |= way()
            ended = at.state.join(ended) if len(ways) > 1 else at.state
    at.state = ended or before
    return results


def call(at: Reading, node: ast.AST, callee: Value, given: Arguments) -> Value:
    if not callee.places:
        return library_calls.apply(at, node, "", Value(callee.taint), given)
    ways = [lambda root=root: _call(at, node, root, given) for root in callee.roots]
    return _either(at, callee.taint, ways)


def _call(at: Reading, node: ast.AST, root: Root, given: Arguments) -> Value:
    thing = root.thing
    if root.kind is Kind.FUNCTION:
        return inlining.inline(at, node, root, given)
    if root.kind is Kind.BOUND and root.is_live:
        owner = heap.live_value(at, node, thing.__self__)
        if at.live.own.function(thing.__func__):
            return inlining.inline(at, node, at.live.root(thing.__func__), given.after(owner))
        return method(at, node, owner, thing.__func__.__name__, given)
    if root.kind is Kind.PARTIAL:
        fixed = [heap.live_value(at, node, each) for each in thing.args]
        named = {name: heap.live_value(at, node, each) for name, each in thing.keywords.items()}
        given = replace(given, positional=fixed + given.positional, keywords=named | given.keywords)
        return call(at, node, heap.live_value(at, node, thing.func), replace(given, first=None))
    if root.kind is Kind.CLASS and at.live.own.cls(thing):
        return _construct(at, node, thing, given)
    if root.kind in (Kind.LIBRARY, Kind.CLASS):
        return library_calls.function(at, node, root, given)
    if root.kind in (Kind.CLIENT, Kind.MODEL, Kind.HARMLESS, Kind.UNKNOWN, Kind.INSTANCE):
        return method(at, node, value_of(root), "__call__", given)
    return unread(at, node, given.every() | value_of(root), "calls a function that is not known")


def method(at: Reading, node: ast.AST, owner: Value, name: str, given: Arguments) -> Value:
    special = [p for p in owner.places if p[0].kind in FAUST or _is_particular(p[0], name)]
    ways: list[Any] = [
        lambda place=place: _particular(at, node, place, owner.taint, name, given)
        for place in special
        if place[0].kind is not Kind.TABLE
    ]
    if found := frozenset(place for place in special if place[0].kind is Kind.TABLE):
        ways.append(lambda: tables.method(at, node, Value(owner.taint, found), name, given))
    rest = Value(owner.taint, owner.places - set(special))
    if rest.places or not special:
        ways.append(lambda: library_calls.method(at, node, rest, name, given))
    for member in _candidates(at, owner, name):
        ways.append(lambda member=member: _member(at, node, member, owner, None, given))
    if len(ways) > 1:
        at.access(node).reads_one_cell = False
    return _either(at, owner.taint * (len(ways) > 1), ways)


def _is_particular(root: Root, name: str) -> bool:
    is_window = root.kind is Kind.MEMBER and name in tables.WINDOW_READS
    return is_window or root.kind in (Kind.CLIENT, Kind.CLASS, Kind.MODULE, Kind.INSTANCE)


def _particular(
    at: Reading, node: ast.AST, place: Place, taint: int, name: str, given: Arguments
) -> Value:
    root, owner = place[0], Value(taint, frozenset([place]))
    if root.kind in FAUST:
        return framework.method(at, node, owner, name, given)
    if root.kind is Kind.MEMBER:
        return tables.window_read(at, node, owner, heap.taint_of(at, node, given.every()))
    if root.kind is Kind.MODULE:
        return call(at, node, heap.load(at, node, owner, f".{name}"), given)
    if root.kind is Kind.CLIENT and not (root.is_live and at.live.own.cls(type(root.thing))):
        return clients.method(at, node, owner, name, given)
    cls = (
        root.thing if root.kind is Kind.CLASS else type(root.thing) if root.is_live else root.detail
    )
    member = peek.lookup(cls, name)
    is_own = at.live.own.function(as_method(member))
    held = at.state.heap.get(root, {})
    is_replaced = (f".{name}",) in held or (root.is_live and at.live.is_changed(root.thing, name))
    is_replaced |= root.kind is Kind.INSTANCE and name in peek.attributes(root.thing)
    if is_own and not is_replaced and ANY_DEPTH not in place[1]:
        is_class = root.kind is Kind.CLASS
        return _member(at, node, member, None if is_class else owner, cls, given)
    if is_own or (f".{name}",) in held or wrapped_functions(at, member):
        return unread(
            at, node, given.every() | owner, f"calls {name}, which may have been replaced"
        )
    if client_types.family_of_class(cls):
        return clients.method(at, node, owner, name, given)
    if root.kind is Kind.CLASS:
        return library_calls.class_method(at, node, root, name, given)
    if member is peek.MISSING:
        callee = heap.load(at, node, owner, f".{name}")
        if root in callee.roots or not callee.places:
            return unread(at, node, given.every() | owner, f"calls {name}, which is not known")
        return call(at, node, callee, given)
    return library_calls.method(at, node, owner, name, given)


def _wrapped(thing: object) -> list[Any]:
    """What a library's decorator may call."""
    cells = peek.closure(thing).values() if type(thing) is FunctionType else ()
    inner = peek.instance_dict(thing).get("__wrapped__")
    found = [*map(peek.contents, cells), inner, as_method(thing)]
    return [*found, *(_wrapped(inner) if inner is not None else ())]


def wrapped_functions(at: Reading, thing: object) -> list[Any]:
    return list(filter(at.live.own.function, _wrapped(thing)))


def _member(
    at: Reading, node: ast.AST, member: Any, owner: Value | None, cls: type | None, given: Arguments
) -> Value:
    """With no owner it is called on its class."""
    function = as_method(member)
    if not at.live.own.function(function):
        return unread(at, node, given.every(), "calls a method that a library has wrapped")
    if type(member) is classmethod:
        given = given.after(value_of(at.live.root(cls) if cls else at.make(node, Kind.BOUND)))
    elif type(member) is not staticmethod and owner is not None:
        given = given.after(owner)
    return inlining.inline(at, node, at.live.root(function), given)


def _classes(at: Reading, owner: Value, name: str) -> list[type]:
    """Those of the app's that a value may have, where its root does not say."""
    shapeless = (Kind.DATA, Kind.STORED, Kind.UNKNOWN, Kind.CLIENT, Kind.ITERATOR)
    is_common = name in library.READS_ONLY or name in library_calls.CHANGES
    found = []
    if at.shared in owner.roots:
        found += at.live.shared_classes
    if any(root.kind in shapeless and not root.is_live for root in owner.roots):
        found += at.live.data_classes if is_common else at.live.classes
    return found


def _candidates(at: Reading, owner: Value, name: str) -> list[Any]:
    members = (peek.lookup(cls, name) for cls in _classes(at, owner, name))
    own = (m for m in members if type(m) is not property and wrapped_functions(at, m))
    return list({id(member): member for member in own}.values())


def may_be_method(at: Reading, owner: Value, name: str) -> bool:
    """Whether an attribute, if it is called later, may do more than compute."""
    if owner.has_kind(Kind.CLIENT, Kind.OPAQUE, Kind.MODEL):
        return any(root.is_live for root in owner.roots) and not library_calls.is_noun(owner, name)
    is_data = not all(root.kind in (Kind.MODULE, Kind.CLASS) for root in owner.roots)
    is_acting = name in library_calls.CHANGES or name in library.SENDS
    return is_data and (is_acting or bool(_candidates(at, owner, name)))


def _super(at: Reading, node: ast.Call, name: str, given: Arguments) -> Value:
    frame = at.frame
    cls = peek.contents(frame.cells["__class__"]) if "__class__" in frame.cells else None
    parameters = source.parameters(frame.scope.function)
    if cls is None or not parameters or name == "__new__":
        return unread(at, node, given.every(), "calls super() in a way that is not followed")
    owner = names.load(at, node, parameters[0])
    members = {}
    for each in (c for c in at.live.classes if peek.derives(c, cls)):
        later = peek.mro(each)[peek.mro(each).index(cls) + 1 :]
        member = next((peek.namespace(b)[name] for b in later if name in peek.namespace(b)), None)
        members[id(member)] = member

    def way(member: Any) -> Value:
        if wrapped_functions(at, member):
            return _member(at, node, member, owner, None, given)
        if owner.has_kind(Kind.CLIENT):
            return unread(at, node, given.every() | owner, "calls a client through super()")
        heap.store(at, node, owner, ANY_FIELD, given.every())
        return library_calls.apply(at, node, name, owner, given)

    return _either(
        at, owner.taint, [lambda member=member: way(member) for member in members.values()]
    )


def _construct(at: Reading, node: ast.AST, cls: type, given: Arguments) -> Value:
    if at.live.acts_unseen(cls) or at.live.acts_unseen(type(cls)):
        at.give_up(node, heap.acts_unseen(cls))
    if family := client_types.family_of_class(cls) or "sqlalchemy" * client_types.is_orm_model(cls):
        root = at.make(node, Kind.CLIENT, clients.Client(family, is_reply=True))
    else:
        root = at.make(node, Kind.INSTANCE, cls, has_fields=at.live.has_fields(cls))
    made = value_of(root)
    for base in filter(at.live.own.cls, peek.mro(cls)):
        if at.live.contents(base).is_changed:
            heap.put(at, root, (ANY_DEPTH,), heap.shared(at, node))
    if at.live.own.function(initialiser := peek.lookup(cls, "__init__")):
        inlining.inline(at, node, at.live.root(initialiser), given.after(made))
        return made
    # A base of a library's may convert what it is given, or refuse it.
    heap.put(at, root, (ANY_FIELD if root.has_fields else ANY_DEPTH,), given.every())
    at.may_raise(heap.taint_of(at, node, made) if at.trying else 0)
    if at.live.own.function(after := peek.lookup(cls, "__post_init__")):
        inlining.inline(at, node, at.live.root(after), Arguments([made], spread=given.every()))
    elif at.live.acts_unseen(cls, is_made_unseen=True):
        at.give_up(node, heap.acts_unseen(cls))
    return made


def unread(
    at: Reading, node: ast.AST, given: Value, reason: str, *, for_good: bool = False
) -> Value:
    """Code runs here, or is started here, that the analysis does not read."""
    given = heap.whole(at, node, given)
    at.effect(node, given.taint, 0).is_unread = True
    has_closure = any(root.kind is Kind.FUNCTION and not root.is_live for root in given.roots)
    at.give_up(node, reason, for_good=for_good or has_closure or given.has_kind(Kind.STREAM))
    at.is_recursive |= any(root is at.entry for root in given.roots)
    result = heap.holding(at, node, Kind.DATA, given.tainted(at.read(node, CALL_RANK)))
    at.may_raise(result.taint)
    return result


def only_computes(at: Reading, thing: Any) -> bool:
    """Whether calling it, from anywhere, changes nothing and uses nothing that changes."""
    if peek.is_scalar(thing):
        return True
    root = at.live.root(thing)
    if root.kind is Kind.FUNCTION:
        return at.live.is_inert(thing)
    if root.kind is Kind.CLASS and at.live.own.cls(thing):
        is_plain = not at.live.acts_unseen(thing, is_made_unseen=True)
        return is_plain and not at.live.contents(thing).is_changed
    if root.kind is Kind.PARTIAL:
        fixed = (*thing.args, *thing.keywords.values())
        return only_computes(at, thing.func) and all(
            peek.is_scalar(each) or (peek.is_a(each, type) and only_computes(at, each))
            for each in fixed
        )
    if root.kind in (Kind.LIBRARY, Kind.CLASS):
        return library_calls.is_pure(at, root)
    return root.kind is Kind.CONSTANT


def are_inert(at: Reading, value: Value) -> bool:
    """Of the functions that it may be."""
    functions = (root for root in value.roots if root.kind in CALLABLE)
    return all(root.is_live and only_computes(at, root.thing) for root in functions)
