"""Journals each call that an adapter reports, as part of the step that makes it."""

import sys
from hashlib import blake2b
from typing import Any

from provenance_plugin.calls import builtin
from provenance_plugin.calls.adapter import Adapter, Request, listen
from provenance_plugin.capture import compiled, lookups, other_apps, sites
from provenance_plugin.capture.recorder import Recorder, Step
from provenance_plugin.capture.run import RUNNING, Capture, Reply
from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import Endpoint

_MOST_SERVERS = 1000
_CHANGE = ops.CALL_WRITE | ops.SEES


def install() -> None:
    for name in ("call", "call_ended"):
        setattr(Recorder, name, compiled.hook(name, getattr(Recorder, name), None))
    lookups.install()
    listen(CallListener())
    builtin.install()


class CallListener:
    is_replaying = False

    def begin(self, adapter: Adapter, request: Request) -> "JournaledCall | None":
        if not RUNNING or not (request.reads or request.writes or RUNNING[0].call_values):
            return None
        capture = RUNNING[0] if len(RUNNING) == 1 else other_apps.sending_capture(RUNNING[0])
        if capture is None:
            return None
        try:
            step = capture.current.get()
            if step is None or step.owner.current_event is not step.token:
                step = _step_for_stray(capture, adapter, request)
            return None if step is None else JournaledCall(capture, step, adapter, request)
        except Exception:
            capture.fail()
            return None

    shortcut = staticmethod(lookups.shortcut)


def _step_for_stray(capture: Capture, adapter: Adapter, request: Request) -> Step | None:
    """Libraries' own threads post metrics and errors, which no record caused."""
    if request.writes and (adapter.link or capture.current.get() is not None):
        return capture.stray_step()
    return capture.reading_step() if request.reads else None


class JournaledCall:
    """Its targets are journaled before the request goes out, so no reader can see it sooner."""

    __slots__ = (
        *("_capture", "_count", "_endpoint", "_reader", "_reply", "_request", "_seq", "_step"),
        "keeps_reply",
    )
    is_replayed = False

    def __init__(self, capture: Capture, step: Step, adapter: Adapter, request: Request) -> None:
        self._capture, self._step, self._request = capture, step, request
        reads, writes, replaces, tells, server, _, _ = request
        endpoint = capture.endpoints.get((adapter, server))
        if endpoint is None:
            endpoint = _new_endpoint(capture, adapter, server)
        self._endpoint = endpoint
        # The last step that is journaled to have read all that the reply can tell.
        self._reader: Step | None = None if writes else step
        if tells and not sites.is_discarded(sys._getframe(), adapter.library):  # noqa: SLF001
            reads, self._reader = (*reads, *writes), step
        placed = capture.placement(step)
        read, code = (
            ops.CALL_READ | placed.read,
            (ops.CALL_WRITE if replaces else _CHANGE) | placed.effect,
        )
        self._count, values = len(reads) + len(writes), capture.call_values
        self._reply: Reply | None = None
        if values is None:
            self._seq = capture.recorder.call(step, endpoint, reads, writes, read, code)
        else:
            with capture.recorder.lock:  # so that no batch of values ends between the two
                self._seq = capture.recorder.call(step, endpoint, reads, writes, read, code)
                self._reply = values.begin(step, self._seq, adapter, request)
        self.keeps_reply = values is not None

    def add(self, part: object) -> None:
        if self._reply is not None:
            try:
                self._reply.add(part)
            except Exception:
                self._capture.fail()

    def end(self, error: BaseException | None = None, *, is_miss: bool = False) -> None:
        capture = self._capture
        if error is not None and isinstance(error, Exception):
            self.use()  # a key that is taken, say, tells the step what was there
        try:
            if self._count:
                flags = ops.GONE * is_miss if error is None else ops.MAYBE
                capture.recorder.call_ended(self._step, self._seq, self._count, flags)
            if self._reply is not None:
                self._reply.end(None if error is None else type(error))
        except Exception:
            capture.fail()

    def use(self) -> None:
        capture, request = self._capture, self._request
        try:
            step = capture.live_step()
            if step is self._reader or not (request.reads or request.writes):
                return
            if (step := step or capture.reading_step()) is not None:
                self._reader, targets = step, (*request.reads, *request.writes)
                # The request went out earlier, so no later write is known to have come before it.
                code = ops.CALL_READ | ops.MAYBE | capture.placement(step).read
                seq = capture.recorder.call(step, self._endpoint, targets, (), code, 0)
                capture.recorder.call_ended(step, seq, len(targets), 0)
        except Exception:
            capture.fail()

    def replay(self) -> list[Any]:
        raise NotImplementedError("A worker makes its calls.")


def _new_endpoint(capture: Capture, adapter: Adapter, server: str) -> int:
    """Past the limit servers are nameless, and no write to one is taken to replace another."""
    is_named = bool(server and adapter.link) and len(capture.endpoints) < _MOST_SERVERS
    digest = blake2b(server.encode(errors="replace"), digest_size=7).hexdigest() if is_named else ""
    number = capture.recorder.endpoint(Endpoint(adapter.system, adapter.link, digest))
    if len(capture.endpoints) < _MOST_SERVERS:
        capture.endpoints[adapter, server] = number
    return number
