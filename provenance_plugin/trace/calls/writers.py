"""Gaps for the writes that reads may have seen, and that the journal lacks."""

import numpy as np

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import NEVER, Rows
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.calls import callers
from provenance_plugin.trace.calls.callers import Callers, Chance, Use
from provenance_plugin.trace.lineage import Lineage


def check_writers(lineage: Lineage, known: Callers, use: Use, reads: Rows) -> None:
    """`reads` has `since_ms`, before which no write can have reached it."""
    chances: dict[str, Chance] = {}  # by app
    for run, chance in known.runs(use):
        lineage.pace()
        chances[run.app] = max(chance, chances.get(run.app, chance))
        _check_run(lineage, run, chance, use, reads)
    for app in (app for app, chance in chances.items() if chance is Chance.LIKELY):
        _check_unknown_workers(lineage, app, use, reads)
    horizon_ms = lineage.index.horizon_ms
    if horizon_ms is not None and reads.since_ms.min() <= horizon_ms:
        for app, chance in (chances | dict.fromkeys(known.apps(use), Chance.LIKELY)).items():
            if chance is Chance.LIKELY:
                message = f"The earlier journal of {app}, which calls {use.system}, has expired."
                lineage.gap(GapKind.EXPIRED, message, app=app, system=use.system)
            else:
                callers.trust_usage(lineage, app, use.system)


def _check_run(lineage: Lineage, run: Run, chance: Chance, use: Use, reads: Rows) -> None:
    for hole, until_ms in callers.blind_spots(lineage, run):
        began = np.where(
            reads.run == run.id, hole.first < reads.end, hole.after_ms <= reads.until_ms
        )
        if not began.any():
            continue
        if reads.since_ms[began].min() > until_ms:
            if hole.is_tail and not run.closed:  # it was replaced, and may have gone on as a zombie
                callers.trust_ownership(lineage, run.app, use.system)
        elif chance is Chance.LIKELY:
            callers.add_gap(lineage, run, hole, use)
        else:
            callers.trust_usage(lineage, run.app, use.system)
            lineage.behind |= hole.is_tail and lineage.index.is_live(run, lineage.now_ms)


def _check_unknown_workers(lineage: Lineage, app: str, use: Use, reads: Rows) -> None:
    """What was written before an app had capture is a source, like any other program's write."""
    ownership = lineage.index.ownership(app)
    first_ms, last_ms = int(reads.since_ms.min()), int(reads.until_ms.max())
    for partition in ownership.partitions:
        lineage.pace()
        for interval in ownership.unowned(partition, lineage.now_ms):
            if interval.until_ms < first_ms or interval.not_before_ms > last_ms:
                continue
            if interval.after != (0, 0) and (
                interval.is_witnessed or interval.low < interval.committed < NEVER
            ):
                callers.unknown_worker_gap(lineage, app, use.system)
            else:
                callers.trust_ownership(lineage, app, use.system)
