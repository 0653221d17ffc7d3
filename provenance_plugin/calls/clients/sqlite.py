"""sqlite3. A replay gets an empty database in memory, which only gives results their columns."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from provenance_plugin.calls.adapter import Adapter, Request, is_replaying
from provenance_plugin.calls.clients.replaying import not_recorded
from provenance_plugin.calls.clients.sql.cursors import (
    MISSED,
    UNSEEN_CLASS,
    TracedCursor,
    lose_sight,
    with_tracing,
)
from provenance_plugin.calls.clients.sql.execution import Execution, Sql, listed
from provenance_plugin.calls.clients.sql.statement import SQLITE
from provenance_plugin.formats.calls import ANY_TARGET, BY_TABLE

adapter = Adapter(SQLITE, "sqlite3", link=BY_TABLE)
adapter.untraced = frozenset(("backup", "blobopen", "deserialize", "load_extension", "serialize"))

_native_connect = sqlite3.connect
_FACTORY = 4  # its place among the arguments after the database


class Cursor(TracedCursor, sqlite3.Cursor):
    _provenance_changes = 0

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        run = partial(super().execute, *args, **kwargs)
        return self._provenance_run(Execution(adapter, Sql, *args), run)

    def executemany(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 2:
            return super().executemany(*args, **kwargs)
        text, rows = args
        execution = Execution(adapter, Sql, text, listed(rows), "many")
        run = partial(super().executemany, text, execution.tap(rows), **kwargs)
        return self._provenance_run(execution, run, rows)

    def executescript(self, *args: Any, **kwargs: Any) -> Any:
        run = partial(super().executescript, *args, **kwargs)
        return self._provenance_run(Execution(adapter, Sql, *args), run)

    def fetchone(self) -> Any:
        return self._provenance_fetch(super().fetchone, 1, True)

    def __next__(self) -> Any:
        return self._provenance_fetch(super().__next__, 1, True)

    def fetchmany(self, *args: Any, **kwargs: Any) -> Any:
        size = args[0] if args else kwargs.get("size", self.arraysize)
        most = size if isinstance(size, int) and size > 0 else None
        return self._provenance_fetch(partial(super().fetchmany, *args, **kwargs), most, False)

    def fetchall(self) -> Any:
        return self._provenance_fetch(super().fetchall, None, False)

    def _provenance_run(self, execution: Execution, *args: Any) -> Any:
        result = super()._provenance_run(execution, *args)
        self._provenance_changes = self._provenance_changes_now()
        return result

    def _provenance_fetch(self, fetch: Callable[[], Any], most: int | None, is_one: bool) -> Any:
        # Rows are found as they are fetched, so they show the connection's writes in between.
        execution, changes = self._provenance_execution, self._provenance_changes_now()
        if execution is not None and changes != self._provenance_changes:
            self._provenance_changes = changes
            again = Request(reads=execution.statement.reads, rest="fetch")
            if again.reads and (call := adapter.begin(lambda: again)):
                call.add(None)
                call.end()
        return super()._provenance_fetch(fetch, most, is_one)

    def _provenance_changes_now(self) -> int:
        try:
            return int(_TOTAL_CHANGES(self.connection))
        except (sqlite3.Error, TypeError):
            return self._provenance_changes

    def _provenance_head(self) -> dict[str, Any]:
        native: Any = super(TracedCursor, self)
        columns = [column[0] for column in native.description or ()] or None
        return {"columns": columns, "rowcount": native.rowcount, "lastrowid": native.lastrowid}

    def _provenance_restore(self, execution: Execution, run: Callable[[], Any]) -> Any:
        shape = execution.statement.shape.lower()
        if execution.is_skipped and not any(word in shape for word in ("attach", "directory")):
            with suppress(sqlite3.OperationalError):  # an index of a table that is not there, say
                run()
                self._provenance_replayed = None
                return self
        assert self._provenance_replayed is not None
        columns = self._provenance_replayed.head["columns"] or ()
        names = ", ".join('0 AS "{}"'.format(name.replace('"', '""')) for name in columns)
        return super().execute(f"SELECT {names} WHERE 0" if names else "")

    def _provenance_recording(self, fetch: Callable[[], Any], is_one: bool, raw: list[Any]) -> Any:
        factory: Any = self.row_factory

        def tap(cursor: Any, row: Any) -> Any:
            raw.append(row)
            return row if factory is None else factory(cursor, row)

        self.row_factory = tap
        try:
            return fetch()
        finally:
            self.row_factory = factory

    def _provenance_row(self, row: Any) -> Any:
        return row if self.row_factory is None else self.row_factory(self, row)


_TOTAL_CHANGES = vars(sqlite3.Connection)["total_changes"].__get__


class Connection(sqlite3.Connection):
    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        if isinstance(factory, type) and issubclass(factory, sqlite3.Cursor):
            factory = with_tracing(factory, Cursor)
        cursor = super().cursor(factory)
        if not isinstance(cursor, Cursor):
            lose_sight(adapter, "a cursor that a function makes")
        return cursor

    # As in C, these three pass by a subclass's `cursor`.
    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return sqlite3.Connection.cursor(self, Cursor).execute(*args, **kwargs)

    def executemany(self, *args: Any, **kwargs: Any) -> Any:
        return sqlite3.Connection.cursor(self, Cursor).executemany(*args, **kwargs)

    def executescript(self, *args: Any, **kwargs: Any) -> Any:
        return sqlite3.Connection.cursor(self, Cursor).executescript(*args, **kwargs)

    @property
    def total_changes(self) -> int:
        if is_replaying():
            not_recorded(adapter, "total_changes")
        if call := adapter.begin(Request, (ANY_TARGET,)):
            call.end()
        return super().total_changes


@wraps(_native_connect)
def connect(*args: Any, **kwargs: Any) -> Any:
    if is_replaying():
        if args:
            args = (":memory:", *args[1:])
        elif "database" in kwargs:
            kwargs["database"] = ":memory:"
    is_placed = len(args) > _FACTORY + 1
    factory = args[_FACTORY + 1] if is_placed else kwargs.get("factory", sqlite3.Connection)
    if isinstance(factory, type) and issubclass(factory, sqlite3.Connection):
        factory = with_tracing(factory, Connection)
    if is_placed:
        args = (*args[: _FACTORY + 1], factory, *args[_FACTORY + 2 :])
    else:
        kwargs["factory"] = factory
    connection = _native_connect(*args, **kwargs)
    if not isinstance(connection, Connection):
        lose_sight(adapter, "a connection that a function makes")
    return connection


def _blind_to(thing: object) -> str | None:
    if thing is _native_connect:
        return MISSED.format("imported")
    if isinstance(thing, type) and issubclass(thing, sqlite3.Connection | sqlite3.Cursor):
        return None if issubclass(thing, Connection | Cursor) else UNSEEN_CLASS
    if isinstance(thing, sqlite3.Connection | sqlite3.Cursor):
        return None if isinstance(thing, Connection | Cursor) else MISSED.format("opened")
    return None


adapter.blind_to = _blind_to
adapter.traced.add("sqlite3.connect")
connect.__module__ = "sqlite3"  # where pickle looks for it
for _class in (Connection, Cursor):
    _class.__module__ = "sqlite3"
sqlite3.connect = sqlite3.dbapi2.connect = connect
