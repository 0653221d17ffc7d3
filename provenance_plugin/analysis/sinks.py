"""Finds what is only written to, among the objects that capture cannot see into.

Such an object brings no data in, so it is a gap for `impact` alone. One other use makes it a gap.
"""

import ast

from provenance_plugin.analysis import library
from provenance_plugin.analysis.cursor import Cursor


def unseen(at: Cursor, reason: str, name: str = "", *, is_object: bool = False) -> None:
    """The expression at the cursor yields such a thing. `is_object`: it is surely no reply."""
    if _is_only_written(at) or _is_only_named(at, is_object):
        at.sink(reason, name)
    else:
        at.gap(reason, name)


def _user(at: Cursor, node: ast.AST) -> ast.AST | None:
    parents = at.frame.scope.parents if at.frame.scope else {}
    user = parents.get(node)
    return parents.get(user) if isinstance(user, ast.Await) else user


def is_discarded(at: Cursor) -> bool:
    """Whether the code ignores what the call at the cursor gives, and what it raises."""
    return isinstance(_user(at, at.node), ast.Expr) and not at.found.catching


def _is_only_written(at: Cursor) -> bool:
    """`client.bucket(name).put(value)`, as a statement. `enrich(value)` may fill its argument."""
    node = at.node.value if isinstance(at.node, ast.Await) else at.node
    while True:
        user = _user(at, node)
        inner = user.func if isinstance(user, ast.Call) else getattr(user, "value", None)
        inner = inner.value if isinstance(inner, ast.Await) else inner
        if not isinstance(user, ast.Call | ast.Attribute | ast.Subscript) or inner is not node:
            break
        node = user
    if not isinstance(node, ast.Call) or not is_discarded(at.on(node)):
        return False
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    return bool(library.SOUNDS_LIKE_WRITING.match(name))


def _is_only_named(at: Cursor, is_object: bool) -> bool:
    """It is given a name, whose every use is judged in its turn."""
    match _user(at, at.node):
        case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()):
            return not at.found.catching
        case ast.withitem(optional_vars=ast.Name()):
            return not at.found.catching
        case ast.Assign(targets=[ast.Attribute()]) | ast.Return():
            return is_object and not at.found.catching
    return False


def decides(node: ast.Try | ast.TryStar | ast.With | ast.AsyncWith) -> bool:
    """Whether the block puts a failure to use.

    To log it does not, unless it is a particular refusal, for which other work is then skipped.
    """
    if isinstance(node, ast.With | ast.AsyncWith):
        managers = (item.context_expr for item in node.items)
        calls = [m for m in managers if isinstance(m, ast.Call) and "suppress" in ast.unparse(m)]
        return len(node.body) > 1 and any(_is_refusal(kind) for c in calls for kind in c.args)
    for handler in node.handlers:
        rest = [part for part in handler.body if not is_logging(part)]
        if not all(isinstance(part, ast.Pass | ast.Continue | ast.Raise) for part in rest):
            return True
        ends = set(map(type, rest))
        skips = ast.Continue in ends or len(node.body + node.orelse) > 1
        if skips and ast.Raise not in ends and _is_refusal(handler.type):
            return True
    return False


def _is_refusal(caught: ast.expr | None) -> bool:
    if isinstance(caught, ast.Tuple):
        return any(map(_is_refusal, caught.elts))
    return caught is not None and ast.unparse(caught).rpartition(".")[2] not in library.FAILURES


def is_logging(node: ast.stmt) -> bool:
    """By its text alone."""
    if not isinstance(node, ast.Expr) or not isinstance(call := node.value, ast.Call):
        return False
    if isinstance(call.func, ast.Attribute):
        owner = ast.unparse(call.func.value).lower()
        return call.func.attr in library.LOG_LEVELS and "log" in owner
    is_to_file = any(keyword.arg in ("file", None) for keyword in call.keywords)
    return getattr(call.func, "id", "") == "print" and not is_to_file
