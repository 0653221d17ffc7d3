"""Answers `failures`: the steps that raised, and the records that could not be decoded."""

from collections.abc import Iterator
from typing import Any

from provenance_plugin.errors import choices, quoted
from provenance_plugin.formats import ops
from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.times import iso_time
from provenance_plugin.incident.steps import address_of, named_step
from provenance_plugin.index.rows import NEVER, Rows, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes
from provenance_plugin.trace.context import LimitError, NotYetError, TraceContext
from provenance_plugin.trace.lineage import Lineage

MAX_FAILURES = 10_000


def failures(query: Query, context: TraceContext) -> tuple[Answer, bool]:
    index, lineage = context.index, Lineage(context)
    if query.app is not None and query.app not in index.runs_by_app:
        known = choices(query.app, index.runs_by_app)
        raise NotYetError(f"No app {quoted(query.app)} has been captured. {known}", "error")
    since = round((query.since or 0) * 1000)
    until = NEVER if query.until is None else round(query.until * 1000)
    runs = [run for run in index.runs.values() if query.app in (None, run.app)]
    found: list[dict[str, Any]] = []
    try:
        for run in sorted(runs, key=lambda run: -run.latest_ms):
            if run.started_ms < until and (since <= run.latest_ms or not run.closed):
                _check_journal(lineage, run, since, until)
                found += _raised(lineage, run, since, until)
                found += _undecodable(lineage, run, since, until)
                found = _latest(lineage, found)
    except LimitError as error:
        lineage.gap(GapKind.LIMIT, f"{error.cause}. Ask about a shorter time.")
    if (horizon_ms := index.horizon_ms) is not None and since <= horizon_ms:
        lineage.gap(GapKind.EXPIRED, "Part of the journal has expired. Give a later since.")
    live = (run.journaled_until_ms for run in runs if index.is_live(run, context.now_ms))
    as_of = min([context.now_ms, *live])
    return judged_answer(query.id, lineage.gaps(), failures=found, as_of=as_of), False


def _latest(lineage: Lineage, found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found.sort(key=lambda failure: failure["time"])
    if len(found) > MAX_FAILURES:
        message = f"Only the latest {MAX_FAILURES:,} are listed. Give an until for earlier ones."
        lineage.gap(GapKind.LIMIT, message, about="count")
    return found[-MAX_FAILURES:]


def _check_journal(lineage: Lineage, run: Run, since: int, until: int) -> None:
    if not run.notes_failures:
        message = (
            f"Until {iso_time(run.latest_ms)}, {notes.worker_of(run)} ran a release that did not "
            "journal which steps raised."
        )
        lineage.gap(GapKind.UNJOURNALED, message, app=run.app)
    for hole in lineage.index.holes(run, lineage.now_ms):
        began_ms = lineage.index.time_ms(run, max(hole.first - 1, 0))
        if began_ms < until and since <= hole.ended_ms + 1000:
            notes.hole_gap(lineage, run, hole, "Those steps may have failed.")


def _within(lineage: Lineage, run: Run, rows: Rows, since: int, until: int) -> Rows:
    lineage.pace()
    if not len(rows):
        return rows.plus(time_ms=0)
    rows = rows.plus(time_ms=lineage.index.batches_of(run, rows.step).time_ms)
    return rows[(rows.time_ms >= since) & (rows.time_ms < until)][-MAX_FAILURES - 1 :]


def _raised(lineage: Lineage, run: Run, since: int, until: int) -> Iterator[dict[str, Any]]:
    index = lineage.index
    rows = _within(lineage, run, index.raised(run).unique("step"), since, until)
    errors = dict(zip(rows.step.tolist(), rows.error.tolist(), strict=True))
    for step, begin in index.steps(run, distinct(rows.step)).begins.groups("step"):
        raised = index.catalog.errors[errors[step]]._asdict()
        yield named_step(lineage.context, run, begin) | {"outcome": "raised"} | raised


def _undecodable(lineage: Lineage, run: Run, since: int, until: int) -> Iterator[dict[str, Any]]:
    """Such a record reaches no agent, so there is an entry for each that reads its topic."""
    index, pes = lineage.index, run.topology.pes if run.topology else ()
    for port in run.highest:
        _, _, role, log = index.catalog.ports[port]
        if role == ops.UNDECODABLE:
            taken = index.taken(run, log, 0, NEVER)
            rows = _within(lineage, run, taken[taken.port == port], since, until)
            readers = [pe.name for pe in pes if index.catalog.logs[log].topic in pe.inputs]
            for offset, time_ms in rows.tuples("offset", "time_ms"):
                record = address_of(lineage.context, log, offset)
                lack = {
                    "outcome": "undecodable",
                    "error": "DecodeError",
                    "file": None,
                    "line": None,
                }
                for pe in readers or [""]:
                    yield {"app": run.app, "agent": pe, "record": record, "time": time_ms} | lack
