"""Faust's app, topics, agents and streams."""

import ast
import builtins

from provenance_plugin.analysis import library, source
from provenance_plugin.analysis.flow import calls, heap
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.reading import CALL_RANK, Reading
from provenance_plugin.analysis.flow.values import VARIABLES, Root, Value, value_of
from provenance_plugin.analysis.kinds import FAUST, Kind

_MEMBERS = {
    Kind.APP: library.APP_MEMBERS,
    Kind.AGENT: library.AGENT_MEMBERS,
    Kind.CHANNEL: library.CHANNEL_MEMBERS,
    Kind.STREAM: library.STREAM_MEMBERS,
    Kind.TABLE: library.TABLE_MEMBERS,
    Kind.REGISTRY: frozenset[str](),
}
SENDS = library.SENDS | {"put", "map", "join"}
_QUIET = ("log", "logger", "loop", "conf", "monitor", "sensors")
_FACTS = ("name", "label", "shortlabel", "should_stop", "started", "partitions", "topics")
_STREAM_FACTS = ("concurrency_index", "active_partitions", "events_total")
_EACH_EVENT = ("events", "items", "noack", "group_by", "through", "echo", "enumerate")
_SOME_EVENTS = (
    "filter",
    "add_processor",
    "take",
    "take_events",
    "take_with_timestamp",
    "noack_take",
)


def split(value: Value) -> tuple[set[Root], Value]:
    rest = frozenset(place for place in value.places if place[0].kind not in FAUST)
    return {root for root in value.roots if root.kind in FAUST}, Value(value.taint, rest)


def attribute(at: Reading, node: ast.AST, root: Root, name: str) -> Value:
    if name in _QUIET:
        return value_of(at.make(node, Kind.HARMLESS))
    if name in _FACTS or name in _STREAM_FACTS:
        return value_of(at.make(node, Kind.DATA))
    if name == "current_event":
        return current_event(at, node)
    if name == "app" or (name in ("tables", "agents") and root.kind is Kind.APP):
        app = at.live.world.app
        return heap.live_value(at, node, app if name == "app" else getattr(app, name))
    if name == "channel":
        return value_of(at.make(node, Kind.CHANNEL))
    if name in _MEMBERS[root.kind]:
        return value_of(at.make(node, Kind.BOUND))
    return calls.unread(at, node, value_of(root), f"uses Faust's {name}")


def current_event(at: Reading, node: ast.AST) -> Value:
    return heap.whole(at, node, value_of(at.event))


def send(at: Reading, node: ast.AST, destination: Value, given: Arguments) -> Value:
    """What it gives may be awaited elsewhere, so that has all that the send depends on."""
    every = heap.whole(at, node, given.every() | destination)
    at.effect(node, every.taint, CALL_RANK)
    callback = given.keywords.get("callback")
    if callback and callback.places and not calls.are_inert(at, callback):
        return calls.unread(at, node, every, "gives a send a callback")
    return heap.holding(at, node, Kind.DATA, Value(every.taint))


def method(at: Reading, node: ast.AST, owner: Value, name: str, given: Arguments) -> Value:
    [kind] = {root.kind for root in owner.roots}
    every = heap.whole(at, node, given.every()).tainted(owner.taint)
    if name not in _MEMBERS[kind] or name in ("__aiter__", "__anext__"):
        return calls.unread(at, node, every, f"calls Faust's {name}", for_good=kind is Kind.STREAM)
    if name in SENDS:
        return send(at, node, owner, given)
    if name in ("stream", *_EACH_EVENT, *_SOME_EVENTS):
        _note_callbacks(at, node, name, every)
        return value_of(at.make(node, Kind.STREAM), every.taint)
    if name in ("topic", "channel"):
        return value_of(at.make(node, Kind.CHANNEL), every.taint)
    at.may_raise(every.taint)
    return heap.holding(at, node, Kind.DATA, every) | every


def _note_callbacks(at: Reading, node: ast.AST, name: str, given: Value) -> None:
    """They run before the loop's body. Every effect uses their reads, and so their variables."""
    at.is_plain_loop &= name in _EACH_EVENT
    if name in ("add_processor", "stream"):
        at.event.has_fields = False
    for root in given.roots:
        if root.kind is Kind.FUNCTION and not root.is_live:
            function = root.detail.node
            names = {n.id for n in ast.walk(function) if isinstance(n, ast.Name)}
            if not names <= {*source.parameters(function), *vars(builtins)}:
                at.trigger |= VARIABLES
            if any(isinstance(part, ast.Nonlocal) for part in ast.walk(function)):
                at.give_up(
                    node, "has a stream call a function that rebinds its names", for_good=True
                )
        elif root.kind in calls.CALLABLE and not calls.are_inert(at, value_of(root)):
            at.trigger |= VARIABLES


def check_streams(at: Reading, node: ast.AST, value: Value) -> None:
    if heap.whole(at, node, value).has_kind(Kind.STREAM):
        at.give_up(node, "takes its events in some other way than `async for`", for_good=True)
