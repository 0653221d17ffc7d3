"""Runs the app's own agents, timers and window callbacks through journaled steps, one by one.

An agent runs on Faust's real streams. Its step has ended when it asks for the next event.
"""

import asyncio
import inspect
import json
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import faust
from faust.agents import current_agent
from faust.agents.models import ReqRepResponse
from faust.types import TopicT

from provenance_plugin.faust_private import hooks, inventory, replay
from provenance_plugin.faust_private.typed import Skipped
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.replay.protocol import InputRecord, Outcome, Problem, Sent, StepToRun
from provenance_plugin.replay.sandbox import conditions, confinement, nondeterminism
from provenance_plugin.replay.sandbox.calls import ReplayListener, StepCalls
from provenance_plugin.replay.sandbox.deciding import Decider
from provenance_plugin.replay.sandbox.pinning import Pins
from provenance_plugin.replay.sandbox.restoring import Windows, decode
from provenance_plugin.replay.sandbox.virtual_time import VirtualTimeLoop

# The list for the sends of the step that a task is in. One that outlives its step keeps the old.
_SENDS: ContextVar[list[Sent]] = ContextVar("replayed_sends")


class StuckError(Exception):
    """The app waits for something that replay cannot give it."""


class _StepError(Exception):
    """This step cannot be run, though later ones may be."""


