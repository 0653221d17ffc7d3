"""One app's part in a forward trace: its losses, and what it has sent since the record came."""

from collections.abc import Hashable
from functools import cached_property

from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.ownership import LAST_ORDER, may_be_running
from provenance_plugin.index.rows import NO_INTS, Ints, Offsets, Rows, among, distinct, ints
from provenance_plugin.index.runs import Assignment, Order, Run, TopicPartition
from provenance_plugin.index.watermarks import Watermarks
from provenance_plugin.trace import notes
from provenance_plugin.trace.accounting.losses import Loss, losses_of
from provenance_plugin.trace.accounting.orphans import MOST_RECENT, MOST_UNASKED, Orphans
from provenance_plugin.trace.affected import Affected, AffectedState
from provenance_plugin.trace.applied import AppliedChanges
from provenance_plugin.trace.apps import AppShape
from provenance_plugin.trace.calls.callers import Callers
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.stamps import UNSTAMPED, trigger_logs


def later_of(*floors: Watermarks | None) -> Watermarks | None:
    return max(filter(None, floors), key=lambda floor: floor.number, default=None)


class Account:
    def __init__(self, lineage: Lineage, app: str, affected: Affected, orphans: Orphans) -> None:
        self.lineage, self.app, self.affected, self.orphans = lineage, app, affected, orphans
        self.index = index = lineage.index
        self.runs = index.runs_by_app[app]
        self.ownership, self.watermarks = index.ownership(app), index.watermarks(app)
        # A run of format 2 may not have journaled its first watermarks yet.
        self.has_evidence = bool(self.watermarks) or all(run.has_evidence for run in self.runs)
        self.shape = AppShape(index, app, (run.topology for run in self.runs))
        self.applied = AppliedChanges(index, app)
        self.losses = losses_of(lineage.context, app)
        self.live = [run for run in self.runs if index.is_live(run, lineage.now_ms)]
        self.inputs: set[int] = set()  # the logs that it reads and that have affected records
        self.store_readers: set[str] = set()  # its PEs that can read affected values from stores
        self.outputs: Ints = NO_INTS  # the logs that those can have reached
        # Earlier than every affected record that it reads, and so than all that came of them.
        self.floor: Watermarks | None = None
        self.written_until_ms: dict[Hashable, int] = {}  # by the state of a table
        self.sent_before: dict[Assignment, int] = {}
        # By topic: records with no stamp that may be affected sends whose addresses a hole hides.
        self.unmatched: dict[tuple[Loss, str], Rows] = {}
        self._numbered: dict[int, set[TopicPartition]] = {}
        self._done: dict[Hashable, int] = {}
        self._orphans_of: dict[tuple[Loss, int], Rows] = {}

    @property
    def states(self) -> list[tuple[str, AffectedState]]:
        found = self.affected.states.items()
        return [(table, state) for (app, table), state in found if app == self.app]

    @property
    def pes(self) -> list[PE]:
        """Those that the record can have reached."""
        topics = {self.index.catalog.logs[log].topic for log in self.inputs}
        return self.shape.linked(self.store_readers.union(*map(self.shape.readers, topics)))

    @cached_property
    def callers(self) -> Callers:
        return Callers(self.index)

    @cached_property
    def partitions(self) -> set[TopicPartition]:
        """All of its inputs' partitions. Some may only ever have been with an unknown worker."""
        named = self.index.catalog.topics.ids
        topics = {t for pe in self.shape.pes for t in pe.inputs if t in named and not is_channel(t)}
        return self.ownership.partitions.union(
            self.lineage.context.kafka.partitions(sorted(topics))
        )

    def numbered(self, number: int) -> set[TopicPartition]:
        """The inputs' partitions that go with a table's."""
        if number not in self._numbered:
            self._numbered[number] = {
                each for each in self.ownership.partitions if each[1] == number
            }
        return self._numbered[number]

    def shape_since(self, order: Order) -> AppShape:
        """Format 1 does not list all that a PE does, so it counts only until its runs are over."""
        return self._listed_shape if order > self._last_unlisted else self.shape

    @cached_property
    def _last_unlisted(self) -> Order:
        old = (run for run in self.runs if not run.has_evidence)
        return max((run.order_at(run.next_seq) for run in old), default=LAST_ORDER)

    @cached_property
    def _listed_shape(self) -> AppShape:
        runs = (run for run in self.runs if run.has_evidence)
        return AppShape(self.index, self.app, (run.topology for run in runs))

    def update(self, roots: Offsets) -> None:
        """Reads what is unaccounted for among its outputs, if that is little."""
        floors = [self.watermarks.before_record(log, int(own[0])) for log, own in roots.items()]
        known = [floor for floor in floors if floor]
        is_known = len(known) == len(floors)
        self.floor = (
            min(known, key=lambda f: f.number) if is_known else self._floor_of_inputs(roots)
        )
        self.outputs = ints(logs := self.orphans.logs_of(self.shape.outputs(self.pes)))
        is_new = self.is_first(("update", len(logs), self.floor and self.floor.number))
        if is_new and not all([self._read_unasked(logs), *map(self.read_acked, self.losses)]):
            notes.trusted_ownership(self.lineage, self.app)

    def _read_unasked(self, logs: list[int]) -> bool:
        """Says whether it read all but what only live workers can have sent."""
        orphans, floor = self.orphans, self.floor
        if orphans.read_if_few(logs, floor, None, MOST_RECENT):
            return True
        journaled_ms = min((run.after_ms for run in self.live), default=None)
        recent = None if journaled_ms is None else self.watermarks.before_time(journaled_ms)
        if not orphans.read_if_few(logs, floor, recent):
            return False
        # The latest records are live workers', unless one that seems dead is a zombie.
        dead = [loss.run for loss in self.losses if loss.hole.is_tail]
        is_fresh = any(may_be_running(run, self.lineage.now_ms) for run in dead)
        most = MOST_UNASKED if is_fresh else MOST_RECENT
        return orphans.read_if_few(logs, floor, None, most) or not dead

    def read_acked(self, loss: Loss) -> bool:
        """The journal can have the address of a send that it lacks. Says whether all were read."""
        if loss.hole.is_tail:
            return True
        acks = self.index.addresses_between(loss.run, loss.hole.first, loss.hole.end - 1)
        acks = acks[among(acks.log, self.outputs) & (acks.offset >= 0)]
        by_log = self.orphans.between(acks, self.floor).groups("log")
        return all([self.orphans.read(log, distinct(rows.offset)) for log, rows in by_log])  # noqa: C419

    def orphans_of(self, loss: Loss) -> Rows:
        """Those of a hole's steps that have been read, with `trigger_log`."""
        rows, hole = self.orphans.rows, loss.hole
        if (key := (loss, len(rows))) not in self._orphans_of:
            rows = rows[rows.run == loss.run.id]
            rows = rows[(rows.seq >= hole.first) & (rows.seq < hole.end)]
            logs = trigger_logs(self.lineage.context, loss.run, rows)
            self._orphans_of[key] = rows.plus(trigger_log=logs)
        return self._orphans_of[key]

    def unstamped_of(self, run: Run, logs: list[int], floor: Watermarks | None) -> Rows:
        """The records that have been read and that it may have sent without a stamp."""
        rows, names = self.orphans.rows, self.index.catalog.logs
        tight = ints(log for log in logs if run.may_omit_stamps(names[log].topic))
        return self.orphans.between(rows[(rows.run == UNSTAMPED) & among(rows.log, tight)], floor)

    def losses_in(self, run: Run) -> list[Loss]:
        return [loss for loss in self.losses if loss.run is run]

    def was_applied(self, origin: int, tables: set[str], floor: Watermarks | None) -> bool:
        """Whether a run got a changelog record of that origin that may be later than `floor`."""
        changelogs = self.shape.changelogs(tables)
        return any(topic in changelogs for topic, _ in self.applied.since(origin, floor))

    def changelog_logs(self, tables: set[str]) -> list[int]:
        changelogs, named = self.shape.changelogs(tables), self.applied.logs.items()
        return [log for (topic, _), logs in named if topic in changelogs for log in logs]

    def is_first(self, name: Hashable) -> bool:
        """True once for each name."""
        is_first, self._done[name] = name not in self._done, 0
        return is_first

    def is_due(self, name: Hashable) -> bool:
        """True once for each name, and again whenever more orphans have been read."""
        was, self._done[name] = self._done.get(name), len(self.orphans.rows)
        return was != self._done[name]

    def _floor_of_inputs(self, roots: Offsets) -> Watermarks | None:
        """What only the app itself writes came of its other inputs, and so is later."""
        floors = []
        if self.store_readers:
            after_ms = min(value.after_ms for value in self.affected.stored.values())
            if not (floor := self.watermarks.before_time(after_ms)):
                return None
            floors.append(floor)
        for log in self.inputs:
            self.lineage.pace()
            topic = self.index.catalog.logs[log].topic
            if log in roots or not (
                is_channel(topic) or self.index.writers_of(topic) == [self.app]
            ):
                if not (
                    floor := self.watermarks.before_record(log, int(self.affected.records[log][0]))
                ):
                    return None
                floors.append(floor)
        return min(floors, key=lambda floor: floor.number, default=None)
