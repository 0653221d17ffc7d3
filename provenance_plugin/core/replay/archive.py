"""One query's view of all that replay starts from: the journal, snapshots and kept records."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provenance_plugin.core import ops
from provenance_plugin.core.address import is_channel
from provenance_plugin.core.index.catalog import Run
from provenance_plugin.core.index.rows import Rows, distinct
from provenance_plugin.core.index.view import View
from provenance_plugin.core.records import Records
from provenance_plugin.core.replay import marks
from provenance_plugin.core.replay.groups import Group, Unit, readable_groups, units_of
from provenance_plugin.core.replay.orders import Input, Problem, ReplayError, Sandbox, Sent
from provenance_plugin.core.replay.shelf import Shelf
from provenance_plugin.core.replay.steps import Part, Place

_CACHE_BYTES = 64 << 20
_ENTRY_BYTES = 400


class Origin(NamedTuple):
    """The send that made a record."""

    run: int
    seq: int
    step: int
    inlet: int
    checksum: int


class Made(NamedTuple):
    sent: Sent
    by_changed_code: bool


class Cache:
    """Records that were made again and matched, by run and send. Safe across threads."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[int, int], Made] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, run: int, seq: int) -> Made | None:
        with self._lock:
            if made := self._entries.get((run, seq)):
                self._entries.move_to_end((run, seq))
            return made

    def keep(self, run: int, seq: int, made: Made) -> None:
        with self._lock:
            if self._entries.setdefault((run, seq), made) is made:
                self._bytes += _size(made)
            while self._bytes > _CACHE_BYTES:
                self._bytes -= _size(self._entries.popitem(last=False)[1])


def _size(made: Made) -> int:
    return _ENTRY_BYTES + len(made.sent.key or b"") + len(made.sent.value or b"")


def by_stream(places: Iterable[Place]) -> dict[int, list[int]]:
    offsets = defaultdict(set)
    for stream, offset in places:
        offsets[stream].add(offset)
    return {stream: sorted(found) for stream, found in offsets.items()}


def tuples(rows: Rows, *names: str) -> Iterable[tuple[int, ...]]:
    return zip(*(rows.columns[name].tolist() for name in names), strict=True)


@dataclass
class Archive:
    view: View
    records: Records  # Kafka itself
    shelf: Shelf | None
    sandbox: Sandbox
    cache: Cache
    pace: Callable[[], None]
    steps_run: int = 0
    behind: bool = False  # a snapshot that was missed may be on its way
    _units: dict[int, dict[str, Unit]] = field(default_factory=dict)

    def units(self, run: Run) -> dict[str, Unit]:
        if run.id not in self._units:
            self._units[run.id] = units_of(run.topology.pes if run.topology else ())
        return self._units[run.id]

    def part(self, run: Run, inlet: int) -> Part:
        name = self.view.catalog.inlets[inlet] if inlet >= 0 else None
        unit = self.units(run).get(name.pe) if name and name.role not in ops.STRAY else None
        if name is None or unit is None:
            message = (
                f"{(name and name.pe) or run.app} did not send it while handling an event, "
                "a batch, a timer or a window's close, so there is no step to replay."
            )
            raise ReplayError(Problem("replay_failed", message))
        return Part(unit, name.role == ops.RELAY)

    def group(self, run: Run, unit: Unit) -> Group | None:
        groups, names = readable_groups(run.topology), {pe.name for pe in unit.pes}
        return next((group for group in groups if names & set(group.members)), None)

    def changed_code(self, run: Run, pes: Iterable[str]) -> Problem | None:
        code, units = self.sandbox.code(run.app), self.units(run)
        for name in sorted(pes):
            if code.get(name) != next(pe.code for pe in units[name].pes if pe.name == name):
                message = (
                    f"The code of {name}, or a constant that it uses, has changed since it ran. "
                    "Start `serve -A` on the version that ran then."
                )
                return Problem("changed_code", message)
        return None

    def kept(self, stream: int, offsets: list[int]) -> dict[int, Input]:
        topic, topic_id, partition = self.view.catalog.streams[stream]
        if is_channel(topic):
            return {}
        extent = self.records.extents([(topic, partition)]).get((topic, partition))
        if extent is None or extent.topic_id != topic_id or offsets[-1] < extent.start:
            return {}
        fetched = self.records.fetch(topic, partition, [o for o in offsets if o >= extent.start])
        return {offset: Input(*record) for offset, record in fetched.items()}

    def origins(self, stream: int, offsets: list[int]) -> dict[int, Origin]:
        view, origins = self.view, {}
        outputs = view.unexpired(view.series("outputs", stream).select(np.array(offsets)))
        for number, rows in outputs.groups("run"):
            effects = view.series("effects", number).select(distinct(rows.seq))
            effects = view.with_inlets(view.runs[number], effects)
            sends = {row[0]: row for row in tuples(effects, "seq", "step", "inlet", "b")}
            for offset, seq in tuples(rows, "offset", "seq"):
                if send := sends.get(seq):
                    origins[offset] = Origin(number, seq, send[1], send[2], send[3] & 0xFFFFFFFF)
        return origins

    def takers(self, stream: int, offsets: list[int]) -> Rows:
        return self.view.unexpired(self.view.series("inputs", stream).select(np.array(offsets)))

    def marks_of(self, stream: int, offsets: list[int]) -> dict[int, dict[int, int]]:
        """What the steps that took these records marked of them, by offset and label."""
        found: dict[int, dict[int, int]] = defaultdict(dict)
        takers = self.takers(stream, offsets)
        for number, rows in takers[takers.seq == takers.step].groups("run"):
            offset_of = dict(zip(rows.step.tolist(), rows.offset.tolist(), strict=True))
            members = self.view.series("steps", number).select(distinct(rows.step))
            marked = members[(members.code & ops.KIND == ops.MARK) & (members.a <= marks.PARTITION)]
            for step, label, value in tuples(marked, "step", "a", "b"):
                found[offset_of[step]][label] = value
        return found

    def addresses(self, run: Run, seqs: Iterable[int]) -> dict[int, Place]:
        acks = self.view.series("acks", run.id).select(np.array(sorted(seqs), np.int64))
        acks = acks[(acks.offset >= 0) & (acks.stream >= 0)]
        return {seq: (s, offset) for seq, s, offset in tuples(acks, "seq", "stream", "offset")}
