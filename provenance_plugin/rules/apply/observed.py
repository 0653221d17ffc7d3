"""Observed walks kept apart from the answer, so that rules can replace a part of what they find."""

from collections.abc import Collection

from provenance_plugin.index.view import View
from provenance_plugin.rules.apply.ruled_inputs import RunRules
from provenance_plugin.trace.lineage import Lineage


def scratch_lineage(lineage: Lineage, view: View | None = None) -> Lineage:
    return Lineage(view or lineage.view, lineage.now_ms, lineage.pace)


def lifted(run_rules: RunRules, name: str, topics: Collection[str]) -> set[str]:
    """The PEs that can pass on nothing to this one but what rules on these topics explain."""
    return {
        pe.name
        for pe in run_rules.linked(name)
        if run_rules.step_topics(pe) <= set(topics)
        and (pe.name == name or pe.inputs or not pe.opaque)
    }


def adopt(lineage: Lineage, scratch: Lineage, lifted_pes: Collection[str]) -> None:
    """Takes over a walk's gaps and state, but for those of opaque state that rules explain."""
    for name, gap in scratch.gaps.items():
        if gap.kind != "opaque_state" or gap.details["pe"] not in lifted_pes:
            lineage.gaps.setdefault(name, gap)
    lineage.pending += scratch.pending
    lineage.behind |= scratch.behind


def adopt_cells(lineage: Lineage, scratch: Lineage) -> None:
    for edges, found in ((lineage.read, scratch.read), (lineage.wrote, scratch.wrote)):
        for run, rows, _ in found:
            lineage.add(edges, lineage.view.runs[run], rows)
