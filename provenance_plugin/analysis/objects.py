"""What reading and changing an object's attributes and items does."""

from collections import defaultdict, deque
from types import FunctionType, MemberDescriptorType
from typing import Any

from provenance_plugin.analysis import calls, framework, library, peek
from provenance_plugin.analysis.kinds import MUTABLE, SHAPELESS, Kind
from provenance_plugin.analysis.world import (
    EVERY,
    ITEMS,
    Arguments,
    At,
    Ref,
    Refs,
    Spot,
    World,
    unique,
)

_MANY = 100  # plain containers in one container, past which they are not told apart
_INNER = (dict, list, deque)
_HOLDERS = (*MUTABLE, Kind.FROZEN)
_NOT_IMPLICIT = frozenset(
    f"__{name}__"
    for name in (
        *("init", "new", "post_init", "init_subclass", "class_getitem", "del", "call", "set_name"),
        *("setitem", "delitem", "setattr", "delattr", "enter", "exit", "aenter", "aexit"),
    )
)


def whole(ref: Ref) -> Ref:
    return ref.parent if ref.kind in (Kind.MEMBER, Kind.SUPER) and ref.parent else ref


def notice(at: At, refs: Refs) -> Refs:
    """Called on whatever an expression yields."""
    for ref in refs:
        if ref.kind is Kind.OPAQUE:
            what = peek.class_name(ref.cls).removeprefix("builtins.") if ref.cls else ref.detail
            at.gap(f"{what} may hold data from elsewhere", ref.name)
        elif ref.kind in (Kind.TABLE, Kind.CHANNEL):
            framework.touch(at, ref)
        elif ref.kind in _HOLDERS:
            at.read(ref, ITEMS)
    return refs


def global_value(at: At, module: Ref, name: str) -> Refs:
    at.read(module, name)
    found = at.world.held(module, name) + at.world.held(module, ITEMS)
    if name in module.value:
        spot = module.spot and Spot(module.spot.file, module.detail.get(name, 1))
        ref = at.world.live(module.value[name], f"{module.key}.{name}", name, spot)
        if module.spot and not name.startswith("__"):
            at.found.constants[module, name] = ref
        found.append(ref)
    return found


def attribute(at: At, refs: Refs, name: str) -> Refs:
    return unique(found for ref in refs for found in _attribute(at, ref, name))


def _attribute(at: At, ref: Ref, name: str) -> Refs:
    world = at.world
    world.spend()
    if name in ("__name__", "__qualname__", "__module__", "__doc__"):
        return []
    if ref.kind is Kind.SUPER:
        inherited = _from_class(at, whole(ref), name, after=ref.detail)
        return [_member(at, whole(ref), name)] if inherited is None else inherited
    if ref.kind is Kind.MEMBER:
        ref = whole(ref)
        if ref.kind not in SHAPELESS:
            return [_member(at, ref, name)]
    if ref.kind is Kind.MODULE and name != "__dict__":
        found = global_value(at, ref, name)
        if found or name in world.heap.get(ref, ()):
            return found
        if ref.spot is None:
            return [calls.named(world, f"{ref.key}.{name}")]
        if "__getattr__" in ref.value:
            return calls.call(at, global_value(at, ref, "__getattr__"), Arguments())
        return []
    if ref.kind is Kind.LIBRARY and not ref.is_live:
        return [calls.named(world, f"{ref.key}.{name}")]
    if name == "__class__":
        classes = [ref.cls] if ref.cls else _classes(at, ref)
        return [world.live(cls, "", "") for cls in classes]
    if name == "__dict__":
        return [*any_attribute(at, [ref]), _member(at, ref, name)]
    if name in ("shape", "size", "ndim", "dtype") and ref.kind is Kind.CONTAINER:
        return []
    if (special := framework.attribute(at, ref, name)) is not None:
        return special
    if ref.kind is Kind.CONSTANT:
        return [_member(at, ref, name)]
    at.read(ref, name)
    found = world.held(ref, name)
    if ref.kind not in (Kind.CONTAINER, Kind.ITERATOR, Kind.FROZEN, Kind.STREAM, Kind.TABLE):
        found += world.held(ref, ITEMS)
    if ref.kind in SHAPELESS:
        if name == "app":
            found.append(framework.app(at))
        for cls in world.data_classes_with(name):
            found += _from_class(at, ref, name, cls=cls) or []
        return [*found, _member(at, ref, name)]
    own = _attributes(world, ref) if ref.kind is not Kind.CLASS else {}
    if name in own:
        at.found.constants[ref, name] = part = world.part(ref, own[name], f".{name}")
        found.append(part)
    inherited = _from_class(at, ref, name, cls=ref.value if ref.kind is Kind.CLASS else None)
    if inherited is not None:
        return found + inherited
    if name in own:
        return found
    if name != "__getattr__":
        found += special_method(at, [ref], "__getattr__")
    if ref.kind is Kind.CLASS and peek.lookup(ref.value, name) is not peek.MISSING:
        return found + _library_class_attribute(at, ref, name)
    if ref.kind is Kind.FROZEN:
        found += items(at, [ref])  # a named tuple's field
    is_plain = ref.kind is Kind.INSTANCE and peek.lookup(ref.cls or object, name) is peek.MISSING
    return found if is_plain else [*found, _member(at, ref, name)]


