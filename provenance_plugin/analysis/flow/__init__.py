"""Works out which of a step's reads can reach each of its sends, writes and calls.

It runs a PE's code on taints in place of values, through the app's own helpers, along every
branch. A taint follows data, and also control: what is assigned or done under a condition, in a
loop, after an early exit or within a `try` has the taint of what decided that.

The result names places in the code, each by its chain of calls. Capture looks the chain up as an
operation happens, so whatever runs that was not read here has no place, and stays wide.
"""

import ast
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import faust

from provenance_plugin.analysis import roots
from provenance_plugin.analysis.flow import heap, inlining
from provenance_plugin.analysis.flow.arguments import Arguments
from provenance_plugin.analysis.flow.groups import Flow, Placement
from provenance_plugin.analysis.flow.live import LiveObjects
from provenance_plugin.analysis.flow.reading import Reading, Span, TooLongError
from provenance_plugin.analysis.flow.tables import holds_scalars
from provenance_plugin.analysis.flow.values import VARIABLES, Root, has, value_of
from provenance_plugin.analysis.kinds import Kind
from provenance_plugin.analysis.refs import Observations, Spot, variable
from provenance_plugin.analysis.world import AppModel
from provenance_plugin.faust_private import inventory
from provenance_plugin.formats.topology import PE, Site

__all__ = ["Flow", "Placement", "Span", "holds_scalars", "read_flows"]

_Subject = tuple[roots.EntryPoint, PE, Observations]


def read_flows(world: AppModel, subjects: Sequence[_Subject]) -> dict[str, Flow]:
    live = LiveObjects(world, _is_inert)
    pes = [pe for _, pe, _ in subjects]
    readings = [_read(live, subject, pes) for subject in subjects]
    live.aliases = _aliases(live, readings, pes)
    if any(root in live.aliases for at in readings for root in at.changes):
        readings = [_read(live, subject, pes) for subject in subjects]
    changed = {root for at in readings for root in at.changes if root.kind is Kind.TABLE}
    flows = {}
    for pe, at in zip(pes, readings, strict=True):
        at.changed_tables = changed
        flows[pe.name] = Flow(at, at.entry.thing.__code__ if at.entry else None, world.own)
    return flows


def _read(live: LiveObjects, subject: _Subject, pes: list[PE]) -> Reading:
    entry, pe, found = subject
    at = Reading(live, has_variables=bool(pe.variables))
    at.trigger = VARIABLES * bool(found.variables)
    function = entry.function
    if function is None:
        return at
    try:
        reason = _obstacle(live, pe, function) or _run(at, function, pe, pes)
    except (TooLongError, RecursionError):
        reason = "is too long for its flow to be followed"
    except Exception as error:
        reason = f"could not be followed, since the analysis failed with {type(error).__name__}"
    if not reason:
        return at
    at = Reading(live, has_variables=bool(pe.variables))
    at.has_given_up = True
    if pe.tables or pe.calls or pe.variables:
        at.unsure = {Site(reason, pe.file, pe.line): -1}
    return at


def _obstacle(live: LiveObjects, pe: PE, function: object) -> str:
    if pe.kind != "agent" and not live.own.function(function):
        return "is wrapped by a library, which may call it more than once in a step"
    for cls in (*live.world.data_classes.values(), *live.hooks):
        if live.acts_unseen(cls, is_made_unseen=True):
            return heap.acts_unseen(cls)
    return ""


def _run(at: Reading, function: Any, pe: PE, pes: list[PE]) -> str:
    live = at.live
    if not live.own.function(function):
        function = roots.innermost(function)
    at.entry = root = live.root(function)
    if not live.own.function(function) or (frame := inlining.frame_of(at, root, None)) is None:
        return "has no source that can be read"
    node = frame.scope.function
    at.frames.append(frame)
    if agent := live.world.app.agents.data.get(pe.name):
        given = value_of(at.make(node, Kind.STREAM))
        _prepare_agent(at, agent, pe, pes)
    elif pe.kind in ("timer", "task"):
        given = heap.live_value(at, node, live.world.app)
    else:
        given = value_of(at.event) | value_of(at.shared, VARIABLES)
        at.event.has_fields = False
    at.frames.pop()
    inlining.run(at, frame, root, Arguments(spread=given))
    return "calls itself" * at.is_recursive


