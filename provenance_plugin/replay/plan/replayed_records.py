"""Records, for a trace, as if none had been discarded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from provenance_plugin.formats import objects
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.index.rows import Ints, among, ints
from provenance_plugin.replay.groups import readable_groups
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.plan import Plan
from provenance_plugin.replay.plan.record_stubs import RecordStubs
from provenance_plugin.replay.plan.segment import VAGUE
from provenance_plugin.replay.plan.steps import Place
from provenance_plugin.replay.protocol import InputRecord, Problem

# The quick way; then the same with an eye on the clock and on randomness; then every step.
_ATTEMPTS: tuple[dict[str, bool], ...] = ({}, {"watch": True}, {"thorough": True})

_CHANNEL_VALUES = 100
_CHANGED_CODE = (
    "The code has changed since some of these records were made. It made them again all the same, "
    "and they match their checksums."
)


class ReplayedRecords:
    """A `Replay` for one query. It remembers what it made again, and what it could not."""

    def __init__(self, context: ReplayContext) -> None:
        self.context = context
        self._made: dict[int, set[int]] = defaultdict(set)
        self._failed: dict[int, dict[int, Problem]] = defaultdict(dict)
        self._by_changed_code = False
        self._stubs: RecordStubs | None = None

    def spare_replay(self) -> None:
        """For a query that shows no values, in which only rules will see what is fetched."""
        self._stubs = RecordStubs(self.context)

    @cached_property
    def _discarded(self) -> set[str]:
        runs = self.context.index.runs.values()
        return {
            topic
            for run in runs
            for group in readable_groups(run.topology)
            for topic in group.discard
        }

    def extents(self, partitions: Sequence[tuple[str, int]]) -> Mapping[tuple[str, int], Extent]:
        extents = dict(self.context.records.extents(partitions))
        for (topic, partition), extent in extents.items():
            if extent.start and topic in self._discarded:
                log = self._log(topic, extent.topic_id, partition)
                start = min([extent.start, *self.context.index.sent_range(log)[:1]])
                extents[topic, partition] = extent._replace(start=start)
        return extents

    def partitions(self, topics: Sequence[str]) -> list[tuple[str, int]]:
        return self.context.records.partitions(topics)

    def scan(self, topic: str, partition: int, start: int, end: int) -> Iterator[list[Record]]:
        return self.context.records.scan(topic, partition, start, end)

    def offset_at(self, topic: str, partition: int, time_ms: int) -> int:
        return self.context.records.offset_at(topic, partition, time_ms)

    def epoch_end(self, topic: str, partition: int, leader_epoch: int) -> int:
        return self.context.records.epoch_end(topic, partition, leader_epoch)

    def aborted(self, topic: str, partition: int, offsets: Sequence[int]) -> set[int]:
        return self.context.records.aborted(topic, partition, offsets)

    def fetch(self, topic: str, partition: int, offsets: Sequence[int]) -> Mapping[int, Record]:
        records = self.context.records
        if topic not in self._discarded:
            return records.fetch(topic, partition, offsets)
        extent = records.extents([(topic, partition)]).get((topic, partition))
        if extent is None:
            return {}
        log = self._log(topic, extent.topic_id, partition)
        gone = sorted(offset for offset in offsets if offset < extent.start)
        alike = self._stubs.records(log, gone) if self._stubs else {}
        return alike | self._fetch(log, (offset for offset in offsets if offset not in alike))

    def inputs(self, places: Iterable[Place]) -> dict[Place, InputRecord | Problem]:
        found: dict[Place, InputRecord | Problem] = {}
        places = list(places)
        for attempt in _ATTEMPTS:
            plan = Plan(self.context, **attempt)
            for place, given in plan.inputs(places).items():
                # A thorough attempt that runs out of time says less than the one before it.
                if (
                    place not in found
                    or isinstance(given, InputRecord)
                    or given.kind != "replay_failed"
                ):
                    found[place] = given
                if isinstance(given, InputRecord) and place in plan.results:
                    self._made[place[0]].add(place[1])
                    self._by_changed_code |= plan.results[place].by_changed_code
            failed = ((p, given) for p, given in found.items() if isinstance(given, Problem))
            if not (places := [place for place, problem in failed if problem.kind in VAGUE]):
                break
        return found

    def may_improve(self, gap_kinds: set[str]) -> bool:
        """Whether a snapshot or a call's values, which these gaps are for want of, may yet come."""
        context = self.context
        awaits_values = GapKind.UNRECORDED in gap_kinds and context.recordings.behind
        return awaits_values or (GapKind.NO_SNAPSHOT in gap_kinds and context.behind)

    def is_discarded(self, topic: str) -> bool:
        return topic in self._discarded

    def hand_offs(self, log: int, offsets: Ints) -> Mapping[int, Record | None]:
        """Only those between a group's agents have the checksums that this needs."""
        wanted = offsets.tolist()
        if len(wanted) > _CHANNEL_VALUES:
            wanted = wanted[: _CHANNEL_VALUES // 2] + wanted[-_CHANNEL_VALUES // 2 :]
        origins = self.context.origins(log, wanted)
        wanted = sorted(offset for offset, origin in origins.items() if origin.checksum)
        fetched = self._fetch(log, wanted) if wanted else {}
        return {
            offset: displayed(fetched[offset]) if offset in fetched else None for offset in wanted
        }

    def was_made(self, log: int, offsets: Ints) -> bool:
        return log in self._made and bool(among(offsets, ints(self._made[log])).any())

    def failures(self, log: int) -> Mapping[int, Gap]:
        return {offset: Gap(*problem) for offset, problem in self._failed.get(log, {}).items()}

    def warnings(self) -> list[str]:
        return [_CHANGED_CODE] if self._by_changed_code else []

    def _fetch(self, log: int, offsets: Iterable[int]) -> dict[int, Record]:
        topic, _, partition = self.context.index.catalog.logs[log]
        failed, fetched = self._failed[log], {}
        wanted = [(log, offset) for offset in offsets if offset not in failed]
        for (_, offset), given in self.inputs(wanted).items():
            if isinstance(given, Problem):
                failed[offset] = given
            else:
                fetched[offset] = Record(topic, partition, *given[2:7])
        return fetched

    def _log(self, topic: str, topic_id: str, partition: int) -> int:
        return self.context.index.catalog.logs.id(PartitionLog(topic, topic_id, partition))


def displayed(record: Record) -> Record:
    """A hand-off through a channel, with JSON in place of its encoded objects."""
    return record._replace(key=objects.displayed(record.key), value=objects.displayed(record.value))
