"""A hole in a run, and which records and partitions its lost steps can have had."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.ops import Shard
from provenance_plugin.index.ownership import LAST_ORDER, UnownedInterval
from provenance_plugin.index.rows import NEVER
from provenance_plugin.index.runs import Assignment, Hole, Order, Run, TopicPartition
from provenance_plugin.index.watermarks import WatermarkHistory, Watermarks
from provenance_plugin.trace.affected import LossName
from provenance_plugin.trace.context import TraceContext


class InputRange(NamedTuple):
    """Offsets of one log that one PE can have taken, from `low` on."""

    pe: str
    low: int
    high: int  # it stopped before this, unless it went on as a zombie
    limit: int  # it surely stopped before this
    not_before_ms: int = 0  # an append time before any step that took them
    after: Order = (0, 0)  # and a generation before any


class Loss:
    def __init__(self, context: TraceContext, run: Run, hole: Hole) -> None:
        self._index, self._now_ms, self.run, self.hole = context.index, context.now_ms, run, hole
        self.name: LossName = run.id, hole.end
        self._ownership = context.index.ownership(run.app)
        self._unseen: dict[TopicPartition, list[UnownedInterval]] = {}
        self._reaches: dict[int, list[InputRange]] = {}

    @cached_property
    def assignments(self) -> list[Assignment]:
        """Those in force at any time within the hole."""
        run, hole = self.run, self.hole
        if hole.is_tail:
            return list(run.assignments[-1:])
        earlier = [each for each in run.assignments if each.seq < hole.first]
        return earlier[-1:] + [a for a in run.assignments[len(earlier) :] if a.seq < hole.end]

    @cached_property
    def partitions(self) -> set[TopicPartition]:
        return {name for assignment in self.assignments for name in assignment.partitions}

    @property
    def is_recovering(self) -> bool:
        """Whether the hole can hide what the changelog brought for one of the run's partitions."""
        return any(assignment.recovered_at > self.hole.first for assignment in self.assignments)

    def unseen_assignments(self, partition: TopicPartition) -> list[UnownedInterval]:
        """The times when the run may have been given a partition, with no word of it journaled."""
        if partition not in self._unseen:
            self._unseen[partition] = list(self._find_unseen(partition))
        return self._unseen[partition]

    def _find_unseen(self, partition: TopicPartition) -> Iterator[UnownedInterval]:
        run, hole = self.run, self.hole
        if run.has_evidence and hole.kind != GapKind.SHED:  # the events of a shed batch come later
            order = self.assignments[0].order if self.assignments else (0, 0)
            order = self._ownership.precedence.earliest(order)
            for interval in self._ownership.unowned(partition, self._now_ms):
                overlaps = (
                    interval.not_before_ms <= hole.until_ms and hole.after_ms <= interval.until_ms
                )
                if interval.until > (order[0], order[1] + 1) and overlaps:
                    yield interval

    def may_have_held(self, partition: TopicPartition) -> bool:
        return partition in self.partitions or bool(self.unseen_assignments(partition))

    def may_have_opened(
        self, shard: Shard, after_ms: int, until_ms: int, within: Order | None
    ) -> bool:
        """Whether its steps can have opened a RocksDB folder between these append times.

        One that had the shard open would do so again only for a new assignment.
        """
        held = [name for name in self._ownership.partitions if name[1] == shard.partition]
        sessions = self.run.sessions.get(shard)
        if not self.run.has_evidence or (
            self.partitions.intersection(held) and not (sessions and sessions[-1].end is None)
        ):
            return True
        unseen = (interval for name in held for interval in self.unseen_assignments(name))
        every = map(self.unseen_assignments, self._ownership.partitions if within else ())
        ends = (each.until for found in every for each in found if each.after == within)
        end = max(ends, default=LAST_ORDER)
        met = (each for each in unseen if each.after < end)
        return any(each.not_before_ms <= until_ms and after_ms <= each.until_ms for each in met)

    def window(self, history: WatermarkHistory) -> tuple[Watermarks | None, Watermarks | None]:
        """The watermarks between which its steps sent all that they did, unless as a zombie."""
        hole, successor = self.hole, self._ownership.successor(self.run)
        until_ms = successor.recovered_ms if hole.is_tail and successor else hole.until_ms
        return history.before_time(hole.after_ms), history.after_time(until_ms)

    def reaches(self, log: int) -> list[InputRange]:
        if log not in self._reaches:
            self._reaches[log] = list(self._find_reaches(log))
        return self._reaches[log]

    def _find_reaches(self, log: int) -> Iterator[InputRange]:
        run, catalog = self.run, self._index.catalog
        topic, topic_id, number = catalog.logs[log]
        if run.topic_ids.get(topic, topic_id) != topic_id or self.hole.first == self.hole.end:
            return
        ports: dict[str, list[int]] = {
            pe.name: [] for pe in (run.topology.pes if run.topology else ()) if topic in pe.inputs
        }
        for port in self._index.ports_of(log):
            if port in run.highest and catalog.ports[port].pe:
                ports.setdefault(catalog.ports[port].pe, []).append(port)
        if run.topology is None and (topic, number) in self.partitions:
            ports[""] = []
        held = [each for each in self.assignments if (topic, number) in each.partitions]
        unseen = self.unseen_assignments((topic, number)) if ports else []
        for pe, own in ports.items():
            for assignment in held:
                yield self._reach(pe, own, (topic, number), assignment)
            if not run.assignments and (own or not run.has_evidence):
                yield self._reach(pe, own, (topic, number), None)
            for interval in unseen:
                low = interval.low
                yield InputRange(pe, low, low, NEVER, interval.not_before_ms, interval.after)

    def _reach(
        self, pe: str, ports: list[int], partition: TopicPartition, assignment: Assignment | None
    ) -> InputRange:
        hole, ownership = self.hole, self._ownership
        was_under_way = assignment is None or assignment.recovered_at <= hole.first
        is_only = len(self.assignments) < 2 and bool(ports)
        low, high, limit = 0, NEVER, NEVER
        if assignment:
            position = assignment.positions.get(partition)
            if was_under_way and position:
                low = position.committed
                low = (hole.is_tail and ownership.committed(partition, assignment)) or low
            else:
                low = ownership.committed_before(partition, assignment.order)
                low = min(low, position.committed) if position else low
            if taker := ownership.takeover(partition, assignment.order):
                high = taker.positions[partition].end
                limit = high if taker.run == self.run.id else NEVER
        if is_only and was_under_way and all(port in hole.before for port in ports):
            low = min(hole.before[port] for port in ports) + 1
        if is_only and all(port in hole.after for port in ports):
            high = limit = max(hole.after[port] for port in ports)
        return InputRange(pe, low, high, limit)


def losses_of(context: TraceContext, app: str) -> list[Loss]:
    index = context.index
    unfinished = (run for run in index.runs_by_app[app] if run.holes or not run.closed)
    return [
        Loss(context, run, hole) for run in unfinished for hole in index.holes(run, context.now_ms)
    ]
