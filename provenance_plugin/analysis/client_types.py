"""Recognises the classes, functions and objects of client libraries."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

import wrapt

from provenance_plugin.analysis import drivers, library, peek
from provenance_plugin.analysis.drivers import Reach
from provenance_plugin.calls.adapter import ADAPTERS, Adapter

OWN_CLIENT = "provenance_plugin.client"
_ADAPTERS_HOME = "provenance_plugin.calls."
# What is named on the left is a client, whose calls go through the library on the right.
_FAMILIES = {
    **{name: name for name in drivers.CLIENTS if name != "aiohttp" and "kafka" not in name},
    **{f"{_ADAPTERS_HOME}clients.{c.module}": name for name, c in drivers.CLIENTS.items()},
    **dict.fromkeys(("psycopg_pool", "psycopg_binary", "psycopg_c"), "psycopg"),
    "motor": "pymongo",
    **dict.fromkeys(("aiohttp.client", "aiohttp.client_reqrep", "aiohttp.connector"), "aiohttp"),
    "aiokafka.producer": "aiokafka",
    "kafka.producer": "kafka",
    **dict.fromkeys(("cimpl.Producer", "confluent_kafka.cimpl.Producer"), "confluent_kafka"),
    "confluent_kafka.Producer": "confluent_kafka",
    "confluent_kafka.serializing_producer": "confluent_kafka",
    "sqlalchemy": "sqlalchemy",
    **dict.fromkeys(("django.db", "django.shortcuts", "django.contrib.auth"), "django.db"),
    **dict.fromkeys(("django.core.paginator", "django.utils.connection"), "django.db"),
    **dict.fromkeys(("django.core.cache", "django_redis"), "django.core.cache"),
    **dict.fromkeys((OWN_CLIENT, "provenance_plugin.AsyncClient"), OWN_CLIENT),
    "provenance_plugin.Client": OWN_CLIENT,
}
_PACKAGES = frozenset(name.partition(".")[0] for name in _FAMILIES)
_KEEPS_DATA = ("Pipeline", "QuerySet", "Query", "Model")
_WRAPPERS = (wrapt.FunctionWrapper, wrapt.BoundFunctionWrapper)
_MOST_PARTS = 5_000


def family(dotted: str) -> str:
    """The library that sees the calls of what has this name. Empty if it is no client."""
    if dotted.partition(".")[0].lstrip("_") not in _PACKAGES:
        return ""
    if library.among(dotted, library.VALUES):
        return ""
    return next((_FAMILIES[name] for name in library.prefixes(dotted) if name in _FAMILIES), "")


def is_client_package(module: str) -> bool:
    """Django is left out, since importing its parts too early raises."""
    package = module.partition(".")[0]
    return package in _PACKAGES | {*drivers.CLIENTS} and not package.startswith(("django", "prov"))


def family_of_class(cls: type) -> str:
    if peek.derives(cls, BaseException):
        return ""
    names = list(map(peek.class_name, peek.mro(cls)))
    if any(library.among(name, library.VALUES) for name in names[:1]):
        return ""
    return next(filter(None, map(family, names)), "")


def is_django_model(cls: type) -> bool:
    return any(peek.class_name(base) == "django.db.models.base.Model" for base in peek.mro(cls))


def is_orm_model(cls: type) -> bool:
    is_mapped = any(
        peek.class_module(base) == "sqlalchemy.orm.decl_api" for base in peek.mro(cls)
    ) or ("_sa_class_manager" in peek.namespace(cls))
    return is_mapped or is_django_model(cls)


def unwrapped(thing: Any) -> Any:
    """What an adapter has wrapped. An app is read alike whether or not it is hooked."""
    while any(type(thing) is cls for cls in _WRAPPERS):
        home = getattr(thing._self_wrapper, "__module__", None)  # noqa: SLF001
        if not str(home).startswith(_ADAPTERS_HOME):
            break
        thing = thing.__wrapped__
    return thing


def _users_adapters() -> list[Adapter]:
    ours = [drivers.adapter_of(name) for name in drivers.CLIENTS]
    return [a for a in ADAPTERS if a not in ours and a.library not in drivers.CLIENTS]


def _of_user(adapter: Adapter, only: frozenset[str]) -> Reach:
    blind = drivers.switched_off_reason()
    return Reach(adapter.library, frozenset([adapter.system]), blind, adapter.untraced, only)


def traced_by_user(cls: type) -> Reach | None:
    """For a class with methods that an adapter of the user's has wrapped."""
    found = []
    for adapter in _users_adapters():
        names = frozenset(
            name
            for base in peek.mro(cls)
            for owner, _, name in (dotted.rpartition(".") for dotted in adapter.traced)
            if owner == peek.class_name(base) and peek.lookup(cls, name) is peek.lookup(base, name)
        )
        found += [_of_user(adapter, names)] * bool(names)
    only = frozenset().union(*(reach.only or () for reach in found))
    return found[0].merged(found)._replace(only=only) if found else None


