"""The order in which an app's runs held a topic's partitions, and what the journal lacks of it.

A PE's history on a ruled input is its own run's inputs, and before each rebalance also those that
other runs took from the partitions that it went on to hold. The order is that of `Ownership`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from provenance_plugin.index.catalog import TableShard
from provenance_plugin.index.ownership import UnownedInterval
from provenance_plugin.index.rows import NEVER, Ints
from provenance_plugin.index.runs import Assignment, Hole, Order, Run
from provenance_plugin.trace.accounting.losses import Loss
from provenance_plugin.trace.applied import NO_ORIGIN, AppliedChanges
from provenance_plugin.trace.folders import inheritance
from provenance_plugin.trace.lineage import Lineage

_WIDEST = 1 << 18


@dataclass(frozen=True, eq=False)
class Span:
    """A run's operations from one rebalance to the next, and the logs that matter in it."""

    run: Run
    first: int
    end: int
    assignment: Assignment | None
    logs: frozenset[int]

    @property
    def order(self) -> Order:
        return self.assignment.order if self.assignment else (0, self.run.generation)


class Unjournaled(NamedTuple):
    """Records from `first` up to `end` that may be in a history, though the journal lacks them."""

    log: int
    first: int
    end: int
    run: Run
    hole: Hole | None  # None where they came before the span


