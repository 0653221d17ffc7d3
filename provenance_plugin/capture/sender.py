"""Writes a run's batches to the journal, in order, through a producer of its own."""

import asyncio
import time
from typing import Any

from aiokafka.errors import TopicAuthorizationFailedError

from provenance_plugin.capture.evidence import FetchedOffsets, PendingEvidence
from provenance_plugin.capture.headroom import Headroom
from provenance_plugin.capture.outbox import Outbox
from provenance_plugin.capture.recorder import Sealed
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.capture.topic_metadata import TopicMetadata
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import journal
from provenance_plugin.kafka.cluster import TopicRefusedError
from provenance_plugin.kafka.configs import ConfigReader
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.producer import UninstrumentedProducer, abandon
from provenance_plugin.kafka.throttle import Throttle
from provenance_plugin.kafka.topics import create_journal, journal_config
from provenance_plugin.settings import Topics

_WARN_SECONDS = 60
_LOG_APPEND_TIME = 1
_MAX_REPUBLISH_SECONDS = 600


class Sender:
    def __init__(
        self,
        capture: Capture,
        outbox: Outbox,
        evidence: PendingEvidence,
        connection: Connection,
        topics: Topics,
    ) -> None:
        self.fetched = FetchedOffsets()
        self.wake = asyncio.Event()
        self.drained = asyncio.Event()
        # The topology is sent again now and then, so that it outlives the journal's retention.
        self.republish_seconds = min(
            _MAX_REPUBLISH_SECONDS, int(journal_config()["retention.ms"]) / 4000
        )
        self._capture = capture
        self._outbox = outbox
        self._connection = connection
        self._topics = topics
        self._evidence = evidence
        self._metadata = TopicMetadata(capture.recorder)
        self._headroom = Headroom(capture.app)
        self._published = (-1, 0.0)
        self._partition: int | None = None
        self._refused_for = ""
        self._warned_at = -float(_WARN_SECONDS)

    async def run(self) -> None:
        """Never returns. Whatever goes wrong, it connects again and carries on."""
        pause = 0.1
        while True:
            sent = self._outbox.counters.sent_batches
            try:
                await self._connect_and_send()
            except Exception as error:
                self._outbox.counters.send_errors += 1
                self._warn(error)
            pause = 0.1 if self._outbox.counters.sent_batches > sent else min(pause * 2, 2.0)
            await asyncio.sleep(pause)

    async def _connect_and_send(self) -> None:
        async with ConfigReader(self._connection) as cluster:
            await self._create_journal(cluster)
            producer = UninstrumentedProducer(
                client_id="faust-provenance-journal",
                acks="all",
                request_timeout_ms=10_000,
                **self._connection.options,
            )
            Throttle(producer.client)
            try:
                await producer.start()
                while True:
                    self.wake.clear()
                    while self._outbox.batches:
                        await self._send(cluster, producer, self._outbox.batches[0])
                    self.drained.set()
                    await self.wake.wait()
            finally:
                await abandon(producer)

    async def _create_journal(self, cluster: ConfigReader) -> None:
        """If this fails, the service or the first send may yet create it."""
        try:
            await create_journal(cluster, self._topics)
        except TopicRefusedError as refusal:
            if refusal.reason != self._refused_for:
                self._refused_for = refusal.reason
                logger.warning("Provenance has no journal yet. %s", refusal)
        except ProvenanceError:
            pass  # the send gives the error that matters

    async def _send(self, cluster: ConfigReader, producer: Any, batch: Sealed) -> None:
        capture, header, topic = self._capture, batch.header, self._topics.journal
        recorder = capture.recorder
        revision, published_at = self._published
        due = header.closed or time.monotonic() > published_at + self.republish_seconds
        publish = due or revision != capture.revision
        used = {port.topic for port in header.ports.values() if port.topic and port.partition >= 0}
        fetched = self.fetched.unsent()
        names = used | {row.topic for row in fetched} | set(recorder.topics if publish else ())
        outputs = capture.outputs() | {table.changelog for table in capture.tables}
        remade = await self._metadata.refresh(cluster, {*names, topic}, outputs)
        header.topic_ids = self._metadata.ids(header, names, used)
        header.evidence.leader_epochs = self._metadata.leader_epochs(header, batch.oldest_send)
        header.evidence.fetched = self.fetched.risen(fetched, header.topic_ids)
        sent_to = self._metadata.existing(outputs)
        header.evidence.has_room |= await self._headroom.news(cluster, sent_to)
        if publish or topic in remade:
            header.evidence.fetched[:0] = self.fetched.repeated(header.topic_ids)
            header.topology, revision, published_at = (
                capture.topology().to_json(),
                capture.revision,
                time.monotonic(),
            )
        data = journal.encode(header, batch.packed)
        async with asyncio.timeout(30):
            key = journal.run_name(header.run).encode()
            # A run keeps its partition when more are added, so that its batches stay in order.
            if self._partition not in (partitions := await producer.partitions_for(topic)):
                self._partition = header.run % len(partitions)
            reply = await producer.send_and_wait(topic, data, key, self._partition)
        # Any other timestamp is this worker's own clock.
        self._evidence.after_ms = reply.timestamp if reply.timestamp_type == _LOG_APPEND_TIME else 0
        self.fetched.sent(fetched, header.topic_ids)
        self._published = revision, published_at
        self._outbox.sent(len(data))

    def _warn(self, error: Exception) -> None:
        if isinstance(error, TopicAuthorizationFailedError):
            error = self._connection.denied("write to", self._topics.journal)
        if time.monotonic() > self._warned_at + _WARN_SECONDS:
            self._warned_at = time.monotonic()
            counters = self._outbox.counters
            logger.warning(
                "Provenance cannot write to %s: %s. The app is not affected. "
                "%d bytes are waiting, and %d steps have been shed.",
                self._topics.journal,
                str(error).rstrip(".") if isinstance(error, ProvenanceError) else repr(error),
                counters.buffered_bytes,
                counters.shed_steps,
            )
