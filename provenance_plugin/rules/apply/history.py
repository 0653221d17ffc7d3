"""A ruled input's history, read backwards from the index as a rule asks for it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import NO_INTS, Ints, Rows, distinct, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.lru import LruCache
from provenance_plugin.rules.apply.cache import BLOCK, ElementAddress
from provenance_plugin.rules.apply.reader import Reader, RecordReaders
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.apply.sieve import Sieve
from provenance_plugin.rules.apply.timeline import Span, Timeline, Unjournaled
from provenance_plugin.rules.language.evaluate import UNKNOWN, Item, Summary, Unreadable
from provenance_plugin.trace import notes

Wanted = Callable[[Summary], bool]

_PIECES_IN_HAND = 32
_BOUNDS = "Where it cannot have used them, bound the rule with last() or lateness=."


class Taken(NamedTuple):
    seq: int
    log: int
    offset: int
    step: int
    code: int
    run: int


class Moment(NamedTuple):
    """Where a history ends: with `own`, the step's inputs, as the newest."""

    run: Run
    before: int
    own: tuple[Taken, ...] = ()
    cursor: int = -1  # the last element of the trigger that the step had come to

    def met(self, row: Taken, item: Item) -> bool:
        """False for an element of the trigger that the step had not yet come to."""
        is_ahead = self.cursor >= 0 and (item.origin.position or 0) > self.cursor
        return not (is_ahead and (row.run, row.seq) == (self.run.id, self.own[0].seq))


class Inputs:
    """What some PEs took from a ruled topic, in every run of the app. One serves a query."""

    def __init__(self, readers: RecordReaders, timeline: Timeline, ruled: RuledInput) -> None:
        self.readers, self.timeline, self.ruled = readers, timeline, ruled
        self.lineage, self.index = readers.lineage, readers.lineage.index
        self._pieces: LruCache[tuple[Span, int, Sieve | None], list[Taken]]
        self._pieces = LruCache(_PIECES_IN_HAND)
        self._cuts: dict[Span, list[int]] = {}
        self._bounds: dict[tuple[int, int], tuple[Ints, Ints]] = {}
        self._readers: dict[int, Reader] = {}

    @cached_property
    def ports(self) -> Ints:
        ruled, ports = self.ruled, list(self.index.catalog.ports.names)
        ours = (n for n, i in enumerate(ports) if i.app == ruled.app and i.pe == ruled.reader)
        return np.array([n for n in ours if not ports[n].role and ports[n].log >= 0], np.int64)

    def reader(self, log: int) -> Reader:
        if log not in self._readers:
            self._readers[log] = self.readers.reader(log, self.ruled.binding, self.ruled.clocks)
        return self._readers[log]

    def items(self, row: Taken) -> list[Item] | None:
        if self.ruled.reads_records:
            return self.reader(row.log).items(row.offset)
        return [Item(None, 0, None, ElementAddress(self.index.catalog.logs[row.log], row.offset))]

    def between(self, run: Run, logs: frozenset[int], first: int, end: int) -> list[Taken]:
        self.lineage.pace()
        parts = [self.index.taken(run, log, first, end - 1).plus(log=log) for log in logs]
        if not parts:
            return []
        rows = Rows.join(parts).plus(run=run.id)
        rows = rows[np.isin(rows.port, self.ports)].sorted_by("seq")
        return list(map(Taken, *(rows.columns[name].tolist() for name in Taken._fields)))

    def pieces(
        self, span: Span, before: int, sieve: Sieve | None = None
    ) -> Iterator[tuple[int, list[Taken]]]:
        """The span's inputs a page or so at a time, newest first, with the seq of each start."""
        if span not in self._cuts:
            starts = [self._pages(span.run, log)[0] for log in span.logs]
            cuts = distinct(np.concatenate([NO_INTS, *starts]))
            inner = cuts[(cuts > span.first) & (cuts < span.end)].tolist()
            self._cuts[span] = [span.first, *inner, span.end]
        bounds = self._cuts[span]
        for at in reversed(range(min(bisect_left(bounds, before), len(bounds) - 1))):
            if (rows := self._pieces.get((span, at, sieve))) is None:
                rows = self.between(span.run, span.logs, bounds[at], bounds[at + 1])
                self._pieces.put((span, at, sieve), rows)
            past = rows[: (count := bisect_left(rows, (before,)))]
            if sieve:
                rows[:count] = past = sieve.sifted(past)
            yield bounds[at], past

    def highest(self, run: Run, log: int, before: int) -> int:
        """At least the highest offset that the run took before an operation; -1 for none."""
        starts, highest = self._pages(run, log)
        count = int(starts.searchsorted(before))
        return int(highest[count - 1]) if count else -1

    def _pages(self, run: Run, log: int) -> tuple[Ints, Ints]:
        if (run.id, log) not in self._bounds:
            self._bounds[run.id, log] = self.index.taken_in_pieces(run, log)
        return self._bounds[run.id, log]


