"""Looks names up, and binds them."""

import ast
import builtins
from collections.abc import Hashable

from provenance_plugin.analysis import peek
from provenance_plugin.analysis.flow import heap
from provenance_plugin.analysis.flow.reading import Frame, Reading
from provenance_plugin.analysis.flow.values import ANY_DEPTH, UNBOUND, Value, has, value_of
from provenance_plugin.analysis.kinds import Kind


def _owner(at: Reading, name: str) -> tuple[Frame, Hashable | None]:
    """The frame that has the name, and its key. With no key it is that frame's cell or global."""
    frame = at.frame
    while True:
        for node, bound in reversed(frame.comprehensions):
            if name in bound:
                return frame, (frame, node, name)
        if name in frame.scope.locals:
            return frame, (frame, name)
        if frame.parent is None or name in frame.scope.globals:
            return frame, None
        frame = frame.parent


def load(at: Reading, node: ast.AST, name: str) -> Value:
    frame, key = _owner(at, name)
    name = at.frame.mangled(name)
    if key is not None:
        value = at.state.names.get(key, Value(UNBOUND))
        if has(value.taint, UNBOUND):
            at.may_raise(value.taint & ~UNBOUND)
        return Value(value.taint & ~UNBOUND, value.places)
    if name in frame.cells and name not in frame.scope.globals:
        value = heap.live_value(at, node, peek.contents(frame.cells[name]))
        is_rebound = at.live.is_rebound(frame.file, frame.names, name)
        return value | heap.shared(at, node) if is_rebound else value
    if name in frame.names or name not in vars(builtins) or at.live.is_changed(frame.names, name):
        return heap.named(at, node, frame.names, name)
    return heap.live_value(at, node, vars(builtins)[name])


def bind(at: Reading, node: ast.AST, name: str, value: Value) -> None:
    frame, key = _owner(at, name)
    if key is None:
        is_cell = name in frame.cells and name not in frame.scope.globals
        bind_global(at, node, {} if is_cell else frame.names, at.frame.mangled(name), value)
        return
    value = value.tainted(at.control)
    # A closure from an earlier call of the function may still see the earlier value.
    if frame.caller is not None and name in frame.scope.captured and key in at.state.names:
        value |= at.state.names[key]
    at.state.names[key] = value


def bind_global(at: Reading, node: ast.AST, names: object, name: str, value: Value) -> None:
    if (key := (id(names), name)) in at.private:
        at.state.names[key] = value.tainted(at.control)
    elif client := at.live.client_in(names, name):
        heap.store(at, node, value_of(client), ANY_DEPTH, Value(heap.taint_of(at, node, value)))
    else:
        share(at, node, value)
        heap.store(at, node, value_of(at.shared), ANY_DEPTH, value)


def share(at: Reading, node: ast.AST, value: Value) -> None:
    """Other steps may get at the value from now on."""
    roots = heap.whole(at, node, value).roots
    if any(root.kind is Kind.FUNCTION and not root.is_live for root in roots):
        at.give_up(node, "keeps a nested function, which may be called at any time", for_good=True)
