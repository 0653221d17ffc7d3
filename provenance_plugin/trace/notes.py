"""Puts gaps, assumptions and widenings into words."""

from collections.abc import Container
from typing import Any

from provenance_plugin.formats import ops
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.journal import run_name
from provenance_plugin.formats.times import iso_time
from provenance_plugin.formats.topology import PE, Site
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Ints, Rows, distinct, has
from provenance_plugin.index.runs import Hole, Run
from provenance_plugin.trace.lineage import Lineage

_STRAY = {
    ops.ENDED: "A task of {pe} used a table, made a call or sent a record after its event had been "
    "handled, so its inputs are not known. Await the task within the loop.",
    ops.OUTSIDE: "{app} used a table, made a call or sent a record outside any agent, timer, task "
    "or page, so its inputs are not known.",
    ops.UNSEEN: "{pe} handled a value that capture could not follow, such as one that was put "
    "on a channel without an event, or sent or written from another thread.",
}
_DECLARE = "`why --minimal` finds the few that suffice, and a rule can say which it uses."
_UNFORESEEN = "read or wrote where the reading of its code did not expect that"
_SIMPLIFY = "Move that code after the step's sends and writes, or write it out in the agent."


def worker_of(run: Run) -> str:
    where = f" on {run.topology.worker}" if run.topology else ""
    return f"{run.app}{where} (run {run_name(run.id)})"


def hole_gap(lineage: Lineage, run: Run, hole: Hole, consequence: str = "") -> None:
    message = f"{hole_text(run, hole)} {consequence}".rstrip()
    lineage.gap(hole.kind, message, hole.first, app=run.app, run=run_name(run.id))


def late_gap(lineage: Lineage, run: Run, consequence: str) -> None:
    message = f"The journal has {worker_of(run)} only until {iso_time(run.latest_ms)}."
    message = f"{message} {consequence} Ask again soon."
    lineage.gap(GapKind.LATE, message, consequence, app=run.app, run=run_name(run.id))
    lineage.behind = True


def widened_by_hole(lineage: Lineage, run: Run, hole: Hole) -> None:
    remedy = "Stop workers with SIGTERM, so that they close their journals."
    lineage.widen(
        "crash",
        f"{hole_text(run, hole)} Those steps may have used these records.",
        remedy if hole.is_tail else "See that workers can write to the journal.",
        app=run.app,
        run=run_name(run.id),
    )


def widened_by_standby(lineage: Lineage, run: Run, table: str) -> None:
    lineage.widen(
        "crash",
        f"{worker_of(run)} may have had values of {table} that a standby copied from the "
        "changelog, at a time that the journal lacks.",
        "Stop workers with SIGTERM, and turn capture on in all of them.",
        app=run.app,
        run=run_name(run.id),
    )


def hole_text(run: Run, hole: Hole) -> str:
    worker = worker_of(run)
    count = f"{hole.end - hole.first:,} operations"
    if hole.kind == GapKind.SHED:
        return (
            f"Capture in {worker} shed {count} before {iso_time(hole.ended_ms)}, "
            "because it could not write to the journal."
        )
    if hole.kind == GapKind.UNREADABLE:
        return (
            f"{count} of {worker} are missing from the journal, or are in records "
            "that are corrupt or of a later format."
        )
    if hole.kind == GapKind.EXPIRED:
        return f"The earlier journal of {worker} has expired."
    return (
        f"{worker} stopped without closing its journal, "
        f"so what it did after {iso_time(run.latest_ms)} is not known."
    )


def crossed_holes(holes: list[Hole], firsts: Ints, ends: Ints) -> list[Hole]:
    """The holes that meet any of these half-open spans of seqs."""
    return [
        hole
        for hole in holes
        if hole.first < hole.end and ((firsts < hole.end) & (ends > hole.first)).any()
    ]


