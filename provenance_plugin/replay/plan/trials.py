"""Tries whether the app, from empty state, makes a record of some of its causes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.replay.plan.causes import Causes
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.schedule import Player, Ran, RecordName, Scheduled, Wiring
from provenance_plugin.replay.protocol import (
    VARIANTS,
    InputRecord,
    Problem,
    ReplayError,
    Sent,
)


class Trial(NamedTuple):
    ran: Sequence[Ran] = ()
    sends: Sequence[Sent] = ()  # of the last step, to the record's topic
    made: Sent | None = None  # the one of those that equals the record
    problem: Problem | None = None  # the first thing that went wrong
    nondeterminism: Problem | None = None
    inner: Mapping[RecordName, Sent] = {}


class Trials:
    def __init__(self, context: ReplayContext, causes: Causes, record: InputRecord) -> None:
        self.ignored: set[str] = set()
        self._context, self._app, self._record = context, causes.run.app, record

    def first(self, wiring: Wiring, schedule: Sequence[Scheduled]) -> Trial:
        """As `run`, but it finds out afresh which fields to leave out of the comparison."""
        self.ignored = set()
        trial = self.run(wiring, schedule, watch=True)
        if not (trial.nondeterminism and trial.sends):
            return trial
        fields = self._context.fields
        others = [self.run(wiring, schedule, variant=n).sends for n in range(1, VARIANTS)]
        for at, sent in enumerate(trial.sends):
            alike = (sends[at] for sends in others if len(sends) == len(trial.sends))
            varying = fields.varying(sent, alike)
            if fields.differing(self._record, sent) <= varying:
                self.ignored = varying
                return trial._replace(made=sent)
        return trial

    def run(
        self,
        wiring: Wiring,
        schedule: Sequence[Scheduled],
        *,
        watch: bool = False,
        variant: int = 0,
    ) -> Trial:
        """Raises ReplayError once the time is up."""
        context = self._context
        if not schedule:
            return Trial()
        try:
            with closing(context.sandbox.open(self._app)) as process:
                player = Player(process, wiring, context.partitioner, watch=watch, variant=variant)
                player.play(schedule)
        except ReplayError as error:
            if context.sandbox.is_spent:
                raise ReplayError(Problem(GapKind.LIMIT, error.problem.message)) from error
            return Trial(problem=error.problem)
        context.steps_run += len(player.ran)
        return self._judged(player, schedule[-1])

    def equal(self, sends: Iterable[Sent]) -> Sent | None:
        differing = self._context.fields.differing
        return next((s for s in sends if differing(self._record, s) <= self.ignored), None)

    def _judged(self, player: Player, last: Scheduled) -> Trial:
        """What follows a call that had no reply is not what the app would have done."""
        problem, sends = None, list[Sent]()
        for _, outcome, scheduled in player.ran:
            lack = outcome.unanswered if outcome.lack else None
            problem = outcome.lack or problem or outcome.problem
            if scheduled is last:
                sure = outcome.sends[: lack.sends] if lack else outcome.sends
                sends = [sent for sent in sure if sent.topic == self._record.topic]
            if lack or scheduled is last:
                break
        return Trial(
            player.ran, sends, self.equal(sends), problem, player.nondeterminism, player.made
        )
