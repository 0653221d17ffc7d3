"""What came of a selection, as things to replay."""

from collections.abc import Iterator

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import Offsets, Rows, among, ints
from provenance_plugin.index.runs import Hole, Run
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.scope import Firing, Scope, Start
from provenance_plugin.replay.plan.segment import MAX_STEPS
from provenance_plugin.replay.protocol import Problem, ReplayError

_OPERATIONS_AT_ONCE = 1 << 18


class Consequences(Scope):
    fills_batches = True

    def __init__(self, context: ReplayContext, app: str, selected: Offsets) -> None:
        index = context.index
        takers = Rows.join([index.takers(log, offsets) for log, offsets in selected.items()])
        # By run: the first and the last step that took one of them.
        self._spans = {
            index.runs[run]: (int(rows.step.min()), int(rows.step.max()))
            for run, rows in takers.groups("run")
            if index.runs[run].app == app
        }
        if not self._spans:
            raise ProvenanceError(f"The journal has no step of {app} that took any of these.")
        super().__init__(context, max(self._spans, key=lambda run: run.appended_ms))
        self.inputs = selected

    def starts(self) -> set[Start]:
        """The records, and the timers and windows' closes that came among them."""
        places = {(log, n) for log, offsets in self.inputs.items() for n in offsets.tolist()}
        return {*places, *self._firings()}

    def too_long(self) -> ReplayError:
        message = f"These records led to over the limit of {MAX_STEPS:,} steps. Select fewer."
        return ReplayError(Problem(GapKind.LIMIT, message))

    def holes(self) -> Iterator[tuple[Run, Hole]]:
        for run, (first, last) in self._spans.items():
            yield from (
                (run, hole) for hole in run.holes if first < hole.end and hole.first <= last
            )

    def _firings(self) -> Iterator[Firing]:
        alone = ints(port for port in self.ports() if self._index.catalog.ports[port].log < 0)
        for run, (first, last) in self._spans.items() if len(alone) else ():
            for low in range(first, last, _OPERATIONS_AT_ONCE):
                self._context.pace()
                high = min(low + _OPERATIONS_AT_ONCE - 1, last)
                begins = self._index.steps_between(run, low, high).begins
                steps = begins.step[among(begins.port, alone)].tolist()
                yield from (Firing(run.id, step) for step in steps)