def check_spans(lineage: Lineage, run: Run, firsts: Ints, ends: Ints) -> bool:
    """Adds a gap for each hole that meets a half-open span, and says whether any did."""
    crossed = crossed_holes(run.missing, firsts, ends)
    for hole in crossed:
        hole_gap(lineage, run, hole)
    return bool(crossed)


def absent_operation(lineage: Lineage, number: int, seq: int) -> None:
    """Explains why an operation that a stamp names is not in the index."""
    if run := lineage.index.runs.get(number):
        holes = (hole for hole in run.missing if hole.first <= seq < hole.end)
        hole_gap(lineage, run, next(holes, run.tail))
        return
    if run_name(number) in lineage.index.progress.unreadable:
        kind, cause = GapKind.UNREADABLE, "Its records are corrupt or of a later format."
    elif lineage.index.horizon_ms is not None:
        kind, cause = GapKind.EXPIRED, "It has expired, or was never written."
    else:
        kind, cause = GapKind.LOST_TAIL, "It was never written."
    message = f"The journal holds nothing of run {run_name(number)}. {cause}"
    lineage.gap(kind, message, run=run_name(number))


def check_ports(lineage: Lineage, run: Run, ports: Ints, explained: Container[str] = ()) -> None:
    """Notes what the PEs behind these ports do that capture does not see.

    Rules stand in for the opaque state of the PEs that are `explained`.
    """
    for number in distinct(ports[ports >= 0]).tolist():
        port = lineage.index.catalog.ports[number]
        if port.role in ops.STRAY:
            stray_gap(lineage, number)
        elif port.role:
            continue  # it passes events on, and runs none of the PE's code
        elif run.topology is None:
            topology_gap(lineage, run)
        elif (pe := run.topology.pe(port.pe)) and pe.name not in explained:
            check_pe(lineage, run, pe)


def topology_gap(lineage: Lineage, run: Run) -> None:
    lineage.gap(
        GapKind.EXPIRED if run.floor else GapKind.UNREADABLE,
        f"The topology of {worker_of(run)} is not in the journal, so what its agents "
        "keep outside tables is not known.",
        app=run.app,
        run=run_name(run.id),
    )


def check_pe(lineage: Lineage, run: Run, pe: PE) -> None:
    who: dict[str, Any] = {"app": run.app, "pe": pe.name}
    for thing in pe.opaque:
        message = (
            f"{pe.name} uses {thing.name} ({thing.file}:{thing.line}), which capture "
            f"cannot see into: {thing.reason}"
        )
        where: dict[str, Any] = {"variable": thing.name, "file": thing.file, "line": thing.line}
        lineage.gap(GapKind.OPAQUE_STATE, message, **who, **where)
    for site in pe.constants:
        message = f"No event changes what {site.name} gives {pe.name}: it is declared constant."
        lineage.assume("constant", message, **who, **vars(site))
    for site in pe.pure_calls:
        message = f"{site.name}, which {pe.name} calls, keeps no state and reads nothing outside."
        lineage.assume("pure_call", message, **who, **vars(site))


def check_sinks(lineage: Lineage, run: Run, pe: PE) -> None:
    for thing in pe.sinks:
        message = (
            f"{pe.name} may write through {thing.name} ({thing.file}:{thing.line}), which capture "
            f"cannot see into: {thing.reason}"
        )
        where: dict[str, Any] = {"variable": thing.name, "file": thing.file, "line": thing.line}
        lineage.gap(GapKind.OPAQUE_STATE, message, app=run.app, pe=pe.name, **where)


def stray_gap(lineage: Lineage, number: int) -> None:
    port = lineage.index.catalog.ports[number]
    message = _STRAY[port.role].format(pe=port.pe or port.app, app=port.app)
    lineage.gap(GapKind.UNTRACED, message, port.role, app=port.app, pe=port.pe)


