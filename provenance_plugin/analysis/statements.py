"""Reads a function's statements: assignments, loops over streams, imports and the rest."""

import ast
import importlib.util
import logging
import sys
from contextlib import suppress
from functools import partial

from provenance_plugin.analysis import (
    attributes,
    calls,
    client_types,
    expressions,
    framework,
    liveness,
    objects,
    peek,
    sinks,
    slots,
    source,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    Arguments,
    Made,
    Refs,
    Spot,
)
from provenance_plugin.faust_private import inventory

_NAMED_EARLY = (Kind.OPAQUE, Kind.CLIENT)


def run(at: Cursor, body: list[ast.stmt]) -> None:
    for node in body:
        _statement(at.on(node), node)


def _statement(at: Cursor, node: ast.stmt) -> None:
    match node:
        case ast.Expr():
            expressions.evaluate(at, node.value)
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)) if len(
            targets
        ) == len(values) and not any(isinstance(n, ast.Starred) for n in (*targets, *values)):
            for target, value in zip(targets, values, strict=True):
                assign(at, target, expressions.evaluate(at, value))
        case ast.Assign():
            refs = slots.assigned(at, node, expressions.evaluate(at, node.value))
            for target in node.targets:
                assign(at, target, refs)
        case ast.AnnAssign():
            if node.value:
                refs = slots.assigned(at, node, expressions.evaluate(at, node.value))
                assign(at, node.target, refs)
        case ast.AugAssign():
            old, given = expressions.use(at, node.target), expressions.use(at, node.value)
            # Arithmetic with a literal is on a number, if the other side came from a table.
            is_number = isinstance(node.value, ast.Constant)
            changed = [r for r in old if not (is_number and objects.whole(r).kind is Kind.STORED)]
            objects.change(at, changed, [r for r in objects.items(at, given) if r not in given])
            assign(at, node.target, expressions.combine(at, old + given))
        case ast.Delete():
            for target in node.targets:
                assign(at, target, [])
        case ast.Return():
            at.world.hold(at.frame.locals, calls.RESULT, expressions.evaluate(at, node.value))
        case ast.If() | ast.While():
            expressions.test(at, node.test)
            run(at, node.body + node.orelse)
        case ast.For() | ast.AsyncFor():
            _loop(at, node)
        case ast.With() | ast.AsyncWith():
            for item in node.items:
                _enter(at.on(item.context_expr), item)
            _attempt(at, node)
        case ast.Try() | ast.TryStar():
            _attempt(at, node)
            for handler in node.handlers:
                expressions.evaluate(at, handler.type)
                if handler.name:
                    bind(at, handler.name, [at.on(handler).make(Kind.DATA)])
                run(at, handler.body)
            run(at, node.orelse + node.finalbody)
        case ast.Match():
            _match(at, node)
        case ast.Raise() | ast.Assert():
            expressions.use(at, *(n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)))
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            refs = [expressions.define(at, node)]
            for decorator in reversed(node.decorator_list):
                decorators = expressions.evaluate(at, decorator)
                refs = calls.call(at.on(decorator), decorators, Arguments([refs]))
            bind(at, node.name, refs)
        case ast.Import() | ast.ImportFrom():
            _import(at, node)
        case ast.Pass() | ast.Break() | ast.Continue() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            at.gap("the analysis does not follow this statement inside a function")


def _attempt(at: Cursor, node: ast.Try | ast.TryStar | ast.With | ast.AsyncWith) -> None:
    decides = sinks.decides(node)
    at.found.catching += decides
    run(at, node.body)
    at.found.catching -= decides


def _christen(refs: Refs, name: str, at: Cursor) -> None:
    """Something new is known by the first name that it is given."""
    for ref in refs:
        if ref.born and not ref.name:
            ref.name = name
        elif ref.kind in _NAMED_EARLY and ref.born and ref.spot == at.spot and ref.name != name:
            old, ref.name = at.note(ref.name, "").id, name
            for findings, note in ((at.found.opaque, at.gap), (at.found.sinks, at.sink)):
                if noted := findings.pop(old, None):
                    note(noted.reason, name)


def bind(at: Cursor, name: str, refs: Refs) -> None:
    _christen(refs, name, at)
    scope, is_own = expressions.holder(at, name)
    if is_own:
        at.world.hold(scope, name, refs)
        if not isinstance(refs, Made):
            at.found.data_cells.add((scope, name))
    else:
        at.write(scope, name, refs)


