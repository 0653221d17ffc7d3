"""Whether code can change a value in place, judged from the function that handles it.

The answers hold for flat values only, whose members are scalars. Capture checks that at run time.
"""

import ast
from collections.abc import Iterable

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_READING_METHODS = {
    *("get", "keys", "values", "items", "copy", "count", "index"),
    *("asdict", "dumps", "to_representation"),
}
_READING_FUNCTIONS = {
    *("len", "sum", "min", "max", "sorted", "any", "all", "bool", "str", "repr", "print"),
    *("list", "dict", "set", "tuple", "isinstance"),
}
_READING_PARENTS = (ast.Compare, ast.FormattedValue, ast.UnaryOp, ast.BinOp, ast.Starred, ast.Expr)
_EMPTY = ("set", "list", "dict", "tuple")


def is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", "") in _EMPTY and not (node.args or node.keywords)
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


class Usage:
    def __init__(self, tree: ast.AST) -> None:
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }

    def is_statement_call(self, node: ast.expr, methods: Iterable[str]) -> bool:
        attribute = self.parents[node]
        call = self.parents.get(attribute)
        return (
            isinstance(attribute, ast.Attribute)
            and attribute.attr in methods
            and isinstance(call, ast.Call)
            and isinstance(self.parents[call], ast.Expr)
        )

    def only_read(self, node: ast.expr, *, follow: bool = True) -> bool:
        """Whether the expression's value is only looked at, at once or through one local name."""
        parent = self.parents[node]
        if isinstance(parent, ast.Assign | ast.NamedExpr | ast.AnnAssign):
            targets = parent.targets if isinstance(parent, ast.Assign) else [parent.target]
            passed_on = isinstance(parent, ast.NamedExpr) and not self.only_read(
                parent, follow=False
            )
            return follow and not passed_on and all(map(self._target_only_read, targets))
        if isinstance(parent, ast.Subscript):
            return isinstance(parent.ctx, ast.Load)
        if isinstance(parent, ast.Attribute):
            user = self.parents[parent]
            if isinstance(user, ast.Call) and user.func is parent:
                return parent.attr in _READING_METHODS
            # A method that is not called here may be called later.
            bound = any(hasattr(kind, parent.attr) for kind in (list, dict, set))
            return isinstance(parent.ctx, ast.Load) and not bound and parent.attr != "__dict__"
        if isinstance(parent, ast.keyword):
            return parent.arg is None or (parent.arg == "value" and self._is_sent(parent))
        if isinstance(parent, ast.Call):
            name = getattr(parent.func, "id", "")
            return name in _READING_FUNCTIONS and (len(parent.args) == 1 or name == "isinstance")
        if isinstance(parent, ast.Dict | ast.List | ast.Tuple):
            pairs = (
                zip(parent.keys, parent.values, strict=True) if isinstance(parent, ast.Dict) else ()
            )
            user = self.parents[parent]
            sent = isinstance(user, ast.keyword) and user.arg == "value" and self._is_sent(user)
            return sent or any(key is None and value is node for key, value in pairs)
        if isinstance(parent, ast.BoolOp):
            return self.only_read(parent, follow=follow)
        if isinstance(parent, ast.If | ast.While | ast.IfExp):
            return parent.test is node
        if isinstance(parent, ast.For | ast.comprehension):
            return True
        return isinstance(parent, _READING_PARENTS)

    def items_only_read(self, call: ast.Call, *, pairs: bool) -> bool:
        """Whether a loop over `t.items()` or `t.values()` only looks at the values."""
        loop = self.parents[call]
        if not isinstance(loop, ast.For | ast.comprehension) or loop.iter is not call:
            return False
        target = loop.target
        if pairs:
            if not isinstance(target, ast.Tuple) or len(target.elts) != 2:
                return False
            target = target.elts[1]
        return self._target_only_read(target)

    def left_alone(self, value: ast.expr) -> bool:
        """Whether a value that is being stored is out of the code's hands afterwards."""
        if isinstance(value, ast.Name):
            return self._name_only_read(value, but=value)
        if isinstance(value, ast.Call):  # a class makes a new object
            return ast.unparse(value.func).rpartition(".")[2][:1].isupper()
        return isinstance(
            value, ast.Dict | ast.List | ast.Set | ast.BinOp | ast.ListComp | ast.DictComp
        )

    def _is_sent(self, argument: ast.keyword) -> bool:
        method = getattr(self.parents[argument], "func", None)
        return getattr(method, "attr", "") in ("send", "send_soon")

    def _target_only_read(self, target: ast.expr) -> bool:
        if isinstance(target, ast.Tuple):
            return True  # unpacking takes the members, which are scalars
        return isinstance(target, ast.Name) and self._name_only_read(target)

    def _name_only_read(self, name: ast.Name, but: ast.Name | None = None) -> bool:
        scope: ast.AST = name
        while not isinstance(scope, _SCOPES):
            scope = self.parents[scope]
        if isinstance(scope, ast.Module | ast.ClassDef):
            return False
        is_local = False
        for node in ast.walk(scope):
            if isinstance(node, ast.Global | ast.Nonlocal) and name.id in node.names:
                return False
            if not isinstance(node, ast.Name) or node.id != name.id or node is but:
                continue
            if isinstance(self.parents[node], ast.AugAssign) and isinstance(node.ctx, ast.Store):
                return False
            if isinstance(node.ctx, ast.Load) and not self.only_read(node, follow=False):
                return False
            is_local |= isinstance(node.ctx, ast.Store)
        return is_local
