"""Finds the locals that carry a value out of one turn of a loop.

This is backward liveness on the syntax tree: a name is live where some path reads it before
assigning it. A loop carries the names that it assigns and that are live at its head or its exit.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from provenance_plugin.analysis import source

LiveNames = frozenset[str]
_IsLog = Callable[[ast.stmt], bool]
_NONE: LiveNames = frozenset()
_INERT_CALLS = ("len", "str", "repr", "round", "int")


@dataclass(frozen=True)
class _Exits:
    """What is live where each kind of jump lands."""

    broken: LiveNames = _NONE
    continued: LiveNames = _NONE
    raised: LiveNames = _NONE
    returned: LiveNames = _NONE


def carried(scope: source.Scope, loop: ast.AsyncFor, is_log: _IsLog) -> list[str]:
    """What only reaches a log is not carried."""
    liveness = _Liveness(loop, is_log)
    liveness.block(scope.body, _NONE, _Exits())
    inside = set(source.in_scope([loop]))
    # A function that is defined outside the loop can read its names at any time.
    captured = [
        _reads(node)
        for node in source.in_scope(scope.body)
        if isinstance(node, source.FunctionNode) and node not in inside
    ]
    assigned = source.bound([loop.target, *loop.body]) & scope.locals
    return sorted(assigned & liveness.found.union(*captured))


def _reads(node: ast.AST) -> LiveNames:
    if isinstance(node, ast.Name):
        return _NONE if isinstance(node.ctx, ast.Store) else frozenset([node.id])
    names = _NONE.union(*map(_reads, ast.iter_child_nodes(node)))
    if isinstance(node, source.FunctionNode):
        return (names - source.Scope(node).locals) | _reads(node.args)
    if isinstance(node, source.Comprehension):
        own = source.bound([node, *(part.target for part in node.generators)])
        return (names - own) | _reads(node.generators[0].iter)
    return names


def _before(node: ast.AST | None, live: LiveNames) -> LiveNames:
    """What is live before an expression, a target or a simple statement."""
    match node:
        case None:
            return live
        case ast.Name(ctx=ast.Store()):
            return live - {node.id}
        case ast.NamedExpr() | ast.AnnAssign():
            return _before(node.value, _before(node.target, live)) if node.value else live
        case ast.Assign():
            for target in reversed(node.targets):
                live = _before(target, live)
            return _before(node.value, live)
        case ast.AugAssign(target=ast.Name(id=name)):
            return _before(node.value, live) | {name}
        case ast.BoolOp():
            return _branch(node, live, live)
        case ast.IfExp():
            return _branch(node.test, _before(node.body, live), _before(node.orelse, live))
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.alias():
            return (live | _reads(node)) - source.bound([node])
    if isinstance(node, ast.Name | ast.Lambda | source.Comprehension):
        return live | _reads(node)
    for child in reversed(list(ast.iter_child_nodes(node))):
        live = _before(child, live)
    return live


def _branch(test: ast.expr, if_true: LiveNames, if_false: LiveNames) -> LiveNames:
    match test:
        case ast.Constant():
            return if_true if test.value else if_false
        case ast.UnaryOp(op=ast.Not()):
            return _branch(test.operand, if_false, if_true)
        case ast.BoolOp():
            both = isinstance(test.op, ast.And)
            live = if_true if both else if_false
            for value in reversed(test.values):
                live = _branch(value, live, if_false) if both else _branch(value, if_true, live)
            return live
    return _before(test, if_true | if_false)


def _only_logs(node: ast.stmt, is_log: _IsLog) -> bool:
    if isinstance(node, ast.If):
        return _is_inert(node.test) and all(_only_logs(n, is_log) for n in node.body + node.orelse)
    if not isinstance(node, ast.Expr) or not is_log(node):
        return False
    return all(map(_is_inert, ast.iter_child_nodes(node.value)))


def _is_inert(node: ast.AST) -> bool:
    return not any(
        isinstance(part, ast.Await | ast.NamedExpr | ast.Yield)
        or (isinstance(part, ast.Call) and getattr(part.func, "id", "") not in _INERT_CALLS)
        for part in ast.walk(node)
    )


class _Liveness:
    def __init__(self, loop: ast.AsyncFor, is_log: _IsLog) -> None:
        self._loop, self._is_log = loop, is_log
        self._heads: dict[ast.AST, LiveNames] = {}
        self.found = _NONE

    def block(self, statements: list[ast.stmt], live: LiveNames, exits: _Exits) -> LiveNames:
        for statement in reversed(statements):
            live = self._statement(statement, live, exits) | exits.raised
        return live

    def _statement(self, node: ast.stmt, live: LiveNames, exits: _Exits) -> LiveNames:
        if _only_logs(node, self._is_log):
            return live
        match node:
            case ast.AugAssign(target=ast.Name(id=name), value=ast.Constant()) if name not in live:
                return live  # a count that nothing else reads
            case ast.Break():
                return exits.broken
            case ast.Continue():
                return exits.continued
            case ast.Return():
                return _before(node, exits.returned)
            case ast.Raise():
                return _before(node, _NONE)
            case ast.If():
                arms = self.block(node.body, live, exits), self.block(node.orelse, live, exits)
                return _branch(node.test, *arms)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._repeat(node, live, exits)
            case ast.Try() | ast.TryStar():
                return self._attempt(node, live, exits)
            case ast.With() | ast.AsyncWith():
                if any("suppress" in ast.unparse(item) for item in node.items):
                    exits = replace(exits, raised=exits.raised | live)
                live = self.block(node.body, live, exits)
                for item in reversed(node.items):
                    live = _before(item, live)
                return live
            case ast.Match():
                unmatched = live
                for case in reversed(node.cases):
                    taken = self.block(case.body, live, exits)
                    taken = _before(case.guard, taken) - source.bound([case.pattern])
                    certain = isinstance(case.pattern, ast.MatchAs) and not case.pattern.pattern
                    rest = _NONE if certain and not case.guard else unmatched
                    unmatched = taken | _reads(case.pattern) | rest
                return _before(node.subject, unmatched)
        return _before(node, live)

    def _repeat(
        self, node: ast.For | ast.AsyncFor | ast.While, live: LiveNames, exits: _Exits
    ) -> LiveNames:
        ended = self.block(node.orelse, live, exits)
        head, previous = self._heads.get(node, _NONE), None
        while head != previous:
            previous = head
            turn = self.block(node.body, head, replace(exits, broken=live, continued=head))
            if isinstance(node, ast.While):
                head |= _branch(node.test, turn, ended)
            else:
                head |= _before(node.target, turn) | ended
        self._heads[node] = head  # starting from here keeps nested loops from taking 2**depth
        if node is self._loop:
            self.found |= head | live | exits.raised
        return head if isinstance(node, ast.While) else _before(node.iter, head)

    def _attempt(self, node: ast.Try | ast.TryStar, live: LiveNames, exits: _Exits) -> LiveNames:
        if node.finalbody:
            ways = (live, exits.broken, exits.continued, exits.raised, exits.returned)
            live, *jumps = (self.block(node.finalbody, way, exits) for way in ways)
            exits = _Exits(*jumps)
        caught = exits.raised
        for handler in node.handlers:
            caught |= _before(handler.type, self.block(handler.body, live, exits) - {handler.name})
        after = self.block(node.orelse, live, exits)
        return self.block(node.body, after, replace(exits, raised=caught))
