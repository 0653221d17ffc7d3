"""Gives the refs that an expression may yield, and notes what it reads on the way."""

import ast
import builtins
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from provenance_plugin.analysis import attributes, calls, objects, peek, slots, source, statements
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import MUTABLE, Kind
from provenance_plugin.analysis.refs import (
    ITEMS,
    Argument,
    Arguments,
    CallFrame,
    Ref,
    Refs,
    unique,
)


def evaluate(at: Cursor, node: ast.expr | None) -> Refs:
    if node is None:
        return []
    at.world.spend()
    at = at.on(node)
    found = unique(_evaluate(at, node))
    for ref in found:
        if ref.kind in (Kind.OPAQUE, Kind.CLIENT) and not ref.name:
            ref.name = at.text()
    return objects.notice(at, found, is_value=True)


def use(at: Cursor, *nodes: ast.expr | None) -> Refs:
    """Evaluates expressions whose whole value matters."""
    return [ref for n in nodes if n for ref in objects.consume(at.on(n), evaluate(at, n))]


def _evaluate(at: Cursor, node: ast.expr) -> Refs:
    match node:
        case ast.Constant(value=str(text)):
            return [at.world.live(text, "text", "text")]
        case ast.Constant():
            return []
        case ast.Name():
            return load(at, node.id)
        case ast.Attribute():
            return attributes.attribute(at, evaluate(at, node.value), mangled(at, node.attr))
        case ast.Subscript():
            return _subscript(at, node)
        case ast.Call():
            return _call(at, node)
        case ast.Await():
            awaited = evaluate(at, node.value)
            futures = [ref for ref in awaited if ref.cls and _is_future(ref.cls)]
            attributes.special_method(at, awaited, "__await__")
            return awaited + objects.items(at, futures)
        case ast.Starred():
            return objects.iterate(at, evaluate(at, node.value))
        case ast.NamedExpr():
            values = evaluate(at, node.value)
            statements.assign(at, node.target, values)
            return values
        case ast.IfExp():
            test(at, node.test)
            return evaluate(at, node.body) + evaluate(at, node.orelse)
        case ast.BoolOp():
            return [ref for value in node.values for ref in test(at, value)]
        case ast.UnaryOp(op=ast.Not()):
            test(at, node.operand)
            return []
        case ast.UnaryOp():
            return combine(at, use(at, node.operand))
        case ast.BinOp():
            return combine(at, use(at, node.left, node.right))
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            slots.tested(at, evaluate(at, node.left) + evaluate(at, node.comparators[0]))
            return []
        case ast.Compare():
            refs = use(at, node.left, *node.comparators)
            holders = [ref for ref in refs if ref.kind is Kind.CONTAINER]
            slots.tested(at, refs + [x for ref in holders for x in at.world.held(ref, ITEMS)])
            return []
        case ast.JoinedStr() | ast.FormattedValue() | ast.Slice():
            use(at, *(n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)))
            return []
        case ast.List() | ast.Set() | ast.Tuple():
            kind = Kind.FROZEN if isinstance(node, ast.Tuple) else Kind.CONTAINER
            return [at.make(kind, [ref for item in node.elts for ref in evaluate(at, item)])]
        case ast.Dict():
            held = []
            for key, value in zip(node.keys, node.values, strict=True):
                values = evaluate(at, value)
                held += use(at, key) + values if key else objects.items(at, values)
            return [at.make(Kind.CONTAINER, [r for r in held if r.kind is not Kind.CONSTANT])]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _comprehension(at, node)
        case ast.Lambda():
            return [define(at, node)]
        case ast.Yield() | ast.YieldFrom():
            values = evaluate(at, node.value)
            values = values if isinstance(node, ast.Yield) else objects.iterate(at, values)
            at.world.hold(at.frame.locals, calls.YIELDED, values)
            return [at.make(Kind.DATA)]
        case _ if type(node).__name__ in ("TemplateStr", "Interpolation"):  # new in Python 3.14
            parts = (n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr))
            return [at.make(Kind.DATA, use(at, *parts))]
    at.gap("the analysis does not know this syntax")
    return []


def _is_future(cls: type) -> bool:
    return peek.class_module(cls).lstrip("_").startswith("asyncio")


def test(at: Cursor, node: ast.expr | None) -> Refs:
    """Evaluates an expression for its truth."""
    refs = evaluate(at, node)
    slots.tested(at.on(node) if node else at, refs)
    objects.consume(at, [ref for ref in refs if objects.whole(ref).kind is Kind.TABLE])
    for name in ("__bool__", "__len__"):
        attributes.special_method(at, refs, name)
    return refs


def combine(at: Cursor, operands: Refs) -> Refs:
    """The result of an operator: a new thing, which may hold the operands' items."""
    streams = [ref for ref in operands if ref.kind is Kind.STREAM]
    if streams:
        at.unlist()  # a combined stream has lost its channel's name
    holders = [ref for ref in operands if objects.whole(ref).kind in (*MUTABLE, Kind.FROZEN)]
    for ref in holders:
        at.world.add_data_class(ref.cls)
    parts = [ref for ref in objects.items(at, holders) if ref not in map(objects.whole, holders)]
    return streams + ([at.make(Kind.DATA, parts)] if holders else [])


def mangled(at: Cursor, name: str) -> str:
    is_private = name.startswith("__") and not name.endswith("__") and at.frame.class_name
    return f"_{at.frame.class_name}{name}" if is_private else name


