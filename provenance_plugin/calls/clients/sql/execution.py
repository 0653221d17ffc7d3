"""One execution of a text of SQL, as a call."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from provenance_plugin.calls.adapter import Adapter, Request, is_replaying
from provenance_plugin.calls.clients.replaying import not_recorded
from provenance_plugin.calls.clients.sql import offline
from provenance_plugin.calls.clients.sql.statement import UNREADABLE, statement_of

_MOST_STREAMED = 10_000
DESCRIBE = "describe"  # as `how`: only the columns are asked for, so no table is used

# What SQLAlchemy, Django and pools ask of a new or idle connection. A replay connects in another
# step than the worker did, so these are never recorded, and get the usual answer.
_GREETINGS: dict[str, object] = {
    "select pg_catalog.version()": f"PostgreSQL {offline.VERSION}",
    "select current_schema()": "public",
    "show transaction isolation level": "read committed",
    "show standard_conforming_strings": "on",
    "select 1": 1,
}


class Sql(NamedTuple):
    text: str | bytes
    arguments: object = None
    how: object = None  # what else shapes the reply
    tells: bool = False


class Execution:
    """`describe` may fail. Without a `call` the statement runs unseen, or a replay skips it."""

    __slots__ = ("_streamed", "adapter", "call", "greeting", "is_skipped", "statement")

    def __init__(self, adapter: Adapter, describe: Callable[..., Sql], *args: Any) -> None:
        self.adapter, self.statement, self.is_skipped = adapter, UNREADABLE, False
        self.greeting: list[tuple[object]] = []
        self._streamed: list[object] | None = None
        self.call = adapter.begin(self._request, describe, args)

    def _request(self, describe: Callable[..., Sql], args: tuple[Any, ...]) -> Request | None:
        text, arguments, how, tells = describe(*args)
        if not isinstance(text, str):
            text = str(text, errors="replace")
        self.statement = statement = statement_of(text, self.adapter.system)
        reads, writes = statement.reads, statement.writes
        if not (reads or writes):
            if (answer := _GREETINGS.get(text.lower())) is not None:
                self.greeting = [(answer,)]
            asks_for_hstore = "pg_type" in text and "hstore" in f"{text}{arguments}"
            if statement.is_housekeeping or self.greeting or asks_for_hstore:
                self.is_skipped = True
                return None
            if statement.may_hold_secret:
                return Request(rest=(statement.shape, how))
        if how == DESCRIBE:
            return Request(rest=(statement.shape, how))
        if statement.may_hold_secret:
            parameters, rest = None, (text, how, arguments)
        else:
            parameters, rest = (arguments, statement.literals), (text, how, None)
        return Request(reads, writes, False, tells and bool(writes), "", parameters, rest)

    @property
    def keeps_reply(self) -> bool:
        return self.call is not None and self.call.keeps_reply

    @property
    def gives_rows(self) -> bool:
        """For a reply that is made up: a statement that was skipped, or made outside any step."""
        shape = self.statement.shape.lower()
        return shape.startswith(("select", "show", "with")) or " returning " in shape

    @property
    def is_copy_in(self) -> bool:
        return "from stdin" in self.statement.shape.lower()

    def keep(self, dump: Callable[..., object], *args: Any) -> None:
        if self.call is not None:
            self.adapter.keep(self.call, dump, *args)

    def use(self) -> None:
        if self.call is not None:
            self.call.use()

    def end(self, error: BaseException | None = None) -> None:
        if self.call is None:
            return
        self.call.end(error)
        if self._streamed is not None and (call := self.adapter.begin(self._what_was_streamed)):
            call.add(None)
            call.end()

    def replay(self, streamed: Iterable[object] | None = None) -> list[Any] | None:
        """The recorded parts, or None for an empty success."""
        if streamed is not None:
            for _ in self.tap(streamed):
                pass
        if self.is_skipped:
            return None
        if self.call is None:
            self.not_recorded("this statement")
        parts = self.call.replay()
        if self._streamed is not None and (call := self.adapter.begin(self._what_was_streamed)):
            call.replay()
        return None if parts == [None] else parts

    def not_recorded(self, what: str) -> NoReturn:
        not_recorded(self.adapter, what, self.statement.reads or self.statement.writes)

    def sent(self, row: object) -> None:
        """Notes a row that is known only as it is sent. A second call records them at the end."""
        if self._is_tapped():
            assert self._streamed is not None
            if len(self._streamed) < _MOST_STREAMED:
                # An iterator may give one list again and again, with new contents.
                self._streamed.append(row.copy() if type(row) in (list, dict) else row)  # type: ignore[attr-defined]
            elif len(self._streamed) == _MOST_STREAMED and not is_replaying():
                self._streamed.append("and more")  # which no replay matches

    def tap(self, rows: Any) -> Any:
        """The rows of `executemany` or COPY. An iterator is still read only as the client asks."""
        if listed(rows) is not None or not self._is_tapped():
            return rows
        if isinstance(rows, AsyncIterable):
            return self._tap_async(rows)
        return self._tap(rows) if isinstance(rows, Iterable) else rows

    def _is_tapped(self) -> bool:
        if self._streamed is None and not self.statement.may_hold_secret:
            self._streamed = [] if self.keeps_reply or is_replaying() else None
        return self._streamed is not None

    def _tap(self, rows: Iterable[object]) -> Iterator[object]:
        for row in rows:
            self.sent(row)
            yield row

    async def _tap_async(self, rows: AsyncIterable[object]) -> AsyncIterator[object]:
        async for row in rows:
            self.sent(row)
            yield row

    def _what_was_streamed(self) -> Request:
        statement = self.statement
        return Request((), statement.writes, parameters=self._streamed, rest=statement.shape)


def listed(rows: object) -> object:
    """The rows, if they can be looked at without using them up."""
    return rows if isinstance(rows, list | tuple) else None
