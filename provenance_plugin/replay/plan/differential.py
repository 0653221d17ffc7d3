"""Runs one part's steps twice, as they were and with some inputs altered, and compares the two.

It goes on, through rebalances and restarts, for as long as the two states differ.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.changed_writes import ChangedWrites
from provenance_plugin.replay.plan.changes import Change, note_guesses
from provenance_plugin.replay.plan.comparison import Comparison, Ignored
from provenance_plugin.replay.plan.global_writes import GlobalWrites, Values
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.plan.segment import MAX_STEPS, ReplaySegment, start_of, too_long
from provenance_plugin.replay.plan.steps import Logged, Part, Place
from provenance_plugin.replay.plan.variants import Variants
from provenance_plugin.replay.protocol import (
    SAVED,
    Cell,
    InputRecord,
    Outcome,
    Problem,
    Recording,
    ReplayError,
    ReplayProcess,
    StepToRun,
)
from provenance_plugin.trace import notes
from provenance_plugin.trace.lineage import Lineage

_FIRST_WINDOW, _LAST_WINDOW = 1000, 32_000  # operations between two looks at the state
_NO_CALLS = Recording(is_altered=True)

_Order = tuple[int, Logged, StepToRun]  # with the seq at which it runs


class Extra(NamedTuple):
    """A record that would have been sent. It comes beside one that was, or else at a step."""

    record: InputRecord
    beside: Place | None
    is_before: bool


@dataclass
class Alterations:
    """How one part's inputs differ."""

    replaced: dict[Place, InputRecord | None] = field(default_factory=dict)
    # By run and step: the steps that took what is replaced, and the extras that go with a step.
    steps: dict[int, dict[int, list[Extra]]] = field(default_factory=lambda: defaultdict(dict))
    # By run: extras with no neighbour, each with the seq that it follows and the PE that takes it.
    lone: dict[int, list[tuple[int, str, InputRecord]]] = field(
        default_factory=lambda: defaultdict(list)
    )


class UnequalError(ReplayError):
    """A record was not made again, which may be for a field from the clock or from randomness."""