def unknown_state(lineage: Lineage, shard: int) -> None:
    app, table, _ = lineage.index.catalog.shards[shard]
    lineage.gap(
        GapKind.UNKNOWN_STATE,
        f"Table {table} of {app} held a value that no journaled write explains. "
        "It was probably written while capture was off.",
        app=app,
        table=table,
    )


def uncaptured_worker(lineage: Lineage, app: str) -> None:
    message = f"For a while {app} had a worker that is not in the journal. Was capture off?"
    lineage.gap(GapKind.UNJOURNALED, message, app=app)


def unexplained_change(lineage: Lineage, app: str) -> None:
    message = (
        f"A table of {app} holds a value whose changelog record has no stamp and no step. Was "
        "capture off in a worker, or did one crash on a value that left no room for a stamp?"
    )
    lineage.gap(GapKind.UNJOURNALED, message, app=app)


def trusted_ownership(lineage: Lineage, app: str) -> None:
    lineage.assume(
        "ownership",
        f"Some of what was sent to the topics of {app} has no step in the journal. Such steps used "
        "only the partitions that the consumer group gave them, from its committed offsets on.",
        app=app,
    )


def trusted_absence(lineage: Lineage, app: str) -> None:
    lineage.assume(
        "no_reset",
        f"No worker of {app} that the journal lacks has put the record into its state again, as "
        "one would after its consumer group's offsets were reset.",
        app=app,
    )


def whole_record(lineage: Lineage) -> None:
    message = "Only a rule tells one element's effects from those of the rest of its record."
    lineage.widen("element", message, _DECLARE)


def _pe_at(lineage: Lineage, run: Run, port: int) -> PE:
    name = lineage.index.catalog.ports[port].pe if port >= 0 else ""
    return (run.topology and run.topology.pe(name)) or PE(name or run.app, "internal")


def check_flow(lineage: Lineage, run: Run, unsure: Operations) -> None:
    """These are in the answer only because their step's code could not be followed."""
    if not len(unsure):
        return
    steps = lineage.index.with_ports(run, Rows(step=unsure.step, port=unsure.port))
    for port in distinct(steps.port).tolist():
        pe = _pe_at(lineage, run, port)
        for site in pe.unsure or [Site(_UNFORESEEN, pe.file, pe.line)]:
            message = f"{pe.name} {site.name}, so reads count that it may not have used."
            where: dict[str, Any] = {"file": site.file, "line": site.line} if site.file else {}
            lineage.widen("flow", message, _SIMPLIFY, app=run.app, pe=pe.name, **where)


def check_looseness(lineage: Lineage, run: Run, shard: int, accesses: Rows) -> None:
    """Notes the containers, variables and scans among accesses, which have port, cell and code."""
    loose = accesses[has(accesses.code, ops.LOOSE)]
    app, table, _ = lineage.index.catalog.shards[shard]
    for port, rows in loose.groups("port"):
        pe = _pe_at(lineage, run, port)
        who: dict[str, Any] = {"app": app, "pe": pe.name}
        if table == ops.VARIABLES and pe.variables:
            for variable in pe.variables:
                message = f"{pe.name} keeps {variable.name} between events, so all of them count."
                remedy = f"Keep it in a table, by key. {_DECLARE}"
                where: dict[str, Any] = {"file": variable.file, "line": variable.line}
                lineage.widen("variable", message, remedy, **who, variable=variable.name, **where)
            continue
        site = next((site for site in pe.table_sites if site.name == table), pe)
        who |= {"table": table} | ({"file": site.file, "line": site.line} if site.file else {})
        if (rows.cell == 0).any():
            message = f"{pe.name} reads all of table {table}, so every cell counts."
            lineage.widen("scan", message, f"Read only the keys that it needs. {_DECLARE}", **who)
        if rows.cell.any():
            message = (
                f"{pe.name} keeps a list, a dict or a model in table {table}, "
                "and old items cannot be seen leaving it."
            )
            lineage.widen("cell", message, _DECLARE, **who)
