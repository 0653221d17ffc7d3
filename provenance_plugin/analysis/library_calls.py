"""What a call into a library may read, change, call back and return."""

from types import BuiltinFunctionType, FunctionType, MethodWrapperType, ModuleType

from provenance_plugin.analysis import (
    attributes,
    builtin_calls,
    calls,
    client_types,
    clients,
    framework,
    kinds,
    library,
    listing,
    objects,
    peek,
    trusted,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import FAUST, MUTABLE, SHAPELESS, Kind
from provenance_plugin.analysis.library import among
from provenance_plugin.analysis.refs import (
    EVERY,
    ITEMS,
    Arguments,
    Ref,
    Refs,
    unique,
)

_UPDATES = ("update", "pop", "clear", "setdefault", "add", "append", "remove", "discard")
_COPIES = ("copy", "replace", "derive", "asdict", "model_copy")
_FORWARDS = library.DEFERS | {"run", "reduce"}  # these pass their own arguments to a callback


def function(at: Cursor, callee: Ref, arguments: Arguments) -> Refs:
    thing = callee.value
    if type(thing) in (BuiltinFunctionType, MethodWrapperType):
        receiver = thing.__self__
        if receiver is not None and not peek.is_a(receiver, ModuleType):
            owner = objects.notice(at, [at.world.part(callee, receiver, "")])[0]
            return method(at, owner, thing.__name__, arguments)
    dotted = _dotted(callee)
    if (found := builtin_calls.function(at, dotted, arguments)) is not None:
        return found
    if (found := clients.function(at, callee, dotted, arguments)) is not None:
        return found
    if among(dotted, library.VALUES):
        return _apply(at, "", [], arguments, Kind.DATA)
    is_error = callee.kind is Kind.CLASS and peek.derives(thing, BaseException)
    if is_error or (callee.kind is Kind.CLASS and not among(dotted, library.OUTSIDE)):
        return _instance(at, callee, arguments)
    return _by_name(at, dotted, arguments)


def _dotted(callee: Ref) -> str:
    thing = callee.value
    if not callee.is_live or callee.kind is Kind.CLASS:
        return callee.key
    if type(thing) in (FunctionType, BuiltinFunctionType) or kinds.is_cython_function(thing):
        return f"{thing.__module__}.{thing.__qualname__}"
    if peek.class_module(type(thing)) == "numpy":
        return f"numpy.{thing.__name__}"
    held = peek.instance_dict(thing)
    return f"{held.get('__module__', 'builtins')}.{held.get('__qualname__', callee.name)}"


def _by_name(at: Cursor, dotted: str, arguments: Arguments) -> Refs:
    last = dotted.rpartition(".")[2]
    if among(dotted, library.DYNAMIC):
        at.gap("runs code or looks up names at run time")
        return [at.frame.module]
    is_quiet = among(dotted, library.HARMLESS) or dotted == "builtins.print"
    is_known = is_quiet or library.is_known(dotted) or among(dotted, library.METRICS)
    if (
        among(dotted, library.OUTSIDE)
        or (dotted.startswith("pandas.") and last.startswith("read_"))
        or (not is_known and (library.SOUNDS_OUTSIDE.search(last) or last[:1].isupper()))
    ):
        return _outside(at, dotted, arguments)
    if not is_quiet and not among(dotted, library.METRICS):
        listing.library_function(at, dotted)
    if library.CHANGES_ARGUMENT.match(dotted.lstrip("_")):
        objects.change(at, arguments.at(0), Arguments(arguments.positional[1:]).every())
    if not is_known:
        _escape(at, arguments.every())
    found = _apply(at, last, [], arguments, Kind.DATA if is_known else Kind.UNKNOWN, is_quiet)
    if among(dotted, library.RETURNS_SCALAR) or among(dotted, library.IMMUTABLE):
        return arguments.at(1) if last == "cast" else []
    if is_quiet and (last == "default_rng" or not dotted.startswith("numpy.random")):
        return [at.make(Kind.HARMLESS)]
    if last in ("copy", "replace"):
        framework.hand_over(at, arguments.at(0))
    return found


def _outside(at: Cursor, dotted: str, arguments: Arguments) -> Refs:
    _apply(at, "", [], arguments, Kind.DATA)
    _calls_back(at, arguments)
    made = at.make(Kind.OPAQUE)
    made.detail = "what " + dotted.lstrip("_").removeprefix("builtins.") + " returns"
    return [made]


def _calls_back(at: Cursor, arguments: Arguments, name: str = "") -> None:
    """What capture cannot see into may hand its data to a function, though it returns none."""
    if any(is_callback(at, ref, "") and ref.kind is not Kind.LIBRARY for ref in arguments.every()):
        at.gap("may pass data from elsewhere to the function that it is given", name)


def _escape(at: Cursor, refs: Refs) -> None:
    """An unknown library may change whatever it is given, however deep."""
    waiting = list(refs)
    while waiting:
        ref = objects.whole(waiting.pop())
        has_methods = ref.kind is Kind.INSTANCE and any(
            not name.startswith("__")
            for name in attributes.own_methods(at.world, ref.cls or object)
        )
        if ref.kind in FAUST or has_methods or (ref.kind in calls.CALLABLE and ref not in refs):
            at.unlist()  # it may send, or call code that is not read as a callback
        if ref.kind is Kind.CLIENT:
            clients.handed_to_library(at, ref)
        elif ref.kind is Kind.MODEL:
            at.world.changed.add(ref)
        if ref.kind in (*MUTABLE, Kind.FROZEN) and at.first_time("escape", ref):
            is_enum = any(peek.class_module(base) == "enum" for base in peek.mro(ref.cls or object))
            if not is_enum and ref.kind is not Kind.STORED:
                _use(at, ref)
                objects.change(at, [ref], [])
                waiting += objects.items(at, [ref]) + at.world.held(ref, EVERY)


def _use(at: Cursor, ref: Ref) -> None:
    if ref.kind is Kind.UNKNOWN and at.outlived_by(ref):
        at.gap("a library made it before this step, so it may hold data from elsewhere", ref.name)


def _instance(at: Cursor, cls: Ref, arguments: Arguments) -> Refs:
    last = cls.key.rpartition(".")[2]
    kind = kinds.of_instances(cls.value, at.world.own)
    if kind is Kind.OPAQUE:
        if library.is_known(cls.key):
            return _by_name(at, cls.key, arguments)
        if ("builder", cls) not in at.world.memo:
            at.world.memo["builder", cls] = trusted.only_builds_values(cls.value, at.world.own)
        if at.world.memo["builder", cls]:
            at.trust(cls.key)
            _escape(at, arguments.every())
            return _apply(at, last, [], arguments, Kind.UNKNOWN)
        _apply(at, last, [], arguments, Kind.DATA)
        _calls_back(at, arguments)
        return [at.make(kind, cls=cls.value)]
    if kind in FAUST:
        at.unlist()
        kind = Kind.HARMLESS
    found = _apply(at, last, [], arguments, Kind.DATA)
    if kind is Kind.CONSTANT:
        return []
    held = [ref for result in found for ref in at.world.held(result, ITEMS)]
    if kind is Kind.INSTANCE or last == "ChainMap":
        held += arguments.every()
    if kind is Kind.ITERATOR:
        held += found  # its items may be tuples of the arguments' items
    made = at.make(kind, held, cls.value)
    if last == "defaultdict":
        at.world.hold(made, "default_factory", arguments.at(0))
    views = arguments.every() if last == "memoryview" else []
    return [made, *views, *(ref for ref in found if ref.kind is Kind.STREAM)]


def method(at: Cursor, ref: Ref, name: str, arguments: Arguments) -> Refs:
    """Calls a method that a library defines."""
    if name in ("__anext__", "__next__"):
        return builtin_calls.advance(at, [ref])
    if ref.kind is Kind.CLIENT:
        return clients.method(at, ref, name, arguments)
    listing.method(at, ref, name, arguments)
    if (found := framework.method(at, ref, name, arguments)) is not None:
        return found
    if ref.kind is Kind.CLASS:
        return _class_method(at, ref, name, arguments)
    if ref.kind is Kind.MODEL and name not in library.PREDICTS:
        at.world.changed.add(ref)
    elif ref.kind is Kind.OPAQUE:
        _calls_back(at, arguments, ref.name)
    elif ref.client and at.context.unseen:
        clients.requested(at, ref.client, is_used=True)
    is_known = ref.client or (ref.kind is Kind.INSTANCE and not ref.is_live)
    if name in library.OUTSIDE_METHODS and not is_known:
        return _outside(at, name, arguments)
    if ref.kind is Kind.METRIC and name not in library.METRIC_WRITES:
        at.gap("reads a metric, which earlier events changed", ref.name)
    if ref.kind in (Kind.METRIC, Kind.HARMLESS) and name != "shuffle":
        if _is_process_pool(ref):
            at = at.within(unseen="a process pool")
        found = _apply(at, name, [], arguments, Kind.DATA, is_quiet=name not in library.DEFERS)
        return [ref] if ref.kind is Kind.METRIC or name in ("bind", "getChild") else found
    if name in ("shuffle", "at", "readinto", "pack_into"):
        objects.change(at, arguments.at(0), [])
    if ref.kind is Kind.UNKNOWN:
        _use(at, ref)
        _escape(at, arguments.every())
        at.found.trusted_lines.update(at.lines())
    if _changes_receiver(ref, name, arguments):
        kept = arguments.every()
        if name.endswith(("update", "extend", "extendleft", "__init__")):
            kept = objects.items(at, kept) + Arguments(keywords=arguments.keywords).every()
        objects.change(at, [ref], kept)
    if name in ("get", "setdefault", "pop") and ref.kind is Kind.CONTAINER:
        objects.consume(at, arguments.at(0))
        item = objects.items(at, [ref], builtin_calls.literal(at, 0) or peek.MISSING)
        return item + arguments.at(1, "default")
    if ref.kind is Kind.INSTANCE and name in _COPIES:
        framework.hand_over(at, [ref])
    result = Kind.UNKNOWN if ref.kind is Kind.UNKNOWN else Kind.DATA
    return _apply(at, name, [ref], arguments, result)


def _is_process_pool(ref: Ref) -> bool:
    return ref.cls is not None and among(peek.class_name(ref.cls), library.PROCESS_POOLS)


def _changes_receiver(ref: Ref, name: str, arguments: Arguments) -> bool:
    if kinds.is_among(ref.cls, library.FRAMES):
        may_be_in_place = "inplace" in arguments.keywords or arguments.has_spread
        return may_be_in_place or name in library.FRAME_CHANGES or name in _UPDATES
    if ref.kind is Kind.INSTANCE:
        return name.startswith(("__set", "__del", *_UPDATES))
    return ref.kind in MUTABLE and name not in library.READS_ONLY


def _class_method(at: Cursor, cls: Ref, name: str, arguments: Arguments) -> Refs:
    if name == "__new__":
        made = [ref.value for ref in arguments.at(0) if ref.kind is Kind.CLASS]
        return [at.make(kinds.of_instances(each, at.world.own), cls=each) for each in made]
    is_model = client_types.is_django_model(cls.value)
    if clients.reach_of(at, cls) and (is_model or not _is_instance_method(cls.value, name)):
        return clients.method(at, cls, name, arguments)
    definer = next((b for b in peek.mro(cls.value) if name in peek.namespace(b)), None)
    if definer is None:
        if kinds.of_instances(cls.value, at.world.own) is Kind.OPAQUE:
            return _outside(at, f"{cls.key}.{name}", arguments)
        return _apply(at, name, [], arguments, Kind.DATA)
    if _is_instance_method(cls.value, name):
        rest = Arguments(
            arguments.positional[1:], arguments.keywords, arguments.spread, arguments.has_spread
        )
        for ref in arguments.at(0):
            listing.member(at, ref, name)
        return [x for ref in arguments.at(0) for x in method(at, objects.whole(ref), name, rest)]
    if kinds.of_instances(cls.value, at.world.own) is Kind.OPAQUE and not library.is_known(cls.key):
        return _outside(at, f"{cls.key}.{name}", arguments)
    at.world.add_data_class(cls.value)
    return _by_name(at, f"{peek.class_name(definer)}.{name}", arguments)


def _is_instance_method(cls: type, name: str) -> bool:
    found = client_types.unwrapped(peek.lookup(cls, name))
    descriptor = peek.class_name(type(found))
    return found is not peek.MISSING and not any(
        word in descriptor for word in ("classmethod", "staticmethod", "builtin_function")
    )


def _apply(
    at: Cursor, name: str, receiver: Refs, arguments: Arguments, kind: Kind, is_quiet: bool = False
) -> Refs:
    """What any library call may do: read its arguments, call them, and return parts of them."""
    given = objects.consume(at, arguments.every())
    objects.consume(at, receiver)
    objects.change(at, arguments.keywords.get("out", []), [])
    streams = [ref for ref in given if ref.kind is Kind.STREAM and not is_quiet]
    if streams and name not in ("cast", "aclosing"):
        at.carry("stream", "a library wraps it, and may hold events back")
    data = [ref for ref in receiver + given if ref.kind not in FAUST]
    parts = objects.iterate(at, data)
    if name in _COPIES:
        # A change to the table's value is then none to what the copy holds.
        parts = [at.make(Kind.STORED) if ref.kind is Kind.STORED else ref for ref in parts]
        parts += attributes.any_attribute(at, [r for r in data if r.kind is Kind.INSTANCE])
    parts += objects.items(at, [ref for ref in given if ref.kind is Kind.TABLE])
    callbacks = [ref for ref in given if is_callback(at, ref, name)]
    for ref in given:
        is_uncalled = (
            ref.kind is Kind.MEMBER and ref.detail in library.SENDS and ref not in callbacks
        )
        if is_uncalled or (name in _COPIES and ref.kind in FAUST):
            at.unlist()
    later = at.within(outsider=f"code passed to {name}") if name in library.DEFERS else at
    if name in library.UNSEEN:
        later = later.within(unseen="a thread of its own")
    elif name == "run_in_executor" and not all(map(_is_thread_pool, arguments.at(0))):
        later = later.within(unseen="a process pool")
    offered = [ref for ref in data if ref not in callbacks] if name in _FORWARDS else parts
    if callbacks:
        offered = unique([*offered, *streams, at.make(Kind.DATA)])
    returned = calls.call(later, callbacks, Arguments(spread=offered))
    kept = parts + returned + [ref for ref in callbacks if ref.kind in calls.CALLABLE]
    if name in ("gather", "ref", "fromkeys", "repeat") or kind is Kind.UNKNOWN:
        kept += given
    kept += [ref for refs in arguments.keywords.values() for ref in refs if ref not in callbacks]
    found = [at.make(kind, kept), *streams]
    if name in library.RETURNS_ITEM:
        found += parts
    if name in library.RETURNS_ARGUMENT:
        found += given + receiver * (name not in library.RETURNS_ITEM)
    return found + returned * (name in _FORWARDS)


def _is_thread_pool(ref: Ref) -> bool:
    return ref.kind is Kind.CONSTANT or kinds.is_among(ref.cls, library.THREAD_POOLS)


def is_callback(at: Cursor, ref: Ref, name: str) -> bool:
    if ref.kind is Kind.MEMBER:
        # Any attribute of an event is a member too, so only names that are surely methods count.
        owner = objects.whole(ref)
        if owner.kind in SHAPELESS:
            return ref.detail in (*_UPDATES, "extend")
        if owner.kind in (Kind.CLIENT, Kind.MODEL):
            return name in (*library.DEFERS, "map", "starmap")
        return owner.kind in (Kind.CONTAINER, Kind.TABLE, Kind.CHANNEL, Kind.AGENT) and (
            ref.detail != "data"
        )
    if ref.kind is Kind.CLASS:
        return name in ("map", "starmap", *library.DEFERS)
    if ref.kind is Kind.INSTANCE:
        return "__call__" in attributes.own_methods(at.world, ref.cls or object)
    return name != "wraps" and ref.kind in (*calls.CALLABLE, Kind.LIBRARY)