@dataclass
class Past:
    """The `History` of one output. It names a gap for each loss that the rule could select from."""

    inputs: Inputs
    moment: Moment
    counts_across_keys: bool = False
    until: Taken | None = None  # a forward check has no use for anything older
    sieve: Sieve | None = None
    row: Taken | None = None  # of the element yielded last
    _gone: dict[int, list[int]] = field(default_factory=dict)

    def __call__(self, wanted: Wanted) -> Iterator[Item]:
        inputs, moment = self.inputs, self.moment
        reads, splits = inputs.ruled.reads_records, inputs.ruled.splits
        unwanted: set[tuple[int, int]] = set()
        checked: dict[tuple[int, int], int] = {}  # a summary may end before its block does
        for row in self._rows(wanted):
            block = (row.log, row.offset // BLOCK)
            if reads and row.offset > checked.get(block, -1):
                checked[block] = row.offset
                unwanted.discard(block)
                if not wanted(inputs.reader(row.log).summary(row.offset)):
                    unwanted.add(block)
            if block not in unwanted:
                items = inputs.items(row)
                if items is None:
                    if wanted(UNKNOWN):
                        self._gone.setdefault(row.log, []).append(row.offset)
                else:
                    if self.sieve:
                        self.sieve.judge(row, items)
                    if moment.cursor >= 0 and splits and row in moment.own:
                        items = items[: moment.cursor + 1]
                    if splits and items and isinstance(items[0].value, Unreadable):
                        self._unsplit(row, items[0], wanted)
                    self.row = row
                    yield from reversed(items)
            if self.until and (row.run, row.seq) == (self.until.run, self.until.seq):
                return

    def report(self) -> None:
        for log, offsets in self._gone.items():
            predicate = (
                f"are no longer in Kafka, so {self._who} cannot be applied to them. {_BOUNDS}"
            )
            self.inputs.lineage.gone(log, ints(offsets), predicate, about=self._who)

    @property
    def _who(self) -> str:
        return f"the rule of {self.inputs.ruled.pe}"

    def _unsplit(self, row: Taken, item: Item, wanted: Wanted) -> None:
        if wanted(Summary(keys=(item.key,))):
            predicate = f"cannot be split into elements. {item.value.reason}"
            self.inputs.lineage.gap_at(GapKind.UNCONVERTED, row.log, ints([row.offset]), predicate)

    def _rows(self, wanted: Wanted) -> Iterator[Taken]:
        inputs, moment, timeline = self.inputs, self.moment, self.inputs.timeline
        yield from reversed(moment.own)
        own = {row.seq for row in moment.own}
        spans = timeline.past_of(timeline.span_at(moment.run, moment.before))
        reading = True  # until summaries show that nothing older is wanted
        for at, span in enumerate(spans):
            inputs.lineage.pace()
            before = span.end if at else moment.before
            losses = [x for x in timeline.losses_in(span) if x.hole and x.hole.first < before]
            if at and reading:
                self._check_order(spans[at - 1], span, spans[at + 1 :], wanted)
            is_unordered = reading and timeline.is_unordered(span)
            for start, rows in inputs.pieces(span, before, self.sieve) if reading else ():
                for row in reversed(rows):
                    while losses and losses[0].hole and losses[0].hole.first > row.seq:
                        self._check_loss(losses.pop(0), wanted)
                    if at or row.seq not in own:
                        yield row
                if not (reading := self._wants_older(spans[at:], start, wanted)):
                    break
            if is_unordered and wanted(UNKNOWN):
                self._unordered(span, "the journal does not show in which order its runs came")
            for loss in [*losses, *timeline.losses_before(span, inputs.ports)]:
                self._check_loss(loss, wanted)

    def _wants_older(self, spans: list[Span], before: int, wanted: Wanted) -> bool:
        inputs = self.inputs
        if not inputs.ruled.reads_records:
            return True
        for at, span in enumerate(spans):
            for log in span.logs:
                highest = inputs.highest(span.run, log, span.end if at else before)
                if highest >= 0:
                    summary = inputs.reader(log).summary_up_to(highest)
                    if summary is None or wanted(summary):
                        return True
        return False

    def _check_order(self, newer: Span, span: Span, older: list[Span], wanted: Wanted) -> None:
        inputs = self.inputs

        def took(other: Span) -> bool:
            return any(rows for _, rows in inputs.pieces(other, other.end))

        if not wanted(UNKNOWN):
            return
        if newer.order[0] != span.order[0] and inputs.ruled.counts:
            problem = "its consumer group was made again, so only clocks order its runs"
        elif self.counts_across_keys and (
            any(other.order == span.order and took(other) for other in older) and took(span)
        ):
            problem = "several workers took its inputs side by side. Count with per_key=True"
        else:
            return
        self._unordered(span, problem)

    def _unordered(self, span: Span, problem: str) -> None:
        inputs = self.inputs
        message = f"The rule of {inputs.ruled.pe} counts back to a time when {problem}."
        about = {"app": span.run.app, "pe": inputs.ruled.pe}
        inputs.lineage.gap(GapKind.UNORDERED, message, **about)
        inputs.lineage.widen("overlap", message, "Ask with --no-rules.", **about)

    def _check_loss(self, loss: Unjournaled, wanted: Wanted) -> None:
        if not (wanted(UNKNOWN) and self._may_select(loss, wanted)):
            return
        lineage = self.inputs.lineage
        if loss.hole:
            notes.hole_gap(lineage, loss.run, loss.hole)
            return
        topic, _, partition = lineage.index.catalog.logs[loss.log]
        lineage.gap(
            GapKind.UNJOURNALED if lineage.index.horizon_ms is None else GapKind.EXPIRED,
            f"{loss.run.app} had read {topic}:{partition} up to offset {loss.end - 1}, and the "
            f"journal lacks those steps from offset {loss.first} on. Capture was off, or the "
            f"journal has expired, and {self._who} reaches that far back. {_BOUNDS}",
            about=(self._who, loss.first),
            topic=topic,
            partition=partition,
        )

    def _may_select(self, loss: Unjournaled, wanted: Wanted) -> bool:
        reader = self.inputs.reader(loss.log)
        if not self.inputs.ruled.reads_records or not reader.extent.end:
            return loss.first < reader.extent.end or not reader.extent.end
        if loss.first < reader.extent.start:
            return True
        end = min(loss.end, reader.extent.end)
        while end > loss.first:
            first = max(loss.first, (end - 1) // BLOCK * BLOCK)
            if wanted(reader.summary(end - 1)):
                items = (
                    item for offset in range(first, end) for item in reader.items(offset) or ()
                )
                if any(wanted(reader.summary_of(item)) for item in items):
                    return True
            end = first
        return False