class Driver:
    def __init__(self, app: faust.App, loop: VirtualTimeLoop, listener: ReplayListener) -> None:
        self._app, self._loop, self._listener = app, loop, listener
        self._calls: StepCalls
        self._timers = {timer.name: timer.function for timer in inventory.activations(app)}
        self._packages = {name.partition(".")[0] for name in (*app.agents, *self._timers)}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._readers: dict[str, dict[Any, asyncio.Future[Any]]] = {}  # by PE and channel
        self._takers: dict[str, asyncio.Future[list[Any]]] = {}
        self._held: dict[tuple[str, str, int, int], Any] = {}  # what take has collected
        self._caught: list[Any] = []
        self._replies: list[InputRecord] = []
        self._sends: list[Sent] = []
        self._changed: asyncio.Future[bool] | None = None
        self._pins, self._windows = Pins(), Windows()
        loop.on_sleep = self._pins.sleep
        loop.on_standstill = lambda: self._wake(moving=False)

    async def start(self, pes: Sequence[str]) -> None:
        self._held.clear()
        for pe in pes:
            if pe in self._app.agents:
                await self._start(pe)

    async def run(self, step: StepToRun, *, watch: bool, variant: int) -> Outcome:
        self._sends, self._loop.sleeps = [], 0
        self._pins.begin(step, variant)
        confinement.refused.clear()
        self._calls = calls = StepCalls(step, self._sends)
        with ExitStack() as stack:
            uses = stack.enter_context(nondeterminism.watching(self._packages)) if watch else []
            tests = stack.enter_context(conditions.noting(self._packages)) if step.explain else []
            problem = await self._attempt(step)
        use = Problem(uses[0].kind, f"{step.pe} {uses[0].message}.") if uses else None
        if confinement.refused:
            use = None  # a client with no adapter looks at the clock on its way to the network
        if calls.unanswered and calls.unanswered.is_needed:
            problem = calls.unanswered.problem
        elif outside := self._listener.outside:
            problem = Problem(outside.kind, " ".join(p.message for p in (problem, outside) if p))
        decided = tuple(Decider(tests, step.explain).conditions()) if tests else ()
        made = calls.unanswered, tuple(calls.made), calls.guessed
        return Outcome(tuple(self._sends), problem, use, *made, decided)

    async def next_event(self, channel: Any) -> Any:
        future = self._readers.setdefault(_current_pe(), {})[channel] = self._loop.create_future()
        return await self._given(future)

    async def next_batch(self) -> list[Any]:
        future = self._takers[_current_pe()] = self._loop.create_future()
        batch: list[Any] = await self._given(future)
        return batch

    def collected(self, item: Any) -> None:
        self._caught.append(item)

    def sent(self, sent: Sent) -> None:
        _SENDS.get([]).append(sent)

    def next_reply(self) -> Any:
        reply = self._app.serializers.loads_value(ReqRepResponse, self._replies.pop(0).value)
        return reply.value

    async def _given(self, future: asyncio.Future[Any]) -> Any:
        self._wake()
        given = await future
        self._enter_step()
        return given

    def _enter_step(self) -> None:
        _SENDS.set(self._sends)
        self._listener.enter(self._calls)

    async def _attempt(self, step: StepToRun) -> Problem | None:
        failure = ""
        try:
            if step.pe in self._app.agents:
                await self._run_agent(step)
            else:
                await self._run_alone(step)
        except _StepError as error:
            failure = str(error)
        except StuckError:
            tried = f" It had tried to {confinement.refused[0]}." if confinement.refused else ""
            tried += f" {self._calls.unanswered.message}" if self._calls.unanswered else ""
            raise StuckError(f"{step.pe} waits for something that replay lacks.{tried}") from None
        if confinement.refused:
            failure = f"tried to {confinement.refused[0]}, which a replay may not"
        return Problem("replay_failed", f"{step.pe} {failure}.") if failure else None

    async def _start(self, pe: str) -> asyncio.Task[None]:
        if pe not in self._tasks or self._tasks[pe].done():
            self._readers[pe] = {}
            self._takers.pop(pe, None)
            self._tasks[pe] = self._loop.create_task(replay.run_agent(self._app.agents[pe]))
            self._tasks[pe].add_done_callback(lambda _: self._wake())
            self._loop.sleeps = 0
            # A stream before a group_by or a take starts in a task of its own, a little later.
            while not (self._readers[pe] or self._tasks[pe].done()) and await self._change():
                pass
            for _ in range(50):
                await asyncio.sleep(0)
        return self._tasks[pe]

    async def _run_agent(self, step: StepToRun) -> None:
        pe, task = step.pe, await self._start(step.pe)
        if task.done():
            raise _StepError(_ending(task))
        if step.role or pe not in self._takers:
            self._replies = list(step.inputs[1:])
            await self._feed(pe, step.inputs[0])
            if step.role == ops.COLLECT and self._caught:
                self._held[(pe, *step.inputs[0][:3])] = self._caught[0]
            return
        batch = []
        for member in step.inputs:
            if (name := (pe, *member[:3])) in self._held:
                batch.append(self._held.pop(name))
            else:  # it was collected before the snapshot, or in a step that changed nothing
                sends, self._sends = self._sends, []
                await self._feed(pe, member)
                batch, self._sends = batch + self._caught, sends
        if batch:
            self._takers.pop(pe).set_result(batch)
            await self._until(lambda: pe in self._takers, task)

    async def _feed(self, pe: str, given: InputRecord) -> None:
        readers, self._caught = self._readers[pe], []
        channel = self._channel_for(pe, given.topic)
        try:
            event = await self._event(channel, given)
        except Exception as error:
            raise _StepError(f"could not decode its input: {type(error).__name__}") from error
        if not isinstance(event, Skipped):
            readers.pop(channel).set_result(event)
            await self._until(lambda: channel in readers, self._tasks[pe])

    def _channel_for(self, pe: str, topic: str) -> Any:
        own = self._app.agents[pe].channel
        for channel in self._readers[pe]:
            if isinstance(channel, TopicT):
                if topic in channel.topics or (channel.pattern and channel.pattern.match(topic)):
                    return channel
            elif is_channel(topic):
                is_nameless = topic.partition(".")[2].startswith("channel-")
                if is_nameless != (hooks.channel_root(channel) is own):
                    return channel
        raise _StepError(f"does not read {topic} now")

    async def _event(self, channel: Any, given: InputRecord) -> Any:
        app, time, headers = self._app, given.timestamp_ms / 1000, list[Any](given.headers)
        if is_channel(given.topic):
            key, value = decode(given.key), decode(given.value)
            place = (None, given.partition, -1)
            message = replay.settled_message(app, place, time, key, value, headers)
            return app.create_event(key, value, headers, message)
        message = replay.settled_message(app, given[:3], time, given.key, given.value, headers)
        if given.is_plain:
            key = channel.schema.loads_key(app, message)
            return app.create_event(key, json.loads(given.value or b""), headers, message)
        return await channel.decode(message, propagate=True)

    async def _activate(self, step: StepToRun) -> None:
        self._enter_step()
        if timer := self._timers.get(step.pe):
            await (timer(self._app) if inspect.signature(timer).parameters else timer())
            return
        table: Any = self._app.tables[step.pe.removesuffix(".on_window_close")]
        key = decode(step.window) if step.window else self._windows.find(table, step.cell)
        if key is None or (step.cell and key not in table.data):
            return  # no record has opened it this time
        value = table.data.pop(key, None)
        if step.calls_back:
            await table.on_window_close(key, value)

    async def _run_alone(self, step: StepToRun) -> None:
        task = self._loop.create_task(self._activate(step))
        task.add_done_callback(lambda _: self._wake())
        await self._until(task.done, task)
        if task.cancelled() or task.exception():
            raise _StepError(_ending(task))

    async def _until(self, reached: Callable[[], bool], task: asyncio.Future[Any]) -> None:
        while not reached():
            if task.done():
                raise _StepError(_ending(task))
            if not await self._change():
                raise StuckError

    async def _change(self) -> bool:
        self._changed = self._loop.create_future()
        return await self._changed

    def _wake(self, *, moving: bool = True) -> None:
        if self._changed is not None and not self._changed.done():
            self._changed.set_result(moving)


def _current_pe() -> str:
    agent = current_agent()
    return agent.name if agent else ""


def _ending(task: asyncio.Future[Any]) -> str:
    """An error's text is left out, since it can hold values that answers must withhold."""
    error = None if task.cancelled() else task.exception()
    if error is None:
        return "stopped"
    if isinstance(error, MemoryError):
        raise error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__} ({Path(frame.filename).name}:{frame.lineno})"
