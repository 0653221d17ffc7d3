"""Begins a step for each event of a stream, and for each batch of a take."""

import builtins
import dis
import re
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import wraps
from types import FunctionType
from typing import Any, NamedTuple

import faust
from faust.agents import current_agent
from faust.agents.models import ReqRepResponse
from faust.types import TP, EventT, FieldDescriptorT, TopicT

from provenance_plugin.capture import compiled
from provenance_plugin.capture.recorder import Step
from provenance_plugin.capture.run import ENDED, Capture, Watcher
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.address import CHANNEL_MARK
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.ops import Port
from provenance_plugin.formats.topology import PE, Variable

_TAKES = ("take", "take_events", "take_with_timestamp", "noack_take")
_REPLIES = "faust.replies"


class StepInput(NamedTuple):
    port: int
    offset: int
    flags: int = 0


def install() -> None:
    original = faust.Stream.__init__

    @wraps(original)
    def initialise(stream: Any, *args: Any, **kwargs: Any) -> None:
        original(stream, *args, **kwargs)
        if "provenance_capture" in vars(stream.app):
            stream.provenance_tap = tap = StreamTap(stream)
            hooks.wrap_event_in(stream, tap.wrap)

    faust.Stream.__init__ = initialise  # type: ignore[method-assign, assignment]
    for name in _TAKES:
        setattr(faust.Stream, name, _traced_take(getattr(faust.Stream, name)))


def channel_topic(capture: Capture, channel: Any) -> str:
    """The name under which hand-offs through an in-memory channel are addressed in this run."""
    root = hooks.channel_root(channel)
    if not hasattr(root, "provenance_name"):
        readers = (agent.name for agent in capture.app.agents.values() if agent.channel is root)
        name = next(readers, f"channel-{id(root):x}")
        root.provenance_name = re.sub(r"[^A-Za-z0-9._-]", "_", name)[-200:]
    return f"{CHANNEL_MARK}{run_name(capture.recorder.run)}.{root.provenance_name}"


class StreamTap:
    # The compiled hooks read these.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_app",
        "_capture",
        "_ports",
        "_variables",
        "_watcher",
        "step",
    )

    def __init__(self, stream: Any) -> None:
        self.step: Step | None = None
        self._app = stream.app
        self._capture: Capture | None = None
        self._pe = ""
        self._role = ""
        self._watcher: Watcher | None = None
        self._variables: tuple[bytes, ...] = ()
        self._overwrite: int | None = None
        self._ports: dict[TP, tuple[int, bytes]] = {}
        self._is_topic = isinstance(stream.channel, TopicT)
        capture, agent = self._app.provenance_capture, current_agent()
        # An agent gets a new stream when it has failed or been cancelled.
        if (
            capture
            and agent
            and (ended := capture.overwriting.pop(agent.name, None))
            and ended.step
        ):
            with capture.guard():
                capture.keep_variables(ended.step)
        if capture and agent and self._is_topic and hooks.previous_stream(stream) is not None:
            with capture.guard():
                if hooks.previous_stream(stream).channel is not stream.channel:
                    for topic in stream.channel.topics:
                        capture.connect(agent.name, reads=topic, writes=topic)

    def wrap(self, original: hooks.EventIn) -> hooks.EventIn:
        app = self._app

        def event_in(tp: TP, offset: int, stream: Any, event: Any) -> Any:
            capture = app.provenance_capture
            if capture is not None:
                try:
                    previous = self.step
                    if previous is not None:
                        previous.token = ENDED
                        if previous.held:
                            capture.recorder.settle(previous)
                    known = self._ports.get(tp) if capture is self._capture else None
                    if known is None or event.message.headers:
                        step = self._begin(capture, stream, event)
                    else:
                        step = capture.recorder.begin(known[0], offset)
                    step.owner, step.token = stream, event
                    self.step = step
                    capture.current.set(step)
                    if self._overwrite is not None and event.value is not None:
                        capture.overwrite_variables(step, self._variables, self._overwrite)
                    elif self._variables:
                        capture.borrow_variables(step, self._variables)
                    if self._watcher is not None:
                        self._watcher.began(step, [event])
                except Exception:
                    capture.fail()
            return original(tp, offset, stream, event)

        hook: hooks.EventIn = compiled.hook("event_in", event_in, original, self)
        return hook

    def _begin(self, capture: Capture, stream: Any, event: Any) -> Step:
        if capture is not self._capture:
            self._attach(capture, stream)
        message = event.message
        if (known := self._ports.get(message.tp)) is not None:
            return capture.recorder.begin(known[0], message.offset, _hide_stamp(event, known[1]))
        first, *others = self.inputs(capture, stream, event, self._role)
        if self._is_topic:
            self._ports[message.tp] = first.port, stamp.binding(message.topic)
        step = capture.recorder.begin(*first)
        for other in others:
            capture.recorder.add_input(step, *other)
        return step

    def inputs(
        self, capture: Capture, stream: Any, event: EventT[Any], role: str
    ) -> list[StepInput]:
        message, port = event.message, capture.recorder.port
        if self._is_topic:
            capture.connect(self._pe, reads=message.topic)
            flags = _hide_stamp(event, stamp.binding(message.topic))
            return [
                StepInput(
                    port(Port(self._pe, message.topic, message.partition, role)),
                    message.offset,
                    flags,
                )
            ]
        topic = (
            channel_topic(capture, stream.channel)
            if isinstance(stream.channel, faust.Channel)
            else ""
        )
        offsets = getattr(event, "provenance_handoffs", {}).get(topic)
        if not offsets:
            return [StepInput(port(Port(self._pe, role=ops.UNSEEN)), -1)]
        return [
            StepInput(port(Port(self._pe, topic, 0, role)), offset, ops.STAMPED)
            for offset in offsets
        ]

    def begin_batch(
        self, capture: Capture, stream: Any, members: list[tuple[Step | None, Any]]
    ) -> Step:
        recorder, inputs = capture.recorder, []
        for collected, event in members:
            if collected is None or event is None:
                inputs.append(
                    StepInput(recorder.port(Port(self._pe or "(take)", role=ops.UNSEEN)), -1)
                )
                continue
            inputs += self.inputs(capture, stream, event, "")
            if not collected.sole:
                # A filter or a processor read something on the way.
                topic = f"{CHANNEL_MARK}{run_name(recorder.run)}.take"
                offset = recorder.hand_off(collected, topic)
                inputs.append(
                    StepInput(recorder.port(Port(self._pe, topic, 0)), offset, ops.STAMPED)
                )
        step = capture.enter(self._pe, *inputs[0])
        for other in inputs[1:]:
            recorder.add_input(step, *other)
        if self._watcher is not None:
            self._watcher.began(step, [event for _, event in members])
        return step

    def _attach(self, capture: Capture, stream: Any) -> None:
        self._capture, self._ports = capture, {}
        self._pe = _pe_of(capture, stream)
        pure = all(map(_is_self_contained, hooks.user_callbacks(stream)))
        if hooks.collects(stream):
            self._role = ops.COLLECT
        elif hooks.forwards(stream) and pure:
            self._role = ops.RELAY
        self._variables = () if self._role and pure else capture.variables_of(self._pe)
        placer = capture.recorder.placer_of.get(self._pe)
        is_direct = not (
            hooks.user_callbacks(stream) or hooks.collects(stream) or hooks.forwards(stream)
        )
        self._overwrite = placer.flow.overwrite if placer and is_direct else None
        if self._overwrite is not None:
            capture.overwriting[self._pe] = self
        self._watcher = capture.watchers.get(self._pe)
        capture.streams.add(self)


