"""Answers `backtest`: runs selected records through the code at hand, and compares with Kafka."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.rows import Offsets, among, ints
from provenance_plugin.replay.plan.changed_writes import ChangedWrites
from provenance_plugin.replay.plan.changes import Change, listing, note_guesses
from provenance_plugin.replay.plan.comparison import Comparison, Ignored
from provenance_plugin.replay.plan.consequences import Consequences
from provenance_plugin.replay.plan.context import ReplayContext, by_log
from provenance_plugin.replay.plan.real_state import with_real_state
from provenance_plugin.replay.plan.schedule import Player, Ran, Scheduled
from provenance_plugin.replay.plan.scope import StepName
from provenance_plugin.replay.plan.steps import Logged
from provenance_plugin.replay.plan.timetable import Timetable
from provenance_plugin.replay.protocol import (
    FEW_VARIANTS,
    InputRecord,
    Outcome,
    Problem,
    ReplayError,
    Sent,
)
from provenance_plugin.trace import notes
from provenance_plugin.trace.context import LimitError
from provenance_plugin.trace.lineage import Lineage

_NEVER = InputRecord("", -1, -1, 0, None, None)


class Backtest:
    def __init__(self, context: ReplayContext, lineage: Lineage, app: str) -> None:
        self._context, self._lineage, self._index, self._app = context, lineage, context.index, app
        self._ignored: Ignored = {}
        self._changes: list[Change] = []
        self._pes: dict[str, PE] = {}

    def answer(self, query: Query, selected: Offsets) -> Answer:
        lineage = self._lineage
        try:
            self._run(selected)
        except (ReplayError, LimitError) as error:
            kind = error.problem.kind if isinstance(error, ReplayError) else GapKind.LIMIT
            if kind == GapKind.NOT_REPLAYED:
                raise ProvenanceError(str(error)) from None
            lineage.gap(kind, f"Changes may be missing. {error}")
        fields = listing(lineage, self._changes, self._ignored, _topic_of, self._is_inner)
        return judged_answer(
            query.id,
            lineage.gaps(),
            warnings=list(lineage.warnings),
            assumptions=[each.to_json() for each in lineage.assumptions.values()],
            steps=self._context.steps_run,
            **fields,
        )

    def _is_inner(self, change: Change) -> bool:
        return _topic_of(change) in self._pes[change.pe].inputs

    def _run(self, selected: Offsets) -> None:
        context, code = self._context, self._context.sandbox.code(self._app)
        if not selected:
            return
        scope = Consequences(context, self._app, selected)
        self._pes = scope.pes
        timetable = Timetable(context, scope, scope.starts())
        if context.recordings.behind:
            message = "The calls' values are still being read. Ask again soon."
            raise ReplayError(Problem(GapKind.UNRECORDED, message))
        steps = timetable.steps()
        self._check(scope, timetable, selected, [step for _, step, _ in steps])
        # The steps of an agent that has been removed wait for records that never come.
        schedule = [
            each
            if each.step.pe in code
            else each._replace(
                awaited=frozenset([_NEVER[:3]]), step=each.step._replace(inputs=(_NEVER,))
            )
            for each in with_real_state(self._lineage, scope, timetable)
        ]
        ran = self._play(timetable, schedule, 0)
        self._compare(steps, schedule, ran)
        if self._find_ignored(timetable, schedule, ran):
            self._compare(steps, schedule, ran)

    def _check(
        self, scope: Consequences, timetable: Timetable, selected: Offsets, steps: list[Logged]
    ) -> None:
        lineage, code = self._lineage, self._context.sandbox.code(self._app)
        taken = by_log(place for step in steps for place in step.inputs)
        for log, offsets in selected.items():
            predicate = (
                f"have no step of {self._app} in the journal, or are gone, and were not run."
            )
            missed = offsets[~among(offsets, ints(taken.get(log, ())))]
            lineage.gap_at(GapKind.UNJOURNALED, log, missed, predicate)
        for name in sorted(
            code.keys() - {pe.name for pe in scope.run.topology.pes} if scope.run.topology else ()
        ):
            message = f"{name} is new, so it has no real steps to follow, and was not run."
            lineage.gap(GapKind.NOT_REPLAYED, message, pe=name)
        for pe in (self._pes[name] for name in sorted({step.pe for step in steps})):
            for variable in (*pe.variables, *pe.opaque):
                message = f"{pe.name} keeps {variable.name} outside tables. It began as at import."
                lineage.gap(GapKind.NO_SNAPSHOT, message, pe=pe.name, variable=variable.name)
        for run, hole in scope.holes():
            notes.hole_gap(lineage, run, hole, "Those steps were not run.")
        unfed = (pe for pe in self._pes.values() if pe.kind != "agent")
        if any(pe.outputs or not pe.is_fully_listed for pe in unfed):
            lineage.warn("Timers fire and windows close only up to the last selected record.")
        if any(store == "memory" for _, store in timetable.wiring.stores):
            message = "No value in a table was changed in place and then left unassigned."
            lineage.assume("changelog", message, app=self._app)

    def _play(self, timetable: Timetable, schedule: Sequence[Scheduled], variant: int) -> list[Ran]:
        context = self._context
        with closing(context.sandbox.open(self._app)) as process:
            player = Player(process, timetable.wiring, context.partitioner, variant=variant)
            player.play(schedule)
        context.steps_run += len(player.ran)
        return player.ran

    def _find_ignored(
        self, timetable: Timetable, schedule: list[Scheduled], ran: list[Ran]
    ) -> bool:
        """Variants are run only as far as each topic's first changed record."""
        firsts: dict[str, Sent] = {}
        for change in self._changes:
            if change.before and change.after:
                firsts.setdefault(change.after.topic, change.after)
        wanted = {sent[3:5] for sent in firsts.values()}
        found = [
            at for at, each in enumerate(ran) if any(s[3:5] in wanted for s in each.outcome.sends)
        ]
        if not found:
            return False
        done = {id(each.scheduled) for each in ran[: found[: len(wanted)][-1] + 1]}
        end = max(at for at, scheduled in enumerate(schedule) if id(scheduled) in done)
        for variant in range(1, FEW_VARIANTS):
            for first, other in zip(
                ran, self._play(timetable, schedule[: end + 1], variant), strict=False
            ):
                if first.scheduled is other.scheduled and len(first.outcome.sends) == len(
                    other.outcome.sends
                ):
                    for pair in zip(first.outcome.sends, other.outcome.sends, strict=True):
                        if varying := self._context.fields.varying(pair[0], pair[1:]):
                            self._ignored.setdefault(pair[0].topic, set()).update(varying)
        return bool(self._ignored)

    def _compare(
        self,
        steps: list[tuple[StepName, Logged, Scheduled]],
        schedule: list[Scheduled],
        ran: list[Ran],
    ) -> None:
        context, self._changes = self._context, []
        outcomes = {id(each.scheduled): each.outcome for each in ran if each.scheduled}
        by_run = defaultdict(list)
        for (name, step, _), scheduled in zip(steps, schedule, strict=True):
            by_run[name[0]].append((step, scheduled, outcomes.get(id(scheduled), Outcome())))
        writes = ChangedWrites(self._lineage)
        for number, own in by_run.items():
            run = self._index.runs[number]
            places = context.addresses(run, (send.seq for step, _, _ in own for send in step.sends))
            comparison = Comparison(context, [step for step, _, _ in own], places, self._ignored)
            for step, scheduled, outcome in own:
                if self._is_sound(step.pe, outcome):
                    writes.compare_recorded(run, step, scheduled.step.recording, outcome.calls)
                    is_doubtful = note_guesses(self._lineage, step, [outcome])
                    for seq, place, before, after in comparison.with_kafka(
                        self._lineage, step, outcome
                    ):
                        self._changes.append(
                            Change(number, step.pe, seq, place, before, after, None, is_doubtful)
                        )
        for new in (each for each in ran if each.scheduled is None):
            if self._is_sound(new.step.pe, new.outcome):
                self._changes += _appeared(new.step.pe, new.outcome)
        writes.check_later_reads()

    def _is_sound(self, pe: str, outcome: Outcome) -> bool:
        if lack := outcome.lack:
            self._lineage.gap(lack.kind, f"Changes may be missing. {lack.message}", about=pe)
        elif outcome.problem:
            self._lineage.warn(f"With this code, {outcome.problem.message}")
        return not lack


def _appeared(pe: str, outcome: Outcome) -> Iterator[Change]:
    for sent in outcome.sends:
        if not is_channel(sent.topic):
            yield Change(0, pe, 0, None, None, sent, None)


def _topic_of(change: Change) -> str:
    sent = change.after or change.before
    return sent.topic if sent else ""