def _prepare_agent(at: Reading, agent: Any, pe: PE, pes: list[PE]) -> None:
    sinks = inventory.agent_sinks(agent)
    at.has_sinks = any(at.live.root(s).kind not in (Kind.CHANNEL, Kind.AGENT) for s in sinks)
    channel = inventory.agent_channel(agent)
    codecs = f"{getattr(channel, 'value_serializer', '')} {agent.app.conf.value_serializer}"
    if at.live.acts_unseen(type(channel)):
        at.give_up(at.frame.scope.function, heap.acts_unseen(type(channel)), for_good=True)
    is_plain = isinstance(channel, str | faust.Topic) and not at.live.own.cls(type(channel))
    if not is_plain or "pickle" in codecs or "yaml" in codecs:
        at.event.has_fields = False  # two of its fields may be one object
    frame, others = at.frame, {v.id for other in pes if other is not pe for v in other.variables}
    for each in pe.variables:
        if each.id == _id(f"{pe.name}:{each.name}") and each.name in frame.scope.locals:
            at.private[frame, each.name] = each.id
        elif each.id == _id(f"{frame.names.get('__name__')}.{each.name}"):
            at.private[id(frame.names), each.name] = each.id
    is_alone = agent.concurrency == 1 and not agent.isolated_partitions
    is_private = others.isdisjoint(at.private.values()) and len(at.private) == len(pe.variables)
    if not (is_alone and is_private) or any(v.name in frame.scope.captured for v in pe.variables):
        at.private = {}
    for key in at.private:
        if key[0] is not frame:
            at.state.names[key] = heap.shared(at, frame.scope.function)


def _id(key: str) -> str:
    return variable(key, "", Spot("", 0), "").id


def _aliases(live: LiveObjects, readings: list[Reading], pes: list[PE]) -> dict[Root, set[Root]]:
    """Tables in which one object may be stored twice, so that a change to one shows in both."""
    aliases: dict[Root, set[Root]] = {}

    def merge(tables: set[Root]) -> None:
        if len(tables) > 1:
            tables = tables.union(*(aliases.get(table, ()) for table in tables))
            aliases.update(dict.fromkeys(tables, tables))

    for at, pe in zip(readings, pes, strict=True):
        if at.has_given_up:
            known = live.world.app.tables.data
            merge({live.root(known[name]) for name in pe.tables if name in known})
        holders: dict[Root, set[Root]] = {}
        for table, stored in at.stored.items():
            for root in stored:
                holders.setdefault(root.newer or root, set()).add(table)
        for root, tables in holders.items():
            merge(tables | ({root.detail} if root.kind is Kind.STORED and root.detail else set()))
    return aliases


def _is_inert(live: LiveObjects, function: FunctionType, may_change_first: bool) -> bool:
    """Reads it by itself, to see whether it does more than work out a value from its arguments."""
    at = Reading(live, has_variables=True)
    at.is_in_step, root = True, live.root(function)
    first, rest = (Root(Kind.DATA, is_of_step=True) for _ in range(2))
    try:
        frame = inlining.frame_of(at, root, None)
        if frame is None or frame.scope.is_generator:
            return False
        result = inlining.run(at, frame, root, Arguments([value_of(first)], spread=value_of(rest)))
        at.frames.append(frame)
        result = heap.whole(at, frame.scope.function, result | value_of(first))
    except (TooLongError, RecursionError):
        return False
    changed = {root for root in at.changes if root.is_live or root in (at.shared, first, rest)}
    is_outside = any(r.is_live and r.kind not in _PLAIN_KINDS for r in result.roots)
    return not (
        at.has_given_up
        or any(access.label or access.is_effect for access in at.accesses.values())
        or changed - {first if may_change_first else None}
        or has(result.taint, VARIABLES)
        or is_outside
        or isinstance(frame.scope.function, ast.AsyncFunctionDef)
    )


_PLAIN_KINDS = (Kind.CONTAINER, Kind.FROZEN, Kind.INSTANCE, Kind.CLASS, Kind.HARMLESS, Kind.LIBRARY)
