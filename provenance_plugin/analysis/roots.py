"""Lists an app's PEs, each with the way in to its code."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import faust

from provenance_plugin.analysis import attributes, calls, framework, listing, objects, peek
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import (
    Arguments,
    Ref,
)
from provenance_plugin.faust_private import inventory
from provenance_plugin.formats.topology import PE


@dataclass(frozen=True)
class EntryPoint:
    pe: PE
    function: object
    read: Callable[[Cursor], None]


def entries(app: faust.App) -> Iterator[EntryPoint]:
    for agent in app.agents.data.values():
        pe = PE(agent.name, "agent", tuple(listing.topic_names(agent)))
        yield EntryPoint(pe, vars(agent)["fun"], functools.partial(_agent, agent))
    for activation in inventory.activations(app):
        pe = PE(activation.name, activation.kind)
        yield EntryPoint(pe, activation.function, functools.partial(_activation, activation))
    for name, table in app.tables.data.items():
        if getattr(vars(table).get("window"), "expires", None):
            pe = PE(f"{name}.on_window_close", "window")
            yield EntryPoint(
                pe, inventory.window_callback(table), functools.partial(_window, table)
            )


def innermost(function: Any) -> FunctionType | None:
    """The function that the user wrote, beneath its decorators."""
    for _ in range(20):
        if type(function) is functools.partial:
            function = function.func
        elif type(function) is MethodType:
            function = function.__func__
        elif "__wrapped__" in peek.instance_dict(function):
            function = peek.instance_dict(function)["__wrapped__"]
        elif type(function) is not FunctionType:
            function = peek.lookup(type(function), "__call__")
    return function if type(function) is FunctionType else None


def _live(at: Cursor, thing: object, role: str = "") -> Ref:
    name = at.context.root.name
    return at.world.live(thing, f"{name} {role}", role or name.rpartition(".")[2])


def _agent(agent: Any, at: Cursor) -> None:
    step = at.in_step()
    channel = inventory.agent_channel(agent)
    framework.touch(step, _live(at, channel if type(channel) is not str else agent, "channel"))
    for given in inventory.agent_formats(agent):
        framework.hooks(step, _live(at, given, "schema"))
    stream = at.make(Kind.STREAM)
    stream.detail = agent
    returned = calls.call(at, [_live(at, vars(agent)["fun"])], Arguments([[stream]]))
    results = objects.items(at, [ref for ref in returned if ref.kind is not Kind.STREAM])
    framework.hand_over(at, results)
    for index, sink in enumerate(inventory.agent_sinks(agent)):
        ref = objects.notice(step, [_live(at, sink, f"sink[{index}]")])[0]
        if ref.kind in (Kind.CHANNEL, Kind.AGENT):
            framework.send_to(step, [ref])
        else:
            calls.call(step, [ref], Arguments([[*results, step.make(Kind.DATA)]]))


def _activation(activation: inventory.Activation, at: Cursor) -> None:
    if activation.view is None:
        calls.call(at, [_live(at, activation.function)], Arguments([[framework.app(at)]]))
        return
    view = _live(at, activation.view, "self")
    cls = view.value if view.kind is Kind.CLASS else type(view.value)
    if view.kind is Kind.CLASS:
        # Its blueprint is not applied yet. Like the real view, this one will outlive requests.
        made = Ref(Kind.INSTANCE, f"{activation.name} self", "self", cls=cls)
        view = at.world.memo.setdefault(("view", activation.name), made)
        at.world.hold(view, "app", [framework.app(at)])
        for name in ("__init__", "__post_init__"):
            attributes.special_method(at, [view], name)
    arguments = Arguments([[view]], spread=[at.make(Kind.DATA)])
    handlers = [_live(at, handler) for handler in inventory.handlers(cls)]
    objects.consume(at, calls.call(at, handlers, arguments))
    attributes.special_method(at, [view], "dispatch", Arguments(spread=arguments.spread))


def _window(table: Any, at: Cursor) -> None:
    ref = objects.notice(at, [_live(at, table, "table")])[0]
    arguments = Arguments([[at.make(Kind.DATA)], [at.make(Kind.STORED)]])
    attributes.special_method(at, [ref], "on_window_close", arguments)
    calls.call(at, [_live(at, inventory.window_callback(table))], arguments)
