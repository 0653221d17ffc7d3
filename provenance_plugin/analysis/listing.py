"""Notes where a PE sends, and each thing that may hide a send or a table from the analysis.

The rest of the analysis drops what it cannot follow, since that holds no state. Here it counts:
whatever is not known to be harmless leaves the PE not fully listed. Nothing here reads code or
changes the model, so nothing here changes a PE's variables or its digest.
"""

import gc
from collections import deque
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import faust

from provenance_plugin.analysis import kinds, library, peek
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import FAUST, SHAPELESS, Kind
from provenance_plugin.analysis.refs import Argument, Arguments, Observations, Ref, Refs
from provenance_plugin.analysis.world import AppModel
from provenance_plugin.faust_private import inventory
from provenance_plugin.formats.topology import Site

_MOST_HELD = 100_000  # objects looked at inside one that is not read
_MAPPED = {
    Kind.APP: library.APP_MEMBERS,
    Kind.AGENT: library.AGENT_MEMBERS,
    Kind.CHANNEL: library.CHANNEL_MEMBERS,
    Kind.TABLE: library.TABLE_MEMBERS,
    Kind.STREAM: library.STREAM_MEMBERS,
    Kind.REGISTRY: library.TABLE_MEMBERS,
}


class MadeChannel(NamedTuple):
    """A topic or an in-memory channel that is made while the app runs."""

    maker: str
    names: list[Refs]


def topic_names(thing: Any) -> list[str]:
    if type(thing) is str:
        return [thing]
    held = peek.instance_dict(thing)
    if peek.is_a(thing, faust.Agent):
        return topic_names(inventory.agent_channel(thing))
    return [name for _, name in peek.entries(held.get("topics")) if type(name) is str]


def destination(world: AppModel, found: Observations, thing: Any) -> None:
    """A send to a topic, channel, agent or topic's name that exists at start-up."""
    if peek.is_a(thing, faust.Agent):
        found.is_listed &= vars(thing)["app"] is world.app
        thing = inventory.agent_channel(thing)
    names = topic_names(thing)
    found.outputs.update(names)
    if type(thing) is faust.Channel:
        found.hands_off = True
    elif type(thing) is not str:
        # A subclass may choose the topic itself, and another app may use another cluster.
        is_plain = peek.class_name(type(thing)) in library.TOPIC_CLASSES
        found.is_listed &= is_plain and bool(names) and vars(thing)["app"] is world.app


def send(at: Cursor, target: Ref) -> None:
    made = target.detail
    if target.is_live:
        destination(at.world, at.found, target.value)
    elif isinstance(made, MadeChannel):
        at.found.outputs.update(
            x.value for refs in made.names for x in refs if type(x.value) is str
        )
        at.found.hands_off |= made.maker == "channel"
        at.found.is_listed &= made.maker == "channel" or (made.maker == "topic" and any(made.names))
        for name in made.names:
            addressed(at, name)
    else:
        at.unlist()


def addressed(at: Cursor, given: Refs) -> None:
    """An argument that says where to send. It may be a computed name, which no ref stands for."""
    if isinstance(given, Argument):
        at.found.addressees.update(given.origins)
    else:
        at.unlist()


def method(at: Cursor, ref: Ref, name: str, arguments: Arguments) -> None:
    """A call of a method that a library defines."""
    place = at.frame, at.node
    target = arguments.at(0, "channel")
    if ref.kind in (Kind.CHANNEL, Kind.AGENT):
        at.found.resolved_sends.add(place)
        at.found.hands_off |= name == "put"
    elif ref.kind is Kind.STREAM:
        _stream_method(at, ref, name, arguments)
    elif ref.kind is Kind.INSTANCE and name in ("start", "maybe_start"):
        at.unlist()  # a service, whose code is read as no PE's
    elif name not in library.SENDS or ref.kind is Kind.METRIC:
        pass
    elif (ref.kind, name) in ((Kind.APP, "send"), (Kind.DATA, "forward")) or (
        ref.kind is Kind.DATA and any(each.kind is Kind.CHANNEL for each in target)
    ):
        addressed(at, target)
    elif ref.kind in SHAPELESS or (ref.is_live and ref.value is None):
        # What `topics.values()` yields is both each topic and shapeless data.
        at.found.unresolved_sends.add(place)
    else:
        at.unlist()


