"""psycopg 3 with no server: a connection that only keeps its state, and results from recordings."""

from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

import psycopg
import wrapt
from psycopg import pq, sql
from psycopg._py_transformer import Transformer
from psycopg._queries import PostgresClientQuery
from psycopg.adapt import AdaptersMap

from provenance_plugin.calls.adapter import Adapter, is_replaying
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded, nothing, ready
from provenance_plugin.calls.clients.sql import offline
from provenance_plugin.calls.clients.sql.execution import Execution

_MOST_CELLS = 100_000  # a larger result is over any limit on replies, and is not worth copying
_SETTINGS = ("TimeZone", "DateStyle", "IntervalStyle")  # which decide how values are read
_TIMES = (1082, 1083, 1114, 1184, 1186, 1266)  # the types that they affect
_TEXT, _INTEGER, _ZONED_TIMES = 25, 23, 1185


def dump(cursor: Any) -> dict[str, Any]:
    results = [dump_result(cursor, result) for result in cursor._results]
    status = getattr(cursor, "_statusmessage", None)
    return {"results": results, "rowcount": cursor._rowcount, "statusmessage": status}


def dump_result(cursor: Any, result: Any) -> object:
    pgconn, fields = cursor.connection.pgconn, range(result.nfields)
    types = {result.ftype(n) for n in fields}
    names = _SETTINGS if types.intersection((*_TIMES, _ZONED_TIMES)) else ()
    settings = {name: (pgconn.parameter_status(name.encode()) or b"").decode() for name in names}
    # Arrays and texts are read by compiled code, which in a replay knows only the defaults.
    is_unusual = _ZONED_TIMES in types and not settings["TimeZone"].endswith("UTC")
    if is_unusual or cursor._encoding != "utf-8" or result.ntuples * result.nfields > _MOST_CELLS:
        return NotImplemented
    columns = [
        (result.fname(n), result.ftype(n), result.fformat(n), result.fmod(n), result.fsize(n))
        for n in fields
    ]
    rows = [[result.get_value(row, n) for n in fields] for row in range(result.ntuples)]
    return int(result.status), result.command_status, result.command_tuples, settings, columns, rows


def made_up(execution: Execution, status: int = pq.ExecStatus.COMMAND_OK) -> dict[str, Any]:
    rows = [[str(value).encode() for value in row] for row in execution.greeting]
    columns = []
    if execution.gives_rows:
        status = pq.ExecStatus.TUPLES_OK
        columns = [(b"?", _INTEGER if execution.greeting == [(1,)] else _TEXT, 0, -1, -1)]
    result: object = status, b"", None, {}, columns, rows
    return {"results": [result], "rowcount": len(rows), "statusmessage": None}


class _Result:
    """Stands in for a `PGresult`."""

    binary_tuples = 0

    def __init__(self, data: Any) -> None:
        self.status, self.command_status, self.command_tuples, self.settings, columns, rows = data
        self.nfields, self.ntuples = len(columns), len(rows)
        self.get_value = lambda row, column: rows[row][column]
        for place, name in enumerate(("fname", "ftype", "fformat", "fmod", "fsize")):
            setattr(self, name, [column[place] for column in columns].__getitem__)


class _Transformer(Transformer):
    """It has no connection, since compiled loaders would ask libpq about it."""

    _settings: dict[str, str]

    def set_pgresult(self, result: Any, **options: Any) -> None:
        self._settings = result.settings if result else {}
        super().set_pgresult(result, **options)

    def get_loader(self, oid: int, format: Any) -> Any:
        if oid not in _TIMES or (loader := self.adapters.get_loader(oid, format)) is None:
            return super().get_loader(oid, format)
        compiled = {fast: plain for plain, fast in AdaptersMap._optimised.items()}
        connection = SimpleNamespace(pgconn=_Pgconn(self._settings), closed=False)
        context: Any = SimpleNamespace(adapters=self.adapters, connection=connection)
        return compiled.get(loader, loader)(oid, context)


def restore(cursor: Any, head: dict[str, Any]) -> None:
    cursor._reset()
    cursor._tx = _Transformer(cursor.adapters)
    cursor._results = [_Result(result) for result in head["results"]]
    if cursor._results:
        cursor._select_current_result(0)
    cursor._rowcount = head["rowcount"]
    if hasattr(cursor, "_statusmessage"):
        cursor._statusmessage = head["statusmessage"]
    if hasattr(cursor, "_described"):  # a cursor on the server
        cursor._described, cursor._iter_rows = True, None


def select(cursor: Any, data: Any) -> _Result | None:
    """Makes a result that came later the cursor's own."""
    if data is None:
        return None
    cursor.pgresult = result = _Result(data)
    cursor._tx.set_pgresult(result)
    cursor._make_row = cursor._make_row_maker()
    return result


class _Pgconn:
    status, transaction_status = pq.ConnStatus.OK, pq.TransactionStatus.IDLE
    pipeline_status, server_version, backend_pid = pq.PipelineStatus.OFF, offline.VERSION_NUMBER, 0
    host = hostaddr = port = db = user = options = b""
    _encoding = "utf-8"

    def __init__(self, settings: dict[str, str]) -> None:
        self._settings = offline.SETTINGS | settings

    def parameter_status(self, name: bytes) -> bytes | None:
        return self._settings.get(name.decode(), "").encode() or None

    def finish(self) -> None:
        self.status = pq.ConnStatus.BAD

    def command(self, text: Any, **options: Any) -> Generator[None, None, None]:
        """Transactions and savepoints, which psycopg sends by itself."""
        was = self.transaction_status == pq.TransactionStatus.INTRANS
        if not isinstance(text, str | bytes):
            text = text.as_bytes(None)
        is_in = offline.is_in_transaction(was, text if isinstance(text, str) else text.decode())
        self.transaction_status = pq.TransactionStatus["INTRANS" if is_in else "IDLE"]
        yield from ()


def install(adapter: Adapter) -> None:
    def wait(steps: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        try:
            next(steps)
        except StopIteration as done:
            return done.value
        return not_recorded(adapter, "this request")

    def connect(cls: Any, *args: Any, context: Any = None, **options: Any) -> Any:
        connection = cls(pgconn := _Pgconn({}))
        connection._autocommit = bool(options.get("autocommit"))
        if context:
            connection._adapters = AdaptersMap(context.adapters)
        for name in ("row_factory", "cursor_factory"):
            if options.get(name):
                setattr(connection, name, options[name])
        is_async = isinstance(connection, psycopg.AsyncConnection)
        vars(connection).update(
            wait=(lambda *args, **kwargs: ready(wait(*args))) if is_async else wait,
            pipeline=lambda: not_recorded(adapter, "a pipeline"),
            notifies=lambda **options: not_recorded(adapter, "notifications"),
            cancel=nothing,
            _exec_command=pgconn.command,
        )
        return connection

    def without_connection(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        """Quoting would ask libpq."""
        if is_replaying() and (context := next(iter((*args, *kwargs.values())), None)):
            return wrapped(psycopg.adapt.Transformer(context.adapters))
        return wrapped(*args, **kwargs)

    for kind in (psycopg.Connection, psycopg.AsyncConnection):
        in_replay(kind, "connect", connect)
    psycopg.connect = psycopg.Connection.connect
    wrapt.wrap_function_wrapper(sql.Identifier, "as_bytes", without_connection)
    wrapt.wrap_function_wrapper(sql.Literal, "as_bytes", without_connection)
    wrapt.wrap_function_wrapper(PostgresClientQuery, "__init__", without_connection)
