"""Starts a run before the app's producer and agents, and closes it after they have stopped."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

import faust
from faust.types import TP
from mode import Service, Worker

from provenance_plugin import analysis
from provenance_plugin.capture import compiled, metrics, tables
from provenance_plugin.capture.outbox import Counters, Outbox
from provenance_plugin.capture.rocks_tap import RocksTap
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.capture.sender import Sender
from provenance_plugin.capture.taps import Tap
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.faust_private import hooks, inventory
from provenance_plugin.formats.topology import PE, Variable
from provenance_plugin.kafka.cluster import LATEST
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.settings import Topics, number_setting

_FLUSH_SECONDS = 0.3
_HEARTBEAT_SECONDS = 2.0
_CLOSE_SECONDS = 5.0


class Extension(Protocol):
    """A part of the product that an app declares things to, such as rules or groups."""

    def check(self, app: faust.App, pes: list[PE]) -> None:
        """Raises ProvenanceError for a mistake of the user's, which stops the worker."""

    def start(self, capture: Capture) -> None: ...

    def declared(self) -> dict[str, Any]:
        """Its sections of `Topology.declared`. Asked again whenever the topology is sent."""

    async def stop(self) -> None: ...


class CaptureService(Service):
    def __init__(self, app: faust.App) -> None:
        self.app = app
        self.extensions: dict[str, Extension] = {}
        self.counters = Counters()
        self._capture: Capture | None = None
        self._loops: list[asyncio.Task[None]] = []
        self._taps: list[Tap] = []
        self._stop_metrics: Callable[[], Awaitable[None]] | None = None
        self._standing: dict[str, dict[str, Any]] = {}  # the latest assignment and positions
        super().__init__()
        hooks.before_assignment(app, self._assigned)

    async def on_start(self) -> None:
        app = self.app
        pes = describe_app(app)
        try:
            for extension in self.extensions.values():
                extension.check(app, pes)
        except ProvenanceError as error:
            await _refuse_to_start(app, error)
        self._stop_metrics = await metrics.expose(app, lambda: self.counters)
        try:
            self._begin_run(pes)
        except Exception as error:
            if isinstance(error, ProvenanceError):
                logger.warning("Provenance capture is off. %s", error)
            else:
                logger.exception("Provenance capture could not start, and is off.")
            self._end_hooks()

    def _begin_run(self, pes: list[PE]) -> None:
        app = self.app
        servers, auth = hooks.producer_connection(app)
        self._outbox = Outbox(int(number_setting("BUDGET_MB", 64, 0.001) * 2**20))
        self.counters = self._outbox.counters
        self._capture = capture = Capture(app, pes, self._declared, self._outbox.add)
        self._sender = Sender(
            capture, self._outbox, Connection(tuple(servers), auth), Topics.named()
        )
        self._taps = [tables.tap_table(capture, table) for table in app.tables.values()]
        self._standing = {}
        for activation in inventory.activations(app):
            activation.wrap(_as_step(app, activation.name))
        vars(app)["provenance_capture"] = capture
        for extension in self.extensions.values():
            extension.start(capture)
        # Plain tasks, since a failure in one of a service's own would crash the app.
        loops = (self._sender.run(), self._flush(capture), self._locate(capture))
        self._loops = [asyncio.create_task(loop) for loop in loops]
        form = "with its compiled hooks" if compiled.in_use() else "in pure Python, which is slower"
        logger.info("Provenance capture is on, %s.", form)

    async def on_stop(self) -> None:
        if self._stop_metrics:
            await self._stop_metrics()
        if (capture := self._capture) is not None:
            await self._close_run(capture)
        self._end_hooks()
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)

    async def _close_run(self, capture: Capture) -> None:
        await asyncio.sleep(0)  # the producer's last acknowledgements are already scheduled
        if not capture.failed:
            with capture.guard():
                for extension in self.extensions.values():
                    await extension.stop()
                for tap in self._taps:
                    tap.close()
                self._end_hooks()
                capture.recorder.seal(closed=True)
                await self._drain()

    async def _drain(self) -> None:
        self._sender.drained.clear()
        self._sender.wake.set()
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                while self._outbox.batches:
                    await self._sender.drained.wait()
                    self._sender.drained.clear()
        except TimeoutError:
            logger.warning("Provenance could not close its journal. Answers will show the gap.")

    def _end_hooks(self) -> None:
        self._capture = vars(self.app)["provenance_capture"] = None
        for table in self.app.tables.values():
            vars(table)["provenance_tap"] = None

    def _declared(self) -> dict[str, Any]:
        return {
            section: content
            for extension in self.extensions.values()
            for section, content in extension.declared().items()
        }

    def _assigned(self, partitions: set[TP]) -> None:
        if (capture := self._capture) is None or capture.failed:
            return
        with capture.guard():
            recorder, changelogs = capture.recorder, self.app.tables.changelog_topics
            if not recorder.idle:
                recorder.seal()
            recorder.generation = self.app.consumer_generation_id
            owned = sorted(
                [*partition] for partition in partitions if partition.topic not in changelogs
            )
            event = recorder.note("assigned", generation=recorder.generation, partitions=owned)
            self._standing = {"assigned": event}
            # At once, so that a crash cannot hide which partitions this run had.
            recorder.seal()
            self._sender.wake.set()

    async def _flush(self, capture: Capture) -> None:
        recorder, sealed_at, repeated_at, revision = capture.recorder, 0.0, time.monotonic(), -1
        with capture.guard():
            while not capture.failed:
                now = time.monotonic()
                if now > repeated_at + self._sender.republish_seconds:
                    stores = [
                        e for t in self._taps if isinstance(t, RocksTap) for e in t.opened.values()
                    ]
                    recorder.repeat([*self._standing.values(), *stores])
                    repeated_at = now
                for tap in self._taps:
                    tap.updating.clear()  # left by a `+=` whose right-hand side raised
                stale = now > sealed_at + _HEARTBEAT_SECONDS or revision != capture.revision
                if not recorder.idle or (stale and not self._outbox.batches):
                    recorder.seal()
                    sealed_at, revision = now, capture.revision
                if self._outbox.batches:
                    self._sender.wake.set()
                await asyncio.sleep(_FLUSH_SECONDS)
        self._end_hooks()

    async def _locate(self, capture: Capture) -> None:
        """After each rebalance, journals where each partition was committed and where it ended.

        That bounds which records a predecessor can have taken in a tail that was lost.
        """
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            assigned, cluster = self._standing.get("assigned"), self._sender.cluster
            if not assigned or "positions" in self._standing or self.app.rebalancing or not cluster:
                continue
            partitions = [TP(*partition) for partition in assigned["partitions"]]
            committed = [hooks.committed_offset(self.app, partition) for partition in partitions]
            with suppress(ProvenanceError):
                ends = await cluster.offsets(partitions, LATEST)
                if self._standing["assigned"] is assigned:
                    self._standing["positions"] = capture.recorder.note(
                        "positions",
                        generation=assigned["generation"],
                        partitions=[
                            [*partition, offset, ends[partition]]
                            for partition, offset in zip(partitions, committed, strict=True)
                            if partition in ends
                        ],
                    )


