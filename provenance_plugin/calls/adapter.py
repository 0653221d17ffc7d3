"""The one interface between a client library and whoever listens to its calls.

An adapter only says what each request reads and writes. The listener is capture in a worker, and
in a replay the sandbox, which answers from recorded replies.
"""

import inspect
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import wrapt

from provenance_plugin.calls import threads
from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.formats.calls import ANY_TARGET, LINKS, SYSTEM_NAME, VALUES
from provenance_plugin.settings import calls_mode

logger = logging.getLogger("faust_provenance")

_Describe = TypeVar("_Describe", bound=Callable[..., "Request | None"])


class Request(NamedTuple):
    """One call. A target is a key, a table, a collection, a topic, or a method and a URL."""

    reads: Sequence[str | bytes] = ()
    writes: Sequence[str | bytes] = ()
    # What a target held before the call no longer matters after it.
    replaces: bool = False
    # The reply tells what the written targets held, so they are read too if the app uses it.
    tells: bool = False
    server: str = ""  # such as host, port and database. Only a digest is recorded
    # Plain data. `parameters` is recorded with the reply, and `why --wrote` searches it.
    parameters: object = None
    # What else decides the reply, and may be secret. Only a keyed digest is recorded.
    rest: object = None


class Call(Protocol):
    """A request that is under way. Only `replay` raises."""

    is_replayed: bool  # the adapter must not make the request, and asks `replay` instead
    keeps_reply: bool  # whether `add` is worth calling

    def add(self, part: object) -> None:
        """Records the reply as plain data, or more of it, such as rows that are fetched later."""

    def end(self, error: BaseException | None = None, *, is_miss: bool = False) -> None:
        """The server has answered, or the call has raised. A miss found no value under its key."""

    def use(self) -> None:
        """The current step looks at the reply: it fetches rows, or asks how many were changed."""

    def replay(self) -> list[Any]:
        """The parts that were added. Raises what the call raised, or if nothing was recorded."""


class Listener(Protocol):
    is_replaying: bool  # then no adapter may open a connection

    def begin(self, adapter: "Adapter", request: Request) -> Call | None:
        """None for a call that is of no interest."""


class Replies(NamedTuple):
    """For a client whose replies are not plain data."""

    dump: Callable[[Any], object] = lambda reply: reply
    # Takes the plain data, and then the arguments of the traced method.
    load: Callable[..., Any] = lambda data, *args, **kwargs: data
    # Takes the method's positional arguments, and says whether a reply of None is a miss.
    can_miss: Callable[..., bool] = lambda *args: False


class _Listening:
    listener: Listener | None = None
    # Takes an adapter, a traced method, and whether each of its commands that read one key can
    # miss. Gives a quicker form of the method.
    shortcut: Callable[["Adapter", Any, dict[str, bool]], Any] | None = None


ADAPTERS: list["Adapter"] = []
_PLAIN = Replies()
# An adapter that fails says nothing of a call, which may then have used anything.
_UNKNOWN = Request(reads=(ANY_TARGET,), writes=(ANY_TARGET,))


def listen(listener: Listener | None) -> None:
    _Listening.listener, _Listening.shortcut = listener, getattr(listener, "shortcut", None)


def is_replaying() -> bool:
    return _Listening.listener is not None and _Listening.listener.is_replaying


def keeps_values() -> bool:
    """Otherwise an adapter need not work out a request's `parameters` and `rest`."""
    return is_replaying() or calls_mode() == VALUES