def assign(at: Cursor, target: ast.expr, refs: Refs) -> None:
    at = at.on(target)
    match target:
        case ast.Name():
            bind(at, target.id, refs)
        case ast.Attribute():
            _christen(refs, at.text(), at)
            owners = expressions.evaluate(at, target.value)
            attributes.set_attribute(at, owners, expressions.mangled(at, target.attr), refs)
        case ast.Subscript():
            owners, index = (
                expressions.evaluate(at, target.value),
                expressions.use(at, target.slice),
            )
            name = "__delitem__" if isinstance(target.ctx, ast.Del) else "__setitem__"
            attributes.special_method(at, owners, name, Arguments([index, refs]))
            objects.change(at, owners, refs)
        case ast.Starred():
            assign(at, target.value, [at.make(Kind.CONTAINER, refs)])
        case ast.Tuple() | ast.List():
            # A pair from `topics.items()` stands beside its topic, which cannot be unpacked.
            pairs = [ref for ref in refs if ref.kind not in (Kind.CHANNEL, Kind.AGENT)]
            parts = objects.iterate(at, pairs)
            for element in target.elts:
                assign(at, element, parts)


def _loop(at: Cursor, node: ast.For | ast.AsyncFor) -> None:
    refs = expressions.evaluate(at, node.iter)
    inside, streams = at, []
    if isinstance(node, ast.AsyncFor):
        iterators = refs + attributes.special_method(at, refs, "__aiter__")
        streams = [ref for ref in iterators if ref.kind is Kind.STREAM]
        if streams:
            inside = at.in_step()
            _stream_loop(at, node, streams)
    # Advancing the loop's own iterator is not state: it is the stream.
    values = objects.iterate(at, [ref for ref in refs if ref not in streams])
    values += objects.iterate(inside, streams)
    values += [ref for stream in streams for ref in at.world.held(stream, "[]")]
    assign(inside, node.target, values)
    run(inside, node.body)
    run(at, node.orelse)


def _stream_loop(at: Cursor, node: ast.AsyncFor, streams: Refs) -> None:
    world, scope = at.world, at.frame.scope
    assert scope is not None
    at.found.has_loop = True
    if at.context.steps:
        at.carry("stream", "its loop runs inside another stream's loop")
    if scope.is_generator:
        world.hold(at.frame.locals, calls.RESULT, streams)
    for stream in streams:
        if stream.is_live:
            given = inventory.stream_processors(stream.value)
            framework.process(at, stream, [world.part(stream, p, ".processor") for p in given])
    if ("carried", node) not in world.memo:
        world.memo["carried", node] = liveness.carried(scope, node, partial(_is_log, at))
    for name in world.memo["carried", node]:
        mentions = (n for n in source.in_scope(scope.body) if isinstance(n, ast.Name))
        line = min((n.lineno for n in mentions if n.id == name), default=node.lineno)
        noted = at.note(name, "carried from one event to the next", Spot(at.frame.file, line))
        at.found.carried.append((noted, (at.frame.locals, name)))


def _is_log(at: Cursor, node: ast.stmt) -> bool:
    """A call of `print`, or of a logger that a global names."""
    match node:
        case ast.Expr(
            value=ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id=name)))
        ):
            scope = expressions.holder(at, name)[0]
            thing = scope.value.get(name, print) if scope.kind is Kind.MODULE else None
            is_logger = thing is print or thing is logging or peek.is_a(thing, logging.Logger)
            return is_logger and sinks.is_logging(node)
    return False


def _enter(at: Cursor, item: ast.withitem) -> None:
    managers = expressions.evaluate(at, item.context_expr)
    generators = [ref for ref in managers if ref.kind in (Kind.ITERATOR, Kind.DATA)]
    values = managers + objects.items(at, generators)
    for name in ("__enter__", "__aenter__", "__exit__", "__aexit__"):
        values += attributes.special_method(at, managers, name)
    if item.optional_vars:
        assign(at, item.optional_vars, values)


def _match(at: Cursor, node: ast.Match) -> None:
    parts = expressions.use(at, node.subject)
    for case in node.cases:
        for pattern in ast.walk(case.pattern):
            if isinstance(pattern, ast.MatchValue):
                expressions.use(at, pattern.value)
            elif isinstance(pattern, ast.MatchSequence | ast.MatchMapping | ast.MatchClass):
                instances = [ref for ref in parts if ref.kind is Kind.INSTANCE]
                inner = objects.items(at, parts) + attributes.any_attribute(at, instances)
                parts = list(dict.fromkeys(parts + inner))
        for name in sorted(source.bound([case.pattern])):
            bind(at, name, parts)
        expressions.test(at, case.guard)
        run(at, case.body)


def _import(at: Cursor, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            top = alias.name.partition(".")[0]
            module = _module(at, alias.name)
            bind(at, alias.asname or top, module if alias.asname else _module(at, top))
            continue
        package = at.frame.module.value.get("__package__")
        name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        found = attributes.attribute(at, _module(at, name), alias.name)
        bind(at, alias.asname or alias.name, found or _module(at, f"{name}.{alias.name}"))


def _module(at: Cursor, name: str) -> Refs:
    if client_types.is_client_package(name) and not at.world.own.unloaded(name):
        with suppress(Exception):  # the app is about to import it anyway
            importlib.import_module(name)
    if sys.modules.get(name) is not None:
        return [at.world.live(sys.modules[name], name, name)]
    if at.world.own.unloaded(name):
        at.gap("is imported only after the app starts, so it cannot be read", name)
        return []
    return [calls.named(at.world, name)]
