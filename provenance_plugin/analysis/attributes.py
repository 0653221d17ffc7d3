"""What reading and assigning an attribute does: methods, properties and class state."""

from types import FunctionType, MemberDescriptorType
from typing import Any

from provenance_plugin.analysis import (
    calls,
    client_types,
    clients,
    drivers,
    framework,
    library,
    listing,
    objects,
    peek,
)
from provenance_plugin.analysis.cursor import Cursor
from provenance_plugin.analysis.kinds import FAUST, SHAPELESS, Kind
from provenance_plugin.analysis.refs import EVERY, ITEMS, Arguments, Ref, Refs, Spot, unique
from provenance_plugin.analysis.world import AppModel


def global_value(at: Cursor, module: Ref, name: str) -> Refs:
    at.read(module, name)
    found = at.world.held(module, name) + at.world.held(module, ITEMS)
    if name in module.value:
        spot = module.spot and Spot(module.spot.file, module.detail.get(name, 1))
        ref = at.world.live(module.value[name], f"{module.key}.{name}", name, spot)
        if module.spot and not name.startswith("__"):
            at.found.constants[module, name] = ref
        found.append(ref)
    return found


def attribute(at: Cursor, refs: Refs, name: str) -> Refs:
    return unique(found for ref in refs for found in _attribute(at, ref, name))


def _attribute(at: Cursor, ref: Ref, name: str) -> Refs:
    world = at.world
    world.spend()
    if name in ("__name__", "__qualname__", "__module__", "__doc__"):
        return []
    if ref.kind is Kind.SUPER:
        inherited = _from_class(at, objects.whole(ref), name, after=ref.detail)
        return [_member(at, objects.whole(ref), name)] if inherited is None else inherited
    if ref.kind is Kind.MEMBER:
        outer, ref = ref.detail, objects.whole(ref)
        if ref.kind is Kind.CLIENT:
            setting = outer.partition(".")[0]
            if setting in library.CLIENT_SETTINGS:
                return [world.derived(Kind.MEMBER, ref, f"{setting}.{name}")]
            clients.member(at, ref, name)
        if ref.kind not in SHAPELESS:
            listing.member_of_member(at, ref, name)
            return [world.derived(Kind.MEMBER, ref, name)]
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
        classes = [ref.cls] if ref.cls else classes_of(at, ref)
        return [world.live(cls, "", "") for cls in classes]
    if name == "__dict__":
        return [*any_attribute(at, [ref]), _member(at, ref, name)]
    if name in ("shape", "size", "ndim", "dtype") and ref.kind is Kind.CONTAINER:
        return []
    if (special := framework.attribute(at, ref, name)) is not None:
        return special
    if ref.kind in (Kind.CONSTANT, Kind.MODEL):
        return [_member(at, ref, name)]
    if traced := clients.traced_method(at, ref, name):
        return [traced]
    if _is_django_settings(ref):
        at.trust("django.conf.settings")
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
    if ref.kind is Kind.CLIENT and not _is_own_attribute(world, ref, name):
        own = {}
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
        found += objects.items(at, [ref])  # a named tuple's field
    is_plain = (
        ref.kind in (Kind.INSTANCE, Kind.APP)
        and peek.lookup(ref.cls or object, name) is peek.MISSING
    )
    return found if is_plain else [*found, _member(at, ref, name)]


def _is_django_settings(ref: Ref) -> bool:
    return ref.kind is Kind.INSTANCE and peek.class_name(ref.cls or object) == _DJANGO_SETTINGS


def _is_own_attribute(world: AppModel, client: Ref, name: str) -> bool:
    """The rest of what a client holds is its library's affair."""
    is_given = any(
        name in peek.names_in(function.__code__)
        for method in own_methods(world, client.cls or object)
        for function in calls.hidden_functions(world, peek.lookup(client.cls or object, method))
    )
    return is_given and name not in library.CLIENT_SETTINGS


def _manager(thing: object) -> object:
    """What `Shop.objects` gives."""
    is_manager = peek.class_name(type(thing)) == "django.db.models.manager.ManagerDescriptor"
    return peek.instance_dict(thing)["manager"] if is_manager else thing


