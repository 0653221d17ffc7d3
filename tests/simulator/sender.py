"""Capture's sender in simulated time, around the real encoder and the real evidence."""

import math
import struct
from types import SimpleNamespace

from provenance_plugin.capture.evidence import FetchedOffsets
from provenance_plugin.capture.topic_metadata import TopicMetadata
from provenance_plugin.formats import journal
from tests.simulator.cluster import topic_id

METADATA_MS = 2000
# The header of a Kafka record batch, as far as its last offset.
_RECORD_BATCH = struct.Struct(">qiib6xi")


class Sender:
    def __init__(self, capture):
        self.capture, self.worker, self.world = capture, capture.worker, capture.world
        self.is_down, self.latency_ms = False, 4
        self._fetched, self._metadata = FetchedOffsets(), TopicMetadata(capture.recorder)
        self._is_sending, self._published_at, self._checked_at = False, 0, 0

    def fetched(self, fact):
        topic, partition, offset = fact.address
        header = _RECORD_BATCH.pack(offset, _RECORD_BATCH.size - 12, fact.leader_epoch, 2, 0)
        self._fetched.add(topic, partition, header)

    def wake(self):
        if not self._is_sending:
            self._is_sending = True
            self.worker.spawn(self._run(), 1)

    async def topics(self, names, denied_ok):
        """The one call that `TopicMetadata` makes to the cluster."""
        cluster, self._checked_at = self.world.cluster, self.world.now_ms
        partitions = range(cluster.partition_count)
        return {
            name: SimpleNamespace(
                id=topic_id(name), leader_epochs={p: cluster.epochs[name, p] for p in partitions}
            )
            for name in names
        }

    def _run(self):
        while self.capture.outbox.batches:
            while self.is_down:
                yield 200
            yield from self._send(self.capture.outbox.batches[0])
        self._is_sending = False

    def _send(self, batch):
        world, header, fetched = self.world, batch.header, self._fetched.unsent()
        self._describe(header, fetched, batch.oldest_send)
        data, key = journal.encode(header, batch.packed), journal.run_name(header.run).encode()
        yield self.latency_ms
        for _ in range(1 + world.happens("retry")):
            self.worker.may_die()
            partition = header.run % world.conditions.journal_partitions
            appended_ms = world.cluster.append_journal(partition, key, data, header)
        news = [event["kind"] for event in header.events] + ["end"] * header.closed
        news += ["watermarks"] * bool(header.evidence.watermarks)
        self.worker.log(f"journals batch {header.number}: {batch.steps} steps {news}")
        yield 2
        self.capture.evidence.after_ms = appended_ms
        self._fetched.sent(fetched, header.topic_ids)
        self.capture.outbox.sent(len(data))

    def _describe(self, header, fetched, oldest_send):
        app, metadata, now = self.worker.app, self._metadata, self.world.now_ms
        used = {port.topic for port in header.ports.values() if port.topic and port.partition >= 0}
        names = used | {row.topic for row in fetched}
        if header.closed or now > self._published_at + self.world.conditions.republish_ms:
            header.topology = app.topology_json | {"worker": self.worker.name}
            names.update(app.inputs)
            has_room = "oversize" not in self.world.conditions.chances
            header.evidence.has_room = dict.fromkeys(sorted(app.topics), has_room)
            self._published_at = now
        # It reads the machine's clock to see whether a look-up is due, and never really waits.
        metadata._checked_at = -math.inf if now >= self._checked_at + METADATA_MS else math.inf
        for _ in metadata.refresh(self, names, app.outputs).__await__():
            raise AssertionError("TopicMetadata waited for something that is not simulated")
        header.topic_ids = metadata.ids(header, sorted(names), used)
        header.evidence.leader_epochs = metadata.leader_epochs(header, oldest_send)
        header.evidence.fetched = self._fetched.risen(fetched, header.topic_ids)
        if header.topology:
            header.evidence.fetched[:0] = self._fetched.repeated(header.topic_ids)