def function_traced_by_user(thing: object) -> Reach | None:
    for adapter in _users_adapters() if unwrapped(thing) is not thing else ():
        for dotted in adapter.traced:
            module, _, name = dotted.rpartition(".")
            if peek.instance_dict(sys.modules.get(module)).get(name) is thing:
                return _of_user(adapter, frozenset())
    return None


def of_family(name: str) -> Reach:
    """SQLAlchemy's has no systems, since each engine has its own."""
    if name in drivers.CLIENTS:
        return drivers.of_library(name)
    return drivers.of_django(name) if name.startswith("django.") else Reach(name)


def of_function(dotted: str, thing: object) -> Reach | None:
    """`thing` is the function as the app holds it."""
    if not (name := family(dotted)):
        return None
    reach = of_family(name)
    current = peek.instance_dict(sys.modules.get(name)).get(dotted.rpartition(".")[2])
    inner = peek.instance_dict(current).get("__wrapped__", unwrapped(current))
    if type(thing) in (FunctionType, BuiltinFunctionType) and current is not thing is inner:
        return reach._replace(blind="it was imported before capture began")
    return asking_adapter(reach, thing)


def asking_adapter(reach: Reach, thing: object) -> Reach:
    adapter = drivers.adapter_of(reach.library) if reach.library in drivers.CLIENTS else None
    return reach.merged([Reach("", blind=_blind(adapter, thing))]) if adapter else reach


def of_class(cls: type, is_own: bool) -> Reach | None:
    if not (name := family_of_class(cls)):
        return traced_by_user(cls)
    names = list(map(peek.class_name, peek.mro(cls)))
    lasts = [dotted.rpartition(".")[2] for dotted in names if family(dotted)]
    keeps_data = (
        any(last in _KEEPS_DATA for last in lasts)
        or (name == "sqlalchemy" and any(last.endswith(("Session", "_session")) for last in lasts))
        # Another library's subclass may answer from a cache.
        or (name in drivers.CLIENTS and not is_own and not family(names[0]))
        or any(library.is_third_party(n) and "cache" in n.lower() for n in names if not family(n))
    )
    has_rows = any(word in last for last in lasts for word in ("Cursor", "cursor", "Query"))
    reach = of_family(name)._replace(keeps_data=keeps_data, has_rows=has_rows)
    if left_out := reach.untraced.intersection(lasts):
        return reach._replace(blind=f"its adapter does not trace {min(left_out)}")
    # That one adapter replaces a class, which the app may have imported before.
    return asking_adapter(reach, cls) if name == "confluent_kafka" else reach


def of_object(thing: object, is_own: bool) -> Reach | None:
    if (reach := of_class(type(thing), is_own)) is None:
        return None
    handler = peek.instance_dict(thing).get("_connections")  # Django's `cache` is a proxy
    if family_of_class(type(handler)) == "django.core.cache":
        return of_family("django.core.cache")
    if reach.only is not None:
        adapters = [a for a in _users_adapters() if a.system in reach.systems]
        return reach.merged(Reach("", blind=_blind(adapter, thing)) for adapter in adapters)
    found = []
    for part in _parts(thing):
        module, name = peek.class_module(type(part)), family_of_class(type(part))
        if any(peek.class_name(b).endswith(".interfaces.Dialect") for b in peek.mro(type(part))):
            is_bundled = module.startswith("sqlalchemy.dialects.")
            found.append(drivers.of_dialect(module.rpartition(".")[2] if is_bundled else module))
        elif name in drivers.CLIENTS and (adapter := drivers.adapter_of(name)):
            found.append(Reach(name, blind=_blind(adapter, part)))
    if reach.library == "sqlalchemy" and not any(r.library == "sqlalchemy" for r in found):
        found.append(drivers.of_any_dialect())
    return reach.merged(found)


def _blind(adapter: Adapter, thing: object) -> str:
    try:
        return adapter.blind_to(thing) or ""
    except Exception as error:
        return f"its adapter failed with {type(error).__name__}"


def _parts(whole: object) -> Iterator[object]:
    """A client and what it is made of, nearest first: a session's engine, a pool's connections."""
    waiting, seen = deque([whole]), {id(whole)}
    while waiting and len(seen) < _MOST_PARTS:
        thing = waiting.popleft()
        if thing is whole or family_of_class(type(thing)):
            yield thing
        elif not any(peek.is_a(thing, cls) for cls in (dict, list, tuple, set, deque)):
            continue
        for part in gc.get_referents(thing):
            if id(part) not in seen and not peek.is_scalar(part) and not peek.is_a(part, type):
                seen.add(id(part))
                waiting.append(part)