def _library_class_attribute(at: Cursor, cls: Ref, name: str) -> Refs:
    thing = _manager(peek.lookup(cls.value, name))
    if peek.lookup(type(thing), "__get__") is peek.MISSING:
        return [at.world.part(cls, thing, f".{name}")]
    return [_member(at, cls, name)]


def _member(at: Cursor, ref: Ref, name: str) -> Ref:
    listing.member(at, ref, name)
    if ref.kind is Kind.CLIENT or ref.client:
        clients.member(at, ref, name)
    return at.world.derived(Kind.MEMBER, ref, name)


def _attributes(world: AppModel, ref: Ref) -> dict[str, Any]:
    if not ref.is_live:
        return {}
    if ("attributes", ref) not in world.memo:
        found = ref.value if ref.kind is Kind.MODULE else peek.attributes(ref.value)
        if _is_django_settings(ref):
            found = drivers.django_settings(ref.value)
        world.memo["attributes", ref] = found
    names: dict[str, Any] = world.memo["attributes", ref]
    return names


def _from_class(
    at: Cursor, ref: Ref, name: str, cls: type | None = None, after: type | None = None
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


def _bind(at: Cursor, ref: Ref, owner: Ref, name: str, thing: Any, cls: Ref) -> Refs:
    world, thing = at.world, _manager(client_types.unwrapped(thing))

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
    if ref.kind is Kind.CLASS and found.kind in (Kind.OPAQUE, Kind.CLIENT):
        # Another ORM's manager, say. The standard library's descriptors hold nothing.
        return [found] * library.is_third_party(peek.class_name(type(thing)).lstrip("_"))
    return objects.items(at, [ref]) if ref.kind is Kind.FROZEN else []


def classes_of(at: Cursor, ref: Ref, having: str = "") -> list[type]:
    """The app's classes that `ref` may be an instance of."""
    world = at.world
    if ref.kind in SHAPELESS:
        return world.data_classes_with(having) if having else list(world.data_classes.values())
    return [ref.cls] if ref.cls and ref.kind is not Kind.CONSTANT and world.own.cls(ref.cls) else []


def special_method(at: Cursor, refs: Refs, name: str, arguments: Arguments | None = None) -> Refs:
    """Calls a method that Python calls implicitly, where the app defines it."""
    found: Refs = []
    for ref in refs:
        for cls in classes_of(at, ref, name):
            if type(peek.lookup(cls, name)) is FunctionType and ref.kind is not Kind.CLASS:
                methods = _from_class(at, ref, name, cls=cls) or []
                found += calls.call(at, methods, arguments or Arguments())
    return found


def own_methods(world: AppModel, cls: type) -> list[str]:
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


def any_attribute(at: Cursor, refs: Refs, *, methods: bool = False) -> Refs:
    """What an attribute whose name is computed may be."""
    found: Refs = []
    for ref in map(objects.whole, refs):
        if ref.kind is Kind.MODULE or ref.kind in FAUST:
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


def set_attribute(at: Cursor, refs: Refs, name: str, values: Refs) -> None:
    for ref in map(objects.whole, refs):
        if ref.kind in (Kind.CONSTANT, Kind.OPAQUE) or (
            ref.kind is Kind.HARMLESS and library.among(peek.class_name(ref.cls or object), _QUIET)
        ):
            continue
        if ref.kind is Kind.CLIENT and not _has_setter(at, ref, name):
            clients.configure(at, ref, name, values)
            continue
        at.world.renames_topics |= ref.kind is Kind.CHANNEL and name in ("topics", ITEMS)
        for cls in classes_of(at, ref, name):
            thing = peek.lookup(cls, name)
            if peek.is_a(thing, property) and at.world.own.function(thing.fset):
                setter = at.world.part(ref, thing.fset, f".{name}")
                calls.call(at, [setter], Arguments([[ref], values]))
            elif at.world.own.cls(type(thing)):
                descriptor = at.world.part(at.world.live(cls, "", ""), thing, f".{name}")
                special_method(at, [descriptor], "__set__", Arguments([[ref], values]))
        special_method(at, [ref], "__setattr__", Arguments([[], values]))
        at.write(ref, name, values)


def _has_setter(at: Cursor, ref: Ref, name: str) -> bool:
    return any(name in own_methods(at.world, cls) for cls in classes_of(at, ref))


_QUIET = frozenset(["logging"])
_DJANGO_SETTINGS = "django.conf.LazySettings"
