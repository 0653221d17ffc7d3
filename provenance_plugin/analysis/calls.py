"""Follows a call into the app's own functions and classes."""

import ast
import dataclasses
import functools
from types import FunctionType, MethodType
from typing import Any

from provenance_plugin.analysis import (
    attributes,
    client_types,
    clients,
    kinds,
    library,
    library_calls,
    listing,
    objects,
    peek,
    source,
    statements,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import SHAPELESS, Kind
from provenance_plugin.analysis.refs import (
    ITEMS,
    Argument,
    Arguments,
    CallFrame,
    Ref,
    Refs,
    Spot,
    unique,
)
from provenance_plugin.analysis.source import FunctionNode
from provenance_plugin.analysis.world import AppModel

RESULT = "<result>"
YIELDED = "<yielded>"
CALLABLE = (Kind.FUNCTION, Kind.BOUND, Kind.PARTIAL)
_OF_LIBRARIES = (Kind.OPAQUE, Kind.CLIENT, Kind.MODEL, Kind.HARMLESS, Kind.METRIC)


def call(at: Cursor, callees: Refs, arguments: Arguments) -> Refs:
    found: Refs = []
    for callee in unique(callees):
        at.world.spend()
        # A callable that is handed its own arguments, as a callback may be, would never end.
        active = ("calling", callee, at.node, at.frame)
        if active not in at.found.done:
            at.found.done.add(active)
            found += _call(at, callee, arguments)
            at.found.done.discard(active)
    return unique(found)


def _call(at: Cursor, callee: Ref, arguments: Arguments) -> Refs:
    world, thing = at.world, callee.value
    match callee.kind:
        case Kind.FUNCTION:
            return _function(at, callee, arguments)
        case Kind.BOUND if callee.parent:
            return call(at, [callee.detail], arguments.after([callee.parent]))
        case Kind.BOUND:
            receiver = world.part(callee, thing.__self__, ".__self__")
            function = world.part(callee, thing.__func__, "")
            if function.kind is Kind.FUNCTION or hidden_functions(world, thing.__func__):
                return call(at, [function], arguments.after([receiver]))
            name = thing.__func__.__name__ if type(thing.__func__) is FunctionType else ""
            listing.member(at, receiver, name)
            return library_calls.method(at, objects.notice(at, [receiver])[0], name, arguments)
        case Kind.PARTIAL:
            functions, given = _partial(world, callee)
            merged = Arguments(
                given.positional + arguments.positional,
                given.keywords | arguments.keywords,
                given.spread + arguments.spread,
                given.has_spread or arguments.has_spread,
            )
            objects.notice(at, functions + given.every())
            return call(at, functions, merged)
        case Kind.CLASS if world.own.cls(thing):
            return _construct(at, callee, arguments)
        case Kind.LIBRARY if not callee.client and (inner := hidden_functions(world, thing)):
            return _decorated(at, callee, inner, arguments)
        case Kind.CLASS | Kind.LIBRARY:
            return library_calls.function(at, callee, arguments)
        case Kind.MEMBER:
            return library_calls.method(at, objects.whole(callee), callee.detail, arguments)
        case Kind.AGENT:
            return call(at, [world.part(callee, vars(thing)["fun"], ".fun")], arguments)
    found = attributes.special_method(at, [callee], "__call__", arguments)
    if callee.kind in SHAPELESS:  # what a library's decorator made of a function
        found += call(at, [r for r in world.held(callee, ITEMS) if r.kind in CALLABLE], arguments)
    if callee.kind not in (*SHAPELESS, *_OF_LIBRARIES):
        return found
    return found + library_calls.method(at, callee, "__call__", arguments)


def named(world: AppModel, dotted: str) -> Ref:
    """A library's module or function that is not imported yet."""
    ref: Ref = world.memo.setdefault(("named", dotted), Ref(Kind.LIBRARY, dotted, dotted))
    return ref


def hidden_functions(world: AppModel, thing: Any, depth: int = 4) -> list[Any]:
    """The app's functions that a library's wrapper or descriptor holds."""
    if world.own.function(thing):
        return [thing]
    if depth == 0 or peek.is_scalar(thing) or peek.is_a(thing, type):
        return []
    key = ("hidden", id(thing), depth)
    if key not in world.memo:
        inside: list[Any] = []
        if type(thing) in (staticmethod, classmethod, MethodType):
            inside = [thing.__func__]
        elif type(thing) is property:
            inside = [thing.fget, thing.fset]
        elif kinds.of_object(thing, world.own) is Kind.LIBRARY or is_descriptor(thing):
            held = peek.attributes(thing)
            inside = [*held.values(), *(x for _, x in peek.entries(held.get("registry")))]
            if type(thing) is FunctionType and "__wrapped__" not in held:
                inside += map(peek.contents, peek.closure(thing).values())
        found = [f for item in inside for f in hidden_functions(world, item, depth - 1)]
        world.memo[key] = thing, list(dict.fromkeys(found))
    functions: list[Any] = world.memo[key][1]
    return functions


def is_descriptor(thing: object) -> bool:
    is_service_task = peek.class_name(type(thing)) == "mode.services.ServiceTask"
    return is_service_task or peek.lookup(type(thing), "__get__") is not peek.MISSING


def _decorated(at: Cursor, wrapper: Ref, inner: list[Any], arguments: Arguments) -> Refs:
    thing = wrapper.value
    makers: list[str] = []
    while thing is not None and not at.world.own.function(thing) and len(makers) < 8:
        is_function = type(thing) is FunctionType
        makers.append(
            thing.__globals__["__name__"] if is_function else peek.class_name(type(thing))
        )
        thing = peek.instance_dict(thing).get("__wrapped__")
    for maker in filter(library.is_third_party, makers):
        if not maker.startswith("asgiref.sync."):  # which only changes the thread
            listing.library_function(at, maker)
    if any(word in maker.lower() for maker in makers for word in ("cache", "lru", "memo")):
        at.read(wrapper, ITEMS)
        at = at.within(cache=wrapper)
    return call(at, [at.world.part(wrapper, function, "") for function in inner], arguments)


def _partial(world: AppModel, ref: Ref) -> tuple[Refs, Arguments]:
    if not ref.is_live:
        world.held(ref, ITEMS)  # so that this reading is repeated if its arguments grow
        made: tuple[Refs, Arguments] = ref.detail
        return made
    function, positional, keywords = (
        vars(functools.partial)[name].__get__(ref.value) for name in ("func", "args", "keywords")
    )
    return [world.part(ref, function, ".func")], Arguments(
        [[world.part(ref, item, f".args[{index}]")] for index, item in enumerate(positional)],
        {name: [world.part(ref, item, f".{name}")] for name, item in keywords.items()},
    )


def _construct(at: Cursor, cls: Ref, arguments: Arguments) -> Refs:
    world = at.world
    kind = kinds.of_instances(cls.value, world.own)
    reach = clients.reach_of(at, cls) if kind is Kind.CLIENT else None
    if reach and client_types.is_django_model(cls.value):
        kind = Kind.DATA  # a row, like those that a query gives
    made = at.make(kind, cls=cls.value, client=reach and clients.bound(at, reach, "", arguments))
    found = [made]
    if world.own.cls(type(cls.value)):
        at.gap("its metaclass decides what a call returns", cls.name)
    if hidden_functions(world, peek.lookup(cls.value, "__new__")):
        found += call(at, attributes.attribute(at, [cls], "__new__"), arguments.after([cls]))
    if hidden_functions(world, peek.lookup(cls.value, "__init__")):
        call(at, attributes.attribute(at, found, "__init__"), arguments)
        return found
    fields = dict(peek.entries(peek.lookup(cls.value, "__dataclass_fields__")))
    for name, values in zip(fields, arguments.positional, strict=False):
        world.hold(made, str(name), values)
    for name, values in arguments.keywords.items():
        world.hold(made, name if kind is Kind.INSTANCE else ITEMS, values)
    loose = Arguments(arguments.positional[len(fields) :], spread=arguments.spread).every()
    world.hold(made, ITEMS, objects.items(at, loose) if kind is Kind.CONTAINER else loose)
    for name, field in fields.items():
        if type(field) is dataclasses.Field and field.default_factory is not dataclasses.MISSING:
            factory = world.part(cls, field.default_factory, f".{name}")
            world.hold(made, str(name), call(at, [factory], Arguments()))
    for hook in ("__post_init__", "__attrs_post_init__", "model_post_init"):
        attributes.special_method(at, [made], hook, Arguments(spread=arguments.every()))
    return found


def _function(at: Cursor, function: Ref, arguments: Arguments) -> Refs:
    world = at.world
    if not function.is_live:
        node, parent = function.detail
        return _enter(at, function, node, parent, arguments)
    code = function.value.__code__
    if ("definitions", code, code.co_filename) not in world.memo:
        file = world.source(code.co_filename, function.value.__globals__)
        world.memo["definitions", code, code.co_filename] = file.definitions(code)
    nodes = world.memo["definitions", code, code.co_filename]
    if not nodes:
        spot = Spot(world.relative(code.co_filename), code.co_firstlineno)
        noted = at.note(code.co_qualname, "its source is missing, or changed after import", spot)
        at.found.opaque[noted.id] = noted
        at.found.code.add(code.co_code.hex())
    return [found for node in nodes for found in _enter(at, function, node, None, arguments)]


def _frame(at: Cursor, function: Ref, node: FunctionNode, parent: CallFrame | None) -> CallFrame:
    world = at.world
    key = ("frame", function, node, None if world.is_coarse else at.node, at.context)
    if key not in world.memo:
        scope = world.scope(node)
        if parent:
            module, file, class_name = parent.module, parent.file, parent.class_name
            label = f"{parent.locals.key}.{getattr(node, 'name', 'lambda')}"
        else:
            code = function.value.__code__
            module = world.module(function.value.__globals__)
            file, label = world.relative(code.co_filename), f"{module.key}.{code.co_qualname}"
            class_name = ["", *code.co_qualname.split(".")][-2].strip("_").replace("<locals>", "")
        names = Ref(Kind.SCOPE, label, "", Spot(file, node.lineno), born=at.context)
        world.memo[key] = CallFrame(
            names, scope.locals, module, file, function, scope, parent, class_name
        )
    frame: CallFrame = world.memo[key]
    return frame


def _enter(
    at: Cursor, function: Ref, node: FunctionNode, parent: CallFrame | None, arguments: Arguments
) -> Refs:
    world = at.world
    frame, scope = _frame(at, function, node, parent), world.scope(node)
    inside = Cursor(world, frame, at.context, node)
    _pass_arguments(inside, function, node, arguments)
    if at.first_time(frame, bool(at.found.catching)):
        world.reached.add(node)
        at.found.code.add(scope.digest)
        statements.run(inside, scope.body)
    result = world.held(frame.locals, RESULT)
    if scope.is_generator:
        return [at.make(Kind.ITERATOR, world.held(frame.locals, YIELDED)), *result]
    return result


def _pass_arguments(at: Cursor, function: Ref, node: FunctionNode, arguments: Arguments) -> None:
    spec = node.args
    ordered = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    names = ordered + [parameter.arg for parameter in spec.kwonlyargs]
    given = dict(zip(ordered, arguments.positional, strict=False)) | arguments.keywords
    defaults = _defaults(at, function, ordered)
    for name in names:
        values = given[name] if name in given else arguments.spread + defaults.get(name, [])
        at.world.hold(at.frame.locals, name, values)
        if (
            name not in given
            and function.is_live
            and not (arguments.spread or arguments.has_spread)
        ):
            values = Argument(values, values or [None])
        origins = values.origins if isinstance(values, Argument) else [None]
        at.frame.passed.setdefault(name, set()).update(origins)
    rest = Arguments(arguments.positional[len(ordered) :], spread=arguments.spread)
    unnamed = {name: refs for name, refs in arguments.keywords.items() if name not in names}
    for parameter, extra in (
        (spec.vararg, rest),
        (spec.kwarg, Arguments([], unnamed, rest.spread)),
    ):
        if parameter:
            pack = at.on(parameter).make(Kind.CONTAINER, extra.every())
            at.world.hold(at.frame.locals, parameter.arg, [pack])
            at.frame.passed[parameter.arg] = {None}


def _defaults(at: Cursor, function: Ref, ordered: list[str]) -> dict[str, Refs]:
    if not function.is_live:
        names = source.parameters(function.detail[0])
        return {name: at.world.held(function, f"={name}") for name in names}
    values = dict(zip(reversed(ordered), reversed(function.value.__defaults__ or ()), strict=False))
    defaults = {}
    for name, value in (values | (function.value.__kwdefaults__ or {})).items():
        ref = at.world.live(value, f"{function.key}={name}", name, at.spot)
        at.found.constants[function, name] = ref
        defaults[name] = [ref]
    return defaults


def define(at: Cursor, node: FunctionNode, defaults: dict[ast.arg, Refs]) -> Ref:
    """The function that a nested `def` or a lambda makes."""
    function = at.make(Kind.FUNCTION)
    function.detail = node, at.frame
    for parameter, values in defaults.items():
        at.world.hold(function, f"={parameter.arg}", values)
    return function
