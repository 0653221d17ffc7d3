"""asyncpg. Pools, prepared statements, cursors and COPY all end in one protocol object."""

from collections.abc import AsyncIterable, Callable
from types import SimpleNamespace
from typing import Any

import asyncpg
import wrapt
from asyncpg import connect_utils
from asyncpg.prepared_stmt import PreparedStatement
from asyncpg.protocol import protocol

from provenance_plugin.calls.adapter import Adapter, Request, is_replaying
from provenance_plugin.calls.clients.replaying import in_replay, nothing
from provenance_plugin.calls.clients.sql import offline
from provenance_plugin.calls.clients.sql.execution import DESCRIBE, Execution, Sql, listed
from provenance_plugin.calls.clients.sql.statement import POSTGRESQL, statement_of
from provenance_plugin.formats.calls import BY_TABLE

adapter = Adapter(POSTGRESQL, "asyncpg", link=BY_TABLE)
adapter.untraced = frozenset(("add_listener",))

# The first parameters of each method that makes a request. `text` is a statement or its text.
_METHODS = {
    "query": ("text",),
    "bind_execute": ("text", "args", "portal_name", "limit", "return_extra"),
    "bind_execute_many": ("text", "rows", "portal_name", "timeout", "return_rows"),
    "bind": ("text", "args"),
    "execute": ("text", "portal_name", "limit", "return_extra"),
    "copy_out": ("text",),
    "copy_in": ("text", "reader", "args", "rows"),
}
_TEXT = asyncpg.types.Type(25, "text", "scalar", "pg_catalog")


def _given(method: str, args: Any, kwargs: Any) -> dict[str, Any]:
    given: dict[str, Any] = dict(zip(_METHODS[method], args, strict=False)) | kwargs
    given.setdefault("text", kwargs.get("state"))
    if method == "bind_execute_many" and "args" in given:
        given["rows"] = given.pop("args")
    return given


def _form(method: str, given: dict[str, Any]) -> str:
    """What kind of reply the request gets."""
    return f"{method} {given.get('return_extra') or given.get('return_rows')}"


def _sql(method: str, given: dict[str, Any]) -> Sql:
    arguments = listed(given["rows"]) if given.get("rows") is not None else given.get("args")
    how = _form(method, given), given.get("limit")
    tells = given.get("return_rows", method not in ("bind_execute_many", "copy_in"))
    return Sql(getattr(given["text"], "query", given["text"]), arguments, how, tells)


def _dump(reply: Any) -> Any:
    """A reply is a status, a list of records, both with whether it was the last, or nothing."""
    if isinstance(reply, tuple):
        return tuple(map(_dump, reply))
    if not isinstance(reply, list):
        return reply
    if reply and type(reply[0]) is not asyncpg.Record:
        return NotImplemented  # asyncpg has no way to make a record of the app's class
    return {"columns": list(reply[0].keys()) if reply else [], "rows": list(map(tuple, reply))}


class _Columns(dict[str, int]):
    """asyncpg takes a record's keys from iterating over this, and two may be the same."""

    def __init__(self, names: list[str]) -> None:
        super().__init__((name, place) for place, name in enumerate(names))
        self._names = names

    def __iter__(self) -> Any:
        return iter(self._names)


def _load(data: Any) -> Any:
    if isinstance(data, tuple):
        return tuple(map(_load, data))
    if not isinstance(data, dict):
        return data
    columns = _Columns(data["columns"])
    return [protocol._create_record(columns, tuple(row)) for row in data["rows"]]


def _attributes(state: Any) -> list[Any]:
    return [(column.name, tuple(column.type)) for column in state._get_attributes()]


def _tracing(method: str) -> Callable[..., Any]:
    async def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        given = _given(method, args, kwargs)
        if getattr(given["text"], "ignore_custom_codec", False):  # asyncpg is looking up a type
            return await wrapped(*args, **kwargs)
        execution, form = Execution(adapter, _sql, method, given), _form(method, given)
        if is_replaying():
            return await _replay(execution, method, given)
        if execution.keeps_reply:
            _record_columns(given["text"])
            for rows in (given.get("rows"), given.get("reader")):
                if rows is not None:
                    args = [execution.tap(rows) if item is rows else item for item in args]
                    kwargs = {k: execution.tap(v) if v is rows else v for k, v in kwargs.items()}
        try:
            reply = await wrapped(*args, **kwargs)
        except BaseException as error:
            execution.end(error)
            raise
        execution.keep(lambda: NotImplemented if method == "copy_out" else [form, _dump(reply)])
        execution.end()
        return reply

    return wrapper


