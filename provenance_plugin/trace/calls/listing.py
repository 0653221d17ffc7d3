"""An answer's `external`: its calls, counted by agent and target."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from provenance_plugin import memory
from provenance_plugin.formats import ops
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import Rows, has
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.calls.naming import Targets
from provenance_plugin.trace.lineage import Lineage, merged

MAX_LISTED = 100_000
_CALL_BYTES, _ENTRY_BYTES = 500, 1500  # to count one, and to list a target


class CallGroup(NamedTuple):
    """One PE's calls to one system, in one run."""

    run: Run
    port: int
    pe: str
    system: str
    is_shown: bool
    rows: Rows


class _Name(NamedTuple):
    system: str
    app: str
    agent: str
    cell: int | None  # None where it is withheld


def call_groups(lineage: Lineage, *, writes: bool) -> Iterator[CallGroup]:
    catalog = lineage.index.catalog
    for number, rows, _ in merged(lineage.called):
        run = lineage.index.runs[number]
        rows = rows[has(rows.code, ops.WRITES) == writes].sorted_by("doubtful").unique("seq")
        for port, in_port in rows.groups("port"):
            pe = catalog.ports[port].pe if port >= 0 else ""
            for endpoint, part in in_port.groups("endpoint"):
                system = catalog.endpoints[endpoint].system
                yield CallGroup(run, port, pe, system, lineage.context.shows_calls(run, pe), part)


def external(lineage: Lineage, *, writes: bool) -> list[dict[str, Any]]:
    counts, sure = Counter[_Name](), set[_Name]()
    places: dict[_Name, tuple[int, int]] = {}  # a run and a seq at which to find the target
    for run, _, pe, system, is_shown, rows in call_groups(lineage, writes=writes):
        memory.use((len(counts) + len(rows)) * _CALL_BYTES)
        for seq, cell, is_doubtful in rows.tuples("seq", "cell", "doubtful"):
            counts[name := _Name(system, run.app, pe, cell if is_shown else None)] += 1
            places.setdefault(name, (run.id, seq))
            if not is_doubtful:
                sure.add(name)
    if len(counts) > MAX_LISTED:
        message = f"The calls have {len(counts):,} targets, and only {MAX_LISTED:,} are listed."
        lineage.gap(GapKind.LIMIT, message, about="calls")
    memory.keep(min(len(counts), MAX_LISTED) * _ENTRY_BYTES)
    entries, targets = [], Targets(lineage)
    # In the journal's order, since each batch has its own keys.
    for name in sorted(places, key=places.__getitem__)[:MAX_LISTED]:
        entry = {
            "system": name.system,
            "operation": "write" if writes else "read",
            "target": None if name.cell is None else targets.text(*places[name], name.cell),
            "agent": name.agent or "(unknown)",
            "app": name.app,
            "count": counts[name],
        }
        flags = {"withheld": name.cell is None, "doubtful": name not in sure}
        entries.append(entry | {flag: True for flag, holds in flags.items() if holds})
    return sorted(entries, key=lambda e: (e["system"], e["target"] or "", e["app"], e["agent"]))
