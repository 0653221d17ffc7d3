"""One run of capture: the recorder, the current step, and the topology as it is found out."""

import logging
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Protocol

import faust

from provenance_plugin.analysis.flow import Flow, Placement
from provenance_plugin.calls import threads
from provenance_plugin.calls.adapter import Adapter, Request
from provenance_plugin.capture.placing import Placer
from provenance_plugin.capture.recorder import Recorder, Sealed, Step
from provenance_plugin.formats import flow, ops
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.stamp import RUN_BITS
from provenance_plugin.formats.topology import PE, Table, Topology
from provenance_plugin.rules.elements import ELEMENT_CURSOR
from provenance_plugin.settings import calls_mode

logger = logging.getLogger("faust_provenance")

ENDED = object()
_UNPLACED = Placement(0, 0, 0, 0, 0)
_OF_VARIABLE = flow.read_bits(flow.VARIABLES)
RUNNING: list["Capture"] = []  # in this process, in the order in which they began


class StepHolder(Protocol):
    step: Step | None


class Watcher(Protocol):
    """Sees more of one PE than the journal keeps by default. It may add marks to a step."""

    def began(self, step: Step, events: list[Any], window_key: Any = None) -> None:
        """Called before any of the app's code runs in the step. A timer has no events."""

    def sending(self, step: Step, topic: str, key: Any, value: Any) -> int:
        """A 32-bit checksum to journal with the send. For a channel, key and value are objects."""


class Reply(Protocol):
    """What is kept of one call, where values are recorded."""

    def add(self, part: object) -> None: ...

    def end(self, failure: type[BaseException] | None) -> None: ...


class Values(Protocol):
    def begin(self, step: Step, seq: int, adapter: Adapter, request: Request) -> Reply:
        """Called with the recorder's lock held. `seq` is the call's first, if it has targets."""

    def begin_lookup(self, step: Step, seq: int, adapter: Adapter, words: tuple[str, ...]) -> int:
        """The same for a command that reads one key, its second word. Gives the call's number."""

    def end_lookup(
        self, step: Step, number: int, reply: object, failure: type[BaseException] | None
    ) -> None: ...


class _Lasting:
    """The owner of a step that no stream delimits. Such a step ends when its token is taken."""

    current_event = None


