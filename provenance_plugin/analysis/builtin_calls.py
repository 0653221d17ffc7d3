"""The few library functions whose meaning the analysis knows exactly."""

import ast

from provenance_plugin.analysis import (
    attributes,
    framework,
    objects,
    peek,
    slots,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import FAUST, SHAPELESS, Kind
from provenance_plugin.analysis.refs import (
    EVERY,
    ITEMS,
    Arguments,
    Refs,
)

_BY_HAND = "events are taken from it by hand, so any local may carry one to the next"
_ADAPTS = ("asgiref.sync.sync_to_async", "asgiref.sync.async_to_sync")
_BLIND = frozenset(f"builtins.{name}" for name in ("isinstance", "id", "callable", "hasattr"))


def function(at: Cursor, dotted: str, arguments: Arguments) -> Refs | None:
    """None for any other function."""
    first = arguments.at(0)
    if dotted in _BLIND:
        if dotted == "builtins.hasattr":
            for ref in first:
                at.read(ref, literal(at, 1) or EVERY)
                slots.tested(at, at.world.held(ref, literal(at, 1) or EVERY))
        return []
    match dotted:
        case "builtins.getattr":
            if name := literal(at, 1):
                return attributes.attribute(at, first, name) + arguments.at(2)
            return attributes.any_attribute(at, first, methods=True) + arguments.at(2)
        case "builtins.setattr" | "builtins.delattr":
            attributes.set_attribute(at, first, literal(at, 1) or ITEMS, arguments.at(2))
            return []
        case "builtins.vars" if arguments.positional:
            return attributes.attribute(at, first, "__dict__")
        case "builtins.vars":
            at.gap("runs code or looks up names at run time")
            return [at.frame.module]
        case "builtins.type":
            return attributes.attribute(at, first, "__class__")
        case "builtins.super":
            return _super(at)
        case "builtins.next" | "builtins.anext":
            return advance(at, first) + arguments.at(1)
        case "builtins.iter" | "builtins.aiter":
            streams = [ref for ref in first if ref.kind is Kind.STREAM]
            rest = [ref for ref in first if ref.kind is not Kind.STREAM]
            return [at.make(Kind.ITERATOR, objects.iterate(at, rest)), *streams]
        case "functools.partial":
            made = at.make(Kind.PARTIAL, arguments.every())
            rest_given = Arguments(
                arguments.positional[1:], arguments.keywords, arguments.spread, arguments.has_spread
            )
            made.detail = first, rest_given
            return [made]
        case _ if dotted in _ADAPTS and arguments.positional:
            return first
        case "copy.deepcopy":
            at.found.is_listed &= not any(ref.kind in FAUST for ref in first)
            framework.hand_over(at, first)
            return [at.make(Kind.DATA)]
    return None


def literal(at: Cursor, index: int) -> str:
    given = at.node.args[index : index + 1] if isinstance(at.node, ast.Call) else []
    return str(given[0].value) if given and isinstance(given[0], ast.Constant) else ""


def _super(at: Cursor) -> Refs:
    frame = at.frame
    while frame.parent:
        frame = frame.parent
    cell = peek.closure(frame.function.value).get("__class__") if frame.function else None
    spec = frame.scope.function.args if frame.scope else None
    if cell is None or spec is None or not (ordered := [*spec.posonlyargs, *spec.args]):
        at.gap("the class that it refers to is not known")
        return []
    selves = at.world.held(frame.locals, ordered[0].arg)
    return [at.world.derived(Kind.SUPER, objects.whole(ref), peek.contents(cell)) for ref in selves]


def advance(at: Cursor, refs: Refs) -> Refs:
    for ref in refs:
        if ref.kind is Kind.STREAM:
            at.carry("stream", _BY_HAND)
        elif ref.kind in SHAPELESS:
            objects.change(at, [ref], [])
    return objects.iterate(at, refs)
