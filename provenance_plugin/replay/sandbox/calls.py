"""Answers an app's calls, in a replay process, with the replies that its steps really had."""

import asyncio
import re
import sys
from collections import defaultdict, deque
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from provenance_plugin.calls import threads
from provenance_plugin.calls.adapter import Adapter, Request
from provenance_plugin.capture import reference, sites
from provenance_plugin.errors import FormatError, ProvenanceError, quoted
from provenance_plugin.formats import call_values, objects
from provenance_plugin.formats.call_values import MAX_VALUE_BYTES, RETURNED
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.replay.protocol import (
    ANY_REQUEST,
    CallMade,
    Problem,
    RecordedCall,
    Sent,
    StepToRun,
    Unanswered,
)
from provenance_plugin.replay.sandbox.restoring import find_class

_MOST_REFUSED = 50  # in one step. An app may try a call again for ever
_SERVER = re.compile(r"https?://[^/]*")  # a test does not call the one that production did
_LIMIT = f"{MAX_VALUE_BYTES >> 10} KB"
_UNKEPT = {
    None: "its end was not recorded",
    call_values.TOO_LARGE: f"its reply was over {_LIMIT}, and was not kept",
    call_values.NOT_PLAIN: "its reply was not plain data, and was not kept",
}


class UnrecordedError(ProvenanceError):
    """Raised into the app. The gap is noted first, so the app may catch this."""


class _GivenUp(BaseException):
    """Gets past the app's `except Exception`."""


class StepCalls:
    """One step's recorded calls, and what came of those that it makes again."""

    def __init__(self, step: StepToRun, sends: list[Sent]) -> None:
        self.made: list[CallMade] = []
        self.unanswered: Unanswered | None = None
        self.guessed = ""
        self.step, self.recording, self._sends = step, step.recording, sends
        self.keyed = call_values.keyed_digest(self.recording.key)
        self.recorded = [RecordedCall._make(call) for call in self.recording.calls]
        self._waiting: dict[object, deque[int]] = defaultdict(deque)  # by digest, and by target
        for at, call in enumerate(self.recorded):
            self._waiting[call.digest].append(at)
            self._waiting[call.system, _SERVER.sub("", call.target, 1)].append(at)
        self._taken: set[int] = set()
        self._refused = 0

    def take(self, adapter: Adapter, digest: str, request: Request) -> RecordedCall | None:
        target = next(map(call_values.as_text, (*request.writes, *request.reads)), "")
        alike = self._waiting[adapter.system, _SERVER.sub("", target, 1)]
        while alike and alike[0] in self._taken:
            alike.popleft()
        is_loose = alike and self.recorded[alike[0]].digest == ANY_REQUEST
        # A store's reply to another request would be plainly wrong, and a service's only may be.
        if alike and self.recording.may_guess and not (adapter.link or self._waiting[digest]):
            self.guessed, is_loose = adapter.system, True
            with suppress(ValueError):
                self._waiting[self.recorded[alike[0]].digest].remove(alike[0])
        if not (waiting := (digest and self._waiting[digest]) or (is_loose and alike)):
            return None
        self._taken.add(waiting[0])
        return self.recorded[waiting.popleft()]

    def note(self, name: str, cause: str, *, is_needed: bool, differs: bool) -> Problem:
        kind = self.recording.lack_kind or GapKind.UNRECORDED.value
        problem = Problem(kind, f"Replay has no reply for {self.step.pe}'s {name}: {cause}.")
        if self.unanswered is None or (is_needed and not self.unanswered.is_needed):
            earlier = self.unanswered.sends if self.unanswered else len(self._sends)
            self.unanswered = Unanswered(*problem, earlier, is_needed, differs)
        return problem

    def refuse(self, name: str, cause: str, *, differs: bool = False) -> BaseException:
        problem = self.note(name, cause, is_needed=True, differs=differs)
        self._refused += 1
        return _GivenUp() if self._refused > _MOST_REFUSED else UnrecordedError(problem.message)


# As with sends, a task that outlives its step keeps the old.
_STEP: ContextVar[StepCalls | None] = ContextVar("replayed_calls", default=None)


class ReplayListener:
    is_replaying = True

    def __init__(self) -> None:
        self.outside: Problem | None = None  # a read that was refused outside any step
        threads.CARRIED.extend((_STEP, reference.REPLAYED))

    def enter(self, calls: StepCalls) -> None:
        _STEP.set(calls)
        reference.REPLAYED.set(calls.recording.reference or None)

    def begin(self, adapter: Adapter, request: Request) -> "_Answered | _Replayed":
        if (calls := _STEP.get()) is not None:
            is_discarded = sites.is_discarded(sys._getframe(), adapter.library)  # noqa: SLF001
            return _Replayed(calls, adapter, request, is_discarded=is_discarded)
        if request.reads:
            message = (
                f"The app reads from {adapter.system} outside any step, as above an agent's loop, "
                "and no such reply is recorded. Read it in the loop."
            )
            self.outside = Problem(GapKind.UNRECORDED.value, message)
        return _Answered(self.outside if request.reads else None)


