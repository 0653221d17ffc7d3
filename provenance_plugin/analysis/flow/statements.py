"""How each kind of statement moves taint, and what decides whether it runs."""

import ast
import sys
from collections.abc import Callable

from provenance_plugin.analysis import library, peek, source
from provenance_plugin.analysis.flow import (
    calls,
    clients,
    expressions,
    framework,
    heap,
    inlining,
    loops,
    names,
    tables,
)
from provenance_plugin.analysis.flow.reading import Block, Reading
from provenance_plugin.analysis.flow.values import (
    ANY_FIELD,
    NOTHING,
    UNBOUND,
    Root,
    Value,
    value_of,
)
from provenance_plugin.analysis.kinds import Kind

# The context managers that swallow no exception.
_TRANSPARENT = (Kind.HARMLESS, Kind.METRIC, Kind.CLIENT)
_EXITS = ast.Return | ast.Break | ast.Continue


def run(at: Reading, body: list[ast.stmt]) -> None:
    for node in body:
        if not at.state.is_reached:
            return
        at.spend()
        at.note_for_handlers()
        _statement(at, node)
        at.note_for_handlers()


def _statement(at: Reading, node: ast.stmt) -> None:
    match node:
        case ast.Expr():
            expressions.evaluate(at, node.value)
        case ast.Assign():
            value = expressions.evaluate(at, node.value)
            for target in node.targets:
                assign(at, target, value)
        case ast.AnnAssign() if node.value:
            assign(at, node.target, expressions.evaluate(at, node.value))
        case ast.AugAssign():
            _augment(at, node)
        case ast.Delete():
            for target in node.targets:
                assign(at, target, Value(UNBOUND * isinstance(target, ast.Name)))
        case ast.If():
            _branch(
                at,
                expressions.test(at, node.test),
                lambda: run(at, node.body),
                lambda: run(at, node.orelse),
            )
        case ast.Match():
            _match(
                at,
                node,
                node.cases,
                expressions.used(at, node, expressions.evaluate(at, node.subject)),
            )
        case ast.For() | ast.AsyncFor() | ast.While():
            _loop(at, node)
        case ast.Break() | ast.Continue():
            at.leave(at.frame.loops[-1][isinstance(node, ast.Continue)])
        case ast.Return():
            value = expressions.evaluate(at, node.value)
            at.frame.body.value |= value.tainted(at.control)
            at.leave(at.frame.body)
        case ast.Raise():
            _raise(
                at,
                expressions.used(
                    at,
                    node,
                    expressions.evaluate(at, node.exc) | expressions.evaluate(at, node.cause),
                ),
            )
        case ast.Assert():
            _branch(
                at,
                expressions.test(at, node.test),
                int,
                lambda: _raise(at, expressions.evaluate(at, node.msg)),
            )
        case ast.Try():
            _try(at, node)
        case ast.With() | ast.AsyncWith():
            _with(at, node, node.items)
        case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
            names.bind(at, node, node.name, inlining.define(at, node))
        case ast.Import() | ast.ImportFrom(level=0):
            _import(at, node)
        case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
            pass
        case _:
            reason = f"has a {type(node).__name__} statement that is not followed"
            value = calls.unread(at, node, NOTHING, reason, for_good=True)
            for name in source.bound([node]):
                names.bind(at, node, name, value)


