"""psycopg 3. Its blocking and async cursors share the generators that are wrapped here.

A reply's parts are results as the server sent them, so a replay needs no knowledge of their types.
"""

import inspect
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
import wrapt
from psycopg import sql

from provenance_plugin.calls.adapter import Adapter, is_replaying
from provenance_plugin.calls.clients import psycopg_offline as offline
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded, ready
from provenance_plugin.calls.clients.sql.cursors import lose_sight
from provenance_plugin.calls.clients.sql.execution import Execution, Sql, listed
from provenance_plugin.calls.clients.sql.statement import POSTGRESQL
from provenance_plugin.formats.calls import BY_TABLE

adapter = Adapter(POSTGRESQL, "psycopg", link=BY_TABLE)
adapter.untraced = frozenset(("notifies", "add_notify_handler", "pgconn"))

_Steps = Generator[Any, Any, Any]
_EXECUTIONS: WeakKeyDictionary[Any, Execution] = WeakKeyDictionary()  # each cursor's last
_UNANSWERED: WeakKeyDictionary[Any, list[Execution]] = WeakKeyDictionary()  # by connection
_UNFETCHED: WeakKeyDictionary[Any, deque[Any]] = WeakKeyDictionary()  # by cursor, in a replay


def _wraps(owner: type, *names: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the bound method, its object, and then its arguments."""

    def decorate(wrapper: Callable[..., Any]) -> None:
        for name in names:
            home = next(base for base in owner.__mro__ if name in vars(base))
            wrapt.wrap_function_wrapper(home, name, lambda w, it, a, kw: wrapper(w, it, *a, **kw))

    return decorate


def _sql(cursor: Any, query: Any, arguments: Any, how: object) -> Sql:
    if not isinstance(query, str | bytes):
        # Without the connection, so that a replay spells it the same way.
        spell = type(query).as_string if isinstance(query, sql.Composable) else sql.as_string
        query = spell(query, cursor.adapters)
    return Sql(query, _unwrapped(arguments), how)


def _unwrapped(data: Any, depth: int = 2) -> Any:
    """`Jsonb` and its like print only the start of what they hold."""
    if depth and isinstance(data, list | tuple):
        return [_unwrapped(item, depth - 1) for item in data]
    if depth and isinstance(data, dict):
        return {name: _unwrapped(item, depth - 1) for name, item in data.items()}
    return getattr(data, "obj", data) if type(data).__module__.startswith("psycopg.") else data


def _begin(cursor: Any, query: Any, arguments: Any, how: object = None) -> Execution:
    _EXECUTIONS[cursor] = execution = Execution(adapter, _sql, cursor, query, arguments, how)
    return execution


@contextmanager
def _answering(cursor: Any, execution: Execution) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        execution.end(error)
        raise
    pipeline = cursor.connection._pipeline
    if pipeline and pipeline.result_queue:
        execution.keep(lambda: NotImplemented)
        _UNANSWERED.setdefault(cursor.connection, []).append(execution)
    else:
        execution.keep(offline.dump, cursor)
        execution.end()


def _replay(cursor: Any, execution: Execution, streamed: Any = None) -> None:
    head, *later = execution.replay(streamed) or [offline.made_up(execution)]
    offline.restore(cursor, head)
    _UNFETCHED[cursor] = deque(later)


def _use(cursor: Any) -> None:
    if execution := _EXECUTIONS.get(cursor):
        execution.use()


def _execute(run: Any, cursor: Any, query: Any, params: Any = None, *a: Any, **kw: Any) -> _Steps:
    execution = _begin(cursor, query, params)
    if is_replaying():
        return _replay(cursor, execution)
    with _answering(cursor, execution):
        return (yield from run(query, params, *a, **kw))


_wraps(psycopg.Cursor, "_execute_gen")(_execute)
_wraps(psycopg.ServerCursor, "_declare_gen")(_execute)


def _executemany(run: Any, cursor: Any, query: Any, params_seq: Any, **options: Any) -> Any:
    execution = _begin(cursor, query, listed(params_seq), ("many", options))
    if is_replaying():
        return _replay(cursor, execution, params_seq)
    with _answering(cursor, execution):
        return run(query, execution.tap(params_seq), **options)


_wraps(psycopg.Cursor, "executemany")(_executemany)


@_wraps(psycopg.AsyncCursor, "executemany")
async def _executemany_async(run: Any, cursor: Any, query: Any, params_seq: Any, **kw: Any) -> Any:
    execution = _begin(cursor, query, listed(params_seq), ("many", kw))
    if is_replaying():
        return _replay(cursor, execution, params_seq)
    with _answering(cursor, execution):
        return await run(query, execution.tap(params_seq), **kw)


@_wraps(psycopg.Pipeline, "_process_results")
def _process_results(run: Any, pipeline: Any, *args: Any) -> Any:
    try:
        return run(*args)
    finally:
        if not pipeline.result_queue:
            for execution in _UNANSWERED.pop(pipeline._conn, ()):
                execution.end()


@_wraps(psycopg.Cursor, "_check_result_for_fetch")
def _before_fetch(run: Any, cursor: Any) -> Any:
    _use(cursor)
    return run()


def _next_result(cursor: Any, execution: Execution, asked: object) -> Any:
    """For the cursors that fetch from the server."""
    later = _UNFETCHED[cursor]
    if not later or later[0][0] != asked:
        execution.not_recorded("other rows than the worker fetched")
    return offline.select(cursor, later.popleft()[1])


@_wraps(psycopg.ServerCursor, "_fetch_gen")
def _fetch(run: Any, cursor: Any, num: int | None) -> _Steps:
    if (execution := _EXECUTIONS.get(cursor)) is None:
        lose_sight(adapter, "a cursor that the server opened")
        return (yield from run(num))
    execution.use()
    if is_replaying():
        count = _next_result(cursor, execution, num).ntuples
        return cursor._tx.load_rows(0, count, cursor._make_row)
    rows = yield from run(num)
    execution.keep(lambda: (num, offline.dump_result(cursor, cursor.pgresult)))
    return rows


@_wraps(psycopg.Cursor, "_stream_send_gen")
def _stream(run: Any, cursor: Any, query: Any, params: Any = None, **options: Any) -> _Steps:
    execution = _begin(cursor, query, params, ("stream", options))
    if is_replaying():
        return _replay(cursor, execution)
    try:
        return (yield from run(query, params, **options))
    except BaseException as error:
        execution.end(error)
        raise


@_wraps(psycopg.Cursor, "_stream_fetchone_gen")
def _stream_on(run: Any, cursor: Any, first: bool) -> _Steps:
    execution = _EXECUTIONS[cursor]
    execution.use()
    if is_replaying():
        return _next_result(cursor, execution, None)
    if first:
        with _answering(cursor, execution):
            result = yield from run(first)
    else:
        result = yield from run(first)
    execution.keep(lambda: (None, result and offline.dump_result(cursor, result)))
    return result


@_wraps(psycopg.Cursor, "_start_copy_gen")
def _start_copy(run: Any, cursor: Any, statement: Any, params: Any = None) -> _Steps:
    execution = _begin(cursor, statement, params)
    if is_replaying():
        if not execution.is_copy_in:
            execution.not_recorded("the output of COPY")
        return offline.restore(cursor, offline.made_up(execution, psycopg.pq.ExecStatus.COPY_IN))
    try:
        return (yield from run(statement, params))
    except BaseException as error:
        execution.end(error)
        raise


def _write(run: Any, copy: Any, *args: Any, **kwargs: Any) -> Any:
    if (execution := _EXECUTIONS.get(copy.cursor)) and (execution.keeps_reply or is_replaying()):
        for data in (*args, *kwargs.values()):
            execution.sent(_unwrapped(data))
    if is_replaying():
        return ready() if inspect.iscoroutinefunction(run) else None
    return run(*args, **kwargs)


@contextmanager
def _finishing(copy: Any, error: BaseException | None) -> Iterator[bool]:
    """Gives whether the server is to be told."""
    execution = _EXECUTIONS.get(copy.cursor)
    if execution is None or not copy.cursor.pgresult:  # it writes to a file
        yield True
    elif is_replaying():
        if error is None:
            _replay(copy.cursor, execution)
        yield False
    else:
        if error is not None or not execution.is_copy_in:
            execution.keep(lambda: NotImplemented)
        with _answering(copy.cursor, execution):
            yield True


@_wraps(psycopg.Copy, "finish")
def _finish(run: Any, copy: Any, exc: BaseException | None) -> None:
    with _finishing(copy, exc) as is_live:
        if is_live:
            run(exc)


@_wraps(psycopg.AsyncCopy, "finish")
async def _finish_async(run: Any, copy: Any, exc: BaseException | None) -> None:
    with _finishing(copy, exc) as is_live:
        if is_live:
            await run(exc)


def _tell(name: str) -> None:
    home = next(base for base in psycopg.Cursor.__mro__ if name in vars(base))
    native = vars(home)[name]
    setattr(home, name, property(lambda it: _use(it) or native.fget(it), doc=native.__doc__))  # type: ignore[func-returns-value]


_tell("rowcount")
_tell("statusmessage")
_wraps(psycopg.Copy, "write", "write_row")(_write)
_wraps(psycopg.AsyncCopy, "write", "write_row")(_write)
for _class in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
    in_replay(_class, "scroll", lambda *a, **kw: not_recorded(adapter, "a cursor's scrolling"))
offline.install(adapter)
adapter.traced.add("psycopg.connect")
