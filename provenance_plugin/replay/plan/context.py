"""One query's view of all that replay starts from: the journal, snapshots and kept records."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.records import Records
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import Rows, distinct, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.lru import LruCache
from provenance_plugin.replay import marks
from provenance_plugin.replay.groups import Group, Unit, readable_groups, units_of
from provenance_plugin.replay.plan.fields import Fields
from provenance_plugin.replay.plan.recordings import Recordings
from provenance_plugin.replay.plan.schedule import Partitioner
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

    @property
    def size(self) -> int:
        return _ENTRY_BYTES + len(self.sent.key or b"") + len(self.sent.value or b"")


# Records that were made again and matched, by run and send.
MadeRecords = LruCache[tuple[int, int], Made]


def new_cache() -> MadeRecords:
    return LruCache(_CACHE_BYTES)


def by_log(places: Iterable[Place]) -> dict[int, list[int]]:
    offsets = defaultdict(set)
    for log, offset in places:
        offsets[log].add(offset)
    return {log: sorted(found) for log, found in offsets.items()}


@dataclass
class ReplayContext:
    index: IndexReader
    records: Records  # Kafka itself
    snapshots: SnapshotStore | None
    sandbox: Sandbox
    cache: MadeRecords
    pace: Callable[[], None]
    recordings: Recordings
    fields: Fields
    partitioner: Partitioner
    steps_run: int = 0
    behind: bool = False  # a snapshot that was missed may be on its way
    _units: dict[int, dict[str, Unit]] = field(default_factory=dict)

    def units(self, run: Run) -> dict[str, Unit]:
        if run.id not in self._units:
            self._units[run.id] = units_of(run.topology.pes if run.topology else ())
        return self._units[run.id]

    def part(self, run: Run, port: int) -> Part:
        name = self.index.catalog.ports[port] if port >= 0 else None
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
        topic, topic_id, partition = self.index.catalog.logs[log]
        if is_channel(topic):
            return {}
        extent = self.records.extents([(topic, partition)]).get((topic, partition))
        if extent is None or extent.topic_id != topic_id or offsets[-1] < extent.start:
            return {}
        fetched = self.records.fetch(topic, partition, [o for o in offsets if o >= extent.start])
        return {offset: InputRecord(*record) for offset, record in fetched.items()}

    def kept_at(self, places: Iterable[Place]) -> dict[Place, InputRecord]:
        found = ((log, self.kept(log, offsets)) for log, offsets in by_log(places).items())
        return {(log, offset): record for log, kept in found for offset, record in kept.items()}

    def origins(self, log: int, offsets: list[int]) -> dict[int, SendOrigin]:
        index, origins = self.index, {}
        for number, rows in index.senders(log, ints(offsets)).groups("run"):
            run = index.runs[number]
            found = index.with_ports(run, index.effects(run, distinct(rows.seq)).sends)
            sends = {row[0]: row for row in found.tuples("seq", "step", "port", "checksum")}
            for offset, seq in rows.tuples("offset", "seq"):
                if send := sends.get(seq):
                    origins[offset] = SendOrigin(number, *send)
        return origins

    def takers(self, log: int, offsets: list[int]) -> Rows:
        return self.index.takers(log, ints(offsets))

    def marks_of(self, log: int, offsets: list[int]) -> dict[int, dict[int, int]]:
        """What the steps that took these records marked of them, by offset and label."""
        found: dict[int, dict[int, int]] = defaultdict(dict)
        takers = self.takers(log, offsets)
        for number, rows in takers[takers.seq == takers.step].groups("run"):
            offset_of = dict(zip(rows.step.tolist(), rows.offset.tolist(), strict=True))
            marked = self.index.steps(self.index.runs[number], distinct(rows.step)).marks
            for step, label, value in marked.tuples("step", "label", "value"):
                if label <= marks.PARTITION:
                    found[offset_of[step]][label] = value
        return found

    def addresses(self, run: Run, seqs: Iterable[int]) -> dict[int, Place]:
        acks = self.index.addresses(run, ints(seqs))
        acks = acks[(acks.offset >= 0) & (acks.log >= 0)]
        return {seq: (log, offset) for seq, log, offset in acks.tuples("seq", "log", "offset")}
