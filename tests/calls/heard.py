"""A listener that keeps calls in memory, and answers them again, for tests of one adapter."""

import contextlib
import copy
import datetime
import decimal
import os
import uuid
from collections import defaultdict, deque
from contextvars import ContextVar
from unittest import mock

from provenance_plugin.calls import adapter, builtin, threads

STEP = ContextVar("step", default=None)
_SCALARS = (
    *(type(None), int, float, str, bytes, bytearray, memoryview, decimal.Decimal, uuid.UUID),
    *(datetime.date, datetime.time, datetime.timedelta),
)


class NoReplyError(BaseException):
    pass


def plain(data, other):
    if isinstance(data, dict):
        return {key: plain(value, other) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return (list if isinstance(data, list) else tuple)(plain(item, other) for item in data)
    if isinstance(data, set):
        return set(data)
    if isinstance(data, memoryview | bytearray):
        return bytes(data)
    return data if isinstance(data, _SCALARS) else other(data)


class Heard:
    is_replayed = False

    def __init__(self, system, request, keeps_reply):
        self.request, self.keeps_reply, self.step = request, keeps_reply, STEP.get()
        self.reads, self.writes = set(request.reads), set(request.writes)
        spelled = plain((request.parameters, request.rest), lambda x: f"{type(x)}{x}")
        self.parameters = spelled[0]
        self.key = repr((system, sorted(self.reads), sorted(self.writes), spelled))
        self.parts, self.users, self.error = [], set(), None
        self.is_kept, self.ends = True, 0

    def add(self, part):
        self.parts.append(plain(part, lambda _: setattr(self, "is_kept", False)))

    def end(self, error=None, *, is_miss=False):
        self.error, self.ends, self.is_miss = error and type(error), self.ends + 1, is_miss

    def use(self):
        self.users.add(STEP.get())


class Answered:
    is_replayed, keeps_reply = True, False

    def __init__(self, heard, is_outside):
        self.heard, self.is_outside = heard, is_outside

    def replay(self):
        if self.is_outside:
            return [None]
        if self.heard is None or not self.heard.is_kept:
            raise NoReplyError
        if self.heard.error is not None:
            raise self.heard.error("")
        return copy.deepcopy(self.heard.parts)

    def add(self, part): ...
    def end(self, error=None, *, is_miss=False): ...
    def use(self): ...


class Recording:
    is_replaying = False

    def __init__(self, keeps_replies=True):
        self.calls, self.keeps_replies = [], keeps_replies

    def begin(self, source, request):
        if STEP.get() is None:
            return None
        self.calls.append(Heard(source.system, request, self.keeps_replies))
        return self.calls[-1]

    def targets(self):
        return [(call.reads, call.writes) for call in self.calls if call.reads or call.writes]


class Replaying:
    is_replaying = True

    def __init__(self, recording):
        self._heard = defaultdict(deque)
        for call in recording.calls:
            self._heard[call.key].append(call)

    def begin(self, source, request):
        heard = self._heard[Heard(source.system, request, False).key]
        is_outside = STEP.get() is None and not request.reads
        return Answered(heard.popleft() if heard and STEP.get() else None, is_outside)


@contextlib.contextmanager
def listening(listener):
    builtin.install()
    before = adapter._Listening.listener
    adapter.listen(listener)
    threads.CARRIED.append(STEP)
    mode = "values" if listener.is_replaying or listener.keeps_replies else "names"
    try:
        with mock.patch.dict(os.environ, FAUST_PROVENANCE_CALLS=mode):
            yield listener
    finally:
        threads.CARRIED.remove(STEP)
        adapter.listen(before)


@contextlib.contextmanager
def step(name="step"):
    token = STEP.set(name)
    try:
        yield
    finally:
        STEP.reset(token)