def _library_class_attribute(at: At, cls: Ref, name: str) -> Refs:
    thing = peek.lookup(cls.value, name)
    if peek.lookup(type(thing), "__get__") is peek.MISSING:
        return [at.world.part(cls, thing, f".{name}")]
    return [_member(at, cls, name)]


def _member(at: At, ref: Ref, name: str) -> Ref:
    return at.world.derived(Kind.MEMBER, ref, name)


def _attributes(world: World, ref: Ref) -> dict[str, Any]:
    if not ref.is_live:
        return {}
    if ("attributes", ref) not in world.memo:
        found = ref.value if ref.kind is Kind.MODULE else peek.attributes(ref.value)
        world.memo["attributes", ref] = found
    names: dict[str, Any] = world.memo["attributes", ref]
    return names


def _from_class(
    at: At, ref: Ref, name: str, cls: type | None = None, after: type | None = None
) -> Refs | None:
    """The attribute, if one of the app's own classes defines it."""
    world = at.world
    cls = cls or (ref.value if ref.kind is Kind.CLASS else ref.cls) or after
    bases = peek.mro(cls) if cls else ()
    assigned: Refs = []
    for base in bases[bases.index(after) + 1 :] if after in bases else bases:
        names = peek.namespace(base)
        if not world.own.cls(base):
            if name in names:
                break
            continue
        owner = world.live(base, "", "")
        at.read(owner, name)
        assigned += world.held(owner, name) + world.held(owner, ITEMS)
        if name in names:
            return assigned + _bind(at, ref, owner, name, names[name], world.live(cls, "", ""))
    return assigned or None


def _bind(at: At, ref: Ref, owner: Ref, name: str, thing: Any, cls: Ref) -> Refs:
    world = at.world

    def part(inner: object) -> Ref:
        return world.part(owner, inner, f".{name}")

    if type(thing) is staticmethod:
        return [part(thing.__func__)]
    if type(thing) is classmethod:
        return [world.derived(Kind.BOUND, cls, part(thing.__func__))]
    if type(thing) is MemberDescriptorType:
        return []
    found = part(thing)
    if not calls.is_descriptor(thing):
        at.found.constants[owner, name] = found
        return [found]
    if found.kind is Kind.LIBRARY and not calls.hidden_functions(world, thing):
        return [_member(at, ref, name)]  # generated, as a model's `asdict` is
    if found.kind in (Kind.FUNCTION, Kind.LIBRARY):
        return [found if ref.kind is Kind.CLASS else world.derived(Kind.BOUND, ref, found)]
    if peek.is_a(thing, property):
        return calls.call(at, [part(thing.fget)], Arguments([[ref]]))
    if world.own.cls(type(thing)):
        return special_method(at, [found], "__get__", Arguments([[ref], [cls]]))
    inner = [part(function) for function in calls.hidden_functions(world, thing)]
    if "property" in peek.class_name(type(thing)):  # a cached one
        # An object of this step takes its cache with it.
        cached = at.within(cache=found) if at.outlived_by(ref) else at
        at.read(found, ITEMS)
        return calls.call(cached, inner, Arguments([[ref]]))
    if inner:
        return [world.derived(Kind.BOUND, ref, function) for function in inner]
    if not ref.is_live:
        # A model's field. Every instance that omits it shares its default.
        return [_member(at, ref, name), part(peek.instance_dict(thing).get("default"))]
    return items(at, [ref]) if ref.kind is Kind.FROZEN else []


