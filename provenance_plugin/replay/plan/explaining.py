"""For `whynot`: runs a step that sent nothing again, to find the condition that decided."""

from collections.abc import Collection
from contextlib import closing, suppress
from typing import Any

from provenance_plugin.formats import ops
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.incident.changelogs import is_logged
from provenance_plugin.index.rows import has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.causes import Causes
from provenance_plugin.replay.plan.context import ReplayContext, SendOrigin
from provenance_plugin.replay.plan.real_state import with_real_state
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.plan.schedule import Player
from provenance_plugin.replay.plan.segment import MAX_STEPS, ReplaySegment, start_of, too_long
from provenance_plugin.replay.plan.timetable import Timetable
from provenance_plugin.replay.protocol import InputRecord, Outcome, Problem, ReplayError
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import causes_of_step

_SNAPSHOTS = "FAUST_PROVENANCE_SNAPSHOTS=on in the workers avoids this."


def explanation(
    replayed: ReplayedRecords, trace: TraceContext, run: Run, step: int, topics: Collection[str]
) -> dict[str, Any]:
    """The fields that replay adds to a stop. Raises ReplayError if they could be wrong."""
    context = replayed.context
    context.sandbox.code(run.app)
    members = context.index.steps(run, ints([step]))
    origin = SendOrigin(run.id, step, step, int(members.begins.port[0]), 0)
    part, pe = context.part(run, origin.port), context.index.catalog.ports[origin.port].pe
    if changed := context.changed_code(run, (each.name for each in part.unit.pes)):
        raise ReplayError(changed)
    start = start_of(context, run, part, step, thorough=False)
    if start == -1:
        outcomes = _from_changelogs(replayed, trace, origin, tuple(topics))
    else:
        outcomes = _from_snapshot(
            replayed, ReplaySegment(context, run, part, start), step, (*topics,)
        )
    last = outcomes[-1]
    if problem := last.problem or next(filter(None, (each.lack for each in outcomes)), None):
        raise ReplayError(problem)
    if len(last.sends) != len(members.sends):
        raise ReplayError(
            last.nondeterminism or Problem(GapKind.MISMATCH, f"{pe} did otherwise in replay.")
        )
    is_shown = trace.shows_calls(run, pe)
    conditions = [
        each._asdict() | ({} if is_shown else {"values": None, "withheld": True})
        for each in last.conditions
    ]
    return conditions[0] | {"others": conditions[1:]} if conditions else {}


def _from_changelogs(
    replayed: ReplayedRecords, trace: TraceContext, origin: SendOrigin, topics: tuple[str, ...]
) -> list[Outcome]:
    """The changelogs have all of its state, unless some was in a variable or changed in place."""
    context, index = replayed.context, replayed.context.index
    run, lineage = index.runs[origin.run], Lineage(trace)
    members = index.steps(run, ints([origin.step]))
    reads = members.cells[has(members.cells.code, ops.SEES)].tuples("shard", "cell")
    lasts = (index.last_write(run, shard, ints([cell]), 0, origin.step) for shard, cell in reads)
    if (
        all(is_logged(last).all() for last in lasts)
        and not context.part(run, origin.port).unit.outside_tables
    ):
        lineage.add(lineage.consumed, run, members.inputs.only("step", "port", "offset", "code"))
        with suppress(ReplayError):
            return _play(context, lineage, origin, topics)
    return _play(context, causes_of_step(trace, run, origin.step), origin, topics)


def _play(
    context: ReplayContext, lineage: Lineage, origin: SendOrigin, topics: tuple[str, ...]
) -> list[Outcome]:
    if len(causes := Causes(context, lineage, origin)) > MAX_STEPS:
        raise too_long()
    timetable = Timetable(context, causes, causes.latest(len(causes)) | causes.trigger())
    schedule = with_real_state(lineage, causes, timetable)
    lacks = [gap for gap in lineage.gaps() if gap.kind not in (GapKind.DEPTH, GapKind.OPAQUE_STATE)]
    if timetable.lacking or [name for name, _, _ in timetable.steps()[-1:]] != [causes.last]:
        lacks.append(Gap(GapKind.EXPIRED, "Records that it depends on are gone."))
    for gap in lacks:
        raise ReplayError(Problem(gap.kind, f"{gap.message} {_SNAPSHOTS}"))
    schedule[-1] = schedule[-1]._replace(step=schedule[-1].step._replace(explain=topics))
    with closing(context.sandbox.open(causes.run.app)) as process:
        player = Player(process, timetable.wiring, context.partitioner)
        player.play(schedule)
    if not (ends := [at for at, ran in enumerate(player.ran) if ran.scheduled is schedule[-1]]):
        raise ReplayError(Problem(GapKind.MISMATCH, "In replay its record never came."))
    return [ran.outcome for ran in player.ran[: ends[0] + 1]]


def _from_snapshot(
    replayed: ReplayedRecords, segment: ReplaySegment, step: int, topics: tuple[str, ...]
) -> list[Outcome]:
    context, run = replayed.context, segment.run
    segment.require([step])
    for hole in run.missing:
        if segment.start is not None and hole.first < step and hole.end > segment.start:
            raise ReplayError(Problem(hole.kind, "The journal lacks steps that came before it."))
    steps, orders = segment.slicer.chosen(), []
    given = replayed.inputs(place for each in steps for place in each.inputs)
    for each in steps:
        inputs = [given[place] for place in each.inputs]
        if lack := next((one for one in inputs if isinstance(one, Problem)), None):
            raise ReplayError(lack)
        records = [one for one in inputs if isinstance(one, InputRecord)]
        orders.append(each.order(records, context.recordings.of(run, each)))
    orders[-1] = orders[-1]._replace(explain=topics)
    with closing(context.sandbox.open(run.app)) as process:
        process.restore(segment.part.restore(run, segment.chain))
        return process.run(orders)