class Adapter:
    """Makes one library's calls part of the lineage.

    `link` says how a read finds the writes that it may have seen: by "key", by "table", or, for a
    service that is no store, not at all.
    """

    def __init__(self, system: str, library: str, *, link: str | None = None) -> None:
        if not SYSTEM_NAME.fullmatch(system):
            raise ProvenanceError(
                f"{quoted(system)} cannot name a system. Use up to 40 small letters, digits and _."
            )
        if link is not None and link not in LINKS:
            raise ProvenanceError(f'link is {quoted(link)}. Give "key", "table" or None.')
        self.system, self.library, self.link = system, library, link or ""
        self.traced: set[str] = set()  # the dotted names of what it has wrapped
        # For the analysis: the names of the library's members whose traffic it does not see,
        self.untraced: frozenset[str] = frozenset()
        # and why it cannot see the calls of an object that already exists, if so.
        self.blind_to: Callable[[object], str | None] = lambda thing: None
        self._has_failed = False
        ADAPTERS.append(self)
        threads.install()

    def traces(
        self, owner: object, *names: str, replies: Replies = _PLAIN
    ) -> Callable[[_Describe], _Describe]:
        """Wraps methods of a class, or functions of a module, blocking or async.

        The decorated function takes their arguments, and gives a `Request`, or None for no call.
        """

        def decorate(describe: _Describe) -> _Describe:
            for name in names:
                if not callable(original := getattr(owner, name, None)):
                    raise ProvenanceError(f"{owner!r} has no method {quoted(name)} to trace.")
                run = self._await if inspect.iscoroutinefunction(original) else self._run
                wrapt.wrap_function_wrapper(owner, name, self._wrapper(describe, replies, run))
                self.traced.add(f"{_dotted(owner)}.{name}")
            return describe

        return decorate

    def begin(
        self, describe: Callable[..., Request | None], /, *args: Any, **kwargs: Any
    ) -> Call | None:
        """For an adapter that wraps by itself. It then owes the call an `end`."""
        if (listener := _Listening.listener) is None:
            return None
        try:
            request = describe(*args, **kwargs)
        except Exception as error:
            self.report(error)
            request = _UNKNOWN
        return None if request is None else listener.begin(self, request)

    def keep(self, call: Call, dump: Callable[..., object], /, *args: Any) -> None:
        """Adds `dump(*args)` to the call's reply, if that is being kept."""
        if call.keeps_reply:
            try:
                call.add(dump(*args))
            except Exception as error:
                self.report(error)
                call.add(NotImplemented)  # which is no plain data, so the reply is not kept

    def report(self, error: Exception) -> None:
        """Once, and only the type, since an error's text may quote a URL or a password."""
        if not self._has_failed:
            self._has_failed = True
            logger.warning(
                "The adapter for %s failed with %s. The call went ahead, and answers allow for it.",
                self.library,
                type(error).__name__,
            )

    def _wrapper(
        self, describe: Callable[..., Request | None], replies: Replies, run: Callable[..., Any]
    ) -> Callable[..., Any]:
        # A coroutine's call begins when it is made, so it keeps its step if a task awaits it later.
        def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            if (listener := _Listening.listener) is None:
                return wrapped(*args, **kwargs)
            given = args if instance is None else (instance, *args)
            try:  # as `begin` does, which would copy the arguments once more
                request = describe(*given, **kwargs)
            except Exception as error:
                self.report(error)
                request = _UNKNOWN
            if request is None or (call := listener.begin(self, request)) is None:
                return wrapped(*args, **kwargs)
            return run(call, replies, wrapped, given, args, kwargs)

        return wrapper

    def _run(
        self, call: Call, replies: Replies, wrapped: Any, given: Any, args: Any, kwargs: Any
    ) -> Any:
        if call.is_replayed:
            return replies.load(call.replay()[0], *given, **kwargs)
        try:
            reply = wrapped(*args, **kwargs)
        except BaseException as error:
            call.end(error)
            raise
        if call.keeps_reply:
            self.keep(call, replies.dump, reply)
        call.end(is_miss=reply is None and replies.can_miss(*given))
        return reply

    async def _await(
        self,
        call: Call,
        replies: Replies,
        wrapped: Callable[..., Coroutine[Any, Any, Any]],
        given: Any,
        args: Any,
        kwargs: Any,
    ) -> Any:
        if call.is_replayed:
            return replies.load(call.replay()[0], *given, **kwargs)
        try:
            reply = await wrapped(*args, **kwargs)
        except BaseException as error:
            call.end(error)
            raise
        if call.keeps_reply:
            self.keep(call, replies.dump, reply)
        call.end(is_miss=reply is None and replies.can_miss(*given))
        return reply


def _dotted(owner: Any) -> str:
    if isinstance(owner, type):
        return f"{owner.__module__}.{owner.__qualname__}"
    return str(owner.__name__)