def holder(at: Cursor, name: str) -> tuple[Ref, bool]:
    """The scope, closure cell or module that holds a name, and whether it is this call's own."""
    frame, is_own = at.frame, True
    while not (frame.scope and name in frame.scope.globals):
        if name in frame.names:
            return frame.locals, is_own
        if frame.parent is None:
            function = frame.function
            if function and (cell := peek.closure(function.value).get(name)) is not None:
                made = Ref(Kind.SCOPE, function.key, "", frame.locals.spot, cell)
                return at.world.memo.setdefault(("cell", id(cell)), made), False
            break
        frame, is_own = frame.parent, is_own and frame.scope is None
    return frame.module, False


def load(at: Cursor, name: str) -> Refs:
    world = at.world
    scope, is_own = holder(at, name)
    if scope.kind is Kind.MODULE:
        found = attributes.global_value(at, scope, name)
        if name not in scope.value and name in vars(builtins):
            found.append(world.live(vars(builtins)[name], f"builtins.{name}", name))
        return found
    if not is_own:
        at.read(scope, name)
    found = world.held(scope, name)
    if scope.is_live and (value := peek.contents(scope.value)) is not peek.MISSING:
        ref = world.live(value, f"{scope.key}.{name}", name, scope.spot)
        at.found.constants[scope, name] = ref
        found.append(ref)
    return found


def _subscript(at: Cursor, node: ast.Subscript) -> Refs:
    refs, index = evaluate(at, node.value), use(at, node.slice)
    if isinstance(node.slice, ast.Slice):
        found = objects.subscript(at, refs, index, slice(None))
        return [at.make(Kind.DATA, found), *(ref for ref in found if ref in refs)]
    key = node.slice.value if isinstance(node.slice, ast.Constant) else peek.MISSING
    return objects.subscript(at, refs, index, key)


def _call(at: Cursor, node: ast.Call) -> Refs:
    if isinstance(node.func, ast.Attribute):
        with _blindly(at, node):
            receivers = evaluate(at, node.func.value) or [at.world.live("", "text", "text")]
            callees = attributes.attribute(at.on(node.func), receivers, mangled(at, node.func.attr))
        objects.notice(at.on(node.func), callees, is_value=True)
    else:
        callees = evaluate(at, node.func)
    arguments, is_spread = Arguments(), False
    for argument in node.args:
        is_spread |= isinstance(argument, ast.Starred)
        if is_spread:
            arguments.spread += evaluate(at, argument)
        else:
            arguments.positional.append(Argument(evaluate(at, argument), [at.on(argument)]))
    for keyword in node.keywords:
        values = evaluate(at, keyword.value)
        if keyword.arg:
            arguments.keywords[keyword.arg] = Argument(values, [at.on(keyword.value)])
        else:
            arguments.spread += objects.items(at, values)
    arguments.has_spread = is_spread or not all(keyword.arg for keyword in node.keywords)
    if not callees:
        at.unlist()
        objects.consume(at, arguments.every())
    with _blindly(at, node):
        return calls.call(at, callees, arguments)


@contextmanager
def _blindly(at: Cursor, node: ast.Call) -> Iterator[None]:
    """`waiting.append(item)` learns nothing of what a global list holds."""
    match node.func:
        case ast.Attribute(value=ast.Name(id=name), attr="append" | "add" | "extend"):
            scope = holder(at, name)[0]
            thing = scope.value.get(name) if scope.kind is Kind.MODULE else None
        case _:
            thing = None
    if type(thing) not in (list, set, deque):
        yield
        return
    count = len(at.found.reads)
    yield
    for cell in list(islice(reversed(at.found.reads), len(at.found.reads) - count)):
        if cell[0].value is thing:
            del at.found.reads[cell]


def _comprehension(at: Cursor, node: source.Comprehension) -> Refs:
    outer, key = at.frame, ("comprehension", at.frame, at.context, node)
    if key not in at.world.memo:
        names = source.bound(part.target for part in node.generators)
        scope = Ref(Kind.SCOPE, outer.locals.key, "", at.spot, born=at.context)
        at.world.memo[key] = CallFrame(
            scope, names, outer.module, outer.file, parent=outer, class_name=outer.class_name
        )
    inside = at._replace(frame=at.world.memo[key])
    streams = []
    for part in node.generators:
        refs = evaluate(at if part is node.generators[0] else inside, part.iter)
        streams += [ref for ref in refs if ref.kind is Kind.STREAM]
        if streams:
            inside = inside.in_step()
        statements.assign(inside, part.target, objects.iterate(inside, refs))
        for condition in part.ifs:
            test(inside, condition)
    results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    held = [ref for result in results for ref in evaluate(inside, result)]
    is_lazy = isinstance(node, ast.GeneratorExp)
    has_walrus = any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))
    if streams and (has_walrus or not is_lazy):
        at.carry("stream", "a comprehension gathers its events")
    return [at.make(Kind.ITERATOR if is_lazy else Kind.CONTAINER, held), *streams * is_lazy]


def define(at: Cursor, node: source.FunctionNode) -> Ref:
    spec = node.args
    ordered = reversed([*spec.posonlyargs, *spec.args])
    given = [
        *zip(ordered, reversed(spec.defaults), strict=False),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    return calls.define(at, node, {name: evaluate(at, default) for name, default in given})
