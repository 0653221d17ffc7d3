"""Answers `topology`: each app as its latest run describes it, and the state of its workers."""

from collections import defaultdict
from typing import Any

from provenance_plugin.formats.answer import Answer, new_answer
from provenance_plugin.formats.journal import run_name
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.view import View
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tenure import is_live

_SHOWN_RUNS = 100


def overview(query_id: str, view: View, now_ms: int) -> Answer:
    lineage = Lineage(view, now_ms)
    by_app: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(view.runs.values(), key=lambda run: run.started_ms):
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
                "runs": [_run(lineage, run) for run in runs[-_SHOWN_RUNS:]],
            }
        )
    progress = view.progress
    journal = {
        "steps": progress.steps,
        "skipped": progress.skipped,
        "duplicates": progress.duplicates,
    }
    return new_answer(query_id, "complete", exact=True, apps=apps, journal=journal)


def _listed(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()
    }


def _run(lineage: Lineage, run: Run) -> dict[str, Any]:
    return {
        "run": run_name(run.id),
        "worker": run.topology.worker if run.topology else "",
        "state": "closed" if run.closed else "live" if is_live(lineage, run) else "lost",
        "started": run.started_ms,
        "latest": run.latest_ms,
        "shed": run.shed,
    }