def _hide_stamp(event: Any, binding: bytes) -> int:
    """Takes the stamp out of the headers that the agent sees, and says whether there was one."""
    event.headers.pop(stamp.HEADER, None)
    headers = event.message.headers or ()
    for name, value in headers.items() if isinstance(headers, dict) else headers:
        if name == stamp.HEADER and value and value[1:3] == binding:
            return ops.STAMPED
    return 0


def _pe_of(capture: Capture, stream: Any) -> str:
    if getattr(stream.channel, "value_type", None) is ReqRepResponse:
        return _REPLIES
    if (agent := current_agent()) is not None and agent.name in capture.pes:
        return agent.name
    if (step := capture.current.get()) is not None:
        return capture.recorder.ports[step.port].pe
    name = f"stream of {stream.channel}"
    unread = Variable(
        name, name, "", 0, "it is iterated outside the agents and tasks known at start-up"
    )
    capture.pes[name] = PE(name, "internal", opaque=(unread,))
    capture.revision += 1
    return name


def _is_self_contained(function: Any) -> bool:
    """Whether a key function or a filter can reach nothing but its argument."""
    if isinstance(function, FieldDescriptorT) or getattr(function, "__module__", "") == __name__:
        return True
    if not isinstance(function, FunctionType) or function.__closure__ or function.__defaults__:
        return False
    instructions = list(dis.get_instructions(function))
    names = {i.argval for i in instructions if i.opname.endswith("_GLOBAL")}
    nested = any(i.opname in ("MAKE_FUNCTION", "IMPORT_NAME") for i in instructions)
    return not nested and names <= vars(builtins).keys() - function.__globals__.keys()


def _traced_take(original: Callable[..., AsyncGenerator[Any, None]]) -> Callable[..., Any]:
    async def traced(stream: Any, batches: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        tap: StreamTap = stream.provenance_tap
        waiting: deque[tuple[Step | None, Any]] = deque()

        def collect(value: Any) -> Any:
            waiting.append((tap.step, stream.current_event))
            return value

        # This goes just before take's own processor, so it sees what that buffers, in order.
        stream.add_processor(collect)
        try:
            async with aclosing(batches):
                async for batch in batches:
                    capture, step = stream.app.provenance_capture, None
                    members = [waiting.popleft() for _ in range(min(len(batch), len(waiting)))]
                    if capture is not None:
                        with capture.guard():
                            members += [(None, None)] * (len(batch) - len(members))
                            step = tap.begin_batch(capture, stream, members)
                    try:
                        yield batch
                    finally:
                        if capture is not None:
                            capture.leave(step)
        finally:
            hooks.remove_processor(stream, collect)

    @wraps(original)
    def take(stream: Any, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        batches = original(stream, *args, **kwargs)
        return traced(stream, batches) if hasattr(stream, "provenance_tap") else batches

    return take