def _classes(at: At, ref: Ref, having: str = "") -> list[type]:
    """The app's classes that `ref` may be an instance of."""
    world = at.world
    if ref.kind in SHAPELESS:
        return world.data_classes_with(having) if having else list(world.data_classes.values())
    return [ref.cls] if ref.cls and ref.kind is not Kind.CONSTANT and world.own.cls(ref.cls) else []


def special_method(at: At, refs: Refs, name: str, arguments: Arguments | None = None) -> Refs:
    """Calls a method that Python calls implicitly, where the app defines it."""
    found: Refs = []
    for ref in refs:
        for cls in _classes(at, ref, name):
            if type(peek.lookup(cls, name)) is FunctionType and ref.kind is not Kind.CLASS:
                methods = _from_class(at, ref, name, cls=cls) or []
                found += calls.call(at, methods, arguments or Arguments())
    return found


def own_methods(world: World, cls: type) -> list[str]:
    if ("methods", id(cls)) not in world.memo:
        world.memo["methods", id(cls)] = [
            name
            for base in peek.mro(cls)
            if world.own.cls(base)
            for name, thing in peek.namespace(base).items()
            if calls.hidden_functions(world, thing)
        ]
    names: list[str] = world.memo["methods", id(cls)]
    return names


def any_attribute(at: At, refs: Refs, *, methods: bool = False) -> Refs:
    """What an attribute whose name is computed may be."""
    found: Refs = []
    for ref in map(whole, refs):
        if ref.kind is Kind.MODULE or ref.kind in framework.KINDS:
            at.gap("looks up a name at run time")
            continue
        at.read(ref, EVERY)
        found += at.world.held(ref, EVERY) + [ref] * (ref.kind in SHAPELESS)
        names = list(_attributes(at.world, ref))
        if methods and ref.cls and ref.kind not in SHAPELESS:
            own = filter(at.world.own.cls, peek.mro(ref.cls))
            names += [name for base in own for name in peek.namespace(base)]
        for name in names:
            if not name.startswith(("__", "_abc_")):
                found += _attribute(at, ref, name)
    return unique(found)


def _is_plain(world: World, thing: object, named: list[object], seen: set[int]) -> bool:
    if type(thing) not in (dict, list, tuple, set, frozenset):
        return peek.is_scalar(thing)
    if id(thing) in seen:
        return True
    seen.add(id(thing))
    world.spend()
    named += [thing] * world.is_global(thing)
    return all(_is_plain(world, item, named, seen) for _, item in peek.entries(thing))


def _live_items(world: World, ref: Ref) -> Refs:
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


