"""Answers `topology`: each app as its latest run describes it, and the state of its workers."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from provenance_plugin.formats.answer import Answer, judged_answer
from provenance_plugin.formats.calls import ANY_TARGET, OFF
from provenance_plugin.formats.journal import run_name
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import TraceContext

_SHOWN_RUNS = 100
_FLOW = ("name", "kind", "inputs", "outputs", "tables")


def overview(query_id: str, context: TraceContext, *, history: bool = False) -> Answer:
    index, now_ms = context.index, context.now_ms
    by_app: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(index.runs.values(), key=lambda run: run.started_ms):
        by_app[run.app].append(run)
    apps = []
    for app, runs in sorted(by_app.items()):
        described = next((run.topology.to_json() for run in reversed(runs) if run.topology), {})
        apps.append(
            {
                "app": app,
                "pes": [_listed(pe) for pe in described.get("pes", ())],
                "tables": [_listed(table) for table in described.get("tables", ())],
                "declared": described.get("declared", {}),
                "calls": described.get("calls", OFF),
                "runs": [_run(index, run, now_ms) for run in runs[-_SHOWN_RUNS:]],
            }
        )
    progress = index.progress
    journal = {
        "steps": progress.steps,
        "skipped": progress.skipped,
        "duplicates": progress.duplicates,
    }
    answer = judged_answer(query_id, [], apps=apps, journal=journal)
    if history:
        answer["history"] = [
            entry for _, runs in sorted(by_app.items()) for entry in _history(context, runs)
        ]
    return answer


def _history(context: TraceContext, runs: list[Run]) -> Iterator[dict[str, Any]]:
    """Every run with the PEs that it had. Runs that had the same ones share an entry."""
    index, now_ms = context.index, context.now_ms
    by_flow: dict[tuple[Any, ...], list[Run]] = defaultdict(list)
    for run in runs:
        if run.topology:
            by_flow[tuple(map(attrgetter(*_FLOW), run.topology.pes))].append(run)
    for flow, alike in by_flow.items():
        for at in range(0, len(alike), _SHOWN_RUNS):  # so that an entry fits in a part
            yield {
                "app": alike[0].app,
                "pes": [_listed(dict(zip(_FLOW, pe, strict=True))) for pe in flow],
                "runs": [_run(index, run, now_ms) for run in alike[at : at + _SHOWN_RUNS]],
                "stores": _stores(context, runs),
            }


def _stores(context: TraceContext, runs: list[Run]) -> list[dict[str, str]]:
    """The tables and key prefixes that each PE of an app has used, in any of its runs."""
    usages = [usage for usage in context.index.catalog.usages.names if usage.app == runs[0].app]
    names = {usage.pe for usage in usages}
    shown = {pe for pe in names if all(context.shows_calls(run, pe) for run in runs)}
    found = {
        (
            pe,
            system,
            "write" if is_write else "read",
            family if family and pe in shown else ANY_TARGET,
        )
        for _, pe, system, is_write, family in usages
    }
    fields = ("agent", "system", "operation", "name")
    return [dict(zip(fields, store, strict=True)) for store in sorted(found)]


def _listed(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()
    }


def state_of(index: IndexReader, run: Run, now_ms: int) -> str:
    return "closed" if run.closed else "live" if index.is_live(run, now_ms) else "lost"


def _run(index: IndexReader, run: Run, now_ms: int) -> dict[str, Any]:
    return {
        "run": run_name(run.id),
        "worker": run.topology.worker if run.topology else "",
        "state": state_of(index, run, now_ms),
        "started": run.started_ms,
        "latest": run.latest_ms,
        "shed": run.shed,
    }