class DifferentialReplay:
    def __init__(
        self,
        replayed: ReplayedRecords,
        lineage: Lineage,
        alterations: Alterations,
        ignored: Ignored,
        variants: int,
    ) -> None:
        self._ignored, self._variants = ignored, variants
        self.changes: list[Change] = []
        self._replayed, self._context = replayed, replayed.context
        self._lineage, self._alterations = lineage, alterations
        self._diverged: dict[Cell, bytes | None] = {}
        self._saved: dict[int, bytes | None] = {}  # what `save` gives, where that differs, by run
        self._global_writes = GlobalWrites(self._context.index)
        self._changed_writes = ChangedWrites(lineage)

    def run(self, app: str, pe: str, *, is_relay: bool) -> None:
        runs = [run for run in self._context.index.runs.values() if run.app == app]
        spans = [
            (run.order_at(first), run.started_ms, first, end, run, Part(unit, is_relay))
            for run in runs
            if (unit := self._context.units(run).get(pe))
            for first, end in self._spans(run, Part(unit, is_relay))
        ]
        for _, _, first, end, run, part in sorted(spans, key=lambda span: span[:3]):
            self._span(run, part, first, end)
        self._changed_writes.check_later_reads()

    def _is_resumable(self, run: Run, part: Part) -> bool:
        """Whether snapshots hold all of the state, so that it can be compared and carried over."""
        snapshots = self._context.snapshots
        first = snapshots.first(run.id, part.unit.name, 0) if snapshots else None
        if part.is_relay or snapshots is None or first is None:
            return part.is_relay or not part.unit.has_state
        chain = snapshots.chain(run.id, part.unit.name, first) if part.unit.outside_tables else None
        return chain is None or chain[-1].saved is not None

    def _spans(self, run: Run, part: Part) -> Iterator[tuple[int, int]]:
        assigned = [assignment.seq for assignment in run.assignments] or [0]
        starts = assigned if self._is_resumable(run, part) else assigned[:1]
        return zip(starts, [*starts[1:], run.next_seq + 1], strict=True)

    def _span(self, run: Run, part: Part, first: int, end: int) -> None:
        context, alterations = self._context, self._alterations
        places = [*alterations.steps[run.id], *(seq for seq, _, _ in alterations.lone[run.id])]
        due = sorted(seq for seq in places if first <= seq < end)
        is_resumable = self._is_resumable(run, part)
        position = first
        while position < end and (due or self._differs(run)):
            if self._differs(run) and context.snapshots:
                snapshot = context.snapshots.first(run.id, part.unit.name, position)
                target = min([end - 1, *due[:1], *([snapshot] if snapshot is not None else [])])
            else:
                target = due[0] if due else position
            start = start_of(context, run, part, target, thorough=not is_resumable)
            segment = ReplaySegment(context, run, part, start)
            if not due and (start or 0) < first and not segment.between(first, end - 1):
                break  # the unit did nothing in this span
            position = self._segment(segment, target if start is None else start, due, end)
            due = [seq for seq in due if seq >= position]
        if self._differs(run):
            for hole in self._context.index.holes(run, self._lineage.now_ms):
                if hole.first < end and hole.end > first:
                    notes.hole_gap(self._lineage, run, hole)

    def _differs(self, run: Run) -> bool:
        return bool(self._diverged) or run.id in self._saved

    def _segment(self, segment: ReplaySegment, position: int, due: list[int], end: int) -> int:
        """Goes on until the states agree and a later snapshot is nearer, and says where it got."""
        context, run, part = self._context, segment.run, segment.part
        is_resumable, window = self._is_resumable(run, part), _FIRST_WINDOW
        is_saved = bool(segment.chain) and segment.chain[-1].saved is not None
        for pe in () if is_saved or part.is_relay else part.unit.pes:
            for thing in pe.opaque:
                message = f"{pe.name} uses {thing.name}, which replay has only as it is at import."
                self._lineage.gap(GapKind.OPAQUE_STATE, message, pe=pe.name, variable=thing.name)
        with ExitStack() as processes:
            altered, *others = (
                processes.enter_context(closing(context.sandbox.open(run.app)))
                for _ in range(1 + self._variants)
            )
            real = Variants(others)
            real.restore(part.restore(run, segment.chain))
            self._restore_altered(segment, altered)
            while position < end:
                context.pace()
                snapshot = self._next_snapshot(segment, end)
                last = min(position + window, snapshot or end) - 1
                steps = segment.between(position, last)
                if segment.start is None:
                    steps = [step for step in steps if step.id in self._alterations.steps[run.id]]
                steps = [step for step in steps if step.id not in run.open_steps or step.role]
                self._compare(segment, real, altered, steps, range(position, last + 1))
                self._note_state(run, real, altered)
                position, window = last + 1, min(2 * window, _LAST_WINDOW)
                if position == snapshot:
                    segment = self._move_to(snapshot, segment, real, altered)
                if snapshot and self._global_writes.last_return(run) >= (segment.start or 0):
                    continue  # the states may agree only until an altered write comes back
                ahead = next((seq for seq in due if seq >= position), None)
                if segment.start is None:
                    position = end if ahead is None else ahead
                elif not self._differs(run) and (is_resumable or not part.unit.outside_tables):
                    later = ahead and start_of(context, run, part, ahead, thorough=False)
                    if ahead is None or (later or 0) > position:
                        break
        return position

    def _restore_altered(self, segment: ReplaySegment, altered: ReplayProcess) -> None:
        run, patch = segment.run, [*self._diverged.items()]
        patch += [((SAVED, -1, b""), self._saved[run.id])] if run.id in self._saved else []
        altered.restore(segment.part.restore(run, segment.chain)._replace(patch=tuple(patch)))

    def _next_snapshot(self, segment: ReplaySegment, end: int) -> int | None:
        """Where to restore again: only snapshots hold what a changelog did to a global table."""
        snapshots = self._context.snapshots
        if snapshots is None or segment.start is None or not _global_tables(segment):
            return None
        snapshot = snapshots.first(segment.run.id, segment.part.unit.name, segment.start + 1)
        return snapshot if snapshot is not None and snapshot < end else None

    def _move_to(
        self, snapshot: int, segment: ReplaySegment, real: ReplayProcess, altered: ReplayProcess
    ) -> ReplaySegment:
        run, cells = segment.run, self._global_writes.cells
        segment = ReplaySegment(self._context, run, segment.part, snapshot, ran=segment.ran)
        real.restore(segment.part.restore(run, segment.chain))
        for cell, was in zip(cells, real.read(cells), strict=True):
            self._note_cell(cell, was, self._global_writes.altered(run, snapshot, cell, was))
        self._restore_altered(segment, altered)
        return segment

    def _compare(
        self,
        segment: ReplaySegment,
        real: Variants,
        altered: ReplayProcess,
        steps: list[Logged],
        within: range,
    ) -> None:
        context, run = self._context, segment.run
        if context.steps_run + 2 * len(steps) > MAX_STEPS:
            raise too_long()
        inputs: dict[Place, InputRecord] = {}
        for place, given in self._replayed.inputs({p for s in steps for p in s.inputs}).items():
            if isinstance(given, Problem):
                raise ReplayError(given)
            inputs[place] = given
        segment.slicer.add(steps if segment.start is not None else [])
        segment.ran.update(step.pe for step in steps)
        if changed := context.changed_code(run, segment.ran):
            self._lineage.gap(changed.kind, changed.message, about=changed)
        recordings = {step.id: context.recordings.for_a_guess(run, step) for step in steps}
        reals = [
            (
                s.id,
                s,
                s.order([inputs[p] for p in s.inputs], recordings[s.id]._replace(may_guess=False)),
            )
            for s in steps
        ]
        role = ops.RELAY * segment.part.is_relay
        lone = [
            (seq, Logged(seq, pe, ""), Logged(seq, pe, role).order([record], _NO_CALLS))
            for seq, pe, record in self._alterations.lone[run.id]
            if seq in within
        ]
        orders = [
            (s.id, s, s.order(records, recordings[s.id]._replace(is_altered=True)))
            for s in steps
            for records in self._altered(run, s, inputs)
        ]
        orders = sorted(orders + lone, key=lambda entry: entry[0])
        would: dict[int, list[Outcome]] = defaultdict(list)
        was, outcomes = self._run_both(segment, real, altered, reals, orders)
        context.steps_run += len(steps) + len(orders)
        known = {outcome.problem for outcome in was}
        for (_, step, _), outcome in zip(orders, outcomes, strict=True):
            would[id(step)].append(outcome)
            if outcome.problem and outcome.problem not in known and not _lack([outcome]):
                self._lineage.warn(f"With the change, {outcome.problem.message}")
        places = context.addresses(run, (send.seq for step in steps for send in step.sends))
        comparison = Comparison(context, steps, places, self._ignored)
        variants = dict(zip(map(id, steps), real.others(), strict=True))
        pairs = [*zip(steps, was, strict=True), *((step, Outcome()) for _, step, _ in lone)]
        for step, outcome in sorted(pairs, key=lambda pair: pair[0].id):
            if lack := _lack([outcome]):
                raise ReplayError(context.changed_code(run, segment.ran) or lack)
            if not comparison.is_faithful(step, outcome, variants.get(id(step), ())):
                error = UnequalError if comparison.may_vary(step, outcome) else ReplayError
                raise error(segment.diagnosis(step, outcome))
            if lack := _lack(others := would[id(step)]):
                raise ReplayError(lack)
            calls = tuple(call for other in others for call in other.calls)
            self._changed_writes.compare(run, step, outcome.calls, calls)
            sends = [sent for other in others for sent in other.sends]
            trigger = inputs[step.inputs[0]] if step.inputs else None
            is_doubtful = note_guesses(self._lineage, step, others)
            for send, before, after in comparison.differences(step, outcome.sends, sends):
                seq, address = (send.seq, places.get(send.seq)) if send else (step.id, None)
                self.changes.append(
                    Change(run.id, step.pe, seq, address, before, after, trigger, is_doubtful)
                )

    def _run_both(
        self,
        segment: ReplaySegment,
        real: ReplayProcess,
        altered: ReplayProcess,
        reals: list[_Order],
        orders: list[_Order],
    ) -> tuple[list[Outcome], list[Outcome]]:
        """With a global table it goes a step at a time, since any write to one may come back."""
        if segment.start is None or not (tables := _global_tables(segment)):
            return real.run([o for _, _, o in reals]), altered.run([o for _, _, o in orders])
        was: list[Outcome] = []
        would: list[Outcome] = []
        entries = [(real, entry) for entry in reals] + [(altered, entry) for entry in orders]
        for _, group in groupby(sorted(entries, key=lambda e: e[1][0]), key=lambda e: e[1][0]):
            self._context.pace()
            together = list(group)
            for process, (_, _, order) in together:
                (was if process is real else would).extend(process.run([order]))
            step = together[0][1][1]
            for cell, values, is_real in self._note_state(segment.run, real, altered):
                if cell[0] in tables:
                    self._global_writes.add(segment.run, step, cell, values, is_real=is_real)
        return was, would

    def _altered(
        self, run: Run, step: Logged, inputs: dict[Place, InputRecord]
    ) -> list[list[InputRecord]]:
        """The inputs of each step that would have run in this one's place."""
        extras = self._alterations.steps[run.id].get(step.id)
        if extras is None:
            return [[inputs[place] for place in step.inputs]]
        records = []
        for place in step.inputs:
            beside = [extra for extra in extras if extra.beside == place]
            records += [extra.record for extra in beside if extra.is_before]
            records += filter(None, [self._alterations.replaced.get(place, inputs[place])])
            records += [extra.record for extra in beside if not extra.is_before]
        ports = self._context.index.catalog.ports
        takes = any(ports[n][1:3] == (step.pe, ops.COLLECT) for n in run.highest)
        if takes and not step.role:
            return [records] if records else []
        return [[record] for record in records]

    def _note_state(
        self, run: Run, real: ReplayProcess, altered: ReplayProcess
    ) -> list[tuple[Cell, Values, bool]]:
        """Returns the cells that either has touched, each with whether the real one has."""
        touched, found = set(real.touched()), []
        cells = sorted({*touched, *altered.touched()})
        for cell, was, would in zip(cells, real.read(cells), altered.read(cells), strict=True):
            if cell[0] == SAVED:
                self._saved.pop(run.id, None)
                self._saved |= {run.id: would} if was != would else {}
            else:
                self._note_cell(cell, was, would)
                found.append((cell, Values(was, would), cell in touched))
        return found

    def _note_cell(self, cell: Cell, was: bytes | None, would: bytes | None) -> None:
        if was != would:
            self._diverged[cell] = would
        else:
            self._diverged.pop(cell, None)


def _lack(outcomes: list[Outcome]) -> Problem | None:
    return next(filter(None, (outcome.lack for outcome in outcomes)), None)


def _global_tables(segment: ReplaySegment) -> set[str]:
    tables = segment.run.topology.tables if segment.run.topology else ()
    return {table.name for table in tables if table.is_global} & set(segment.part.unit.tables)
