"""The app's own functions, each of which is read in the place of its call."""

import ast
from itertools import pairwise
from typing import NamedTuple

from provenance_plugin.analysis import peek, source
from provenance_plugin.analysis.flow import (
    calls,
    expressions,
    heap,
    names,
    statements,
)
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.reading import Frame, Reading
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

_MOST_DEPTH = 12


class Closure(NamedTuple):
    node: source.FunctionNode
    frame: Frame
    comprehensions: tuple[ast.AST, ...]


def define(at: Reading, node: source.FunctionNode) -> Value:
    within = tuple(each for each, _ in at.frame.comprehensions)
    root = at.make(node, Kind.FUNCTION, Closure(node, at.frame, within))
    defaults = [*node.args.defaults, *node.args.kw_defaults]
    heap.put(at, root, (ANY_DEPTH,), joined(expressions.evaluate(at, each) for each in defaults))
    return value_of(root)


def inline(at: Reading, node: ast.AST, root: Root, given: Arguments) -> Value:
    every = given.every() | value_of(root)
    frame = frame_of(at, root, node)
    if frame is None:
        return calls.unread(at, node, every, "calls a function whose source cannot be read")
    function = frame.scope.function
    name = getattr(function, "name", "a lambda")
    if frame.scope.is_generator:
        reason = f"calls {name}, a generator, which may run at any time"
        return calls.unread(at, node, every, reason, for_good=not at.is_in_step)
    if function is at.frames[0].scope.function:
        at.is_recursive = True
    if isinstance(function, ast.AsyncFunctionDef) and not given.is_awaited:
        return calls.unread(at, node, every, f"calls {name} and does not await it at once")
    if len(at.frames) > _MOST_DEPTH or any(f.scope is frame.scope for f in at.frames):
        return calls.unread(at, node, every, f"calls {name} within itself, or too deep")
    return run(at, frame, root, given)


def frame_of(at: Reading, root: Root, node: ast.AST | None) -> Frame | None:
    """With no node, it is where the reading starts."""
    caller, world = at.access(node) if node else None, at.live.world
    if root.is_live:
        if (function := at.live.definition(root.thing)) is None:
            return None
        file, cells = root.thing.__code__.co_filename, peek.closure(root.thing)
        owner = _class_name(root.thing.__code__.co_qualname)
        frame = Frame(
            world.scope(function), file, root.thing.__globals__, cells, None, caller, owner
        )
    else:
        function, parent, within = root.detail
        if tuple(each for each, _ in parent.comprehensions) != within:
            return None
        frame = Frame(
            world.scope(function), parent.file, parent.names, {}, parent, caller, parent.class_name
        )
    known: Frame = at.once((node, root.newer or root), frame)
    return known


def _class_name(qualified: str) -> str:
    parts = qualified.split(".")
    classes = [part for part, after in pairwise(parts) if "<locals>" not in (part, after)]
    return classes[-1] if classes else ""


def run(at: Reading, frame: Frame, root: Root, given: Arguments) -> Value:
    bound = _parameters(at, frame, root, given)
    at.frames.append(frame)
    frame.body.left, frame.body.value = None, NOTHING
    with at.opening(frame.body):
        for name, value in bound.items():
            names.bind(at, frame.scope.function, name, value)
        statements.run(at, frame.scope.body)
        # Falling off the end gives None, for the same reasons that no `return` was taken.
        result = frame.body.value.tainted(at.state.guards.get(frame.body, 0))
        at.state = at.state.join(frame.body.left)
    at.frames.pop()
    for name in frame.scope.locals - frame.scope.captured:
        at.state.names.pop((frame, name), None)
    return result


def _parameters(at: Reading, frame: Frame, root: Root, given: Arguments) -> dict[str, Value]:
    node = frame.scope.function
    spec, spread = node.args, given.spread or NOTHING
    by_position = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    named = [each.arg for each in (*spec.args, *spec.kwonlyargs)]
    bound = dict(zip(by_position, given.positional, strict=False))
    bound |= {name: value for name, value in given.keywords.items() if name in named}
    at.frames.append(frame)
    for name in (*by_position, *named):
        if name not in bound:
            bound[name] = spread | _default(at, node, root, by_position, name)
    extra = given.positional[len(by_position) :]
    others = [value for name, value in given.keywords.items() if name not in named]
    for parameter, values in ((spec.vararg, extra), (spec.kwarg, others)):
        if parameter:
            held = [(ANY_FIELD, joined([*values, spread]))]
            bound[parameter.arg] = heap.with_fields(at, parameter, Kind.CONTAINER, held)
    at.frames.pop()
    return bound


def _default(at: Reading, node: ast.AST, root: Root, by_position: list[str], name: str) -> Value:
    if not root.is_live:
        return at.state.heap.get(root, {}).get((ANY_DEPTH,), NOTHING)
    defaults = dict(zip(by_position[::-1], (root.thing.__defaults__ or ())[::-1], strict=False))
    return heap.live_value(at, node, (defaults | (root.thing.__kwdefaults__ or {})).get(name))
