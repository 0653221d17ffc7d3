"""What Faust's own objects do: which uses capture traces, and which of the app's code they run."""

from typing import Any

from faust.serializers import codecs

from provenance_plugin.analysis import attributes, calls, clients, listing, objects, peek
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import FAUST, MUTABLE, Kind
from provenance_plugin.analysis.refs import (
    ITEMS,
    Arguments,
    Ref,
    Refs,
    TableUse,
)
from provenance_plugin.formats.topology import Site

_SENDS = ("send", "send_soon", "cast", "ask", "ask_nowait", "map", "kvmap", "join", "kvjoin", "put")
_UNTRACED = ("producer", "consumer", "transport", "cache", "monitor")
_FORMATS = ("schema", "key_type", "value_type", "key_serializer", "value_serializer")
_NO_STREAM = "takes events without a stream, which capture does not see"


def _table(ref: Ref) -> Any:
    """The table itself, where `ref` is its windowed wrapper."""
    return peek.instance_dict(ref.value).get("table", ref.value)


def _table_name(ref: Ref) -> str:
    return str(peek.instance_dict(_table(ref)).get("name") or ref.name)


def app(at: Cursor) -> Ref:
    return at.world.live(at.world.app, "app", "app")


def touch(at: Cursor, ref: Ref) -> None:
    """Using a topic or table runs its subclass's methods, its schema, codecs and models."""
    if not ref.is_live or not at.first_time("touch", ref):
        return
    thing = ref.value
    if ref.kind is Kind.TABLE:
        thing = _table(ref)
        name = _table_name(ref)
        at.found.table_sites.setdefault(name, Site(name, *at.spot))
    hooks(at, at.world.part(ref, thing, ""))
    for name in ("key_serializer", "value_serializer"):
        hooks(at, at.world.part(app(at), getattr(at.world.app.conf, name), f".conf.{name}"))


def hooks(at: Cursor, ref: Ref) -> None:
    """Reads the app's code that Faust may run on behalf of `ref` when a record passes."""
    world, thing = at.world, ref.value
    if type(thing) is str:
        for name in thing.split("|"):
            hooks(at, world.live(codecs.codecs.get(name), f"codec {name}", f"codec {name}"))
        return
    if peek.is_scalar(thing) or not at.first_time("hooks", ref):
        return
    at = at.in_step()
    data = Arguments(spread=[at.make(Kind.DATA)])
    if ref.kind is Kind.CLASS:
        if world.own.cls(thing):
            made = at.make(Kind.INSTANCE, data.spread, thing)
            for name in ("__init__", "__post_init__", "validate", "to_representation"):
                attributes.special_method(at, [made], name, data)
            for name, field in peek.namespace(thing).items():
                if peek.class_module(type(field)).startswith("faust.") or world.own.cls(
                    type(field)
                ):
                    hooks(at, world.part(ref, field, f".{name}"))
                    hooks(at, world.part(ref, peek.instance_dict(field).get("type"), f".{name}"))
        return
    for name in attributes.own_methods(world, type(thing)):
        if _is_record_hook(world.own, type(thing), name):
            hand_over(at, calls.call(at, attributes.attribute(at, [ref], name), data))
    held = peek.instance_dict(thing)
    for name in _FORMATS:
        if held.get(name) is not None:
            hooks(at, world.part(ref, held[name], f".{name}"))
    for _, child in peek.entries(held.get("children")):
        hooks(at, world.part(ref, child, ".children"))


def _is_record_hook(own: Any, cls: type, name: str) -> bool:
    """Whether the method overrides one that Faust calls, other than at start or recovery."""
    if name in ("__init__", "__post_init__") or (name.startswith("on_") and "_key_" not in name):
        return False
    return any(name in peek.namespace(base) for base in peek.mro(cls) if not own.cls(base))


def attribute(at: Cursor, ref: Ref, name: str) -> Refs | None:
    """None, unless the attribute is special."""
    if name == "app" and ref.kind is Kind.STREAM:
        return [app(at)]
    if ref.kind is Kind.APP and name == "http_client":
        return [clients.app_session(at)]
    if ref.kind is Kind.APP and name in _UNTRACED:
        at.gap("capture does not see what passes through it", f"app.{name}")
        return []
    if ref.kind is Kind.APP and name in ("tables", "agents"):
        return [at.world.part(ref, getattr(at.world.app, name), f".{name}")]
    if ref.kind is Kind.TABLE and name in ("data", "_data", "_new_store", "raw_update"):
        at.gap("reaches the table's store directly, which capture does not see")
        return []
    if ref.kind is Kind.STREAM and name == "events_total":
        at.carry("stream.events_total", "counts the events before this one")
    if ref.kind in (Kind.CHANNEL, Kind.STREAM) and name == "queue":
        at.gap(_NO_STREAM)
    if ref.kind is Kind.AGENT and name == "channel":
        return [ref]
    return None


def items(at: Cursor, ref: Ref, key: object) -> Refs:
    if ref.kind is Kind.STREAM:
        return [at.make(Kind.DATA)]
    if ref.kind is Kind.REGISTRY:
        entries = peek.entries(peek.instance_dict(ref.value).get("data"))
        chosen = [(name, x) for name, x in entries if name == key] or entries
        return [at.world.part(ref, thing, f"[{name!r}]") for name, thing in chosen]
    if ref.kind is Kind.TABLE:
        return _read(at, ref)
    if ref.kind is not Kind.APP:
        at.gap(_NO_STREAM, ref.name)
    return []


