"""Opens an index of format 1. Its pages stay as they are, and the rest is worked out from them."""

from collections.abc import Mapping
from typing import Any

from provenance_plugin.errors import FormatError
from provenance_plugin.index import headers
from provenance_plugin.index.catalog import Progress
from provenance_plugin.index.coverage import Coverage
from provenance_plugin.index.ownership import Generations
from provenance_plugin.index.rows import NEVER, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.index.series import Series, SeriesName


def runs_from_1(
    stored: list[dict[str, Any]], progress: Progress, series: Mapping[SeriesName, Series]
) -> dict[int, Run]:
    """Format 1 kept a run's raw events, and no append time but those of batches with operations."""
    if progress.unreadable:
        raise FormatError("The index skipped records of the journal that may be readable now.")
    runs, timed = {}, []
    for data in stored:
        events = data.pop("events")
        for hole in data["holes"]:
            del hole["generations"]
        run = runs[data["id"]] = Run.from_json(data, {})
        batches = series.get(("batches", run.id, 0))
        oldest = (
            batches.first_from(progress.starts.get(run.journal_partition, 0)) if batches else None
        )
        if oldest is not None and len(oldest):
            run.clock_lead_ms = int(oldest.time_ms[0] - oldest.appended_ms[0])
            known_ms = progress.horizons.get(run.journal_partition, NEVER)
            progress.horizons[run.journal_partition] = min(known_ms, int(oldest.appended_ms[0]))
        for event in events:
            before = batches.at_or_before(event["seq"] - 1).time_ms if batches else ()
            timed.append((int(max([run.started_ms, *before])), run, event))
    generations: dict[str, Generations] = {}
    for time_ms, run, event in sorted(timed, key=lambda entry: entry[0] - _lead(entry[1])):
        # These times are from before each event, so only one that is long past counts as over.
        run.after_ms, run.appended_ms = run.started_ms - _lead(run), time_ms - _lead(run)
        generations[run.app] = headers.take_event(run, generations.get(run.app, ()), event, time_ms)
    for run in runs.values():
        run.after_ms = run.appended_ms = run.latest_ms - _lead(run)
    return runs


def coverage_from_1(series: Mapping[SeriesName, Series]) -> dict[int, Coverage]:
    found: dict[int, Coverage] = {}
    for (kind, log, _), outputs in series.items():
        for part in outputs.newest_first() if kind == "outputs" else ():
            found[log] = found.get(log, Coverage()).with_sends(distinct(part.between().offset))
    return found


def _lead(run: Run) -> int:
    return 0 if run.clock_lead_ms == -NEVER else run.clock_lead_ms
