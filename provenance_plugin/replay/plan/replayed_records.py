"""Records, for a trace, as if none had been discarded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from provenance_plugin.formats.answer import Answer
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.formats.values import Presenter, shown_record
from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.replay import objects
from provenance_plugin.replay.groups import discarded_topics
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.plan import Plan
from provenance_plugin.replay.plan.record_stubs import RecordStubs
from provenance_plugin.replay.plan.segment import VAGUE
from provenance_plugin.replay.plan.steps import Place
from provenance_plugin.replay.protocol import InputRecord, Problem
from provenance_plugin.trace.graph import MAX_NODE_RANGES, Node, ranges_of

REPLAYED = "replayed"

# The quick way; then the same with an eye on the clock and on randomness; then every step.
_ATTEMPTS: tuple[dict[str, bool], ...] = ({}, {"watch": True}, {"thorough": True})

_CHANNEL_VALUES = 100


class ReplayedRecords:
    """A `Records` for one query. It remembers what it made again, and what it could not."""

    def __init__(self, context: ReplayContext) -> None:
        self.context = context
        self._made: dict[tuple[str, int], set[int]] = defaultdict(set)
        self._failed: dict[tuple[str, int], dict[int, Problem]] = defaultdict(dict)
        self._by_changed_code = False
        self._stubs: RecordStubs | None = None

    def spare_replay(self) -> None:
        """For a query that shows no values, in which only rules will see what is fetched."""
        self._stubs = RecordStubs(self.context)

    @cached_property
    def _discarded(self) -> set[str]:
        return discarded_topics(self.context.view)

    def extents(self, partitions: Sequence[tuple[str, int]]) -> Mapping[tuple[str, int], Extent]:
        extents = dict(self.context.records.extents(partitions))
        for (topic, partition), extent in extents.items():
            if extent.start and topic in self._discarded:
                log = self._log(topic, extent.topic_id, partition)
                segments = self.context.view.series("outputs", log).segments
                start = min([extent.start, *(int(segment.fences[0, 0]) for segment in segments)])
                extents[topic, partition] = extent._replace(start=start)
        return extents

    def partitions(self, topics: Sequence[str]) -> list[tuple[str, int]]:
        return self.context.records.partitions(topics)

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
        places, logs = list(places), self.context.view.catalog.logs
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
                    topic, _, partition = logs[place[0]]
                    self._made[topic, partition].add(place[1])
                    self._by_changed_code |= plan.results[place].by_changed_code
            failed = ((p, given) for p, given in found.items() if isinstance(given, Problem))
            if not (places := [place for place, problem in failed if problem.kind in VAGUE]):
                break
        return found

    def add_channel_values(self, answer: Answer, present: Presenter) -> None:
        """Only hand-offs between a group's agents have the checksums that this needs."""
        for node in answer["nodes"]:
            if node["kind"] == "channel":
                log, offsets = self._log(node["topic"], "", 0), _offsets(node)
                if len(offsets) > _CHANNEL_VALUES:
                    offsets = offsets[: _CHANNEL_VALUES // 2] + offsets[-_CHANNEL_VALUES // 2 :]
                origins = self.context.origins(log, offsets)
                if offsets := [offset for offset, origin in origins.items() if origin.checksum]:
                    fetched = self._fetch(log, sorted(offsets))
                    shown = (displayed(record) for _, record in sorted(fetched.items()))
                    node["records"] = [shown_record(record, present) for record in shown]
                    answer["gaps"] += self._gaps(node["topic"], 0, offsets)

    def annotate(self, answer: Answer) -> None:
        """Says which records were made again, and why those that are missing could not be."""
        replayed = {node["id"] for node in answer["nodes"] if self._was_made(node)}
        for node in answer["nodes"]:
            if node["id"] in replayed:
                node["replayed"] = True
        for edge in answer["edges"]:
            if edge["to"] in replayed:
                edge["basis"] = REPLAYED
        if self._by_changed_code:
            answer["warnings"].append(
                "The code has changed since some of these records were made. It made them again "
                "all the same, and they match their checksums."
            )
        gaps = []
        for gap in answer["gaps"]:
            place = gap.get("topic"), gap.get("partition")
            if gap["kind"] == "expired" and place in self._failed and "ranges" in gap:
                reasons = self._gaps(*place, _offsets(gap))
                gaps += reasons
                if sum(reason["count"] for reason in reasons) == gap["count"]:
                    continue
            elif gap["kind"] == "undecided":
                gaps += [g for at, failed in self._failed.items() for g in self._gaps(*at, failed)]
            gaps.append(gap)
        answer["gaps"] = list({(gap["kind"], gap["message"]): gap for gap in gaps}.values())
        if gaps:
            answer |= {"status": "partial", "exact": False}

    def _fetch(self, log: int, offsets: Iterable[int]) -> dict[int, Record]:
        topic, _, partition = self.context.view.catalog.logs[log]
        failed, fetched = self._failed[topic, partition], {}
        wanted = [(log, offset) for offset in offsets if offset not in failed]
        for (_, offset), given in self.inputs(wanted).items():
            if isinstance(given, Problem):
                failed[offset] = given
            else:
                fetched[offset] = Record(topic, partition, *given[2:7])
        return fetched

    def _gaps(self, topic: str, partition: int, offsets: Iterable[int]) -> list[dict[str, Any]]:
        failed, by_problem = self._failed[topic, partition], defaultdict(list)
        for offset in sorted(offsets):
            if offset in failed:
                by_problem[failed[offset]].append(offset)
        return [
            {
                "kind": kind,
                "message": f"Records of {topic}:{partition} are not kept, and were not made "
                f"again. {message}",
                "topic": topic,
                "partition": partition,
                "count": len(found),
                "ranges": ranges_of(np.array(found))[:MAX_NODE_RANGES].tolist(),
            }
            for (kind, message), found in by_problem.items()
        ]

    def _was_made(self, node: Node) -> bool:
        made = self._made.get((node.get("topic", ""), node.get("partition", -1)), ())
        return any(first <= o <= last for first, last in node.get("ranges", ()) for o in made)

    def _log(self, topic: str, topic_id: str, partition: int) -> int:
        return self.context.view.catalog.logs.id(PartitionLog(topic, topic_id, partition))


def displayed(record: Record) -> Record:
    """A hand-off through a channel, with JSON in place of its encoded objects."""
    return record._replace(key=objects.displayed(record.key), value=objects.displayed(record.value))


def _offsets(entry: dict[str, Any]) -> list[int]:
    return [offset for first, last in entry["ranges"] for offset in range(first, last + 1)]