def _read(at: Cursor, table: Ref) -> Refs:
    context, name = at.context, _table_name(table)
    touch(at, table)
    if context.cache:
        at.gap(f"caches what it read from table {name}", context.cache.name)
    elif context.outsider:
        at.gap(f"is read by {context.outsider}, outside any step", table.name)
    elif not context.steps:
        at.found.early_reads.append(at.note(table.name, "is read outside the stream loop"))
    default = at.world.part(table, peek.instance_dict(_table(table)).get("default"), ".default")
    if default.kind is not Kind.CONSTANT and at.first_time("default", table):
        store(at, table, calls.call(at, [default], Arguments()))
    _note_use(at, table, [])
    return [at.make(Kind.STORED), *at.world.held(table, ITEMS)]


def store(at: Cursor, table: Ref, values: Refs) -> None:
    """The memory store keeps the very object, so one that outlives the step stays shared."""
    hand_over(at, values)
    _note_use(at, table, values)
    lasting = [ref for ref in values if ref.kind in MUTABLE and at.outlived_by(ref)]
    at.world.hold(table, ITEMS, lasting)


def _note_use(at: Cursor, table: Ref, values: Refs) -> None:
    shaped = [ref for ref in values if ref.kind in (Kind.CONTAINER, Kind.FROZEN, Kind.INSTANCE)]
    function = at.frame.scope.function if at.frame.scope else None
    stored = tuple(ref.cls or object for ref in shaped)
    at.found.table_uses.add(TableUse(_table_name(table), function, at.node, stored))


def hand_over(at: Cursor, values: Refs) -> None:
    """These may come back as events or table values, with their classes' methods."""
    for ref in objects.consume(at, values):
        for each in (ref, *at.world.held(ref, ITEMS)):
            if each.kind in MUTABLE:
                at.world.add_data_class(each.cls)


def send_to(at: Cursor, targets: Refs) -> None:
    for target in targets:
        if target.kind in (Kind.CHANNEL, Kind.AGENT) or type(target.value) is str:
            listing.send(at, target)
            touch(at, target)


def method(at: Cursor, ref: Ref, name: str, arguments: Arguments) -> Refs | None:
    """None, unless `ref` is Faust's and the method is special."""
    if ref.kind is Kind.DATA and name in ("forward", "send"):  # perhaps an event's
        targets = arguments.at(0, "channel")
        if name == "forward" or any(target.kind is Kind.CHANNEL for target in targets):
            return _send(at, targets, arguments)
    if ref.kind not in FAUST:
        return None
    if ref.kind is Kind.STREAM:
        return _stream_method(at, ref, name, arguments)
    if ref.kind is Kind.TABLE:
        store(at, ref, arguments.every())
        return _read(at, ref) + arguments.at(1, "default")
    if ref.kind is Kind.REGISTRY:
        parts = items(at, ref, peek.MISSING)
        return objects.notice(at, parts) if name == "get" else [at.make(Kind.DATA, parts)]
    if name in _SENDS:
        targets = arguments.at(0, "channel") if ref.kind is Kind.APP else [ref]
        return _send(at, targets, arguments)
    if name == "stream":
        stream = at.make(Kind.STREAM)
        # Only a call that makes the stream of one topic says how a group_by's topic is named.
        is_sole = at.world.memo.setdefault(("streamed", stream), ref) is ref
        is_plain = ref.kind is Kind.CHANNEL and ref.is_live and not arguments.keywords
        stream.detail = ref.value if is_sole and is_plain else None
        at.world.memo["streamed", stream] = ref if is_sole else None
        return _stream_method(at, stream, name, arguments)
    if name in ("topic", "channel", "derive", "derive_topic", "clone"):
        made = at.make(Kind.CHANNEL)
        is_plain = ref.kind is Kind.APP and not arguments.has_spread
        made.detail = listing.MadeChannel(name if is_plain else "", arguments.positional)
        _formats(at, arguments)
        return [made]
    if ref.kind is Kind.CHANNEL and name in ("get", "__aiter__"):
        at.gap(_NO_STREAM, ref.name)
        return []
    if ref.kind is Kind.APP and name.endswith("Table"):
        at.gap("makes a table after the app has started")
    return None


def _formats(at: Cursor, arguments: Arguments) -> None:
    for name in _FORMATS:
        for ref in arguments.keywords.get(name, []):
            if ref.is_live:
                hooks(at, ref)


def _send(at: Cursor, targets: Refs, arguments: Arguments) -> Refs:
    send_to(at, targets)
    _formats(at, arguments)
    hand_over(at, arguments.every())
    if any(ref.kind is Kind.STREAM for ref in arguments.every()):
        at.carry("stream", "a library wraps it, and may hold events back")
    result = [at.make(Kind.DATA)]
    callback = arguments.keywords.get("callback", [])
    calls.call(at.within(outsider="a send callback"), callback, Arguments(spread=result))
    return result


def _stream_method(at: Cursor, stream: Ref, name: str, arguments: Arguments) -> Refs:
    if name == "get":
        at.gap(_NO_STREAM)
    elif name == "enumerate":
        at.carry("stream.enumerate", "counts the events before this one")
    elif name in ("through", "echo"):
        send_to(at, arguments.every())
    send_to(at, arguments.keywords.get("topic", []))
    given = arguments.every()
    processors = given + objects.items(at, [r for r in given if r.kind in (*MUTABLE, Kind.FROZEN)])
    if name != "ack":
        process(at, stream, [r for r in processors if r.kind not in (*FAUST, Kind.CONSTANT)])
    return [stream]


def process(at: Cursor, stream: Ref, processors: Refs) -> None:
    """Processors, filters and key functions run once for each event."""
    step = at.in_step()
    results = calls.call(step, processors, Arguments([[step.make(Kind.DATA)]]))
    hand_over(step, results)
    at.world.hold(stream, ITEMS, results)
