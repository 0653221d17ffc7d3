"""What the line of code behind a table access does with it.

`t[k] += 1` and `t[k] = t[j]` call the same two methods, but only the first is an update that feeds
no other cell. Each call site is looked up in its source once. A site that cannot be found, or
whose source has changed since it was imported, is PLAIN, which errs towards more causes.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

from faust.tables.wrappers import WindowWrapper

from provenance_plugin.capture import usage
from provenance_plugin.faust_private import hooks

PLAIN = 0
UPDATE = 1  # either half of `t[k] += x`
LITERAL = 2  # a store of a literal
UNCHANGED = 3  # the value is not changed in place afterwards, provided that it is flat
BOOKKEEPING = 4  # Faust's own read, which the app never sees
SET_CHANGE = 5  # `t[k].add(x)` as a statement, which on a SetTable is an update
PASSING = -1

_Span = tuple[int | None, int | None, int | None, int | None]


class _Sites(dict[int, int]):
    """One code object's sites by instruction. It keeps the code alive, so its id stays its own."""

    def __init__(self, code: CodeType, everywhere: int | None = None) -> None:
        self._code = code
        self._everywhere = everywhere

    def __missing__(self, instruction: int) -> int:
        site = self._everywhere
        if site is None:
            span = next(islice(self._code.co_positions(), instruction // 2, None))
            site = _sites_in(self._code).get(span, PLAIN)
        self[instruction] = site
        return site


KNOWN: dict[int, _Sites] = {
    id(code): _Sites(code, site)
    for code, site in [
        *((code, PASSING) for code in hooks.PASSING_CODE),
        (hooks.WINDOW_UPDATE_CODE, UPDATE),
        (hooks.SET_WINDOW_UPDATE_CODE, SET_CHANGE),
        (WindowWrapper.on_set_key.__code__, BOOKKEEPING),
        (WindowWrapper.on_del_key.__code__, BOOKKEEPING),
    ]
}


def site_of(frame: FrameType | None) -> int:
    while frame is not None:
        sites = KNOWN.get(id(frame.f_code))
        if sites is None:
            sites = KNOWN[id(frame.f_code)] = _Sites(frame.f_code)
        site = sites[frame.f_lasti]
        if site != PASSING:
            return site
        frame = frame.f_back
    return PLAIN


def _sites_in(code: CodeType) -> dict[_Span, int]:
    compiled, sites = _read(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    return sites if _fingerprint(code) in compiled else {}


def _fingerprint(code: CodeType) -> tuple[object, ...]:
    return (code.co_qualname, code.co_code, code.co_names, tuple(code.co_positions()))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=16)
def _read(filename: str, source: str) -> tuple[set[tuple[object, ...]], dict[_Span, int]]:
    try:
        tree = ast.parse(source)
        compiled = compile(tree, filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return set(), {}
    uses = usage.Usage(tree)
    sites: dict[_Span, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript | ast.Call) and (site := _classify(node, uses)):
            sites[node.lineno, node.end_lineno, node.col_offset, node.end_col_offset] = site
    return set(map(_fingerprint, _nested(compiled))), sites


def _classify(node: ast.Subscript | ast.Call, uses: usage.Usage) -> int:
    parent = uses.parents[node]
    if isinstance(node, ast.Call):
        # Any other call, such as list(map(t.get, keys)), may do anything with what it reads.
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        if method in ("items", "values"):
            return UNCHANGED if uses.items_only_read(node, pairs=method == "items") else PLAIN
        reads_one = method in ("get", "value", "now", "current", "delta")
        return UNCHANGED if reads_one and uses.only_read(node) else PLAIN
    if isinstance(parent, ast.AugAssign) and parent.target is node:
        return PLAIN if usage.suspends(parent.value) else UPDATE
    if isinstance(node.ctx, ast.Load):
        if uses.is_statement_call(node, ("add", "discard", "update")):
            return SET_CHANGE
        return UNCHANGED if uses.only_read(node) else PLAIN
    if not isinstance(parent, ast.Assign) or parent.targets != [node]:
        return PLAIN
    if usage.is_literal(parent.value):
        return LITERAL
    return UNCHANGED if uses.left_alone(parent.value) else PLAIN
