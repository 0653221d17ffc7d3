"""For `whynot`: picks, from the conditions that a step tested, those that kept it from sending."""

import ast
import inspect
from collections.abc import Collection, Iterator, Sequence
from types import CodeType
from typing import Any

from faust.types import TopicT

from provenance_plugin.formats.source_files import file_of
from provenance_plugin.replay.protocol import Condition
from provenance_plugin.replay.sandbox.conditions import Test, evaluated, tree_of

_SENDS = ("send", "send_soon", "forward", "cast", "ask", "put")
_EXITS = (ast.Continue, ast.Break, ast.Return, ast.Raise)
_DEPTH = 3
_MOST = 10


class Decider:
    """`topics` are those to which a send would have been a step on the way."""

    def __init__(self, tests: Sequence[Test], topics: Collection[str]) -> None:
        self._tests, self._topics = tests, topics

    def conditions(self) -> list[Condition]:
        """The one that decided is first. Those that follow could each have decided otherwise."""
        latest = self._tests[::-1]
        guards = (test for test in latest if self._skipped_a_send(test))
        filters = (test for test in latest if isinstance(test.node, ast.Lambda) and not test.held)
        exits = (test for test in latest if _left_early(test))
        guard = next(guards, None) or next(filters, None) or next(exits, None)
        found = self._explained(guard, _DEPTH) if guard else ()
        return list({condition[:4]: condition for condition in found}.values())[:_MOST]

    def _skipped_a_send(self, test: Test) -> bool:
        if not isinstance(node := test.node, ast.If):
            return False
        skipped: list[ast.AST] = [*(node.orelse if test.held else node.body)]
        if _left_early(test):
            function = _function_of(test.frame.f_code)
            statements = (part for part in ast.walk(function or node) if isinstance(part, ast.stmt))
            skipped += (part for part in statements if part.lineno > (node.end_lineno or 0))
        return any(self._sends(part, test.scope, _DEPTH) for part in skipped)

    def _sends(self, code: ast.AST, scope: dict[str, Any], depth: int) -> bool:
        for node in ast.walk(code):
            if isinstance(node, ast.Yield):
                return True
            if not isinstance(node, ast.Call):
                continue
            if isinstance(node.func, ast.Attribute) and node.func.attr in _SENDS:
                to = evaluated(node.func.value, scope)
                if not isinstance(to, TopicT) or any(name in self._topics for name in to.topics):
                    return True
            elif depth and inspect.isroutine(called := evaluated(node.func, scope)):
                function = _function_of(called.__code__) if hasattr(called, "__code__") else None
                if function and self._sends(
                    function, getattr(called, "__globals__", {}), depth - 1
                ):
                    return True
        return False

    def _explained(self, test: Test, depth: int) -> Iterator[Condition]:
        """A bare name or call, as in `if reasons`, says less than what lies behind it."""
        for atom, held in _decisive(test, test.condition, held=test.held):
            file = file_of(test.frame)
            own = Condition(file, atom.lineno, ast.unparse(atom), held, test.values[atom])
            behind = self._behind(test, atom) if depth else []
            inner = [each for other in behind for each in self._explained(other, depth - 1)]
            yield from [own, *inner] if isinstance(atom, ast.Compare) else [*inner, own]

    def _behind(self, test: Test, atom: ast.expr) -> list[Test]:
        """What a function that it calls decided last, and what left its names as they were."""
        names = {node.id for node in ast.walk(atom) if isinstance(node, ast.Name)}
        earlier = self._tests[: next(at for at, each in enumerate(self._tests) if each is test)]
        own = [each for each in earlier if each.frame is test.frame and _settles(each) & names]
        return own + (test.within[-1:] if test.truths[atom] is None else [])


def _decisive(test: Test, node: ast.expr, *, held: bool) -> list[tuple[ast.expr, bool]]:
    """The parts of a condition that gave it its outcome, each with its own."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return _decisive(test, node.operand, held=not held)
    if not isinstance(node, ast.BoolOp):
        return [(node, held)]
    parts = [_decisive(test, value, held=held) for value in node.values]
    if isinstance(node.op, ast.And) == held:
        return [atom for part in parts for atom in part]
    sure = (part for part in parts if all(test.truths[atom] is own for atom, own in part))
    possible = (
        part for part in parts if all(test.truths[atom] is not (not own) for atom, own in part)
    )
    return next(sure, None) or next(possible, [])


def _left_early(test: Test) -> bool:
    if not isinstance(test.node, ast.If):
        return False
    taken = test.node.body if test.held else test.node.orelse
    return bool(taken) and isinstance(taken[-1], _EXITS)


def _settles(test: Test) -> set[str]:
    """The names that it assigns, or that either of its branches may change."""
    changed = set()
    parts = [*test.node.body, *test.node.orelse] if isinstance(test.node, ast.If) else [test.node]
    for node in (node for part in parts for node in ast.walk(part)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            changed.add(node.id)
        elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            changed.add(getattr(node.value, "id", ""))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            changed.add(getattr(getattr(node.value.func, "value", None), "id", ""))
    return changed


def _function_of(code: CodeType) -> ast.AST | None:
    for node in ast.walk(tree_of(code.co_filename)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            line = min(part.lineno for part in (node, *node.decorator_list))
            if (node.name, line) == (code.co_name, code.co_firstlineno):
                return node
    return None
