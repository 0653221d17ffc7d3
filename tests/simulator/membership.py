"""Capture's account of the consumer group in simulated time: assignments, positions, watermarks."""

from provenance_plugin.capture import watermarks
from provenance_plugin.formats.journal import Watermark
from tests.simulator.cluster import topic_id


class Membership:
    def __init__(self, capture):
        self.capture, self.worker, self.world = capture, capture.worker, capture.world
        self._held, self._standing, self._marks = [], [], []
        self._joining_after_ms = self._marked_at = 0
        self._is_recovering = self._owes_watermark = self._is_surveying = False
        self._recovered_at = None  # the committed offsets, until they are in `positions`

    def joining(self):
        self._joining_after_ms = self.capture.evidence.after_ms

    def assigned(self, generation, partitions):
        capture, recorder, evidence = self.capture, self.capture.recorder, self.capture.evidence
        if not recorder.idle or evidence.committed != evidence.journaled_committed:
            capture.seal()
        held = sorted((topic, p) for topic in self.worker.app.inputs for p in partitions)
        kept = self._held if generation == recorder.generation + 1 else ()
        self._owes_watermark |= bool(set(held) - set(kept))
        self._held, self._is_recovering, self._recovered_at = held, True, None
        evidence.committed, recorder.generation = {}, generation
        fields = {"partitions": [[*tp] for tp in held], "after_ms": self._joining_after_ms}
        self._standing = [recorder.note("assigned", generation=generation, **fields)]
        capture.seal()

    def committed(self, offsets):
        self.capture.evidence.committed.update(offsets)

    def recovered(self):
        self._is_recovering, self._recovered_at = False, self.capture.evidence.committed.copy()
        self._wake()

    def republish(self):
        self._owes_watermark = True
        self._wake()
        return self._standing

    def _wake(self):
        if self.worker.is_captured and not self._is_surveying:
            self._is_surveying = True
            self.worker.spawn(self._run(), 1)

    def _run(self):
        while not self.worker.is_closed and (
            self._recovered_at is not None or self._ms_to_watermark() == 0
        ):
            yield from self._survey()
        self._is_surveying = False
        if not self.worker.is_closed and (wait := self._ms_to_watermark()):
            self.worker.call(wait, self._wake_if_due)

    def _wake_if_due(self):
        if self._ms_to_watermark() == 0:
            self._wake()

    def _ms_to_watermark(self):
        if self._is_recovering:
            return None
        if self._owes_watermark:
            return 0
        period = watermarks.period(self._marks, self.worker.app.inputs, len(self._held))
        return period and max(0, self._marked_at + round(period * 1000) - self.world.now_ms)

    def _survey(self):
        world, evidence, marks = self.world, self.capture.evidence, None
        standing, committed, held = self._standing, self._recovered_at, self._held
        if world.happens("late_positions"):
            yield world.rng.randint(500, 5000)
        if self._ms_to_watermark() == 0:
            self._marks = marks = yield from self._take_watermarks()
            self._marked_at = world.now_ms
        yield world.rng.randint(1, 15)
        ends = {tp: world.cluster.end(*tp) for tp in held}
        yield 2
        if standing is not self._standing or self.worker.is_closed:
            return
        if marks:
            if self._owes_watermark or marks != evidence.journaled_watermarks:
                evidence.watermarks = marks
            self._owes_watermark = False
        if committed is not None:
            self._recovered_at, recorder = None, self.capture.recorder
            rows = [[*tp, committed.get(tp, 0), ends[tp]] for tp in held]
            fields = {"generation": recorder.generation, "partitions": rows}
            standing.append(recorder.note("positions", **fields))
        if committed is not None or evidence.watermarks:
            self.capture.seal()

    def _take_watermarks(self):
        cluster, first, second = self.world.cluster, {}, {}
        partitions = sorted(cluster.partitions(self.worker.app.topics))
        epochs = {tp: cluster.epochs[tp] for tp in partitions}
        for ends in (first, second):
            # Two brokers lead the partitions, and answer at different moments.
            for led in (partitions[::2], partitions[1::2]):
                yield self.world.rng.randint(1, 15)
                ends.update({tp: cluster.end(*tp) for tp in led})
        return [
            Watermark(t, topic_id(t), p, epochs[t, p], first[t, p], second[t, p])
            for t, p in partitions
        ]