def assign(at: Reading, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name():
            names.bind(at, target, target.id, value)
        case ast.Tuple() | ast.List():
            is_fixed = not any(isinstance(part, ast.Starred) for part in target.elts)
            is_tuple = is_fixed and heap.position_field(0, value) != ANY_FIELD
            parts = [
                heap.load(at, target, value, f"#{position}")
                if is_tuple
                else expressions.items(at, target, value)
                for position in range(len(target.elts))
            ]
            at.may_raise(value.taint)
            for part, held in zip(target.elts, parts, strict=True):
                assign(at, part, held)
        case ast.Starred():
            assign(at, target.value, heap.holding(at, target, Kind.DATA, value))
        case ast.Attribute():
            set_attribute(at, target, expressions.evaluate(at, target.value), target.attr, value)
        case ast.Subscript():
            owner = expressions.evaluate(at, target.value)
            _set_item(at, target, owner, expressions.evaluate(at, target.slice), value)


def set_attribute(at: Reading, node: ast.AST, owner: Value, name: str, value: Value) -> None:
    name = at.frame.mangled(name)
    for root in owner.roots:
        if root.kind is Kind.MODULE:
            with at.deciding(owner.taint):
                known = at.state.copy()
                names.bind_global(at, node, peek.instance_dict(root.thing), name, value)
                at.state = at.state.join(known)
    _set(at, node, owner, f".{name}", value)


def _set_item(at: Reading, node: ast.Subscript, owner: Value, key: Value, value: Value) -> None:
    key = expressions.used(at, node, key)
    rest = tables.write(at, node, owner, key.taint, value)
    if isinstance(node.slice, ast.Slice):
        value = expressions.used(at, node, value)
    if rest.places:
        _set(at, node, rest, heap.item_field(node.slice, rest), value | key)


def _set(at: Reading, node: ast.AST, owner: Value, field: str, value: Value) -> None:
    if any(root.is_live or root is at.shared for root in owner.roots):
        names.share(at, node, value)
    heap.store(at, node, owner, field, value)
    if at.trying:
        at.may_raise(heap.taint_of(at, node, owner | value))


def _augment(at: Reading, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Name):
        old = names.load(at, target, target.id)
        new = expressions.changed_in_place(at, node, old, expressions.evaluate(at, node.value))
        names.bind(at, target, target.id, new)
    elif isinstance(target, ast.Attribute):
        old = expressions.attribute(
            at, target, owner := expressions.evaluate(at, target.value), target.attr
        )
        new = expressions.changed_in_place(at, node, old, expressions.evaluate(at, node.value))
        set_attribute(at, target, owner, target.attr, new)
    else:
        owner, key = expressions.evaluate(at, target.value), expressions.evaluate(at, target.slice)
        if tables.are_tables(owner) and not source.suspends(node.value):
            operand = expressions.used(at, node.value, expressions.evaluate(at, node.value))
            tables.update(at, node, owner, expressions.used(at, target, key).taint, operand)
            return
        old = expressions.item(at, target, owner, key)
        new = expressions.changed_in_place(at, node, old, expressions.evaluate(at, node.value))
        _set_item(at, target, owner, key, new)


def _branch(
    at: Reading, decided_by: int, first: Callable[[], object], second: Callable[[], object]
) -> None:
    before = at.state.copy()
    with at.deciding(decided_by):
        first()
        after, at.state = at.state, before
        second()
    at.state = at.state.join(after)


def _match(at: Reading, node: ast.Match, cases: list[ast.match_case], subject: Value) -> None:
    if not cases:
        return
    case, decided_by = cases[0], subject.taint
    before = at.state.copy()
    for part in ast.walk(case.pattern):
        if isinstance(part, ast.MatchValue):
            decided_by |= expressions.test(at, part.value)
    with at.deciding(decided_by):
        for name in source.bound([case.pattern]):
            names.bind(at, node, name, subject)
        decided_by |= expressions.test(at, case.guard) if case.guard else 0

    def otherwise() -> None:
        at.state = at.state.join(before)
        _match(at, node, cases[1:], subject)

    _branch(at, decided_by, lambda: run(at, case.body), otherwise)


def _loop(at: Reading, node: ast.For | ast.AsyncFor | ast.While) -> None:
    body, orelse = (lambda: run(at, node.body)), (lambda: run(at, node.orelse))
    if isinstance(node, ast.While):
        loops.repeat(at, node, lambda: expressions.test(at, node.test), body, orelse)
        return
    iterable = expressions.evaluate(at, node.iter)
    if isinstance(node, ast.AsyncFor) and {r.kind for r in iterable.roots} == {Kind.STREAM}:
        loops.over_stream(at, node)
    else:
        framework.check_streams(at, node, iterable)
        loops.over(at, node.iter, iterable, node.target, body, orelse)


def _raise(at: Reading, error: Value) -> None:
    at.may_raise(error.taint)
    for block in at.trying:
        block.value |= error
    at.note_for_handlers()
    at.state.is_reached = False


def _attempt(at: Reading, block: Block, body: Callable[[], object]) -> None:
    """Leaves in the block every state in which an exception may have come."""
    block.left, block.value = None, NOTHING
    at.trying.append(block)
    at.note_for_handlers()
    body()
    at.note_for_handlers()
    at.trying.pop()


def _try(at: Reading, node: ast.Try) -> None:
    if not node.finalbody:
        _try_except(at, node)
        return
    block = at.once((node, "finally"), Block())
    exits = _exits(at)
    with at.opening(block):
        _attempt(at, block, lambda: _try_except(at, node))
        is_reached, at.state = at.state.is_reached, at.state.join(block.left)
        # Only an exit from here swallows an exception.
        block.is_open = any(isinstance(n, _EXITS) for n in source.in_scope(node.finalbody))
        run(at, node.finalbody)
    for each, before in exits.items():
        if each.exits > before:
            each.left = at.state.join(each.left)
    at.note_for_handlers()
    at.state.is_reached &= is_reached


def _exits(at: Reading) -> dict[Block, int]:
    """How often each block that can be left from here has been."""
    blocks = [at.frame.body, *(block for pair in at.frame.loops for block in pair)]
    return {block: block.exits for block in blocks}


def _try_except(at: Reading, node: ast.Try) -> None:
    if not node.handlers:
        run(at, node.body)
        return
    block = at.once((node, "try"), Block())
    with at.opening(block):
        _attempt(at, block, lambda: run(at, node.body))
        raised = block.left
        assert raised is not None
        run(at, node.orelse)
        ended = at.state
        for handler in node.handlers:
            at.state = raised.copy()
            at.guard(block, expressions.test(at, handler.type) if handler.type else 0)
            if handler.name:
                error = heap.holding(at, handler, Kind.DATA, block.value)
                names.bind(at, handler, handler.name, error)
            run(at, handler.body)
            ended = ended.join(at.state)
        at.state = ended


def _with(at: Reading, node: ast.With | ast.AsyncWith, items: list[ast.withitem]) -> None:
    if not items:
        run(at, node.body)
        return
    first, place = items[0], items[0].context_expr
    manager = expressions.evaluate(at, place)
    entered = clients.enter(at, place, manager, expressions.used(at, place, manager))
    if first.optional_vars:
        assign(at, first.optional_vars, entered)
    exits = _exits(at)
    if manager.places and all(map(_is_transparent, manager.roots)):
        _with(at, node, items[1:])
    else:
        with at.opening(block := at.once((first, "with"), Block())):
            _attempt(at, block, lambda: _with(at, node, items[1:]))
            at.state = at.state.join(block.left)
    exiting = at.state
    for block in (*(each for each, before in exits.items() if each.exits > before), *at.trying):
        exiting = exiting.join(block.left)
    clients.leave(at, place, manager, exiting)


def _is_transparent(root: Root) -> bool:
    return root.kind in _TRANSPARENT or root.detail == "stream"


def _import(at: Reading, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        dotted = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
        if isinstance(node, ast.Import) and not alias.asname:
            dotted = dotted.partition(".")[0]
        if dotted in sys.modules:
            value = heap.live_value(at, node, sys.modules[dotted])
        elif at.live.own.unloaded(dotted):
            value = calls.unread(at, node, NOTHING, f"imports {dotted} as it runs")
        else:
            is_quiet = library.among(dotted, library.HARMLESS)
            value = value_of(at.make(alias, Kind.HARMLESS if is_quiet else Kind.UNKNOWN))
        if isinstance(node, ast.ImportFrom):
            value = heap.load(at, node, value, f".{alias.name}")
        names.bind(at, node, source.binds(alias) or "", value)
