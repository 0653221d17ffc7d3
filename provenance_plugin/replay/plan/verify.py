"""Answers `verify`: makes one record again from its inputs, and compares the two."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import stamp
from provenance_plugin.formats.address import Address, is_channel
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.gaps import Gap
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import Presenter
from provenance_plugin.index.rows import ints
from provenance_plugin.replay import marks
from provenance_plugin.replay.plan import headers
from provenance_plugin.replay.plan.causes import Causes
from provenance_plugin.replay.plan.context import ReplayContext, SendOrigin
from provenance_plugin.replay.plan.plan import Plan, Result
from provenance_plugin.replay.plan.replayed_records import displayed
from provenance_plugin.replay.plan.segment import MAX_STEPS, VAGUE, start_of
from provenance_plugin.replay.plan.steps import Place
from provenance_plugin.replay.plan.timetable import Timetable
from provenance_plugin.replay.plan.trials import Trials
from provenance_plugin.replay.protocol import VARIANTS, InputRecord, Problem, ReplayError, Sent
from provenance_plugin.trace.context import NotYetError, TraceContext
from provenance_plugin.trace.tracer import observed_causes

# With one of these, replay ran as it should, and it is the record that differs.
_VERDICTS = ("changed_code", "clock", "randomness", "mismatch")


class _Remade(NamedTuple):
    """What came of making the record again."""

    result: Result
    pes: set[str] | None  # that ran. None if nothing did
    nondeterminism: Problem | None
    ignored: frozenset[str] = frozenset()


def verify(
    context: ReplayContext, trace: TraceContext, query_id: str, address: Address, log: int
) -> Answer:
    recorded = context.kept(log, [address.offset]).get(address.offset)
    origin = _origin(context, address, log, recorded)
    run, place = context.index.runs[origin.run], (log, address.offset)
    remade = recorded and _from_causes(context, trace, place, origin, recorded)
    result, pes, nondeterminism, ignored = remade or _from_snapshot(context, place, origin)
    problem = result.problem
    if problem and problem.kind == "not_replayed":
        raise ProvenanceError(problem.message)
    if result.unanswered and problem is None:  # the bytes may be the same by luck
        is_explained = result.unanswered.differs and nondeterminism
        problem = None if is_explained else result.unanswered.problem
    ran = pes is not None and (problem is None or problem.kind in _VERDICTS)
    is_comparable = ran or (result.sent and not result.unanswered)
    difference = _difference(address, recorded, result, trace.present) if is_comparable else None
    is_reproduced = ran and difference is None
    if ran and recorded and result.sent and result.sent.topic == address.topic and ignored:
        rest = context.fields.differing(recorded, result.sent) - ignored
        is_reproduced = not (rest or context.fields.is_all_of(recorded, ignored))
        if difference and rest and difference["field"] and difference["field"] not in rest:
            difference |= {"byte": None, "field": min(rest)}
    if difference and problem is None:
        problem = Problem("mismatch", "Replay did not make the same record again.")
    pe = context.index.catalog.ports[origin.port].pe if origin.port >= 0 else ""
    known = {pe} & context.units(run).keys()
    changed = context.changed_code(run, pes or known)
    objection = (changed or nondeterminism or problem) if ran else problem
    gaps = [Gap(*problem)] if problem and not ran else []
    against = "" if recorded else " It is not kept, so its journaled checksum stood for it."
    if recorded and result.sent:
        names = ", ".join(sorted(headers.instrumented(recorded.headers, result.sent.headers)))
        against = names and f" Headers that instrumentation adds were not compared: {names}."
    message = objection.message if objection else f"{pe} made it again, byte for byte.{against}"
    left_out = ignored_names({address.topic: ignored}, trace)
    if is_reproduced and left_out:
        message += f" Apart from {', '.join(left_out)}, it made the same record again."
    return judged_answer(
        query_id,
        gaps,
        record=str(address),
        app=run.app,
        pe=pe,
        verified=ran and objection is None,
        identical=difference is None if ran else None,
        code_changed=changed is not None,
        reason=objection and objection.kind,
        message=message,
        reproduced=is_reproduced,
        ignored=left_out,
        difference=difference,
        steps=context.steps_run,
    )


def ignored_names(by_topic: Mapping[str, Collection[str]], trace: TraceContext) -> list[str]:
    """A field's name can be data, as a dict's keys are."""
    names = (
        n if trace.shows(topic) else "(withheld)" for topic, own in by_topic.items() for n in own
    )
    return sorted(set(names))


def _from_causes(
    context: ReplayContext,
    trace: TraceContext,
    place: Place,
    origin: SendOrigin,
    recorded: InputRecord,
) -> _Remade | None:
    """With no snapshot, every step that led to it runs, in whichever worker and run it was."""
    run = context.index.runs[origin.run]
    with suppress(ReplayError):
        context.sandbox.code(run.app)
        if (
            start_of(context, run, context.part(run, origin.port), origin.step, thorough=False)
            != -1
        ):
            return None
        causes = Causes(context, observed_causes(trace, {place[0]: ints(place[1:])}, 1), origin)
        if len(causes) > MAX_STEPS:
            return None
        starts, trials = (
            causes.latest(len(causes)) | causes.trigger(),
            Trials(context, causes, recorded),
        )
        timetable = Timetable(context, causes, starts)
        trial = trials.first(timetable.wiring, timetable.schedule(starts))
        if trial.made and not any(ran.outcome.unanswered for ran in trial.ran):
            pes = {ran.step.pe for ran in trial.ran}
            return _Remade(
                Result(trial.made, None), pes, trial.nondeterminism, frozenset(trials.ignored)
            )
    return None


def _from_snapshot(context: ReplayContext, place: Place, origin: SendOrigin) -> _Remade:
    result, thorough = Plan(context, watch=True).remake(place, origin), False
    if _may_lack_steps(result):
        again = Plan(context, watch=True, thorough=True).remake(place, origin)
        result, thorough = (again, True) if again.segment else (result, False)
    if (segment := result.segment) is None:
        return _Remade(result, None, None)
    ignored: set[str] = set()
    if segment.nondeterminism and result.sent:
        plans = (Plan(context, thorough=thorough, variant=n) for n in range(1, VARIANTS))
        others = (plan.remake(place, origin).sent for plan in plans)
        ignored = context.fields.varying(result.sent, filter(None, others))
    return _Remade(result, segment.ran, segment.nondeterminism, frozenset(ignored))


def _may_lack_steps(result: Result) -> bool:
    """A step that was skipped can show as another record, another request or an exception."""
    lack, segment = result.unanswered, result.segment
    if lack and not lack.differs:
        return False
    if segment and segment.start == -1 and segment.slicer.has_skipped and (result.problem or lack):
        return True
    return result.problem is not None and result.problem.kind in VAGUE


def _origin(
    context: ReplayContext, address: Address, log: int, recorded: InputRecord | None
) -> SendOrigin:
    origin = context.origins(log, [address.offset]).get(address.offset)
    if origin is None and recorded and not stamp.find_stamp(recorded.headers, address.topic):
        raise ProvenanceError(
            f"No captured agent sent {address}, so there is nothing to make it from. "
            "`faust-provenance impact` lists the records that came of it."
        )
    if origin is None:
        raise NotYetError(f"The journal has no step that sent {address}. It expired, or was lost.")
    if recorded:
        return origin._replace(checksum=marks.checksum(recorded.key, recorded.value))
    if not origin.checksum:
        raise ProvenanceError(
            f"{address} is not kept, and only a group's records have checksums to compare with."
        )
    return origin


def shown(
    present: Presenter, topic: str, content: InputRecord | Sent | None
) -> dict[str, Any] | None:
    if content is None:
        return None
    record = Record(topic, 0, 0, 0, content.key, content.value, content.headers)
    return present(displayed(record) if is_channel(topic) else record)


def _difference(
    address: Address, recorded: InputRecord | None, result: Result, present: Presenter
) -> dict[str, Any] | None:
    sent, byte, field = result.sent, None, None
    elsewhere = sent is not None and not is_channel(address.topic) and sent.topic != address.topic
    before = shown(present, address.topic, recorded)
    after = shown(present, sent.topic if sent and elsewhere else address.topic, sent)
    if sent is None or elsewhere:
        part = "topic" if sent else "missing"
    elif recorded is None:
        part = "checksum" if result.problem else ""
    else:
        old_headers, new_headers = headers.compared(recorded.headers, sent.headers)
        pairs = {
            "key": (recorded.key, sent.key),
            "value": (recorded.value, sent.value),
            "headers": (old_headers, new_headers),
        }
        part = next((name for name, (old, new) in pairs.items() if old != new), "")
        if before and after and part in before:  # or it is withheld, and its place tells too much
            byte = _first_unequal(getattr(recorded, part) or b"", getattr(sent, part) or b"")
            field = _field(before[part], after[part]).removeprefix(".") or None
        elif part == "headers":
            field = min((name for name, _ in set(old_headers) ^ set(new_headers)), default=None)
    if not part:
        return None
    return {"part": part, "byte": byte, "field": field, "recorded": before, "replayed": after}


def _first_unequal(old: Any, new: Any) -> int:
    unequal = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(unequal, min(len(old), len(new)))


def _field(old: Any, new: Any) -> str:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            if name not in old or name not in new or old[name] != new[name]:
                return f".{name}{_field(old.get(name), new.get(name))}"
    elif isinstance(old, list) and isinstance(new, list) and old != new:
        at = _first_unequal(old, new)
        return f"[{at}]" + (_field(old[at], new[at]) if at < min(len(old), len(new)) else "")
    return ""
