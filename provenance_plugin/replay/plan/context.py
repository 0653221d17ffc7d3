"""One query's view of all that replay starts from: the journal, snapshots and kept records."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.records import Records
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import Rows, distinct
from provenance_plugin.index.view import View
from provenance_plugin.replay import marks
from provenance_plugin.replay.groups import Group, Unit, readable_groups, units_of
from provenance_plugin.replay.plan.snapshot_store import SnapshotStore
from provenance_plugin.replay.plan.steps import Part, Place
from provenance_plugin.replay.protocol import InputRecord, Problem, ReplayError, Sandbox, Sent

_CACHE_BYTES = 64 << 20
_ENTRY_BYTES = 400


class SendOrigin(NamedTuple):
    """The send that made a record."""

    run: int
    seq: int
    step: int
    port: int
    checksum: int


class Made(NamedTuple):
    sent: Sent
    by_changed_code: bool


class MadeRecords:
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


def by_log(places: Iterable[Place]) -> dict[int, list[int]]:
    offsets = defaultdict(set)
    for log, offset in places:
        offsets[log].add(offset)
    return {log: sorted(found) for log, found in offsets.items()}


def tuples(rows: Rows, *names: str) -> Iterable[tuple[int, ...]]:
    return zip(*(rows.columns[name].tolist() for name in names), strict=True)


@dataclass
class ReplayContext:
    view: View
    records: Records  # Kafka itself
    snapshots: SnapshotStore | None
    sandbox: Sandbox
    cache: MadeRecords
    pace: Callable[[], None]
    steps_run: int = 0
    behind: bool = False  # a snapshot that was missed may be on its way
    _units: dict[int, dict[str, Unit]] = field(default_factory=dict)

    def units(self, run: Run) -> dict[str, Unit]:
        if run.id not in self._units:
            self._units[run.id] = units_of(run.topology.pes if run.topology else ())
        return self._units[run.id]

    def part(self, run: Run, port: int) -> Part:
        name = self.view.catalog.ports[port] if port >= 0 else None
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

    def kept(self, log: int, offsets: list[int]) -> dict[int, InputRecord]:
        topic, topic_id, partition = self.view.catalog.logs[log]
        if is_channel(topic):
            return {}
        extent = self.records.extents([(topic, partition)]).get((topic, partition))
        if extent is None or extent.topic_id != topic_id or offsets[-1] < extent.start:
            return {}
        fetched = self.records.fetch(topic, partition, [o for o in offsets if o >= extent.start])
        return {offset: InputRecord(*record) for offset, record in fetched.items()}

    def origins(self, log: int, offsets: list[int]) -> dict[int, SendOrigin]:
        view, origins = self.view, {}
        outputs = view.unexpired(view.series("outputs", log).select(np.array(offsets)))
        for number, rows in outputs.groups("run"):
            effects = view.series("effects", number).select(distinct(rows.seq))
            effects = view.with_ports(view.runs[number], effects)
            sends = {row[0]: row for row in tuples(effects, "seq", "step", "port", "b")}
            for offset, seq in tuples(rows, "offset", "seq"):
                if send := sends.get(seq):
                    origins[offset] = SendOrigin(
                        number, seq, send[1], send[2], send[3] & 0xFFFFFFFF
                    )
        return origins

    def takers(self, log: int, offsets: list[int]) -> Rows:
        return self.view.unexpired(self.view.series("inputs", log).select(np.array(offsets)))

    def marks_of(self, log: int, offsets: list[int]) -> dict[int, dict[int, int]]:
        """What the steps that took these records marked of them, by offset and label."""
        found: dict[int, dict[int, int]] = defaultdict(dict)
        takers = self.takers(log, offsets)
        for number, rows in takers[takers.seq == takers.step].groups("run"):
            offset_of = dict(zip(rows.step.tolist(), rows.offset.tolist(), strict=True))
            members = self.view.series("steps", number).select(distinct(rows.step))
            marked = members[(members.code & ops.KIND == ops.MARK) & (members.a <= marks.PARTITION)]
            for step, label, value in tuples(marked, "step", "a", "b"):
                found[offset_of[step]][label] = value
        return found

    def addresses(self, run: Run, seqs: Iterable[int]) -> dict[int, Place]:
        acks = self.view.series("acks", run.id).select(np.array(sorted(seqs), np.int64))
        acks = acks[(acks.offset >= 0) & (acks.log >= 0)]
        return {seq: (s, offset) for seq, s, offset in tuples(acks, "seq", "log", "offset")}
