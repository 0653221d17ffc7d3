"""Finds the syntax tree of a live function, and the names that a scope binds."""

import ast
import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import CodeType

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Source:
    """One file. It is empty if the file cannot be read."""

    def __init__(self, file: str, text: str) -> None:
        self._file = file
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            self.tree = ast.Module([], [])
        self._functions: dict[tuple[str, int], list[FunctionNode]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Lambda):
                self._functions["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(part.lineno for part in (node, *node.decorator_list))
                self._functions[node.name, first].append(node)

    def definitions(self, code: CodeType) -> list[FunctionNode]:
        """Several for lambdas that share a line; none if the file has changed since import."""
        named = {*code.co_names, *code.co_varnames, *code.co_freevars}
        return [
            node
            for node in self._functions.get((code.co_name, code.co_firstlineno), ())
            if _could_compile_to(node, named)
        ]

    def compiles_to(self, code: CodeType) -> bool:
        """Whether the file still has this code, at the very same positions."""
        return _fingerprint(code) in self._fingerprints

    @cached_property
    def _fingerprints(self) -> set[tuple[object, ...]]:
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = compile(self.tree, self._file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError):
            return set()
        return set(map(_fingerprint, _nested(compiled)))

    @cached_property
    def assignments(self) -> dict[str, int]:
        """The line that first assigns each global."""
        lines: dict[str, int] = {}
        for node in in_scope(self.tree.body):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                lines.setdefault(node.id, node.lineno)
        return lines


def _fingerprint(code: CodeType) -> tuple[object, ...]:
    return (code.co_qualname, code.co_code, code.co_names, tuple(code.co_positions()))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def suspends(node: ast.AST) -> bool:
    """Whether other steps can run while this is evaluated."""
    return any(
        isinstance(inner, ast.Await | ast.Yield | ast.YieldFrom)
        or getattr(inner, "is_async", False)
        for inner in ast.walk(node)
    )


def _could_compile_to(node: FunctionNode, names: set[str]) -> bool:
    written: set[object] = set()
    for part in ast.walk(node):
        for _, value in ast.iter_fields(part):
            for word in value if isinstance(value, list) else [value]:
                if isinstance(word, str):
                    written.update((word, word.partition(".")[0], word.rpartition(".")[2]))
    # The compiler makes up names of its own, and pytest adds some to assertions.
    made_up = any(name.startswith("@") for name in names)
    return made_up or all(n in written or "__" in n or not n.isidentifier() for n in names)


def body(function: FunctionNode) -> list[ast.stmt]:
    if isinstance(function, ast.Lambda):
        return [ast.copy_location(ast.Return(function.body), function.body)]
    return function.body


def parameters(function: FunctionNode) -> list[str]:
    spec = function.args
    every = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [parameter.arg for parameter in every if parameter]


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node, without the insides of nested functions, or a comprehension's own names."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from in_scope([node.iter, *node.ifs])
        elif not isinstance(node, FunctionNode | ast.ClassDef):
            yield from in_scope(ast.iter_child_nodes(node))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    return set(filter(None, map(binds, in_scope(nodes))))


def binds(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


class Scope:
    """What a function's text says, whoever calls it."""

    def __init__(self, function: FunctionNode) -> None:
        self.function = function
        self.body = body(function)
        nodes = list(in_scope(self.body))
        self.globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        outer = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        self.locals = (bound(self.body) | set(parameters(function))) - self.globals - outer
        self.is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in in_scope(self.body) for child in ast.iter_child_nodes(node)}

    @cached_property
    def captured(self) -> set[str]:
        """Its locals that a function within it may use."""
        inner = (n for n in in_scope(self.body) if isinstance(n, FunctionNode | ast.ClassDef))
        return self.locals & {n.id for f in inner for n in ast.walk(f) if isinstance(n, ast.Name)}

    @cached_property
    def digest(self) -> str:
        """Blind to position, comments and the docstring."""
        first = self.body[0]
        has_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
        parts = (self.function.args, *self.body[has_docstring:])
        return hashlib.sha256(repr(_shape(list(parts))).encode()).hexdigest()


def _shape(node: object) -> object:
    """Like ast.dump, but the same in every Python version, whose new fields are empty."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = [(name, _shape(value)) for name, value in ast.iter_fields(node) if value]
        return type(node).__name__, fields
    return [_shape(item) for item in node] if isinstance(node, list) else node