def items(at: At, refs: Refs, key: object = peek.MISSING) -> Refs:
    """What subscripting or iterating may yield. `key` is the subscript, if it is a literal."""
    world = at.world
    found: Refs = []
    for given in refs:
        ref = whole(given)
        if ref.kind in framework.KINDS:
            found += framework.items(at, ref, key) if given is ref else []
            continue
        if ref.kind is Kind.CLASS and world.own.cls(ref.value):  # an enum
            members = [x for x in peek.namespace(ref.value).values() if type(x) is ref.value]
            found += [world.part(ref, member, "[...]") for member in members]
        if ref.kind not in _HOLDERS:
            continue
        at.read(ref, ITEMS)
        found += world.held(ref, ITEMS)
        if ref.kind in SHAPELESS:
            found += [ref, *world.held(ref, EVERY)]
        elif ref.kind is Kind.ITERATOR:
            at.write(ref, ITEMS, [])
        elif ref.kind is Kind.INSTANCE and given is not ref:
            found += any_attribute(at, [ref])
        if ref.is_live:
            parts = _live_items(world, ref)
            if type(key) is str and ref not in parts and _subscript(key) != "[...]":
                chosen = [x for k, x in peek.entries(ref.value) if type(k) is str and k == key]
                parts = [part for part in parts if any(part.value is x for x in chosen)]
            found += parts
    world.spend(len(found) // 8)
    return notice(at, unique(found))


def subscript(at: At, refs: Refs, index: Refs, key: object) -> Refs:
    found = items(at, refs, key)
    for name in ("__getitem__", "__missing__"):
        found += special_method(at, refs, name, Arguments([index]))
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
        elif ref.kind in (Kind.CLASS, Kind.OPAQUE):
            found.append(ref)
    return found


def iterate(at: At, refs: Refs) -> Refs:
    found = items(at, refs)
    for start, advance in (("__iter__", "__next__"), ("__aiter__", "__anext__")):
        iterators = special_method(at, refs, start)
        found += items(at, iterators) + special_method(at, refs + iterators, advance)
    return found


def change(at: At, refs: Refs, values: Refs) -> None:
    """Changes containers in place, so that they may now hold `values`."""
    for given in refs:
        ref = whole(given)
        if ref.kind is Kind.TABLE and given is ref:
            framework.store(at, ref, values)
        elif ref.kind in MUTABLE or ref.kind is Kind.MODULE:
            if ref.kind is Kind.STORED:
                framework.hand_over(at, values)
            at.write(ref, ITEMS, values)
        elif given.detail == "__dict__":
            at.write(ref, ITEMS, values)


def set_attribute(at: At, refs: Refs, name: str, values: Refs) -> None:
    for ref in map(whole, refs):
        if ref.kind in (Kind.CONSTANT, Kind.OPAQUE) or (
            ref.kind is Kind.HARMLESS and library.among(peek.class_name(ref.cls or object), _QUIET)
        ):
            continue
        for cls in _classes(at, ref, name):
            thing = peek.lookup(cls, name)
            if peek.is_a(thing, property) and at.world.own.function(thing.fset):
                setter = at.world.part(ref, thing.fset, f".{name}")
                calls.call(at, [setter], Arguments([[ref], values]))
            elif at.world.own.cls(type(thing)):
                descriptor = at.world.part(at.world.live(cls, "", ""), thing, f".{name}")
                special_method(at, [descriptor], "__set__", Arguments([[ref], values]))
        special_method(at, [ref], "__setattr__", Arguments([[], values]))
        at.write(ref, name, values)


_QUIET = frozenset(["logging"])


def consume(at: At, refs: Refs) -> Refs:
    """Reads all that these hold, as printing or sending them would. Returns `refs`."""
    waiting = list(refs)
    while waiting:
        given = waiting.pop()
        ref = whole(given)
        if ref.kind is Kind.TABLE and given is ref:
            framework.items(at, ref, peek.MISSING)
        elif ref.kind is Kind.METRIC and given is not ref:
            at.gap("reads a metric, which earlier events changed", ref.name)
        if ref.kind not in _HOLDERS or not at.first_time("consume", ref):
            continue
        at.world.spend()
        at.read(ref, EVERY)
        waiting += items(at, [ref]) + notice(at, at.world.held(ref, EVERY))
        if ref.is_live and ref.kind is Kind.INSTANCE and _shows_attributes(at.world, ref):
            waiting += notice(at, any_attribute(at, [ref]))
        for name in _implicit_methods(at, ref):
            waiting += special_method(at, [ref], name, Arguments(spread=refs))
    return refs


def _implicit_methods(at: At, ref: Ref) -> list[str]:
    world = at.world
    key = ("implicit", id(ref.cls), ref.kind in SHAPELESS and len(world.data_classes))
    if key not in world.memo:
        names = {name for cls in _classes(at, ref) for name in own_methods(world, cls)}
        world.memo[key] = sorted(n for n in names - _NOT_IMPLICIT if n.startswith("__"))
    implicit: list[str] = world.memo[key]
    return implicit


def _shows_attributes(world: World, ref: Ref) -> bool:
    """An enum member or a view holds much of its library's, which is none of the app's state."""
    return not any(
        peek.class_module(base).startswith(("enum", "mode.", "faust.web"))
        for base in peek.mro(type(ref.value))
    )
