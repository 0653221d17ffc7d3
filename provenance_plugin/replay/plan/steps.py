"""A unit's steps, as the journal has them, and which of them a given one depends on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provenance_plugin import memory
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import among
from provenance_plugin.index.runs import Run
from provenance_plugin.replay import marks
from provenance_plugin.replay.groups import Unit
from provenance_plugin.replay.protocol import InputRecord, Recording, Restore, Sent, StepToRun
from provenance_plugin.replay.snapshot import Manifest

Place = tuple[int, int]  # a log and an offset

_OPERATION_BYTES = 250  # as Python objects
_HALF_A_BATCH_MS = 150
_CLOSE = ".on_window_close"


class Send(NamedTuple):
    seq: int
    topic: str
    checksum: int  # 0 outside groups

    def is_made_by(self, sent: Sent | None) -> bool:
        if sent is None or not (sent.topic == self.topic or is_channel(self.topic)):
            return False
        return marks.checksum(sent.key, sent.value) == self.checksum


@dataclass(slots=True)
class Logged:
    id: int
    pe: str
    role: str
    last: int = 0  # the seq of its last operation
    inputs: list[Place] = field(default_factory=list)
    sends: list[Send] = field(default_factory=list)
    cells: list[tuple[int, int, int]] = field(default_factory=list)  # shard, cell and code
    scans: bool = False
    time_ms: int = 0
    window: list[int] = field(default_factory=list)
    cell: bytes = b""  # the key of the window that it closes
    calls_back: bool = False

    def order(self, inputs: list[InputRecord], recording: Recording) -> StepToRun:
        window = marks.text_of(self.window) if self.window else b""
        given = tuple(inputs), self.time_ms, window, self.cell, self.calls_back, recording
        return StepToRun(self.pe, self.role, *given)


class Part(NamedTuple):
    """What replays in one process. A relay only passes events on, so it needs none of the state."""

    unit: Unit
    is_relay: bool

    def ports(self, index: IndexReader, app: str) -> list[int]:
        names = {pe.name for pe in self.unit.pes}
        roles = (ops.RELAY,) if self.is_relay else ("", ops.COLLECT)
        ports = enumerate(list(index.catalog.ports.names))
        return [n for n, i in ports if i.app == app and i.pe in names and i.role in roles]

    def restore(self, run: Run, chain: list[Manifest]) -> Restore:
        tables = run.topology.tables if run.topology else ()
        stores = tuple((table.name, table.store) for table in tables)
        pes = tuple(pe.name for pe in self.unit.pes)
        return Restore(pes, stores, tuple(manifest.to_bytes() for manifest in chain))


def logged_steps(
    index: IndexReader, run: Run, operations: Operations, ports: list[int]
) -> list[Logged]:
    """The steps with these ports, in the order that they began."""
    catalog, begins = index.catalog, operations.begins
    begins = begins[np.isin(begins.port, ports)].sorted_by("step")
    own = operations[among(operations.step, begins.step)].in_order()
    if not len(begins):
        return []
    memory.use(len(own) * _OPERATION_BYTES)
    begins = begins.plus(sealed_ms=index.batches_of(run, begins.step).time_ms)
    steps = {
        step: Logged(step, *catalog.ports[port][1:3], time_ms=sealed_ms - _HALF_A_BATCH_MS)
        for step, port, sealed_ms in begins.tuples("step", "port", "sealed_ms")
    }
    for step, seq in zip(own.step.tolist(), own.seq.tolist(), strict=True):
        steps[step].last = seq
    for step, shard, cell, code in own.cells.tuples("step", "shard", "cell", "code"):
        steps[step].cells.append((shard, cell, code))
    for step, port, offset in own.inputs.tuples("step", "port", "offset"):
        if (topic := catalog.topic_of(port)) and not links_a_take(topic):
            steps[step].inputs.append((catalog.ports[port].log, offset))
    for step, seq, number, checksum in own.sends.tuples("step", "seq", "topic", "checksum"):
        if not links_a_take(catalog.topics[number]):
            steps[step].sends.append(Send(seq, catalog.topics[number], checksum))
    for step in own.scans.step.tolist():
        steps[step].scans = True
    for step, label, value in own.marks.tuples("step", "label", "value"):
        if label == marks.TIMESTAMP and not steps[step].inputs:
            steps[step].time_ms = value
        elif label == marks.WINDOW:
            steps[step].window.append(value)
        elif label == marks.CALLED:
            steps[step].calls_back = True
    callers = set(own.calls.step.tolist())
    for step in steps.values():
        if step.pe.endswith(_CLOSE) and not step.inputs:
            _add_window(index, run, step, has_called=step.id in callers)
    return list(steps.values())


def _add_window(index: IndexReader, run: Run, step: Logged, *, has_called: bool) -> None:
    """Outside groups no mark says whether Faust told the app, so that shows only by its effects."""
    table = step.pe.removesuffix(_CLOSE)
    own = [cell for shard, cell, _ in step.cells if index.catalog.shards[shard].table == table]
    if own:
        step.cell = (
            index.key_of(run, step.id, own[0]) or index.key_of(run, step.last, own[0]) or b""
        )
    if not step.window:
        step.calls_back = bool(step.sends) or has_called or len(step.cells) > len(own[:2])


def links_a_take(topic: str) -> bool:
    """Capture's own hand-off from the step that collects an event to that of its batch."""
    return is_channel(topic) and topic.partition(".")[2] == "take"


class Slicer:
    """Picks, from the steps since a snapshot, those whose writes a given step can have seen.

    The journal omits a read that found nothing, so any step may depend on any earlier deletion.
    """

    def __init__(self, *, takes_all: bool) -> None:
        self.steps: dict[int, Logged] = {}
        self.overlaps = False  # whether a step began before another had ended
        self._takes_all = takes_all
        self._needs: dict[int, list[int]] = {}
        self._writer: dict[tuple[int, int], int] = {}
        self._unscanned: list[int] = []  # the writers since the last step that depends on all
        self._deleter: list[int] = []
        self._busy_until = 0
        self._chosen: set[int] = set()

    def add(self, steps: list[Logged]) -> None:
        for step in steps:
            self.steps[step.id] = step
            writers = (self._writer.get((shard, cell)) for shard, cell, _ in step.cells)
            needs = self._needs[step.id] = [*(w for w in writers if w is not None), *self._deleter]
            writes = [(shard, cell, code) for shard, cell, code in step.cells if code & ops.WRITES]
            if step.scans or self._takes_all:
                needs += self._unscanned
                self._unscanned = [step.id]
            elif writes:
                self._unscanned.append(step.id)
            for shard, cell, code in writes:
                self._writer[shard, cell] = step.id
                if code & ops.GONE:
                    self._deleter = [step.id]
            if not step.role:
                self.overlaps |= step.id < self._busy_until
                self._busy_until = max(self._busy_until, step.last)

    def choose(self, step: int) -> list[Logged]:
        """The step and all that it depends on, but for those chosen before."""
        new, waiting = [], [step]
        while waiting:
            if (number := waiting.pop()) not in self._chosen:
                self._chosen.add(number)
                new.append(self.steps[number])
                waiting += self._needs[number]
        return new

    @property
    def has_skipped(self) -> bool:
        return len(self._chosen) < len(self.steps)

    def chosen(self) -> list[Logged]:
        return [self.steps[number] for number in sorted(self._chosen)]
