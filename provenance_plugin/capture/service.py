"""Starts a run before the app's producer and agents, and closes it after they have stopped."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol

import faust
from mode import Service, Worker

from provenance_plugin import analysis
from provenance_plugin.capture import compiled, metrics, other_apps, tables
from provenance_plugin.capture.activations import wrap_activations
from provenance_plugin.capture.evidence import PendingEvidence
from provenance_plugin.capture.flusher import Flusher
from provenance_plugin.capture.membership import Membership
from provenance_plugin.capture.outbox import Counters, Outbox
from provenance_plugin.capture.recorder import Sealed
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.capture.sender import Sender
from provenance_plugin.capture.unexpected_io import Watch
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.faust_private import consumer, hooks
from provenance_plugin.formats.topology import PE, Variable
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.settings import Topics, number_setting
from provenance_plugin.tasks import cancel_all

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
        self._sealing: list[asyncio.Task[None]] = []
        self._stop_metrics: Callable[[], Awaitable[None]] | None = None
        self._watching = False
        super().__init__()

    async def on_start(self) -> None:
        app = self.app
        if driver := hooks.other_driver(app):
            logger.warning(
                "Provenance capture is off: it needs Faust's aiokafka driver, and %s uses %s. "
                "Begin the app's broker addresses with kafka://.",
                app.conf.id,
                driver,
            )
            return
        with compiled.sparing_attributes():
            survey = survey_app(app)
        pes = survey.pes
        try:
            for extension in self.extensions.values():
                extension.check(app, pes)
        except ProvenanceError as error:
            await _refuse_to_start(app, error)
        self._stop_metrics = await metrics.expose(app, lambda: self.counters)
        try:
            self._begin_run(survey)
        except Exception as error:
            if isinstance(error, ProvenanceError):
                logger.warning("Provenance capture is off. %s", error)
            else:
                logger.exception("Provenance capture could not start, and is off.")
            self._end_hooks()

    def _begin_run(self, survey: analysis.Survey) -> None:
        app = self.app
        servers, auth = hooks.producer_connection(app)
        self._outbox = Outbox(int(number_setting("BUDGET_MB", 64, 0.001) * 2**20))
        self.counters = self._outbox.counters
        self._evidence = PendingEvidence()
        self._capture = capture = Capture(app, survey.pes, self._declared, self._sealed)
        capture.follow(survey.flows)
        connection = Connection(tuple(servers), auth)
        self._sender = Sender(capture, self._outbox, self._evidence, connection, Topics.named())
        taps = [tables.tap_table(capture, table) for table in app.tables.values()]
        self._flusher = Flusher(capture, self._outbox, self._evidence, taps, self._sender.wake.set)
        self._membership = Membership(capture, self._evidence, self._flusher)
        if not self._watching:
            self._watch_consumer()
        wrap_activations(app)
        capture.switch_on()
        Watch(capture, survey).begin()
        for extension in self.extensions.values():
            extension.start(capture)
        # Plain tasks, since a failure in one of a service's own would crash the app.
        sealing = (self._flush(), self._membership.run(connection))
        self._sealing = [asyncio.create_task(loop) for loop in sealing]
        self._loops = [asyncio.create_task(self._sender.run()), *self._sealing]
        form = "with its compiled hooks" if compiled.in_use() else "in pure Python, which is slower"
        logger.info("Provenance capture is on, %s.", form)

    async def on_stop(self) -> None:
        if self._stop_metrics:
            await self._stop_metrics()
        if (capture := self._capture) is not None:
            await self._close_run(capture)
        self._end_hooks()
        await cancel_all(self._loops)

    async def _close_run(self, capture: Capture) -> None:
        await asyncio.sleep(0)  # the producer's last acknowledgements are already scheduled
        if not capture.failed:
            with capture.guard():
                for extension in self.extensions.values():
                    await extension.stop()
                await other_apps.last_acks(capture)
                await cancel_all(self._sealing)  # nothing may follow the closing batch
                self._end_hooks()
                self._flusher.close()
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
        if self._capture is not None:
            self._capture.switch_off()
        self._capture = None
        for table in self.app.tables.values():
            vars(table)["provenance_tap"] = None

    def _declared(self) -> dict[str, Any]:
        return {
            section: content
            for extension in self.extensions.values()
            for section, content in extension.declared().items()
        }

    def _sealed(self, batch: Sealed) -> None:
        shed = self.counters.shed_steps
        self._evidence.add_to(batch.header)
        self._outbox.add(batch)
        if self.counters.shed_steps > shed:
            self._evidence.say_all_again()

    def _watch_consumer(self) -> None:
        """The hooks stay for the app's life, and serve each of its runs."""

        def during_a_run(observe: Callable[..., None]) -> Callable[..., None]:
            def guarded(*args: Any) -> None:
                if (capture := self._capture) is not None and not capture.failed:
                    with capture.guard():
                        observe(*args)

            return guarded

        app, self._watching = self.app, True
        consumer.before_joining(app, during_a_run(lambda: self._membership.joining()))
        consumer.before_assignment(app, during_a_run(lambda held: self._membership.assigned(held)))
        consumer.after_recovery(app, during_a_run(lambda: self._membership.recovered()))
        consumer.watch_committed(app, during_a_run(lambda at: self._membership.committed(at)))
        consumer.watch_session(app, during_a_run(lambda ms: self._membership.renewed(ms)))
        consumer.watch_fetches(app, during_a_run(self._fetched))

    def _fetched(self, topic: str, partition: int, batches: bytes) -> None:
        if (capture := self._capture) is not None and (
            topic in capture.recorder.topics or topic not in self.app.tables.changelog_topics
        ):
            self._sender.fetched.add(topic, partition, batches)

    async def _flush(self) -> None:
        await self._flusher.run(self._sender.republish_seconds, self._membership.republish)
        self._end_hooks()


async def _refuse_to_start(app: faust.App, error: ProvenanceError) -> None:
    root = app.beacon.root
    if root is None or not isinstance(root.data, Worker):
        raise error
    # The worker then shuts down in order, where raising would print a traceback.
    logger.error("%s", error)
    asyncio.get_running_loop().call_soon(sys.exit, 1)
    await asyncio.Event().wait()


def describe_app(app: faust.App) -> list[PE]:
    return survey_app(app).pes


def survey_app(app: faust.App) -> analysis.Survey:
    survey = analysis.survey(app, vars(app).get("provenance_constants", ()))
    # Other workers can write to a store such as Aerospike directly, and no hook sees that.
    foreign = {
        name: Variable(name, f"table {name}", "", 0, f"its store, {kind}, is not memory or RocksDB")
        for name, table in app.tables.items()
        if (kind := hooks.store_kind(table)) not in ("memory", "rocksdb")
    }
    pes = [
        replace(pe, opaque=(*pe.opaque, *(foreign[name] for name in pe.tables if name in foreign)))
        for pe in survey.pes
    ]
    return replace(survey, pes=pes)