def _record_columns(state: Any) -> None:
    """A replay prepares a statement in a step where the worker found it prepared."""
    if getattr(state, "refs", 0):  # the app holds it, and so can ask for its columns
        description = Execution(adapter, Sql, state.query, None, DESCRIBE)
        description.keep(_attributes, state)
        description.end()


async def _replay(execution: Execution, method: str, given: dict[str, Any]) -> Any:
    rows = given.get("reader") or given.get("rows")
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            execution.sent(row)
    parts = execution.replay(None if isinstance(rows, AsyncIterable) else rows)
    # A write that was never made, and whose result is dropped, is given another's reply.
    if parts and parts[0][0] == _form(method, given):
        return _load(parts[0][1])
    if method in ("query", "copy_in"):
        return ""
    records = _load({"columns": ["?"], "rows": execution.greeting})
    return (records, b"", True) if given.get("return_extra") else records


def _status(wrapped: Any, statement: Any, args: Any, kwargs: Any) -> Any:
    """How many rows the statement changed, which the app may ask after dropping its result."""
    if call := adapter.begin(lambda: _look_at(statement._query)):
        call.add(None)
        call.end()
    return wrapped(*args, **kwargs)


def _look_at(text: str) -> Request | None:
    written = statement_of(text, POSTGRESQL).writes
    return Request(reads=written) if written and not is_replaying() else None


class _OfflineStatement:
    refs, closed = 1, False
    attach = detach = mark_closed = mark_unprepared = _init_types = _init_codecs = nothing

    def __init__(self, name: str, query: str, record_class: type, ignore_custom_codec: bool):
        self.name, self.query, self.record_class = name, query, record_class
        self.ignore_custom_codec = ignore_custom_codec

    def _get_attributes(self) -> tuple[Any, ...]:
        description = Execution(adapter, Sql, self.query, None, DESCRIBE)
        [columns] = description.replay() or [[("?", _TEXT)] * description.gives_rows]
        types = asyncpg.types
        return tuple(types.Attribute(name, types.Type(*kind)) for name, kind in columns)

    def _get_parameters(self) -> None:
        Execution(adapter, Sql, self.query).not_recorded("the types of a statement's parameters")


class _OfflineProtocol:
    """Recorded rows are decoded already, so codecs are not needed."""

    queries_count = 0
    _is_cancelling = get_server_pid = nothing

    def __init__(self, record_class: type) -> None:
        self._record_class, self._is_open, self._is_in_transaction = record_class, True, False

    def get_settings(self) -> object:
        codecs = ("add_python_codec", "remove_python_codec", "set_builtin_type_codec")
        unused = dict.fromkeys((*codecs, "register_data_types", "clear_type_cache"), nothing)
        return SimpleNamespace(**offline.SETTINGS, **unused)

    def get_record_class(self) -> type:
        return self._record_class

    def is_connected(self) -> bool:
        return self._is_open

    def is_in_transaction(self) -> bool:
        return self._is_in_transaction

    def abort(self) -> None:
        self._is_open = False

    def _get_timeout(self, timeout: object) -> None: ...

    async def close(self, timeout: object) -> None:
        self.abort()

    async def prepare(
        self, name: str, query: str, timeout: object, **options: Any
    ) -> _OfflineStatement:
        return _OfflineStatement(name, query, **options)

    async def close_statement(self, *args: object) -> None: ...

    close_portal = close_statement

    def __getattr__(self, method: str) -> Any:
        if method not in _METHODS:
            raise AttributeError(method)

        async def request(*args: Any, **kwargs: Any) -> Any:
            if method == "query":
                was = self._is_in_transaction
                self._is_in_transaction = offline.is_in_transaction(was, args[0])
            return await _tracing(method)(_any_type, self, args, kwargs)

        return request


async def _any_type(*args: object, **kwargs: object) -> Any:
    return _load({"columns": ["oid", "elemtype", "kind"], "rows": [(0, None, b"b")]})


def _connect(*, loop: Any, connection_class: Any, record_class: type, **options: Any) -> Any:
    kind = connect_utils._ClientConfiguration
    config = kind(*(options[name] for name in kind._fields))
    return connection_class(_OfflineProtocol(record_class), None, loop, None, config, None)


for _method in _METHODS:
    wrapt.wrap_function_wrapper(protocol.Protocol, _method, _tracing(_method))
wrapt.wrap_function_wrapper(PreparedStatement, "get_statusmsg", _status)
in_replay(connect_utils, "_connect", _connect)
adapter.traced.add("asyncpg.connect")