class Capture:
    """Hooks find it at `app.provenance_capture`, which is None while there is no run."""

    # For the compiled hooks.
    __slots__ = ("__dict__", "call_values", "current", "endpoints", "recorder", "watchers")

    def __init__(
        self,
        app: faust.App,
        pes: list[PE],
        declared: Callable[[], dict[str, Any]],
        on_sealed: Callable[[Sealed], None],
    ) -> None:
        self.app = app
        run = secrets.randbelow(2**RUN_BITS - 1) + 1
        self.recorder = Recorder(run, app.conf.id, on_sealed, self.open_steps, time.time)
        # Its own variable, so that two apps in one process never see each other's steps.
        self.current: ContextVar[Step | None] = ContextVar("provenance_step", default=None)
        self.pes = {pe.name: pe for pe in pes}
        self.tables: list[Table] = []
        self.streams: weakref.WeakSet[StepHolder] = weakref.WeakSet()
        self.watchers: dict[str, Watcher] = {}  # by PE, set before the agents start
        self.overwriting: dict[str, StepHolder] = {}  # by PE
        self.calls = calls_mode()
        self.endpoints: dict[tuple[object, str], int] = {}  # by adapter and server
        self.call_values: Values | None = None
        self.call_key = ""
        self.revision = 0  # of the topology
        self.failed = False
        self.last_undecodable: object = None
        # Other apps that this run has sent through, and those sends until they end.
        self.same_cluster: weakref.WeakSet[Any] = weakref.WeakSet()
        self.unacked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._declared = declared
        self._thread = threading.get_ident()
        self._open: set[Step] = set()
        self._variable_shard = self.recorder.shard(Shard(ops.VARIABLES))
        self._variables = {
            pe.name: tuple(variable.id.encode() for variable in pe.variables) for pe in pes
        }
        for pe in pes:
            for topic in pe.inputs:
                self.recorder.topic_number(topic)
        self._reset_variables()

    def follow(self, flows: dict[str, Flow]) -> None:
        """Before any step. A PE in which every read reaches every later effect needs no placing."""
        self.recorder.placer_of = {pe: Placer(each) for pe, each in flows.items() if each.narrows}

    def placement(self, step: Step) -> Placement:
        placer = self.recorder.placers[step.port]
        return _UNPLACED if placer is None else placer.place()

    def effect_bits(self, step: Step) -> int:
        placer = None if step.sole else self.recorder.placers[step.port]
        return 0 if placer is None else placer.place().effect

    def switch_on(self) -> None:
        vars(self.app)["provenance_capture"] = self
        RUNNING.append(self)
        threads.CARRIED.append(self.current)

    def switch_off(self) -> None:
        vars(self.app)["provenance_capture"] = None
        with suppress(ValueError):
            RUNNING.remove(self)
            threads.CARRIED.remove(self.current)

    def topology(self) -> Topology:
        return Topology(
            app=self.app.conf.id,
            worker=f"{socket.gethostname()}/{os.getpid()}",
            pes=tuple(self.pes.values()),
            tables=tuple(self.tables),
            topics=tuple(self.recorder.topics),
            declared=self._declared(),
            calls=self.calls,
            call_key=self.call_key,
        )

    def connect(self, pe: str, *, reads: str = "", writes: str = "") -> None:
        """Adds to the topology what the start-up analysis could not know."""
        known = self.pes.get(pe) or PE(pe, "internal")
        inputs = tuple(dict.fromkeys(filter(None, (*known.inputs, reads))))
        outputs = tuple(dict.fromkeys(filter(None, (*known.outputs, writes))))
        if reads:
            self.recorder.topic_number(reads)
        if (changed := replace(known, inputs=inputs, outputs=outputs)) != self.pes.get(pe):
            self.pes[pe] = changed
            self.revision += 1

    def outputs(self) -> set[str]:
        """The topics that the code is known to send to, and any other that it has sent to."""
        sent_to = {port.topic for port in self.recorder.ports if not (port.pe or port.role)}
        return sent_to.union(*(pe.outputs for pe in self.pes.values()))

    def variables_of(self, pe: str) -> tuple[bytes, ...]:
        return self._variables.get(pe, ())

    def borrow_variables(self, step: Step, variables: tuple[bytes, ...]) -> None:
        bits = 0 if self.recorder.placers[step.port] is None else _OF_VARIABLE
        for key in variables:
            self.recorder.access(step, ops.BORROW | bits, self._variable_shard, key)
            self.recorder.hold(step, self._variable_shard, key, bits)

    def overwrite_variables(self, step: Step, variables: tuple[bytes, ...], bits: int) -> None:
        """For a step that replaces them all, unless it fails. No other PE uses them."""
        for key in variables:
            self.recorder.access(step, ops.READ | _OF_VARIABLE, self._variable_shard, key)
            self.recorder.access(step, ops.WRITE | ops.LATE | bits, self._variable_shard, key)

    def keep_variables(self, step: Step) -> None:
        """The step may have failed before it replaced them."""
        for key in self.variables_of(self.recorder.ports[step.port].pe):
            self.recorder.access(step, ops.UPDATE | ops.LATE | ops.LOOSE, self._variable_shard, key)

    def send_detail(self, step: Step, topic: str, key: Any, value: Any) -> int:
        watcher = self.watchers.get(self.recorder.ports[step.port].pe) if self.watchers else None
        checksum = watcher.sending(step, topic, key, value) if watcher else 0
        return checksum | ELEMENT_CURSOR.get() + 1 << 32

    def journal_ack(self, seq: int, topic: str, result: Any) -> None:
        """`result` is the producer's, or None for a send that failed or has no address."""
        if result is None or result.offset < 0:
            self.recorder.ack(seq, topic, -1, -1)
        else:
            self.recorder.ack(seq, result.topic, result.partition, result.offset)

    def live_step(self) -> Step | None:
        step = self.current.get()
        return step if step is not None and step.owner.current_event is step.token else None

    def reading_step(self) -> Step | None:
        """The step that a read belongs to. With none, whatever is sent next is a gap anyway.

        But a task that outlived its step could also leave what it read in a variable.
        """
        step = self.current.get()
        if step is None or step.owner.current_event is step.token:
            return step
        if not (variables := self.variables_of(self.recorder.ports[step.port].pe)):
            return None
        stray = self.stray_step()
        self.borrow_variables(stray, variables)
        return stray

    def stray_step(self, role: str | None = None) -> Step:
        """A step for one send or write that no live step accounts for. It makes a gap."""
        inherited = self.current.get()
        pe = self.recorder.ports[inherited.port].pe if inherited else ""
        outside = ops.OUTSIDE if threading.get_ident() == self._thread else ops.UNSEEN
        role = role or (ops.ENDED if inherited else outside)
        step = self.recorder.begin(self.recorder.port(Port(pe, role=role)), -1)
        step.sole, step.owner, step.token = 0, _Lasting, ENDED
        return step

    def enter(self, pe: str, port: int | None = None, offset: int = -1, flags: int = 0) -> Step:
        """Begins a step that lasts until `leave`: a timer, a batch, a window's close."""
        step = self.recorder.begin(
            self.recorder.port(Port(pe)) if port is None else port, offset, flags
        )
        step.owner, step.token = _Lasting, None
        self._open.add(step)
        self.current.set(step)
        self.borrow_variables(step, self.variables_of(pe))
        return step

    def leave(self, step: Step | None) -> None:
        if step in self._open and step is not None:
            self.recorder.settle(step)
            step.token = ENDED
            self._open.remove(step)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.fail()

    def fail(self, error: Exception | None = None) -> None:
        """A fault in capture must not reach the app. The run ends unclosed, so answers say so."""
        if not self.failed:
            self.failed = True
            logger.error(
                "Provenance capture has failed, and is off until the app restarts.",
                exc_info=error or True,
            )
            self.switch_off()

    def _reset_variables(self) -> None:
        if keys := sorted({key for keys in self._variables.values() for key in keys}):
            step = self.recorder.begin(self.recorder.port(Port("(start)")), -1)
            for key in keys:
                self.recorder.access(step, ops.RESET, self._variable_shard, key)

    def open_steps(self) -> list[int]:
        steps = [*self._open, *(holder.step for holder in list(self.streams))]
        return sorted(s.id for s in steps if s is not None and s.owner.current_event is s.token)
