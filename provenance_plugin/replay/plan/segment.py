"""The steps of one unit, in one run, that replay from one snapshot."""

from dataclasses import dataclass, field

import numpy as np

from provenance_plugin.formats.journal import run_name
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.context import ReplayContext
from provenance_plugin.replay.plan.steps import Logged, Part, Slicer, logged_steps
from provenance_plugin.replay.protocol import Outcome, Problem, ReplayError, Unanswered
from provenance_plugin.replay.snapshot import Manifest

MAX_STEPS = 200_000  # replayed for one query
_MAX_OPERATIONS = 4_000_000  # of the journal, read for one segment
_STEP_REACH = 10_000  # operations before a snapshot, searched for a step that it cut in two

# After one of these, a more thorough attempt may still succeed, or find the cause.
VAGUE = ("mismatch", "overlap", "no_snapshot")


def too_long() -> ReplayError:
    message = (
        f"It would take more than the limit of {MAX_STEPS:,} steps. Set "
        "FAUST_PROVENANCE_SNAPSHOTS=on in the workers, or lower the group's snapshot_every. "
        "State outside tables needs a group with save and restore."
    )
    return ReplayError(Problem("limit", message))


def start_of(
    context: ReplayContext, run: Run, part: Part, step: int, *, thorough: bool
) -> int | None:
    """Where to restore from, to replay a step: -1 for no snapshot, or None for no state."""
    snapshots, name = context.snapshots, part.unit.name
    if part.is_relay:
        return None
    latest = snapshots.latest(run.id, name, step) if snapshots else None
    if snapshots is None or latest is None:
        return -1 if part.unit.has_state else None
    if (
        thorough
        and part.unit.outside_tables
        and snapshots.chain(run.id, name, latest)[-1].saved is None
    ):
        return snapshots.first(run.id, name, 0)  # variables are as the app made them only then
    return latest


@dataclass(eq=False)
class ReplaySegment:
    context: ReplayContext
    run: Run
    part: Part
    start: int | None
    thorough: bool = False
    trouble: Problem | None = None  # the first thing that may have led its state astray
    nondeterminism: Problem | None = None
    unanswered: Unanswered | None = None  # the first call that stopped a step
    ran: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        context, run, unit = self.context, self.run, self.part.unit
        self.chain: list[Manifest] = []
        if self.start is not None and self.start >= 0 and context.snapshots:
            self.chain = context.snapshots.chain(run.id, unit.name, self.start)
        # No operation shows a window's clock move, nor what goes on in an opaque object. With no
        # snapshot to keep it short, it is worth trying first whether the clock matters.
        tables = run.topology.tables if run.topology and self.chain else ()
        unseen = (
            any(pe.opaque for pe in unit.pes)
            or any(table.window for table in tables if table.name in unit.tables)
            or any(manifest.saved is not None for manifest in self.chain)
        )
        self.slicer = Slicer(takes_all=self.start is not None and (self.thorough or unseen))
        self._ports = self.part.ports(context.index, run.app)
        self._loaded = (self.start or 0) - 1

    def require(self, steps: list[int]) -> list[Logged]:
        """Adds these steps and those that they depend on, and returns the new ones."""
        index, last = self.context.index, max(steps)
        if self.start is None:
            unknown = np.array(sorted(set(steps) - self.slicer.steps.keys()), np.int64)
            rows = index.steps(self.run, unknown)
            for step in logged_steps(index, self.run, rows, self._ports):
                step.cells.clear()
                self.slicer.add([step])
        elif last > self._loaded:
            if last - self.start > _MAX_OPERATIONS:
                raise too_long()
            self.slicer.add(self.between(self._loaded + 1, last))
            self._loaded = last
        known = (step for step in steps if step in self.slicer.steps)
        return [new for step in known for new in self.slicer.choose(step)]

    def between(self, first: int, last: int) -> list[Logged]:
        index = self.context.index
        rows = index.steps_between(self.run, first, last)
        return logged_steps(index, self.run, rows, self._ports)

    def diagnosis(self, step: Logged, outcome: Outcome) -> Problem:
        """Why a step did not send what the journal says that it did."""
        context, run, unit = self.context, self.run, self.part.unit
        changed = context.changed_code(run, self.ran)
        lacks = (each for each in (self.unanswered, outcome.unanswered) if each and each.is_needed)
        # A request that differs may do so because of the clock, which is then the true reason.
        lack = next((each.problem for each in lacks if not each.differs), None)
        if found := changed or lack or self.nondeterminism or outcome.problem or self.trouble:
            return found
        if self.start is not None:
            for hole in run.missing:
                if hole.first < step.id and hole.end > self.start:
                    message = f"The journal lacks steps of run {run_name(run.id)} that came before."
                    return Problem(hole.kind, message)
            if problem := self._lack_of_snapshot(step):
                return problem
            if self.slicer.overlaps or self._began_amid_a_step():
                message = (
                    f"Steps of {', '.join(pe.name for pe in unit.pes)} ran at the same time on "
                    "shared state, and replay runs them one after another."
                )
                return Problem("overlap", message)
        message = (
            f"{step.pe} did not make the same record again. It may depend on the order of a set, "
            "on a file, on the text of a call's error, or on something else that is not journaled."
        )
        return Problem("mismatch", message)

    def _began_amid_a_step(self) -> bool:
        start = self.start or 0
        earlier = self.between(start - _STEP_REACH, start - 1)
        return any(step.last > start and not step.role for step in earlier)

    def _lack_of_snapshot(self, step: Logged) -> Problem | None:
        run, unit = self.run, self.part.unit
        if self.context.group(run, unit) is None:
            reason = (
                "has no snapshots of its state. Set FAUST_PROVENANCE_SNAPSHOTS=on in its workers"
            )
        elif not self.chain or self.chain[-1].generation < run.order_at(step.id)[1]:
            self.context.behind |= not run.closed
            reason = "has no snapshot from before that step. It has expired, or has not arrived"
        elif self.chain[-1].saved is None and any(
            pe.opaque or (pe.variables and not self.thorough) for pe in unit.pes
        ):
            reason = (
                f"keeps {', '.join(unit.outside_tables)} outside tables. "
                "Give its group save and restore"
            )
        else:
            return None
        return Problem("no_snapshot", f"{step.pe} {reason}.")
