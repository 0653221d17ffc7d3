"""Which systems a client leads to, and whether an adapter sees its calls.

SQLAlchemy and Django have no adapter of their own. They are seen as far as their drivers are.
"""

import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from provenance_plugin.analysis import peek
from provenance_plugin.calls import builtin
from provenance_plugin.calls.adapter import Adapter
from provenance_plugin.settings import switched_off, variable

CLIENTS = {client.library: client for client in builtin.CLIENTS}
# SQLAlchemy's names for drivers, and for the databases whose default driver they are.
_DIALECTS = {
    "sqlite": ("sqlite3",),
    "pysqlite": ("sqlite3",),
    "aiosqlite": ("aiosqlite",),
    "postgresql": ("psycopg2", "psycopg"),
    "psycopg2": ("psycopg2",),
    "psycopg": ("psycopg",),
    "psycopg_async": ("psycopg",),
    "asyncpg": ("asyncpg",),
}
_OTHER_DRIVERS = (
    *("pymysql", "MySQLdb", "mysql", "mariadb", "aiomysql", "asyncmy", "cymysql", "pyodbc"),
    *("aioodbc", "pymssql", "mssql_python", "oracledb", "cx_Oracle", "pg8000", "psycopg2cffi"),
    *("sqlcipher3", "pysqlcipher3"),
)
_DJANGO_BACKENDS = {
    "django.db.backends.sqlite3": ("sqlite3",),
    "django.db.backends.postgresql": ("psycopg", "psycopg2"),
    "django.db.backends.postgresql_psycopg2": ("psycopg", "psycopg2"),
    "django.contrib.gis.db.backends.postgis": ("psycopg", "psycopg2"),
    "django.core.cache.backends.redis.RedisCache": ("redis",),
    "django_redis.cache.RedisCache": ("redis",),
    "django.core.cache.backends.dummy.DummyCache": (),
}
_DATABASE_CACHE = "django.core.cache.backends.db.DatabaseCache"


class Reach(NamedTuple):
    """What is known of a client, and of everything that it returns."""

    library: str
    systems: frozenset[str] = frozenset()
    blind: str = ""  # why its calls are not seen, if they are not
    untraced: frozenset[str] = frozenset()
    only: frozenset[str] | None = None  # the methods that a user's adapter traces
    keeps_data: bool = False  # it carries data from one use to the next, with no call
    has_rows: bool = False  # iterating it gives a reply

    def merged(self, others: Iterable["Reach"]) -> "Reach":
        every = [self, *others]
        return self._replace(
            systems=frozenset().union(*(reach.systems for reach in every)),
            blind=next((reach.blind for reach in every if reach.blind), ""),
        )


def adapter_of(library: str) -> Adapter | None:
    module = sys.modules.get(f"provenance_plugin.calls.clients.{CLIENTS[library].module}")
    adapter: Adapter | None = peek.instance_dict(module).get("adapter")
    return None if library in builtin.UNHOOKED else adapter


def switched_off_reason() -> str:
    return f"{variable('CALLS')} is off" if switched_off(variable("CALLS")) else ""


def of_library(library: str) -> Reach:
    """Imports it, since only then is it known whether its adapter fits."""
    with suppress(Exception):
        importlib.import_module(library)
    adapter = adapter_of(library)
    blind = switched_off_reason() or ("" if adapter else f"no adapter is hooked into {library}")
    untraced = adapter.untraced if adapter else frozenset()
    return Reach(library, frozenset([CLIENTS[library].system]), blind, untraced)


def _is_installed(library: str) -> bool:
    return library in sys.modules or importlib.util.find_spec(library) is not None


def _through(layer: str, name: str, choices: tuple[str, ...] | None) -> Reach:
    if choices is None:
        return Reach(layer, blind=f"{name} has no adapter")
    used = [c for c in choices if c in sys.modules] or [*filter(_is_installed, choices)][:1]
    return Reach(layer).merged(map(of_library, used or choices))


def of_dialect(name: str) -> Reach:
    """`name` is a URL, or the last part of the name of a dialect's module."""
    driver = name.partition("://")[0].rpartition("+")[2]
    return _through("sqlalchemy", f"the driver {driver}", _DIALECTS.get(driver))


def of_any_dialect() -> Reach:
    """For an engine whose URL is not known yet. It can only use a driver that is installed."""
    ours = {library for libraries in _DIALECTS.values() for library in libraries}
    ours = set(filter(_is_installed, ours))
    others = [*filter(_is_installed, _OTHER_DRIVERS), *sorted(ours & builtin.UNHOOKED)]
    others += importlib.metadata.entry_points(group="sqlalchemy.dialects").names
    blind = f"its URL is not known, and may name {others[0]}" if others else ""
    systems = frozenset(CLIENTS[library].system for library in ours)
    return Reach("sqlalchemy", systems, blind).merged([of_library("sqlite3")])


def django_settings(lazy: object) -> dict[str, Any]:
    """What Django's settings hold. There is nothing until they are loaded."""
    found: dict[str, Any] = {}
    holder = peek.instance_dict(lazy).get("_wrapped")
    while names := peek.instance_dict(holder):
        found = {name: thing for name, thing in names.items() if name.isupper()} | found
        holder = names.get("default_settings")
    return found


def of_django(layer: str) -> Reach:
    lazy = peek.instance_dict(sys.modules.get("django.conf")).get("settings")
    section, key = ("DATABASES", "ENGINE") if layer == "django.db" else ("CACHES", "BACKEND")
    backends = [
        str(dict(peek.entries(entry)).get(key))
        for _, entry in peek.entries(django_settings(lazy).get(section))
    ]
    if not backends:
        return Reach(layer, blind=f"Django's {section} is not set")
    return Reach(layer).merged(
        of_django("django.db")
        if name == _DATABASE_CACHE
        else _through(layer, name, _DJANGO_BACKENDS.get(name))
        for name in backends
    )
