"""Runs several agents in one process, from empty state, and hands their records on between them.

A schedule has the real steps in their real order. A record that is sent in the place of a real one
waits for the steps that took that one. Any other goes at once to the agents that read its topic.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import channel_name, is_channel
from provenance_plugin.replay import marks
from provenance_plugin.replay.protocol import (
    InputRecord,
    Outcome,
    Problem,
    Recording,
    ReplayProcess,
    Restore,
    Sent,
    StepToRun,
    TableChange,
)

RecordName = tuple[str, int, int]  # a topic, a partition and an offset
Partitioner = Callable[[str, bytes | None, int], int]  # from a topic, a key and a preference

_STEPS_AT_ONCE = 1000


class Reader(NamedTuple):
    pe: str
    role: str
    topic: str


class Wiring(NamedTuple):
    """The part of an app that is run."""

    pes: tuple[str, ...]
    stores: tuple[tuple[str, str], ...]
    readers: tuple[Reader, ...]


class RealSend(NamedTuple):
    topic: str
    record: RecordName | None  # None if no scheduled step is to get it from this one
    checksum: int = 0


class Scheduled(NamedTuple):
    step: StepToRun
    awaited: frozenset[RecordName] = frozenset()  # its inputs that come from earlier steps
    sends: tuple[RealSend, ...] = ()  # to the topics that are read
    is_batch: bool = False


class Ran(NamedTuple):
    step: StepToRun
    outcome: Outcome
    scheduled: Scheduled | None


def stream_of(topic: str) -> str:
    """A topic, or a channel as a replayed send names it."""
    return channel_name(topic) if is_channel(topic) else topic


class Player:
    def __init__(
        self,
        process: ReplayProcess,
        wiring: Wiring,
        partitioner: Partitioner,
        *,
        watch: bool = False,
        variant: int = 0,
    ) -> None:
        self.ran: list[Ran] = []
        self._process, self._partitioner = process, partitioner
        self._watch, self._variant = watch, variant
        self._readers: dict[str, list[Reader]] = defaultdict(list)
        for reader in wiring.readers:
            self._readers[stream_of(reader.topic)].append(reader)
        # Where there are several, any step may send what the next must be given first.
        self._at_once = _STEPS_AT_ONCE if len(self._readers) < 2 else 1
        self.made: dict[RecordName, Sent] = {}
        self._collected: dict[str, list[InputRecord]] = defaultdict(list)
        self._queued: list[tuple[StepToRun, Scheduled | None]] = []
        self._recordings: dict[str, Recording] = {}  # for steps that are not scheduled
        self._unscheduled = 0
        process.restore(Restore(wiring.pes, wiring.stores, ()))

    @property
    def nondeterminism(self) -> Problem | None:
        return next(filter(None, (ran.outcome.nondeterminism for ran in self.ran)), None)

    def play(self, schedule: Iterable[Scheduled]) -> None:
        """A step is left out if none of the records that would begin it has come."""
        changes: tuple[TableChange, ...] = ()
        for scheduled in schedule:
            step, changes = scheduled.step, changes + scheduled.step.changes
            inputs = [self._input(record, scheduled) for record in step.inputs]
            if scheduled.is_batch:
                inputs = [*filter(None, inputs), *self._collected.pop(step.pe, ())] or [None]
            if not inputs or inputs[0]:
                order = step._replace(inputs=(*filter(None, inputs),), changes=changes)
                self._queued.append((order, scheduled))
                changes = ()
                if scheduled.sends or len(self._queued) >= self._at_once:
                    self._flush()
        self._flush()

    def feed(self, records: Iterable[tuple[InputRecord, Mapping[str, Recording]]]) -> None:
        """With no schedule. Each comes with the calls that it leads to, by PE. Batches end last."""
        pooled: dict[str, Recording] = {}
        for record, recordings in records:
            self._recordings = dict(recordings)
            self._deliver(record)
            self._flush()
            for pe in self._collected.keys() & recordings.keys():
                earlier = pooled[pe].calls if pe in pooled else ()
                pooled[pe] = recordings[pe]._replace(calls=earlier + recordings[pe].calls)
        while self._collected:
            pe = next(iter(self._collected))
            self._recordings |= pooled
            self._queue(pe, "", self._collected.pop(pe))
            self._flush()

    def _input(self, record: InputRecord, scheduled: Scheduled) -> InputRecord | None:
        if record[:3] not in scheduled.awaited:
            return record
        sent = self.made.get(record[:3])
        return sent and _filled(record, sent)

    def _flush(self) -> None:
        while queued := self._queued:
            self._queued, orders = [], [step for step, _ in queued]
            outcomes = self._process.run(orders, watch=self._watch, variant=self._variant)
            for (step, scheduled), outcome in zip(queued, outcomes, strict=True):
                self.ran.append(Ran(step, outcome, scheduled))
                read = [sent for sent in outcome.sends if stream_of(sent.topic) in self._readers]
                for sent in self._pair(read, scheduled.sends if scheduled else ()):
                    self._deliver(self._unscheduled_record(sent, step))

    def _pair(self, sends: Sequence[Sent], real: Sequence[RealSend]) -> list[Sent]:
        """Equal records first, and then the rest in order. Returns those that are left over."""
        by_checksum: dict[tuple[str, int], deque[int]] = defaultdict(deque)
        for at, send in enumerate(real):
            by_checksum[stream_of(send.topic), send.checksum].append(at)
        paired: dict[int, Sent] = {}
        unequal, extra = [], []
        for sent in sends:
            if equal := by_checksum.get(
                (stream_of(sent.topic), marks.checksum(sent.key, sent.value))
            ):
                paired[equal.popleft()] = sent
            else:
                unequal.append(sent)
        free: dict[str, deque[int]] = defaultdict(deque)
        for at, send in enumerate(real):
            free[stream_of(send.topic)] += [] if at in paired else [at]
        for sent in unequal:
            if places := free[stream_of(sent.topic)]:
                paired[places.popleft()] = sent
            else:
                extra.append(sent)
        self.made |= {name: sent for at, sent in paired.items() if (name := real[at].record)}
        return extra

    def _unscheduled_record(self, sent: Sent, step: StepToRun) -> InputRecord:
        topic, trigger = self._readers[stream_of(sent.topic)][0].topic, step.inputs[-1:]
        partition = sent.partition
        if partition is None:
            preferred = trigger[0].partition if trigger else 0
            partition = 0 if is_channel(topic) else self._partitioner(topic, sent.key, preferred)
        self._unscheduled += 1
        time_ms = trigger[0].timestamp_ms if trigger else step.time_ms
        return _filled(
            InputRecord(topic, partition, -1 - self._unscheduled, time_ms, None, None), sent
        )

    def _deliver(self, record: InputRecord) -> None:
        for pe, role, _ in self._readers.get(stream_of(record.topic), ()):
            if role == ops.COLLECT:
                self._collected[pe].append(record)
            else:
                self._queue(pe, role, [record])

    def _queue(self, pe: str, role: str, inputs: list[InputRecord]) -> None:
        recording = self._recordings.get(pe, Recording(is_altered=True))
        step = StepToRun(pe, role, tuple(inputs), inputs[-1].timestamp_ms, recording=recording)
        self._queued.append((step, None))


def _filled(record: InputRecord, sent: Sent) -> InputRecord:
    time_ms = sent.timestamp_ms or record.timestamp_ms
    return record._replace(
        timestamp_ms=time_ms, key=sent.key, value=sent.value, headers=sent.headers
    )
