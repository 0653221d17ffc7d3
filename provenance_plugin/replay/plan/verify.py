"""Answers `verify`: makes one record again from its inputs, and compares the two."""

from typing import Any

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import stamp
from provenance_plugin.formats.address import Address, is_channel
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.gaps import Gap
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import Presenter
from provenance_plugin.replay import marks
from provenance_plugin.replay.plan import headers
from provenance_plugin.replay.plan.context import ReplayContext, SendOrigin
from provenance_plugin.replay.plan.plan import Plan, Result
from provenance_plugin.replay.plan.replayed_records import displayed
from provenance_plugin.replay.plan.segment import VAGUE
from provenance_plugin.replay.protocol import InputRecord, Problem, Sent
from provenance_plugin.trace.context import NotYetError

# With one of these, replay ran as it should, and it is the record that differs.
_VERDICTS = ("changed_code", "clock", "randomness", "mismatch")


def verify(
    context: ReplayContext, query_id: str, address: Address, log: int, present: Presenter
) -> Answer:
    recorded = context.kept(log, [address.offset]).get(address.offset)
    origin = _origin(context, address, log, recorded)
    run, place = context.index.runs[origin.run], (log, address.offset)
    result = Plan(context, watch=True).remake(place, origin)
    if _may_lack_steps(result):
        thorough = Plan(context, watch=True, thorough=True).remake(place, origin)
        result = thorough if thorough.segment else result
    problem, segment = result.problem, result.segment
    if problem and problem.kind == "not_replayed":
        raise ProvenanceError(problem.message)
    if result.unanswered and problem is None:  # the bytes may be the same by luck
        is_explained = result.unanswered.differs and segment and segment.nondeterminism
        problem = None if is_explained else result.unanswered.problem
    ran = segment is not None and (problem is None or problem.kind in _VERDICTS)
    is_comparable = ran or (result.sent and not result.unanswered)
    difference = _difference(address, recorded, result, present) if is_comparable else None
    if difference and problem is None:
        problem = Problem("mismatch", "Replay did not make the same record again.")
    pe = context.index.catalog.ports[origin.port].pe if origin.port >= 0 else ""
    known = {pe} & context.units(run).keys()
    changed = context.changed_code(run, segment.ran if segment else known)
    objection = (changed or segment.nondeterminism or problem) if segment and ran else problem
    gaps = [Gap(*problem)] if problem and not ran else []
    against = "" if recorded else " It is not kept, so its journaled checksum stood for it."
    if recorded and result.sent:
        names = ", ".join(sorted(headers.instrumented(recorded.headers, result.sent.headers)))
        against = names and f" Headers that instrumentation adds were not compared: {names}."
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
        message=objection.message if objection else f"{pe} made it again, byte for byte.{against}",
        difference=difference,
        steps=context.steps_run,
    )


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
