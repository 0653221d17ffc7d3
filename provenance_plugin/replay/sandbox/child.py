"""The warm replay process. It imports the app once, and forks a fresh copy for each replay.

    python -m provenance_plugin.replay.sandbox.child APP DESCRIPTOR MEMORY_BYTES [connected]

It and its copies end when the service closes their sockets, or dies.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import faust

from provenance_plugin import analysis
from provenance_plugin.analysis.loading import load_app
from provenance_plugin.calls import adapter, builtin
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.replay.protocol import (
    Cell,
    InputRecord,
    Recording,
    Restore,
    StepToRun,
    TableChange,
)
from provenance_plugin.replay.sandbox import confinement, link, schemas, wiring
from provenance_plugin.replay.sandbox.calls import ReplayListener
from provenance_plugin.replay.sandbox.driver import Driver, StuckError
from provenance_plugin.replay.sandbox.restoring import State
from provenance_plugin.replay.sandbox.virtual_time import VirtualTimeLoop


class _RequestLoop:
    current: "_RequestLoop"  # the one of this process

    def __init__(
        self, app: faust.App, loop: VirtualTimeLoop, driver: Driver, parent: socket.socket
    ) -> None:
        self._app, self._loop, self._driver, self._parent = app, loop, driver, parent
        self._state: State

    def serve(self) -> None:
        _RequestLoop.current = self
        actions: dict[str, Callable[..., Any]] = {
            "restore": self._restore,
            "run": self._run,
            "touched": self._touched,
            "read": self._read,
        }
        while True:
            action, seconds, *arguments = link.receive(self._parent)
            # Its default action ends the process even inside C code, and needs no parent.
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                reply = "done", actions[action](*arguments)
            except MemoryError:
                reply = "memory", ""
            except (StuckError, ProvenanceError) as error:
                reply = "failed", str(error)
            except (Exception, SystemExit) as error:
                doing = "Restoring a snapshot" if action == "restore" else "Replay"
                reply = "failed", f"{doing} raised {type(error).__name__}."
            signal.setitimer(signal.ITIMER_REAL, 0)
            link.send(self._parent, *reply)

    def _restore(self, *fields: Any) -> None:
        order = Restore(*fields)

        async def restore() -> None:
            # Before the agents start, so that none meets a real store, and after, so that what they
            # set up above their loops does not overwrite what `restore` is given.
            State(self._app, order._replace(manifests=(), patch=()), self._chunk)
            await schemas.find_writers(self._app)
            await self._driver.start(order.pes)
            self._state = State(self._app, order, self._chunk)

        self._loop.run_until_complete(restore())

    def _touched(self) -> list[Cell]:
        return self._state.touched()

    def _read(self, cells: list[Cell]) -> list[bytes | None]:
        return [self._state.read(cell) for cell in cells]

    def _run(self, *order: Any) -> list[Any]:
        return self._loop.run_until_complete(self._outcomes(*order))

    async def _outcomes(self, steps: list[Any], watch: bool, variant: int) -> list[Any]:
        outcomes = []
        for step in map(StepToRun._make, steps):
            for change in step.changes:
                await self._state.apply(TableChange(*change))
            inputs, recording = (
                tuple(map(InputRecord._make, step.inputs)),
                Recording(*step.recording),
            )
            order = step._replace(inputs=inputs, recording=recording)
            outcomes.append(link.plain(await self._driver.run(order, watch=watch, variant=variant)))
        return outcomes

    def ask(self, *request: str) -> Any:
        link.send(self._parent, *request)
        return link.receive(self._parent)[0]

    def _chunk(self, digest: str) -> bytes:
        return bytes(self.ask("chunk", digest))


def _load(name: str, listener: ReplayListener, *, is_connected: bool) -> faust.App:
    """No reply is recorded for a read at import. Such an app is imported as the service does it."""
    builtin.install()
    if not is_connected:
        adapter.listen(listener)
    try:
        app = load_app(name)
    finally:
        if listener.outside:
            os.execv(sys.executable, [*sys.orig_argv, "connected"])
    adapter.listen(listener)
    return app


def main(name: str, descriptor: str, memory_bytes: str, connected: str = "") -> None:
    control = socket.socket(fileno=int(descriptor))
    loop = VirtualTimeLoop()
    asyncio.set_event_loop(loop)
    listener = ReplayListener()
    try:
        app = _load(name, listener, is_connected=bool(connected))
        pes = analysis.describe(app, vars(app).get("provenance_constants", ()))
        if schemas.has_schemas(app):
            schemas.relay_registry(
                app, lambda *request: _RequestLoop.current.ask("schema", *request)
            )
    except ProvenanceError as error:
        link.send(control, "failed", str(error))
        return
    logging.disable(logging.CRITICAL)
    driver = Driver(app, loop, listener)
    wiring.rewire(app, driver)
    confinement.confine(keep={control.fileno()})
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then clears away ended forks
    gc.freeze()  # or each fork's first collection would copy the whole heap
    link.send(control, "ready", {pe.name: pe.code for pe in pes})
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            try:
                control.close()
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                confinement.limit_memory(int(memory_bytes))
                _RequestLoop(app, loop, driver, socket.socket(fileno=descriptors[0])).serve()
            finally:
                os._exit(0)
        os.close(descriptors[0])


if __name__ == "__main__":
    with suppress(ConnectionError, KeyboardInterrupt):
        main(*sys.argv[1:])
    os._exit(0)  # the app's exit handlers are side effects too
