"""What reading and changing the items of an object does."""

from collections import defaultdict, deque

from provenance_plugin.analysis import (
    attributes,
    calls,
    client_types,
    clients,
    framework,
    kinds,
    library,
    listing,
    peek,
    sinks,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import FAUST, MUTABLE, SHAPELESS, Kind
from provenance_plugin.analysis.refs import (
    EVERY,
    ITEMS,
    Arguments,
    Ref,
    Refs,
    unique,
)
from provenance_plugin.analysis.world import AppModel

_MANY = 100  # plain containers in one container, past which they are not told apart
_INNER = (dict, list, deque)
HOLDERS = (*MUTABLE, Kind.FROZEN)
_NOT_IMPLICIT = frozenset(
    f"__{name}__"
    for name in (
        *("init", "new", "post_init", "init_subclass", "class_getitem", "del", "call", "set_name"),
        *("setitem", "delitem", "setattr", "delattr", "enter", "exit", "aenter", "aexit"),
    )
)


def whole(ref: Ref) -> Ref:
    return ref.parent if ref.kind in (Kind.MEMBER, Kind.SUPER) and ref.parent else ref


def notice(at: Cursor, refs: Refs, *, is_value: bool = False) -> Refs:
    """Called on whatever an expression yields, or reaches on its way if not `is_value`."""
    for ref in refs:
        listing.use(at, ref)
        if ref.kind is Kind.CLASS:
            if client_types.is_orm_model(ref.value):
                clients.notice_model(at, ref)
        elif ref.kind is Kind.CLIENT or (ref.client and ref.kind is Kind.DATA):
            clients.notice(at, ref, is_value)
        elif ref.kind is Kind.MEMBER and whole(ref).kind is Kind.CLIENT:
            clients.notice(at, whole(ref), is_value)
        if ref.kind in (Kind.OPAQUE, Kind.MODEL):
            what = peek.class_name(ref.cls).removeprefix("builtins.") if ref.cls else ref.detail
            reason = f"{what} may hold data from elsewhere"
            if ref.kind is Kind.MODEL:
                at.found.models.setdefault(ref, at.note(ref.name, reason))
                at.trust(what)
            elif is_value:
                sinks.unseen(at, reason, ref.name, is_object=ref.cls is not None)
            else:
                at.gap(reason, ref.name)
        elif ref.kind in (Kind.TABLE, Kind.CHANNEL):
            framework.touch(at, ref)
        elif ref.kind in HOLDERS:
            at.read(ref, ITEMS)
    return refs


def _is_plain(world: AppModel, thing: object, named: list[object], seen: set[int]) -> bool:
    if type(thing) not in (dict, list, tuple, set, frozenset):
        return peek.is_scalar(thing)
    if id(thing) in seen:
        return True
    seen.add(id(thing))
    world.spend()
    named += [thing] * world.is_global(thing)
    return all(_is_plain(world, item, named, seen) for _, item in peek.entries(thing))


def _live_items(world: AppModel, ref: Ref) -> Refs:
    if ("items", ref) not in world.memo:
        pairs = peek.entries(ref.value)
        things = [(key, item) for key, item in pairs if not peek.is_scalar(item)]
        things += [(None, k) for k, _ in pairs if not peek.is_scalar(k) and k is not peek.MISSING]
        if not pairs and ref.kind is Kind.CONTAINER and not world.own.cls(type(ref.value)):
            # A UserDict, ChainMap or queue keeps its items in a built-in container.
            inner = [x for x in peek.attributes(ref.value).values() if type(x) in _INNER]
            things += [(None, x) for x in inner if peek.entries(x)]
            things += [(k, x) for d in inner for k, x in peek.entries(d) if not peek.is_scalar(x)]
        named: list[object] = []
        found = []
        if len(things) > _MANY and all(_is_plain(world, x, named, set()) for _, x in things):
            things, found = [(None, thing) for thing in named], [ref]
        world.spend(len(things))
        found += [world.part(ref, item, _subscript(key)) for key, item in things]
        world.memo["items", ref] = found
    refs: Refs = world.memo["items", ref]
    return refs


def _subscript(key: object) -> str:
    return f"[{key!r}]" if type(key) in (str, int) and len(repr(key)) < 24 else "[...]"


def items(at: Cursor, refs: Refs, key: object = peek.MISSING) -> Refs:
    """What subscripting or iterating may yield. `key` is the subscript, if it is a literal."""
    world = at.world
    found: Refs = []
    for given in refs:
        ref = whole(given)
        if ref.kind in FAUST:
            found += framework.items(at, ref, key) if given is ref else []
            continue
        if ref.kind is Kind.CLIENT:
            found += clients.items(at, ref) + world.held(ref, ITEMS)
        elif ref.kind is Kind.MODEL:
            found.append(ref)
        if ref.kind is Kind.CLASS and world.own.cls(ref.value):  # an enum
            members = [x for x in peek.namespace(ref.value).values() if type(x) is ref.value]
            found += [world.part(ref, member, "[...]") for member in members]
        if ref.kind not in HOLDERS:
            continue
        at.read(ref, ITEMS)
        found += world.held(ref, ITEMS)
        if ref.kind in SHAPELESS:
            found += [ref, *world.held(ref, EVERY)]
        elif ref.kind is Kind.ITERATOR:
            at.write(ref, ITEMS, [])
        elif ref.kind is Kind.INSTANCE and given is not ref:
            found += attributes.any_attribute(at, [ref])
        if ref.is_live:
            parts = _live_items(world, ref)
            if type(key) is str and ref not in parts and _subscript(key) != "[...]":
                chosen = [x for k, x in peek.entries(ref.value) if type(k) is str and k == key]
                parts = [part for part in parts if any(part.value is x for x in chosen)]
            found += parts
    world.spend(len(found) // 8)
    return notice(at, unique(found))


def subscript(at: Cursor, refs: Refs, index: Refs, key: object) -> Refs:
    found = items(at, [ref for ref in refs if ref.kind is not Kind.CLIENT], key)
    for name in ("__getitem__", "__missing__"):
        found += attributes.special_method(at, refs, name, Arguments([index]))
    for ref in refs:
        if ref.kind is Kind.CONTAINER and ref.cls and peek.derives(ref.cls, defaultdict):
            factory = at.world.held(ref, "default_factory")
            if ref.is_live:
                maker = vars(defaultdict)["default_factory"].__get__(ref.value)
                factory = [at.world.part(ref, maker, ".default_factory")]
            made = calls.call(at, factory, Arguments())
            at.write(ref, ITEMS, made)
            found += made
        elif ref.cls and peek.class_name(ref.cls) == "numpy.ndarray" and ref.kind in MUTABLE:
            if not ref.is_live or ref.value.ndim > 1 or type(key) is slice:
                found.append(ref)  # a view
        elif ref.kind in (Kind.CLASS, Kind.OPAQUE) or kinds.is_among(ref.cls, library.FRAMES):
            found.append(ref)
        elif ref.kind is Kind.CLIENT:
            found += clients.method(at, ref, "__getitem__", Arguments([index]))
    return found


def iterate(at: Cursor, refs: Refs) -> Refs:
    found = items(at, refs)
    for start, advance in (("__iter__", "__next__"), ("__aiter__", "__anext__")):
        iterators = attributes.special_method(at, refs, start)
        found += items(at, iterators) + attributes.special_method(at, refs + iterators, advance)
    return found


def change(at: Cursor, refs: Refs, values: Refs) -> None:
    """Changes containers in place, so that they may now hold `values`."""
    for given in refs:
        ref = whole(given)
        if ref.kind is Kind.TABLE and given is ref:
            framework.store(at, ref, values)
        elif ref.kind in MUTABLE or ref.kind is Kind.MODULE:
            if ref.kind is Kind.STORED:
                framework.hand_over(at, values)
            at.write(ref, ITEMS, values)
        elif ref.kind is Kind.CLIENT and (given is not ref or at.world.own.cls(ref.cls or object)):
            clients.configure(at, ref, ITEMS, values)
        elif ref.kind is Kind.MODEL:
            at.world.changed.add(ref)
        elif given.detail == "__dict__":
            at.write(ref, ITEMS, values)


def consume(at: Cursor, refs: Refs) -> Refs:
    """Reads all that these hold, as printing or sending them would. Returns `refs`."""
    waiting = list(refs)
    while waiting:
        given = waiting.pop()
        ref = whole(given)
        if ref.kind is Kind.TABLE and given is ref:
            framework.items(at, ref, peek.MISSING)
        elif ref.kind is Kind.METRIC and given is not ref:
            at.gap("reads a metric, which earlier events changed", ref.name)
        if ref.kind not in HOLDERS or not at.first_time("consume", ref):
            continue
        at.world.spend()
        at.read(ref, EVERY)
        waiting += items(at, [ref]) + notice(at, at.world.held(ref, EVERY))
        if ref.is_live and ref.kind is Kind.INSTANCE and _shows_attributes(at.world, ref):
            waiting += notice(at, attributes.any_attribute(at, [ref]))
        for name in _implicit_methods(at, ref):
            waiting += attributes.special_method(at, [ref], name, Arguments(spread=refs))
    return refs


def _implicit_methods(at: Cursor, ref: Ref) -> list[str]:
    world = at.world
    key = ("implicit", id(ref.cls), ref.kind in SHAPELESS and len(world.data_classes))
    if key not in world.memo:
        names = {
            name
            for cls in attributes.classes_of(at, ref)
            for name in attributes.own_methods(world, cls)
        }
        world.memo[key] = sorted(n for n in names - _NOT_IMPLICIT if n.startswith("__"))
    implicit: list[str] = world.memo[key]
    return implicit


def _shows_attributes(world: AppModel, ref: Ref) -> bool:
    """An enum member or a view holds much of its library's, which is none of the app's state."""
    return not any(
        peek.class_module(base).startswith(("enum", "mode.", "faust.web"))
        for base in peek.mro(type(ref.value))
    )