class Timeline:
    def __init__(self, lineage: Lineage, app: str, topic: str) -> None:
        self._lineage, self._index, self._topic = lineage, lineage.index, topic
        self._by_run = {run.id: list(self._spans_of(run)) for run in lineage.index.runs_by_app[app]}
        self.spans = sorted(
            (s for spans in self._by_run.values() for s in spans), key=lambda s: s.order
        )
        self._applied = AppliedChanges(lineage.index, app)
        self._pasts: dict[Span, list[Span]] = {}
        self._losses_in: dict[Span, list[Unjournaled]] = {}
        self._losses_before: dict[tuple[Span, bytes], list[Unjournaled]] = {}

    def span_at(self, run: Run, seq: int) -> Span:
        return next(span for span in self._by_run[run.id] if span.first <= seq < span.end)

    def spans_of(self, run: Run) -> list[Span]:
        return self._by_run[run.id]

    def past_of(self, span: Span) -> list[Span]:
        """The spans of a history that ends in this one, newest first."""
        if span not in self._pasts:
            self._lineage.pace()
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

    def may_lack_heirs(self, run: Run, first: int, last: int) -> bool:
        """Whether these operations begin or end a span whose place among the others is unproved."""
        spans = self._by_run[run.id]
        met = (s for s in spans if first <= s.first <= last or first < s.end <= last)
        return any(map(self.is_unordered, met))

    def is_unordered(self, span: Span) -> bool:
        ownership, holder = self._index.ownership(span.run.app), span.assignment
        return holder is not None and any(
            ownership.is_unordered(partition, holder)
            for partition in holder.partitions
            if partition[0] == self._topic
        )

    def losses_in(self, span: Span) -> list[Unjournaled]:
        """What holes hide, newest first. A lost tail is in the run's last span."""
        if span not in self._losses_in:
            context, run = self._lineage.context, span.run
            # A run can seem live though another has gone to work on its partitions.
            is_followed = not run.closed and any(self.heirs_of(span, log) for log in span.logs)
            holes = (
                [*run.holes, run.tail] if is_followed else self._index.holes(run, context.now_ms)
            )
            self._losses_in[span] = [
                Unjournaled(log, reach.low, reach.high, run, hole)
                for hole in reversed(holes)
                if span.first < hole.end and hole.first < span.end and hole.first < hole.end
                for log in span.logs
                for reach in Loss(context, run, hole).reaches(log)
                if reach.low < reach.high
            ]
        return self._losses_in[span]

    def losses_before(self, span: Span, ports: Ints) -> list[Unjournaled]:
        """What these ports had consumed before the span, and no earlier span accounts for."""
        if (key := (span, ports.tobytes())) not in self._losses_before:
            self._losses_before[key] = [
                loss
                for log in span.logs
                for loss in (*self._skipped(span, log, ports), *self._uncommitted(span, log))
            ]
        return self._losses_before[key]

    def _uncommitted(self, span: Span, log: int) -> Iterator[Unjournaled]:
        """A worker that is not in the journal may have read further than the group shows."""
        topic, _, partition = self._index.catalog.logs[log]
        ownership = self._index.ownership(span.run.app)
        for interval in ownership.unowned((topic, partition), self._lineage.now_ms):
            is_before = interval.after < span.order <= interval.until
            is_open = is_before and interval.low < interval.high
            if is_open and self._had_worker(span, log, interval):
                yield Unjournaled(log, interval.low, interval.high, span.run, None)

    def _had_worker(self, span: Span, log: int, interval: UnownedInterval) -> bool:
        """Other members of the group show one, and so do values that it left in a table."""
        if self._index.horizon_ms is not None and interval.after < (0, 1) < interval.until:
            return True  # the earlier generations have expired
        topic, _, partition = self._index.catalog.logs[log]
        app = span.run.app
        watermarks = self._index.watermarks(app)
        if interval.is_witnessed:
            last = self._index.ownership(app).last_without((topic, partition), span.order)
            # A partition that was added during that generation was nobody's.
            marks = last and watermarks.after_time(last.begun_by_ms)
            if marks and marks.has(log):
                return True
        changed = self._applied.since(NO_ORIGIN, watermarks.before_time(interval.after_ms))
        is_logged = any(number == partition for _, number in changed)
        return is_logged or self._found_strange_folder(span.run, partition, interval.after_ms)

    def _found_strange_folder(self, run: Run, partition: int, after_ms: int) -> bool:
        """One with writes that neither the journal nor a lost tail explains."""
        index = self._index
        found = (
            inheritance(index, index.catalog.shards.ids[TableShard(run.app, *shard)], session)
            for shard, sessions in run.sessions.items()
            if shard.partition == partition
            for session in sessions
            if session.opened_ms >= after_ms
        )
        writers = (each.writer for each in found if not each.is_explained)
        return any(writer is None or index.runs[writer.run].closed for writer in writers)

    def _skipped(self, span: Span, log: int, ports: Ints) -> Iterator[Unjournaled]:
        run, name = span.run, self._index.catalog.logs[log]
        position = span.assignment and span.assignment.positions.get((name.topic, name.partition))
        committed = position.committed if position else NEVER
        if span.first < run.floor:
            # Another agent's step on a record can outlive this agent's.
            first, names = self._first_taken(span, log, ports), self._index.catalog.ports
            ever = [offset + 1 for n, offset in run.highest.items() if names[n].log == log]
            # Expired steps may have read on past the last commit, as far as the log then went.
            partition, ownership = (name.topic, name.partition), self._index.ownership(run.app)
            if taker := ownership.takeover(partition, span.order):
                ever.append(taker.positions[partition].end)
            resumed = min(first, max([0, *ever, *([committed] if committed < NEVER else [])]))
        else:
            # The committed offset is noted a moment late, when the span may have moved it on.
            first = self._first_taken(span, log)
            resumed = 0 if first == committed == NEVER else min(first, committed)
        known = 0
        for other in reversed(self.spans):
            if known >= resumed:
                return
            if other.order < span.order and log in other.logs:
                last = self._index.last_taken(other.run, log, other.end - 1)
                ends = [loss.end for loss in self.losses_in(other) if loss.log == log]
                known = max([known, *ends, *(last.offset + 1).tolist()])
        if known < resumed:
            yield Unjournaled(log, known, resumed, run, None)

    def _first_taken(self, span: Span, log: int, ports: Ints | None = None) -> int:
        start, end, width = max(span.first, span.run.floor), min(span.end, span.run.next_seq), 64
        while start < end:
            self._lineage.pace()
            rows = self._index.taken(span.run, log, start, min(start + width, end) - 1)
            if len(rows := rows if ports is None else rows[np.isin(rows.port, ports)]):
                return int(rows.offset.min())
            start, width = start + width, min(8 * width, _WIDEST)
        return NEVER

    def _shared(self, span: Span, logs: set[int]) -> frozenset[int]:
        """By partition number, so that a topic that was made again keeps its history."""
        names = self._index.catalog.logs
        partitions = {names[log].partition for log in logs}
        return frozenset(log for log in span.logs if names[log].partition in partitions)

    def _spans_of(self, run: Run) -> Iterator[Span]:
        self._lineage.pace()
        catalog, topic = self._index.catalog, self._topic
        read = {catalog.ports[port].log for port in run.highest if catalog.topic_of(port) == topic}
        if not run.assignments:
            yield Span(run, 0, NEVER, None, frozenset(read))
        bounds = [0, *(assignment.seq for assignment in run.assignments[1:]), NEVER]
        topic_id, last = run.topic_ids.get(topic), set[int]()
        held = [
            {catalog.log(topic, topic_id, n) for t, n in each.partitions if t == topic}
            if topic_id is not None
            else set()
            for each in run.assignments
        ]
        never_held = read.difference(*held)
        for at, assignment in enumerate(run.assignments):
            # An event that was queued before a rebalance can be handled after it.
            first, end = bounds[at : at + 2]
            others = (last & read | never_held) - held[at]
            last = held[at] | {log for log in others if self._took(run, log, first, end)}
            yield Span(run, first, end, assignment, frozenset(last))

    def _took(self, run: Run, log: int, first: int, end: int) -> bool:
        return bool((self._index.last_taken(run, log, end - 1).seq >= first).any())