def _as_step(app: Any, name: str) -> Callable[[Any], Callable[..., Awaitable[Any]]]:
    def decorate(function: Any) -> Callable[..., Awaitable[Any]]:
        async def step(*args: Any, **kwargs: Any) -> Any:
            capture, entered = app.provenance_capture, None
            if capture is not None:
                with capture.guard():
                    entered = capture.enter(name)
                    if watcher := capture.watchers.get(name):
                        watcher.began(entered, [])
            try:
                return await function(*args, **kwargs)
            finally:
                if capture is not None:
                    capture.leave(entered)

        return step

    return decorate


async def _refuse_to_start(app: faust.App, error: ProvenanceError) -> None:
    root = app.beacon.root
    if root is None or not isinstance(root.data, Worker):
        raise error
    # The worker then shuts down in order, where raising would print a traceback.
    logger.error("%s", error)
    asyncio.get_running_loop().call_soon(sys.exit, 1)
    await asyncio.Event().wait()


def describe_app(app: faust.App) -> list[PE]:
    pes = analysis.describe(app, vars(app).get("provenance_constants", ()))
    # Other workers can write to a store such as Aerospike directly, and no hook sees that.
    foreign = {
        name: Variable(name, f"table {name}", "", 0, f"its store, {kind}, is not memory or RocksDB")
        for name, table in app.tables.items()
        if (kind := hooks.store_kind(table)) not in ("memory", "rocksdb")
    }
    return [
        replace(pe, opaque=(*pe.opaque, *(foreign[name] for name in pe.tables if name in foreign)))
        for pe in pes
    ]
