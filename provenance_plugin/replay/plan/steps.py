"""A unit's steps, as the journal has them, and which of them a given one depends on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import Rows, among, distinct
from provenance_plugin.index.view import View
from provenance_plugin.replay import marks
from provenance_plugin.replay.groups import Unit
from provenance_plugin.replay.protocol import InputRecord, Restore, Sent, StepToRun
from provenance_plugin.replay.snapshot import Manifest

Place = tuple[int, int]  # a log and an offset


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
    calls_back: bool = False

    def order(self, inputs: list[InputRecord]) -> StepToRun:
        window = marks.text_of(self.window) if self.window else b""
        return StepToRun(self.pe, self.role, tuple(inputs), self.time_ms, window, self.calls_back)


class Part(NamedTuple):
    """What replays in one process. A relay only passes events on, so it needs none of the state."""

    unit: Unit
    is_relay: bool

    def ports(self, view: View, app: str) -> list[int]:
        names = {pe.name for pe in self.unit.pes}
        roles = (ops.RELAY,) if self.is_relay else ("", ops.COLLECT)
        ports = enumerate(list(view.catalog.ports.names))
        return [n for n, i in ports if i.app == app and i.pe in names and i.role in roles]

    def restore(self, run: Run, chain: list[Manifest]) -> Restore:
        tables = run.topology.tables if run.topology else ()
        stores = tuple((table.name, table.store) for table in tables)
        pes = tuple(pe.name for pe in self.unit.pes)
        return Restore(pes, stores, tuple(manifest.to_bytes() for manifest in chain))


def logged_steps(view: View, rows: Rows, ports: list[int]) -> list[Logged]:
    """Of rows of the series `steps`, the steps with these ports, in the order that they began."""
    begins = rows[(rows.code & ops.KIND == ops.BEGIN) & np.isin(rows.a, ports)]
    rows = rows[among(rows.step, distinct(begins.step))].sorted_by("seq")
    catalog, steps = view.catalog, dict[int, Logged]()
    columns = (rows.columns[name].tolist() for name in ("step", "seq", "code", "a", "b"))
    for number, seq, code, a, b in zip(*columns, strict=True):
        kind = code & ops.KIND
        if kind == ops.BEGIN:
            steps[number] = Logged(number, catalog.ports[a].pe, catalog.ports[a].role)
        step = steps[number]
        step.last = seq
        if kind == ops.CELL:
            step.cells.append((a, b, code))
        elif kind <= ops.INPUT:
            log = catalog.ports[a].log
            if log >= 0 and not _links_a_take(catalog.logs[log].topic):
                step.inputs.append((log, b))
        elif kind == ops.SEND and not _links_a_take(catalog.topics[a]):
            step.sends.append(Send(seq, catalog.topics[a], b & 0xFFFFFFFF))
        elif kind == ops.SCAN:
            step.scans = True
        elif kind == ops.MARK and a == marks.TIMESTAMP:
            step.time_ms = b
        elif kind == ops.MARK and a == marks.WINDOW:
            step.window.append(b)
        elif kind == ops.MARK and a == marks.CALLED:
            step.calls_back = True
    return list(steps.values())


def _links_a_take(topic: str) -> bool:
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

    def chosen(self) -> list[Logged]:
        return [self.steps[number] for number in sorted(self._chosen)]
