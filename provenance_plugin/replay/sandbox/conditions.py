"""For `whynot`: notes each condition that the app's own code tests in a step, with its values.

Just before a line runs, the parts of its condition that change nothing are evaluated apart.
"""

import ast
import linecache
import math
import reprlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from types import FrameType, ModuleType
from typing import Any

from provenance_plugin.replay.sandbox.nondeterminism import is_own

UNKNOWN = object()
_MOST_TESTS = 10_000
_HARMLESS = {
    *("abs", "all", "any", "bool", "float", "int", "isinstance", "len", "max", "min", "round"),
    *("str", "sum", "count", "current", "endswith", "get", "lower", "now", "startswith", "strip"),
    *("total_seconds", "upper", "value"),
}
_CHANGING = (ast.Await, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Lambda)

Node = ast.If | ast.Assign | ast.Return | ast.Lambda


@dataclass
class Test:
    """One evaluation of an `if`, or of a truth that is assigned or returned."""

    node: Node
    frame: FrameType
    scope: dict[str, Any]
    truths: dict[ast.expr, bool | None]  # of the condition's parts. None where it is not known
    values: dict[ast.expr, dict[str, Any]]
    held: bool = False
    within: list["Test"] = field(default_factory=list)  # in the functions that it called

    @property
    def condition(self) -> ast.expr:
        return _condition(self.node)


@contextmanager
def noting(own_packages: set[str]) -> Iterator[list[Test]]:
    """The list gets the tests in the order in which they began."""
    tests: list[Test] = []
    running: dict[FrameType, Test] = {}

    def in_frame(frame: FrameType, event: str, returned: Any) -> Callable[..., Any]:
        line, test = frame.f_lineno, running.get(frame)
        if test and event == "return" and isinstance(test.node, ast.Return | ast.Lambda):
            test.held = returned is True or (returned is not None and _truth(returned) is True)
            del running[frame]
        elif event == "line" and not (test and test.node.lineno <= line <= _end(test.condition)):
            if test and isinstance(test.node, ast.If):
                body = test.node.body
                test.held |= body[0].lineno <= line <= _end(body[-1])
            running.pop(frame, None)
            is_lambda = frame.f_code.co_name == "<lambda>"
            node = _nodes(frame.f_code.co_filename).get((line, is_lambda))
            if node and len(tests) < _MOST_TESTS:
                tests.append(test := _begin(node, frame))
                for outer in running.values():
                    outer.within.append(test)
                running[frame] = test
        return in_frame

    sys.settrace(lambda frame, *_: in_frame if is_own(frame, own_packages) else None)
    try:
        yield tests
    finally:
        sys.settrace(None)


def evaluated(node: ast.expr, scope: dict[str, Any]) -> Any:
    """UNKNOWN if that could change something, or raises."""
    for part in ast.walk(node):
        called = isinstance(part, ast.Call) and getattr(
            part.func, "id", getattr(part.func, "attr", "?")
        )
        if isinstance(part, _CHANGING) or (called and called not in _HARMLESS):
            return UNKNOWN
    try:
        return eval(compile(ast.Expression(node), "<whynot>", "eval"), scope)
    except Exception:
        return UNKNOWN


@cache
def tree_of(file: str) -> ast.Module:
    with suppress(SyntaxError, ValueError):
        return ast.parse("".join(linecache.getlines(file)))
    return ast.Module([], [])


def _begin(node: Node, frame: FrameType) -> Test:
    scope, condition = frame.f_globals | dict(frame.f_locals), _condition(node)
    atoms = list(_atoms(condition))
    truths = {atom: _truth(evaluated(atom, scope)) for atom in atoms}
    values = {atom: dict(_operands(atom, scope)) for atom in atoms}
    # An `if` on one line, or an assignment, does not show its outcome by what runs next.
    is_unseen = not isinstance(node, ast.If) or node.body[0].lineno <= _end(condition)
    held = is_unseen and _truth(evaluated(condition, scope)) is True
    return Test(node, frame, scope, truths, values, held)


def _truth(value: Any) -> bool | None:
    try:
        return None if value is UNKNOWN else bool(value)
    except Exception:
        return None


def _atoms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp):
        yield from (atom for value in node.values for atom in _atoms(value))
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from _atoms(node.operand)
    else:
        yield node


def _operands(node: ast.AST, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The largest parts that name a value, as `amount` and `mean` do in `amount > 8 * mean`."""
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
        value = evaluated(node, scope)
        if value is not UNKNOWN:
            if not (callable(value) or isinstance(value, ModuleType)):
                yield ast.unparse(node), _as_json(value)
            return
    for part in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from _operands(part, scope)


def _as_json(value: Any, depth: int = 2) -> Any:
    if type(value) in (bool, type(None)) or (type(value) in (int, float) and math.isfinite(value)):
        return value
    if type(value) is str:
        return value[:200]
    if depth and type(value) in (list, tuple) and len(value) <= 20:
        return [_as_json(item, depth - 1) for item in value]
    short = reprlib.Repr()
    short.maxother = 200
    return short.repr(value)


@cache
def _nodes(file: str) -> dict[tuple[int, bool], Node]:
    """By each line of a condition, and whether it is a lambda's."""
    found: dict[tuple[int, bool], Node] = {}
    for node in ast.walk(tree_of(file)):
        is_truth = isinstance(node, ast.Assign | ast.Return) and isinstance(
            node.value, ast.Compare | ast.BoolOp | ast.UnaryOp
        )
        if isinstance(node, Node) and (is_truth or isinstance(node, ast.If | ast.Lambda)):
            for line in range(node.lineno, _end(_condition(node)) + 1):
                found.setdefault((line, isinstance(node, ast.Lambda)), node)
    return found


def _condition(node: Node) -> ast.expr:
    found = (
        node.test
        if isinstance(node, ast.If)
        else node.body
        if isinstance(node, ast.Lambda)
        else node.value
    )
    assert found is not None
    return found


def _end(node: ast.expr | ast.stmt) -> int:
    return node.end_lineno or node.lineno
