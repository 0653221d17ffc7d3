"""psycopg2. Each connection is made from a subclass, whose cursors are too."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import psycopg2
import wrapt
from psycopg2 import extensions, sql

from provenance_plugin.calls.adapter import Adapter, is_replaying
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded, nothing
from provenance_plugin.calls.clients.sql import offline
from provenance_plugin.calls.clients.sql.cursors import (
    MISSED,
    UNSEEN_CLASS,
    TracedCursor,
    lose_sight,
    with_tracing,
)
from provenance_plugin.calls.clients.sql.execution import Execution, Sql, listed
from provenance_plugin.calls.clients.sql.statement import POSTGRESQL
from provenance_plugin.formats.calls import BY_TABLE

adapter = Adapter(POSTGRESQL, "psycopg2", link=BY_TABLE)
adapter.untraced = frozenset(
    ("notifies", "poll", "lobject", "consume_stream", "read_message", "start_replication")
)


class _Source:
    """The file of a COPY, which tells the execution what is read from it."""

    def __init__(self, file: Any, execution: Execution) -> None:
        self._file, self._execution = file, execution

    def read(self, *args: Any) -> Any:
        if chunk := self._file.read(*args):
            self._execution.sent(chunk)
        return chunk

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class Cursor(TracedCursor, extensions.cursor):  # type: ignore[misc]
    def execute(self, query: Any, vars: Any = None) -> Any:
        execution = Execution(adapter, self._provenance_sql, query, vars)
        return self._provenance_run(execution, partial(super().execute, query, vars))

    def executemany(self, query: Any, vars_list: Any) -> Any:
        execution = Execution(adapter, self._provenance_sql, query, listed(vars_list), "many")
        run = partial(super().executemany, query, execution.tap(vars_list))
        return self._provenance_run(execution, run, vars_list)

    def callproc(self, procname: Any, *args: Any) -> Any:
        execution = Execution(adapter, lambda: Sql(f"CALL {procname}", args))
        result = self._provenance_run(execution, partial(super().callproc, procname, *args))
        return next(iter(args), None) if is_replaying() else result

    def copy_from(self, file: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
        text = f'COPY "{table}" FROM STDIN'
        execution = Execution(adapter, Sql, text, None, (args, kwargs))
        size = args[2] if len(args) > 2 else kwargs.get("size", 8192)
        copy = super().copy_from
        return self._provenance_copy(
            execution, file, size, lambda file: copy(file, table, *args, **kwargs)
        )

    def copy_to(self, file: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
        execution = Execution(adapter, Sql, f'COPY "{table}" TO STDOUT')
        copy = super().copy_to
        return self._provenance_copy(
            execution, file, 0, lambda file: copy(file, table, *args, **kwargs)
        )

    def copy_expert(self, sql: Any, file: Any, size: Any = 8192) -> Any:
        execution, copy = Execution(adapter, self._provenance_sql, sql, None), super().copy_expert
        return self._provenance_copy(execution, file, size, lambda file: copy(sql, file, size))

    def fetchone(self) -> Any:
        return self._provenance_fetch(super().fetchone, 1, True)

    def __next__(self) -> Any:
        return self._provenance_fetch(super().__next__, 1, True)

    def fetchmany(self, size: Any = None) -> Any:
        most = self.arraysize if size is None else size
        most = most if isinstance(most, int) and most >= 0 else None
        return self._provenance_fetch(partial(super().fetchmany, size), most, False)

    def fetchall(self) -> Any:
        return self._provenance_fetch(super().fetchall, None, False)

    @property
    def statusmessage(self) -> Any:
        return self._provenance_told("statusmessage")

    def _provenance_sql(self, query: Any, arguments: Any, how: object = None) -> Sql:
        return Sql(
            query.as_string(self) if isinstance(query, sql.Composable) else query, arguments, how
        )

    def _provenance_copy(
        self, execution: Execution, file: Any, size: int, copy: Callable[[Any], Any]
    ) -> Any:
        if not execution.is_copy_in:
            execution.keep(lambda: NotImplemented)  # what goes to the file is not recorded
            if is_replaying():
                execution.not_recorded("the output of COPY")
        elif is_replaying():
            source = _Source(file, execution)
            while source.read(size):
                pass
        elif execution.keeps_reply and hasattr(file, "read"):
            file = _Source(file, execution)
        return self._provenance_run(execution, partial(copy, file))

    def _provenance_head(self) -> dict[str, Any]:
        native: Any = super(TracedCursor, self)
        columns = [column.name for column in native.description or ()]
        return {
            "columns": columns if columns or self.name else None,
            "types": [tuple(column)[1:] for column in native.description or ()],
            **{name: getattr(native, name) for name in ("rowcount", "lastrowid", "statusmessage")},
        }

    def _provenance_recording(self, fetch: Callable[[], Any], is_one: bool, raw: list[Any]) -> Any:
        execution, was_described = self._provenance_execution, self.description is not None
        assert execution is not None
        result = fetch()
        if not was_described:  # as a cursor on the server is not, until its first fetch
            execution.keep(self._provenance_head)
        rows = result if not is_one else () if result is None else (result,)
        try:
            names = [column.name for column in self.description or ()]
            raw += [[*map(row.get, names)] if isinstance(row, dict) else [*row] for row in rows]
        except Exception:  # a row factory of the app's own
            execution.keep(lambda: NotImplemented)
        return result


class _OfflineCursor(Cursor):
    """What in C would ask the connection, which a replay has not opened."""

    closed = False

    def close(self) -> None:
        self.closed = True

    def __iter__(self) -> Any:
        return self

    def scroll(self, *args: Any, **kwargs: Any) -> None:
        not_recorded(adapter, "a cursor's scrolling")

    @property
    def description(self) -> Any:
        head = self._provenance_replayed.head if self._provenance_replayed else {}
        columns = zip(head.get("columns") or (), head.get("types") or [()], strict=False)
        return tuple(extensions.Column(name, *rest) for name, rest in columns) or None

    def _provenance_restore(self, execution: Execution, run: Callable[[], Any]) -> None: ...

    def _provenance_row(self, row: tuple[Any, ...]) -> Any:
        row = tuple(memoryview(v).cast("c") if isinstance(v, bytes) else v for v in row)
        if self.row_factory is None:
            return row
        made = self.row_factory(self)
        for index, value in enumerate(row):
            made[index] = value
        return made


class Connection(extensions.connection):  # type: ignore[misc]
    _provenance_cursor: type = Cursor

    def cursor(self, name: Any = None, cursor_factory: Any = None, *args: Any, **kw: Any) -> Any:
        factory = cursor_factory or self.cursor_factory or extensions.cursor
        if isinstance(factory, type) and issubclass(factory, extensions.cursor):
            factory = with_tracing(factory, self._provenance_cursor)
        cursor = self._provenance_open(name, factory, *args, **kw)
        if not isinstance(cursor, Cursor):
            lose_sight(adapter, "a cursor that a function makes")
        return cursor

    def _provenance_open(self, *args: Any, **kwargs: Any) -> Any:
        return super().cursor(*args, **kwargs)


class _OfflineConnection(Connection):
    """Its set-up has failed, which leaves all that C needs for adapting values."""

    _provenance_cursor = _OfflineCursor
    closed, autocommit, encoding, status = 0, False, "UTF8", extensions.STATUS_READY
    isolation_level = readonly = deferrable = None
    server_version = offline.VERSION_NUMBER
    info = SimpleNamespace(
        server_version=offline.VERSION_NUMBER,
        transaction_status=extensions.TRANSACTION_STATUS_IDLE,
        parameter_status=offline.SETTINGS.get,
    )
    get_parameter_status = offline.SETTINGS.get
    commit = rollback = reset = cancel = __exit__ = nothing
    set_session = set_isolation_level = set_client_encoding = nothing

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with suppress(psycopg2.OperationalError):
            super().__init__(_NO_DSN)

    def __enter__(self) -> Any:
        return self

    def close(self) -> None:
        self.closed = 1

    def get_transaction_status(self) -> int:
        return int(self.info.transaction_status)

    def _provenance_open(self, name: Any, factory: Any, *args: Any, **kwargs: Any) -> Any:
        return factory(self) if name is None else factory(self, name)


_NO_DSN = "sslmode=offline"  # libpq refuses this before it tries any address


def _connect(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    factory = kwargs.get("connection_factory") or extensions.connection
    # An asynchronous connection's replies come after `execute` has returned.
    is_async = kwargs.get("async") or kwargs.get("async_")
    if isinstance(factory, type) and issubclass(factory, extensions.connection) and not is_async:
        traced = _OfflineConnection if is_replaying() else Connection
        kwargs = {**kwargs, "connection_factory": (factory := with_tracing(factory, traced))}
    if not (isinstance(factory, type) and issubclass(factory, Connection)):
        lose_sight(adapter, "an asynchronous connection, or one that a function makes")
    return wrapped(_NO_DSN, **kwargs) if is_replaying() else wrapped(*args, **kwargs)


def _blind_to(thing: object) -> str | None:
    if isinstance(thing, type) and issubclass(thing, extensions.connection | extensions.cursor):
        return None if issubclass(thing, Connection | Cursor) else UNSEEN_CLASS
    if isinstance(thing, extensions.connection | extensions.cursor):
        return None if isinstance(thing, Connection | Cursor) else MISSED.format("opened")
    if any(kind.__module__ == "psycopg2.pool" for kind in type(thing).__mro__):
        held = (*vars(thing).get("_pool", ()), *vars(thing).get("_used", {}).values())
        return next(filter(None, map(_blind_to, held)), None)
    return None


wrapt.wrap_function_wrapper(psycopg2, "_connect", _connect)
in_replay(extensions, "quote_ident", lambda name, scope: '"{}"'.format(name.replace('"', '""')))
adapter.blind_to = _blind_to
adapter.traced.add("psycopg2.connect")
for _class in (Connection, Cursor):
    _class.__module__ = "psycopg2.extensions"
