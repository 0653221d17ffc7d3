"""What the line of code behind a table access, or a call, does with it.

`t[k] += 1` and `t[k] = t[j]` call the same two methods, but only the first is an update that feeds
no other cell. Each call site is looked up in its source once. A site that cannot be found, or
whose source has changed since it was imported, is PLAIN, which errs towards more causes.
"""

import ast
import builtins
import linecache
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

from faust.tables.wrappers import WindowWrapper

from provenance_plugin.analysis import source
from provenance_plugin.capture import usage
from provenance_plugin.faust_private import hooks

PLAIN = 0
UPDATE = 1  # either half of `t[k] += x`
LITERAL = 2  # a store of a literal
UNCHANGED = 3  # the value is not changed in place afterwards, provided that it is flat
BOOKKEEPING = 4  # Faust's own read, which the app never sees
SET_CHANGE = 5  # `t[k].add(x)` as a statement, which on a SetTable is an update
PASSING = -1
DISCARDED = 1  # of a call, and not of a table access: nothing is done with its result
# A statement that calls one of these may keep the results of calls that an iterator makes.
_CONSUMERS = re.compile(r"extend|extendleft|sort|writelines|writerows|(\w+_)?update")
_WRAPPERS = ("provenance_plugin", "wrapt")

_Span = tuple[int | None, int | None, int | None, int | None]
_Classify = Callable[[ast.AST, usage.Usage], int]


class _Sites(dict[int, int]):
    """One code object's sites by instruction. It keeps the code alive, so its id stays its own."""

    def __init__(self, code: CodeType, classify: _Classify, everywhere: int | None = None) -> None:
        self._code, self._classify = code, classify
        self._everywhere = everywhere

    def __missing__(self, instruction: int) -> int:
        site = self._everywhere
        if site is None:
            span = next(islice(self._code.co_positions(), instruction // 2, None))
            site = _sites_in(self._code, self._classify).get(span, PLAIN)
        self[instruction] = site
        return site


def site_of(frame: FrameType | None) -> int:
    while frame is not None:
        sites = KNOWN.get(id(frame.f_code))
        if sites is None:
            sites = KNOWN[id(frame.f_code)] = _Sites(frame.f_code, _classify_access)
        site = sites[frame.f_lasti]
        if site != PASSING:
            return site
        frame = frame.f_back
    return PLAIN


def is_discarded(frame: FrameType | None, library: str) -> bool:
    """Whether the code that called into a library drops the result. Any other library may not."""
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (library, *_WRAPPERS):
            code = frame.f_code
            if (sites := _CALLERS.get(id(code))) is None:
                sites = _CALLERS[id(code)] = _Sites(code, _classify_call)
            return sites[frame.f_lasti] == DISCARDED
        frame = frame.f_back
    return False


def _sites_in(code: CodeType, classify: _Classify) -> dict[_Span, int]:
    file, sites = _read(code.co_filename, "".join(linecache.getlines(code.co_filename)), classify)
    return sites if file.compiles_to(code) else {}


@lru_cache(maxsize=16)
def _read(filename: str, text: str, classify: _Classify) -> tuple[source.Source, dict[_Span, int]]:
    file = source.Source(filename, text)
    uses = usage.Usage(file.tree)
    sites: dict[_Span, int] = {}
    for node in ast.walk(file.tree):
        if isinstance(node, ast.expr) and (site := classify(node, uses)):
            sites[node.lineno, node.end_lineno, node.col_offset, node.end_col_offset] = site
    return file, sites


def _classify_call(node: ast.AST, uses: usage.Usage) -> int:
    call = node.value if isinstance(node, ast.Await) else node
    if not isinstance(call, ast.Call):
        return PLAIN
    if getattr(call.func, "id", "") in vars(builtins) or _CONSUMERS.fullmatch(
        getattr(call.func, "attr", "")
    ):
        return PLAIN
    user = uses.parents[call]
    if isinstance(user, ast.Await):
        user = uses.parents[user]
    is_unnamed = isinstance(user, ast.withitem) and user.optional_vars is None
    return DISCARDED if is_unnamed or isinstance(user, ast.Expr) else PLAIN


def _classify_access(node: ast.AST, uses: usage.Usage) -> int:
    if not isinstance(node, ast.Subscript | ast.Call):
        return PLAIN
    parent = uses.parents[node]
    if isinstance(node, ast.Call):
        # Any other call, such as list(map(t.get, keys)), may do anything with what it reads.
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        if method in ("items", "values"):
            return UNCHANGED if uses.items_only_read(node, pairs=method == "items") else PLAIN
        reads_one = method in ("get", "value", "now", "current", "delta")
        return UNCHANGED if reads_one and uses.only_read(node) else PLAIN
    if isinstance(parent, ast.AugAssign) and parent.target is node:
        return PLAIN if source.suspends(parent.value) else UPDATE
    if isinstance(node.ctx, ast.Load):
        if uses.is_statement_call(node, ("add", "discard", "update")):
            return SET_CHANGE
        return UNCHANGED if uses.only_read(node) else PLAIN
    if not isinstance(parent, ast.Assign) or parent.targets != [node]:
        return PLAIN
    if usage.is_literal(parent.value):
        return LITERAL
    return UNCHANGED if uses.left_alone(parent.value) else PLAIN


KNOWN: dict[int, _Sites] = {
    id(code): _Sites(code, _classify_access, site)
    for code, site in [
        *((code, PASSING) for code in hooks.PASSING_CODE),
        (hooks.WINDOW_UPDATE_CODE, UPDATE),
        (hooks.SET_WINDOW_UPDATE_CODE, SET_CHANGE),
        (WindowWrapper.on_set_key.__code__, BOOKKEEPING),
        (WindowWrapper.on_del_key.__code__, BOOKKEEPING),
    ]
}
_CALLERS: dict[int, _Sites] = {}