class _Answered:
    """A call outside any step."""

    is_replayed, keeps_reply = True, False

    def __init__(self, problem: Problem | None) -> None:
        self._problem = problem

    def add(self, part: object) -> None: ...

    def end(self, error: BaseException | None = None, *, is_miss: bool = False) -> None: ...

    def use(self) -> None: ...

    def replay(self) -> list[Any]:
        if self._problem:
            raise UnrecordedError(self._problem.message)
        return [None]


class _Replayed(_Answered):
    """It takes its reply as it begins, which is the order in which the worker noted them."""

    def __init__(
        self, calls: StepCalls, adapter: Adapter, request: Request, *, is_discarded: bool
    ) -> None:
        self._calls, self._request, self._is_discarded = calls, request, is_discarded
        self._system, self._is_made_up = adapter.system, False
        content = request.reads, request.writes, request.parameters
        digest, _ = call_values.spell_request(calls.keyed, adapter.system, content, request.rest)
        self._is_large = not digest
        self._recorded = calls.take(adapter, digest, request)
        if adapter.link or request.writes:
            is_told = request.tells and not is_discarded
            reads = _as_bytes((*request.reads, *request.writes) if is_told else request.reads)
            writes, is_store = _as_bytes(request.writes), bool(adapter.link)
            self._at = len(calls.made)
            calls.made.append(CallMade(adapter.system, is_store, digest, reads, writes))

    def use(self) -> None:
        calls = self._calls
        if self._is_made_up:
            calls.note(self._name(), self._cause(), is_needed=True, differs=self._differs())
        if self._request.writes and _STEP.get() is calls:
            made = calls.made[self._at]
            calls.made[self._at] = made._replace(reads=tuple({*made.reads, *made.writes}))

    def replay(self) -> list[Any]:
        recorded = self._recorded
        if recorded and recorded.ending == RETURNED:
            return self._parts(recorded)
        if recorded and recorded.ending not in _UNKEPT:
            raise self._error(recorded.ending or "")
        if (parts := self._stand_in()) is None:
            raise self._calls.refuse(self._name(), self._cause(), differs=self._differs())
        self._calls.note(self._name(), self._cause(), is_needed=False, differs=self._differs())
        self._is_made_up = True
        return parts

    def _stand_in(self) -> list[Any] | None:
        """A reply for a write whose result the app does not use, unless it later calls `use`."""
        request = self._request
        writes = tuple(map(call_values.as_text, request.writes))
        alike = [c for c in self._calls.recorded if (c.system, c.writes) == (self._system, writes)]
        has_raised = any(c.ending != RETURNED and c.ending not in _UNKEPT for c in alike)
        if has_raised or (request.reads and not writes):
            return None
        like = next((c for c in alike if c.ending == RETURNED), None) if writes else None
        if like and (self._is_discarded or not (request.tells or request.reads)):
            return self._parts(like)
        return [None] if self._is_discarded else None

    def _parts(self, recorded: RecordedCall) -> list[Any]:
        try:
            return objects.decode(recorded.parts, objects.no_class) or [None]
        except FormatError:
            raise self._calls.refuse(self._name(), "its recorded reply is damaged") from None

    def _error(self, ending: str) -> BaseException:
        """Nothing is imported for it. Its text was never recorded."""
        module, _, name = ending.partition(":")
        try:
            kind = find_class(module, name)
        except (LookupError, TypeError):
            kind = object
        if issubclass(kind, Exception):
            return _instance(kind)
        cause = f"it raised {quoted(name)}, which is no exception that the app has loaded"
        if kind is asyncio.CancelledError:
            cause = "it was cancelled, as by a timeout"
        return self._calls.refuse(self._name(), cause)

    def _name(self) -> str:
        request = self._request
        targets = [*request.writes, *request.reads]
        if not (targets and self._calls.recording.shows_targets):
            return f"call to {self._system}"
        return f"call to {self._system} for {quoted(call_values.as_text(targets[0]))}"

    def _differs(self) -> bool:
        return not (self._recorded or self._is_large or self._calls.recording.lack)

    def _cause(self) -> str:
        if self._differs():
            if self._calls.recording.is_altered:
                return "with the change, it is a request that was never made"
            return "the step did not make this request when it really ran"
        if self._recorded:
            return _UNKEPT.get(self._recorded.ending, "it raised")
        return self._calls.recording.lack or f"its parameters were over {_LIMIT}, and were not kept"


def _instance(kind: type[Exception]) -> Exception:
    try:
        return kind()
    except Exception:  # it needs arguments, and its own text may need them too
        plain = {name: getattr(Exception, name) for name in ("__init__", "__str__", "__repr__")}
        alike: type[Exception] = type(kind.__name__, (kind,), plain)
        return alike()


def _as_bytes(targets: Any) -> tuple[bytes, ...]:
    """As the journal spells them."""
    return tuple(
        target.encode(errors="backslashreplace") if isinstance(target, str) else bytes(target)
        for target in targets
    )