def _stream_method(at: Cursor, stream: Ref, name: str, arguments: Arguments) -> None:
    if name in ("forward", "send"):  # of its current event
        addressed(at, arguments.at(0, "channel"))
        for target in arguments.at(0, "channel"):
            if target.kind is Kind.CHANNEL:
                send(at, target)
    elif name in ("through", "echo", "group_by"):
        given = [*arguments.positional, *arguments.keywords.values()]
        if arguments.has_spread:
            at.unlist()
        elif name != "group_by" or "topic" in arguments.keywords:
            for refs in [arguments.keywords["topic"]] if name == "group_by" else given:
                addressed(at, refs)
        else:
            label = arguments.keywords.get("name", arguments.at(0, "key"))
            origins = label.origins if isinstance(label, Argument) else [None]
            at.found.repartitions.update((stream, origin) for origin in origins)
    if name in ("through", "group_by", "noack"):
        at.found.rechained.setdefault(stream, set()).add((at.frame, at.node))


def member(at: Cursor, ref: Ref, name: str) -> None:
    """An attribute that Faust defines, of one of Faust's own objects."""
    if ref.kind in FAUST and name not in _MAPPED[ref.kind]:
        at.unlist()


def member_of_member(at: Cursor, ref: Ref, name: str) -> None:
    if ref.kind in FAUST and (name in ("app", "stream", "channel") or name.startswith("_")):
        at.unlist()


def use(at: Cursor, ref: Ref) -> None:
    """Called on whatever an expression yields."""
    world, thing = at.world, ref.value
    is_declared = ref.is_live and id(thing) in world.declared and not peek.is_scalar(thing)
    if is_declared:
        at.found.declared.setdefault(ref.name, Site(ref.name, *at.spot))
        at.found.explained_lines.update(at.lines())
    if ref.kind is Kind.HARMLESS and ref.cls:
        if _is_faust_machinery(peek.class_name(ref.cls)):
            at.unlist()
    elif ref.kind in FAUST:
        owner = thing if ref.kind is Kind.APP else peek.instance_dict(thing).get("app", world.app)
        if ref.is_live and (ref.kind is Kind.STREAM or owner is not world.app):
            at.unlist()
    elif ref.is_live and ((is_declared and ref.kind is Kind.CONSTANT) or _is_sealed(ref)):
        _check_unread(at, ref, thing)
    elif peek.is_a(thing, Enum):
        _check_unread(at, ref, peek.instance_dict(thing).get("_value_"))


def _check_unread(at: Cursor, ref: Ref, contents: object) -> None:
    if ("conceals", ref) not in at.world.memo:
        at.world.memo["conceals", ref] = _conceals(at.world, contents)
    at.found.is_listed &= not at.world.memo["conceals", ref]


def _is_faust_machinery(dotted: str) -> bool:
    return dotted.startswith("faust.") and not library.among(dotted, library.FAUST_INERT)


def _is_sealed(ref: Ref) -> bool:
    """Whether it holds items that the analysis cannot list."""
    is_open = any(peek.is_a(ref.value, cls) for cls in (dict, list, set, deque))
    return ref.kind is Kind.ITERATOR or (ref.kind is Kind.CONTAINER and not is_open)


def _conceals(world: AppModel, whole: object) -> bool:
    """Whether an object that is not read holds a way to Kafka, or code of the app's."""
    waiting, seen = [whole], {id(whole)}
    while waiting:
        thing = waiting.pop()
        cls = type(thing)
        kind = kinds.of_object(thing, world.own)
        own = [peek.namespace(base).values() for base in peek.mro(cls) if world.own.cls(base)]
        if (
            kind in (*FAUST, Kind.FUNCTION)
            or any(world.own.function(_unwrapped(value)) for values in own for value in values)
            or library.among(peek.class_name(cls), library.KAFKA_CLIENTS)
            or len(seen) > _MOST_HELD
        ):
            return True
        if kind is not Kind.HARMLESS and not any(
            peek.derives(cls, base) for base in (type, ModuleType, FunctionType)
        ):
            held = {id(x): x for x in gc.get_referents(thing) if not peek.is_scalar(x)}
            waiting += [x for identity, x in held.items() if identity not in seen]
            seen.update(held)
    return False


def _unwrapped(attribute: Any) -> object:
    if type(attribute) in (staticmethod, classmethod):
        return attribute.__func__
    if type(attribute) is property:
        return attribute.fget
    return peek.instance_dict(attribute).get("__wrapped__", attribute)


def library_function(at: Cursor, dotted: str) -> None:
    """A call of a library's function that is taken to keep no state and to do no I/O."""
    if _is_faust_machinery(dotted):
        at.unlist()
    elif library.is_third_party(dotted) and not at.world.own.module(dotted.partition(".")[0]):
        at.trust(dotted)
