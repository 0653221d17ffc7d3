"""Cursors for the two clients whose classes are written in C, and so cannot be patched.

Each connection and cursor is made from a subclass instead. A reply's first part describes the
result, and each later one has the rows of one fetch.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from provenance_plugin.calls.adapter import Adapter, Request, is_replaying
from provenance_plugin.calls.clients.replaying import not_recorded
from provenance_plugin.calls.clients.sql.execution import Execution
from provenance_plugin.formats.calls import ANY_TARGET

MISSED = (
    "it was {} before provenance was set up. Set FAUST_PROVENANCE=1, or put "
    "`from provenance_plugin import Provenance` above that line"
)
UNSEEN_CLASS = "its class was called directly. Make it with `connect` or `cursor`"


def _with_tracing(factory: type, traced: type) -> type:
    """The app's class, with tracing between it and the client's own class.

    A method that calls the client's class by name would pass that by. Then tracing goes on top.
    """
    native = traced.__mro__[-2]
    if issubclass(factory, traced):
        return factory
    if factory is native:
        return traced
    codes = (
        getattr(vars(base).get(name), "__code__", None)
        for base in factory.__mro__
        for name in ("cursor", "execute", "executemany", "executescript", "callproc")
    )
    passes_by = any(
        code and "super" not in code.co_names and native.__name__ in code.co_names for code in codes
    )
    names = {"__module__": factory.__module__, "__qualname__": factory.__qualname__}
    bases = (traced, factory) if passes_by else (factory, traced)
    try:
        return type(factory.__name__, bases, names)
    except Exception:  # it may refuse subclasses, and then the caller loses sight of it
        return factory


with_tracing: Callable[[type, type], type] = lru_cache(maxsize=256)(_with_tracing)


def lose_sight(adapter: Adapter, what: str) -> None:
    """The step may now do anything to any table."""
    if is_replaying():
        not_recorded(adapter, what)
    if call := adapter.begin(Request, (ANY_TARGET,), (ANY_TARGET,)):
        call.end()


class Replayed:
    """A recorded result, as far as the worker fetched it."""

    def __init__(self, parts: list[Any]) -> None:
        self.head = head = [part for part in parts if isinstance(part, dict)][-1]
        self.rowcount = parts[0]["rowcount"]
        fetches = [part for part in parts if not isinstance(part, dict)]
        self._rows = deque((row, count) for rows, _, count in fetches for row in rows)
        self._is_whole = head["columns"] is None or any(is_last for _, is_last, _ in fetches)
        self._last_count = fetches[-1][2] if fetches else self.rowcount

    def take(self, execution: Execution, most: int | None) -> list[Any]:
        if most is None or most > len(self._rows):
            if not self._is_whole:
                execution.not_recorded("more rows than the worker fetched")
            rows, self.rowcount = [row for row, _ in self._rows], self._last_count
            self._rows.clear()
            return rows
        taken = [self._rows.popleft() for _ in range(most)]
        self.rowcount = taken[-1][1] if taken else self.rowcount
        return [row for row, _ in taken]


class TracedCursor:
    """Goes before the client's class. Its names are long, to stay clear of a subclass's."""

    __slots__ = ()
    _provenance_execution: Execution | None = None
    _provenance_replayed: Replayed | None = None

    def _provenance_head(self) -> dict[str, Any]:
        """At least `rowcount`, and `columns`, which is None if there can be no rows."""
        raise NotImplementedError

    def _provenance_restore(self, execution: Execution, run: Callable[[], Any]) -> Any:
        """Makes the cursor look as if it had executed, and gives what `run` would."""
        raise NotImplementedError

    def _provenance_recording(self, fetch: Callable[[], Any], is_one: bool, raw: list[Any]) -> Any:
        """Fetches, and adds the rows to `raw` as they were before any row factory."""
        raise NotImplementedError

    def _provenance_row(self, row: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def _provenance_run(
        self, execution: Execution, run: Callable[[], Any], streamed: Iterable[Any] | None = None
    ) -> Any:
        self._provenance_execution, self._provenance_replayed = execution, None  # type: ignore[misc]
        if is_replaying():
            columns = ["?"] if execution.gives_rows else None
            made_up = [{"columns": columns, "rowcount": 0}, (execution.greeting, True, 0)]
            self._provenance_replayed = Replayed(execution.replay(streamed) or made_up)  # type: ignore[misc]
            return self._provenance_restore(execution, run)
        try:
            result = run()
        except BaseException as error:
            execution.end(error)
            raise
        execution.keep(self._provenance_head)
        execution.end()
        return result

    def _provenance_fetch(self, fetch: Callable[[], Any], most: int | None, is_one: bool) -> Any:
        if (execution := self._provenance_execution) is None:
            return fetch()
        execution.use()
        if (replayed := self._provenance_replayed) is not None:
            rows = [self._provenance_row(tuple(row)) for row in replayed.take(execution, most)]
            if not rows and getattr(fetch, "__name__", "") == "__next__":
                raise StopIteration
            return next(iter(rows), None) if is_one else rows
        if not execution.keeps_reply:
            return fetch()
        raw: list[Any] = []
        is_sound = False
        try:
            result = self._provenance_recording(fetch, is_one, raw)
            is_sound = True
        except StopIteration:
            is_sound = True
            raise
        finally:
            is_last = is_sound and (most is None or len(raw) < most)
            execution.keep(lambda: (raw, is_last, super(TracedCursor, self).rowcount))  # type: ignore[misc]
        return result

    def _provenance_told(self, name: str) -> Any:
        """An attribute that tells what the statement found."""
        if self._provenance_execution is not None:
            self._provenance_execution.use()
        if (replayed := self._provenance_replayed) is not None:
            return replayed.rowcount if name == "rowcount" else replayed.head.get(name)
        return getattr(super(), name)

    @property
    def rowcount(self) -> Any:
        return self._provenance_told("rowcount")

    @property
    def lastrowid(self) -> Any:
        return self._provenance_told("lastrowid")
