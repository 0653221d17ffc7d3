"""Answers `evidence`: a `why`, with all that its evidence file holds."""

from dataclasses import replace
from functools import partial

from provenance_plugin import memory
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.answer import Answer, to_bytes
from provenance_plugin.formats.gaps import Gap, GapKind
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.values import MAX_VALUE_BYTES, plain_value
from provenance_plugin.incident.evidence_contents import Contents, Entry
from provenance_plugin.index.rows import NEVER
from provenance_plugin.service.disclosure import DECODED_TIMES
from provenance_plugin.service.tracing import Tracing
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.typed.decoder import Decoder
from provenance_plugin.typed.showing import Undecoded, shown_key, shown_value

# No later try would close a gap of these kinds. Any other may be the journal's lateness.
_LASTING_GAPS = {
    *(GapKind.SHED, GapKind.EXPIRED, GapKind.TOPIC_RECREATED, GapKind.TRUNCATED),
    *(GapKind.OPAQUE_STATE, GapKind.UNTRACED, GapKind.COLLISION, GapKind.WITHHELD),
}
_PASSING_LACKS = {GapKind.LATE, GapKind.UNREADABLE}


def evidence(
    tracing: Tracing, decoder: Decoder, query: Query, context: TraceContext
) -> tuple[Answer, bool]:
    context = replace(context, replay=(replay := tracing.new_replay(context)))
    result = tracing.result(replace(query, kind="why"), context)
    answer = result.to_answer(query.id, packed=False, shows_keys=context.shows_keys)
    contents = Contents(context, result, partial(_decoded, decoder))
    held = contents.to_json()
    lacks = {lack["kind"] for lack in held["lacks"]}
    is_behind = result.behind or replay.may_improve(lacks | {gap.kind for gap in result.gaps})
    is_behind = bool(is_behind or GapKind.LATE in lacks)
    known = {None, *map(run_name, context.index.runs)}  # any other run may yet be heard from
    is_open = any(
        g.kind not in _LASTING_GAPS or g.details.get("run") not in known for g in result.gaps
    )
    is_provisional = is_behind or is_open or contents.is_cut or bool(lacks & _PASSING_LACKS)
    return answer | {"made": context.now_ms, "provisional": is_provisional} | held, is_behind


def _decoded(decoder: Decoder, record: Record) -> tuple[Entry, Gap | None]:
    """As answers show a record, but a long value is whole."""
    data = record.value or b""
    memory.use(DECODED_TIMES * len(data))
    shown = {"key": shown_key(decoder, record), "value": shown_value(decoder, record)}
    for part in shown.values():
        if isinstance(part, Undecoded):
            kind = GapKind.UNDECODED if "format" in part else GapKind.UNREADABLE
            return shown, Gap(kind, f"are held as bytes, and not decoded. {part['unreadable']}")
    if len(data) > MAX_VALUE_BYTES:
        try:
            value = decoder.decode(data, record.headers, topic=record.topic)
            shown["value"] = plain_value(to_bytes(value), most=NEVER)
        except (ProvenanceError, RecursionError):
            shown["value"] = plain_value(data, most=NEVER)
    return shown, None
