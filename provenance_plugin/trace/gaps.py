"""Puts what the journal lacks into words."""

from provenance_plugin.formats import ops
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.times import iso_time
from provenance_plugin.index.catalog import Hole, Run
from provenance_plugin.index.rows import Ints, distinct
from provenance_plugin.trace.lineage import Lineage

_STRAY = {
    ops.ENDED: "A task of {pe} used a table or sent a record after its event had been handled, "
    "so its inputs are not known. Await the task within the loop.",
    ops.OUTSIDE: "{app} used a table or sent a record outside any agent, timer, task or page, "
    "so its inputs are not known.",
    ops.UNSEEN: "{pe} handled a value that capture could not follow, such as one that was put "
    "on a channel without an event, or sent from another thread.",
}


def worker_of(run: Run) -> str:
    where = f" on {run.topology.worker}" if run.topology else ""
    return f"{run.app}{where} (run {run_name(run.id)})"


def hole_gap(lineage: Lineage, run: Run, hole: Hole) -> None:
    worker = worker_of(run)
    count = f"{hole.end - hole.first:,} operations"
    message = {
        "shed": f"Capture in {worker} shed {count} before {iso_time(hole.ended_ms)}, "
        "because it could not write to the journal.",
        "unreadable": f"{count} of {worker} are missing from the journal, or are in records "
        "that are corrupt or of a later format.",
        "expired": f"The earlier journal of {worker} has expired.",
        "lost_tail": f"{worker} stopped without closing its journal, "
        f"so what it did after {iso_time(run.latest_ms)} is not known.",
    }[hole.kind]
    lineage.gap(hole.kind, message, app=run.app, run=run_name(run.id))


def missing_parts(run: Run) -> list[Hole]:
    return [Hole("expired", 0, run.floor), *run.holes] if run.floor else run.holes


def check_spans(lineage: Lineage, run: Run, firsts: Ints, ends: Ints) -> bool:
    """Adds a gap for each hole that meets a half-open span, and says whether any did."""
    crossed = [
        hole
        for hole in missing_parts(run)
        if hole.first < hole.end and ((firsts < hole.end) & (ends > hole.first)).any()
    ]
    for hole in crossed:
        hole_gap(lineage, run, hole)
    return bool(crossed)


def absent_operation(lineage: Lineage, number: int, seq: int) -> None:
    """Explains why an operation that a stamp names is not in the index."""
    run = lineage.view.runs.get(number)
    if run is None:
        expired = any(lineage.view.progress.starts.values())
        cause = "It has expired, or was never written." if expired else "It was never written."
        if run_name(number) in lineage.view.progress.unreadable:
            kind, cause = "unreadable", "Its records are corrupt or of a later format."
        else:
            kind = "expired" if expired else "lost_tail"
        message = f"The journal holds nothing of run {run_name(number)}. {cause}"
        lineage.gap(kind, message, run=run_name(number))
        return
    hole = next((hole for hole in missing_parts(run) if hole.first <= seq < hole.end), None)
    hole_gap(lineage, run, hole or Hole("lost_tail", run.next_seq, run.next_seq))


def check_ports(lineage: Lineage, run: Run, ports: Ints) -> None:
    """Adds a gap for each stray input among these, and for each PE's opaque state."""
    for number in distinct(ports[ports >= 0]).tolist():
        port = lineage.view.catalog.ports[number]
        if port.role in ops.STRAY:
            stray_gap(lineage, number)
        elif port.role:
            continue  # it passes events on, and runs none of the PE's code
        elif run.topology is None:
            lineage.gap(
                "expired" if run.floor else "unreadable",
                f"The topology of {worker_of(run)} is not in the journal, so what its agents "
                "keep outside tables is not known.",
                app=run.app,
                run=run_name(run.id),
            )
        elif pe := run.topology.pe(port.pe):
            for thing in pe.opaque:
                lineage.gap(
                    "opaque_state",
                    f"{pe.name} uses {thing.name} ({thing.file}:{thing.line}), which capture "
                    f"cannot see into: {thing.reason}",
                    app=run.app,
                    pe=pe.name,
                    variable=thing.name,
                    file=thing.file,
                    line=thing.line,
                )


def stray_gap(lineage: Lineage, number: int) -> None:
    port = lineage.view.catalog.ports[number]
    message = _STRAY[port.role].format(pe=port.pe or port.app, app=port.app)
    lineage.gap("untraced", message, app=port.app, pe=port.pe)


def unknown_state(lineage: Lineage, shard: int) -> None:
    app, table, _ = lineage.view.catalog.shards[shard]
    lineage.gap(
        "unknown_state",
        f"Table {table} of {app} held a value that no journaled write explains. "
        "It was probably written while capture was off.",
        app=app,
        table=table,
    )
