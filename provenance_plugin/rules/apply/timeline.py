"""The order in which an app's runs held a topic's partitions, and what the journal lacks of it.

A PE's history on a ruled is its own run's inputs, and before each rebalance also those that other
runs took from the partitions that it went on to hold. Runs are ordered by the consumer group's
generation, as in `trace.tenure`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from provenance_plugin.index.catalog import Hole, PartitionLog, Run
from provenance_plugin.index.rows import NEVER
from provenance_plugin.trace import tenure
from provenance_plugin.trace.lineage import Lineage


@dataclass(frozen=True, eq=False)
class Span:
    """A run's operations from one rebalance to the next, and the logs that matter in it."""

    run: Run
    first: int
    end: int
    era: int  # counts the times that the group was deleted, and began again at generation 1
    generation: int
    logs: frozenset[int]

    @property
    def order(self) -> tuple[int, int]:
        return self.era, self.generation


class Loss(NamedTuple):
    """Records from `first` up to `end` that may be in a history, though the journal lacks them."""

    log: int
    first: int
    end: int
    run: Run
    hole: Hole | None  # None where they came before the span


class Timeline:
    def __init__(self, lineage: Lineage, app: str, topic: str) -> None:
        self._lineage, self._view, self._topic = lineage, lineage.view, topic
        runs = [run for run in self._view.runs.values() if run.app == app]
        self.spans: list[Span] = []
        era, in_era = 0, list[Run]()
        for run in sorted(runs, key=lambda run: run.started_ms):
            if any(_began_again(run, earlier) for earlier in in_era):
                era, in_era = era + 1, []
            in_era.append(run)
            self.spans += self._spans_of(run, era)
        self.spans.sort(key=lambda span: span.order)
        self._pasts: dict[Span, list[Span]] = {}
        self._losses: dict[tuple[Span, int], list[Loss]] = {}

    def span_at(self, run: Run, seq: int) -> Span:
        return next(s for s in self.spans if s.run.id == run.id and s.first <= seq < s.end)

    def past_of(self, span: Span) -> list[Span]:
        """The spans of a history that ends in this one, newest first."""
        if span not in self._pasts:
            past, held = [span], set(span.logs)
            ordered = sorted(self.spans, key=lambda s: (s.order, s.run.id == span.run.id, s.first))
            for other in reversed(ordered[: ordered.index(span)]):
                if other.run.id == span.run.id:
                    past.append(other)
                    held |= other.logs
                elif other.order < span.order and (shared := self._shared(other, held)):
                    past.append(Span(**{**vars(other), "logs": shared}))
            self._pasts[span] = past
        return self._pasts[span]

    def heirs_of(self, span: Span, log: int) -> list[Span]:
        """The later spans that held the log's partition, oldest first."""
        later = (other for other in self.spans if other.order > span.order)
        return [other for other in later if self._shared(other, {log})]

    def losses_in(self, span: Span) -> list[Loss]:
        """What holes hide, newest first. A lost tail is in the run's last span."""
        if (span, 0) not in self._losses:
            self._losses[span, 0] = [
                Loss(log, first, end, span.run, hole)
                for hole in reversed(tenure.holes_of(self._lineage, span.run))
                if span.first < hole.end and hole.first < span.end and hole.first < hole.end
                for log in span.logs
                for first, end in [tenure.taken_during(self._lineage, span.run, hole, log)]
                if first < end
            ]
        return self._losses[span, 0]

    def losses_before(self, span: Span) -> list[Loss]:
        """What the app had consumed before the span, and no earlier span accounts for."""
        if (span, 1) not in self._losses:
            self._losses[span, 1] = [loss for s in span.logs for loss in self._skipped(span, s)]
        return self._losses[span, 1]

    def _skipped(self, span: Span, log: int) -> Iterator[Loss]:
        run, name = span.run, self._view.catalog.logs[log]
        committed = tenure.position(run, name, span.generation, column=2, default=NEVER)
        first = self._first_taken(span, log)
        if span.first < run.floor:
            ports = self._view.catalog.ports
            ever = [offset + 1 for n, offset in run.highest.items() if ports[n].log == log]
            resumed = min(first, max([0, *ever, *([committed] if committed < NEVER else [])]))
        else:
            # The committed offset is noted a moment late, when the span may have moved it on.
            resumed = 0 if first == committed == NEVER else min(first, committed)
        known = 0
        for other in reversed(self.spans):
            if known >= resumed:
                return
            if other.order < span.order and log in other.logs:
                last = self._view.series("taken", other.run.id, log).at_or_before(other.end - 1)
                ends = [loss.end for loss in self.losses_in(other) if loss.log == log]
                known = max(
                    [known, *ends, *(last.offset[last.seq >= other.run.floor] + 1).tolist()]
                )
        if known < resumed:
            yield Loss(log, known, resumed, run, None)

    def _first_taken(self, span: Span, log: int) -> int:
        taken = self._view.series("taken", span.run.id, log)
        start, end, width = max(span.first, span.run.floor), min(span.end, span.run.next_seq), 64
        while start < end:
            if len(rows := taken.between(start, min(start + width, end) - 1)):
                return int(rows.offset.min())
            start, width = start + width, 8 * width
        return NEVER

    def _shared(self, span: Span, logs: set[int]) -> frozenset[int]:
        """By partition number, so that a topic that was made again keeps its history."""
        names = self._view.catalog.logs
        partitions = {names[log].partition for log in logs}
        return frozenset(log for log in span.logs if names[log].partition in partitions)

    def _spans_of(self, run: Run, era: int) -> Iterator[Span]:
        catalog = self._view.catalog
        read = {catalog.ports[number].log for number in run.highest}
        read = {log for log in read if catalog.logs[log].topic == self._topic}
        events = run.events_of("assigned")
        if not events:
            yield Span(run, 0, NEVER, era, run.generation, frozenset(read))
        bounds = [0, *(event["seq"] for event in events[1:]), NEVER]
        for event, first, end in zip(events, bounds, bounds[1:], strict=False):
            # An event that was queued before a rebalance can be handled after it.
            logs = {s for s in read if self._took(run, s, first, end)}
            if (topic_id := run.topic_ids.get(self._topic)) is not None:
                partitions = (
                    number for topic, number in event["partitions"] if topic == self._topic
                )
                logs |= {
                    catalog.logs.id(PartitionLog(self._topic, topic_id, n)) for n in partitions
                }
            yield Span(run, first, end, era, event["generation"], frozenset(logs))

    def _took(self, run: Run, log: int, first: int, end: int) -> bool:
        last = self._view.series("taken", run.id, log).at_or_before(end - 1)
        return bool(len(last) and last.seq[0] >= first)


def _began_again(run: Run, earlier: Run) -> bool:
    """Whether the run's generations must have been counted afresh since the earlier run's."""
    silence = run.started_ms - earlier.latest_ms
    first = next((event["generation"] for event in run.events_of("assigned")), None)
    ended = silence > (0 if earlier.closed else tenure.SILENCE_MS)
    return ended and first is not None and first <= earlier.generation
