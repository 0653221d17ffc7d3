"""Capture's service and flusher in simulated time, around the real recorder and outbox."""

from provenance_plugin.capture.evidence import PendingEvidence
from provenance_plugin.capture.flusher import heartbeat_seconds
from provenance_plugin.capture.outbox import Outbox
from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import ops
from provenance_plugin.formats.ops import Port, Shard
from tests.simulator.membership import Membership
from tests.simulator.sender import Sender

FLUSH_MS, CLOSE_MS = 300, 5000


class Capture:
    """A worker without capture has one too, which never seals a batch."""

    def __init__(self, worker, run):
        self.worker, self.world, app = worker, worker.world, worker.app
        self.scheduler = self.world.scheduler
        self.outbox, self.evidence = Outbox(self.world.conditions.budget_bytes), PendingEvidence()
        self.open_steps, self._opened, self._sealed_at = set(), {}, 0
        self.recorder = recorder = Recorder(
            run,
            app.name,
            self._sealed,
            lambda: sorted(self.open_steps),
            lambda: (worker.clock_ms() + 0.5) / 1000,
        )
        self.sender, self.membership = Sender(self), Membership(self)
        for topic in app.inputs:
            recorder.topic_number(topic)
        self.variables = recorder.shard(Shard(ops.VARIABLES))
        if names := sorted({pe.variable for pe in app.pes if pe.variable}):
            step = recorder.begin(recorder.port(Port("(start)")), -1)
            for name in names:
                recorder.access(step, ops.RESET, self.variables, name.encode())

    @property
    def batch(self):
        """The number of the batch that is filling."""
        return self.recorder.number

    def start(self):
        self.worker.spawn(self._flush())

    def note_folder(self, kind, table, partition, folder):
        fields = {"identity": folder.identity, "sequence": folder.sequence}
        logged = folder.flush()  # RocksDB does so both as it opens and as it closes
        fields |= logged if kind == "opened" else {}
        event = self.recorder.note(kind, table=table, partition=partition, **fields)
        self._opened.pop((table, partition), None)
        if kind == "opened":
            self._opened[table, partition] = {k: v for k, v in event.items() if k not in logged}

    def seal(self):
        if self.worker.is_captured:
            self.evidence.stores = self._sequences()
            self.recorder.seal()
            self._sealed_at = self.scheduler.now_ms
            self.sender.wake()

    def close(self):
        self.evidence.say_all_again()
        self.evidence.stores = self._sequences()
        self.worker.tables.assign([], [], [])
        self.recorder.seal(closed=True)
        self.sender.wake()
        deadline = self.scheduler.now_ms + CLOSE_MS
        while self.outbox.batches and self.scheduler.now_ms < deadline:
            yield 50

    def _flush(self):
        recorder, repeated_at = self.recorder, self.scheduler.now_ms
        while not self.worker.is_closed:
            if self.scheduler.now_ms > repeated_at + self.world.conditions.republish_ms:
                recorder.repeat([*self.membership.republish(), *self._opened.values()])
                self.evidence.say_all_again()
                repeated_at = self.scheduler.now_ms
            if not recorder.seen_idle() or self._is_heartbeat_due():
                self.seal()
            yield FLUSH_MS

    def _is_heartbeat_due(self):
        return not self.outbox.batches and (
            self.scheduler.now_ms > self._sealed_at + 1000 * heartbeat_seconds(self.recorder)
            or self._sequences() != self.evidence.journaled_stores
        )

    def _sequences(self):
        folders = self.worker.tables.folders
        return {(*name, folder.identity): folder.sequence for name, folder in folders.items()}

    def _sealed(self, batch):
        self.evidence.add_to(batch.header)
        self.outbox.add(batch)
        if self.outbox.batches[-1] is not batch:
            self.evidence.say_all_again()
            self.worker.log(f"sheds batch {batch.header.number}")
