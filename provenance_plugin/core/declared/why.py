"""The backward trace, with each rule in place of what was observed on its port."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from provenance_plugin.core.declared import observed
from provenance_plugin.core.declared.history import Taken
from provenance_plugin.core.declared.outputs import DECLARED, Output, Rulings
from provenance_plugin.core.declared.parts import Parts
from provenance_plugin.core.declared.ports import Port
from provenance_plugin.core.index.catalog import Run
from provenance_plugin.core.index.rows import Rows, among, distinct
from provenance_plugin.core.records import Records
from provenance_plugin.core.rules.evaluate import Item
from provenance_plugin.core.rules.rule import Rule
from provenance_plugin.core.topology import PE
from provenance_plugin.core.trace import gaps
from provenance_plugin.core.trace.lineage import Lineage
from provenance_plugin.core.trace.walk_back import WalkBack
from provenance_plugin.core.trace.why import Why


class DeclaredWhy(Why):
    def __init__(self, rulings: Rulings, parts: Parts, records: Records, depth: int | None) -> None:
        super().__init__(rulings.lineage, records, depth)
        self._rulings, self._parts = rulings, parts

    def explain(self, run: Run, sends: Rows) -> None:
        for inlet, rows in sends.groups("inlet"):
            if ports := self._rulings.ports(run, inlet):
                self._apply(run, ports, rows)
            else:
                super().explain(run, rows)

    def _apply(self, run: Run, ports: list[Port], sends: Rows) -> None:
        by_cover: dict[tuple[Port, ...], list[int]] = defaultdict(list)
        chosen: dict[tuple[Port, ...], list[Taken]] = defaultdict(list)
        absent: dict[Rule, set[str]] = {}
        for at, output in enumerate(self._rulings.outputs(run, sends)):
            rulings = {port: self._rulings.covering(port, output) for port in ports}
            covered = {port: ruling for port, ruling in rulings.items() if ruling and ruling[0]}
            by_cover[tuple(covered)].append(at)
            for port, (rules, item) in covered.items():
                for rule in rules:
                    chosen[tuple(covered)] += self._select(port, rule, output, item, absent)
        for rule, fields in absent.items():
            for name in sorted(fields):
                self.lineage.warn(
                    f"The rule of {rule.pe} names the field {name}, which no element that it "
                    f"read from {rule.topic} has. Check the spelling."
                )
        for cover, positions in by_cover.items():
            if cover:
                self._observe_the_rest(run, cover, sends[np.array(positions)], chosen[cover])
            else:
                super().explain(run, sends[np.array(positions)])

    def _select(
        self, port: Port, rule: Rule, output: Output, item: Item, absent: dict[Rule, set[str]]
    ) -> list[Taken]:
        chosen, notes = self._rulings.select(port, rule.selector, output, item)
        if notes.scanned:
            absent[rule] = absent.get(rule, set(notes.absent)) & set(notes.absent)
        records: dict[tuple[int, int], int] = {}
        for row, element in chosen:
            self._parts.add(row.stream, port.binding, element.origin)
            for offset in (row.offset, *element.origin.earlier):
                records[row.stream, offset] = row.code
        if records:
            inlets = {s: self._rulings.inlet(port, s) for s in {stream for stream, _ in records}}
            edges = Rows.of(
                step=output.step,
                inlet=[inlets[stream] for stream, _ in records],
                offset=[offset for _, offset in records],
                code=list(records.values()),
            )
            self.lineage.add(self.lineage.consumed, output.run, edges, DECLARED)
        return list(dict.fromkeys(row for row, _ in chosen))

    def _observe_the_rest(
        self, run: Run, ports: tuple[Port, ...], sends: Rows, chosen: list[Taken]
    ) -> None:
        """Walks what was observed, for the ports without a rule and to check those with one."""
        lineage, deployment = self.lineage, self._rulings.deployment(run)
        pe = ports[0].pe
        topics = {topic for port in ports for topic in (port.topic, port.rules[0].topic)}
        # Since the last rebalance, only this run's own operations can have carried a record.
        rebalances = (event["seq"] for event in run.events_of("assigned"))
        since = max([0, *(seq for seq in rebalances if seq <= sends.seq.max())])
        chosen = [row for row in set(chosen) if row.run == run.id and row.step >= since]
        linked = deployment.linked(pe)
        lifted = observed.lifted(deployment, pe, topics)
        all_ruled = len(lifted) == len(linked) and not self._had_other_inputs(run, linked)
        view = self.view
        if all_ruled:
            # The walk need go no further back than the rules did, so the past is hidden from it.
            floor = max(run.floor, min([int(sends.step.min()), *(row.step for row in chosen)]))
            view = replace(view, runs={run.id: replace(run, floor=floor)})
            gaps.check_spans(lineage, run, sends.step, sends.seq)
        scratch = observed.scratch_lineage(lineage, view)
        walk = WalkBack(scratch)
        walk.add_effects(view.runs[run.id], sends)
        walk.run()
        through_state = False
        for number, rows, _ in scratch.consumed:
            for inlet, part in rows.groups("inlet"):
                if self._rulings.topic_of(inlet) not in topics:
                    lineage.add(lineage.consumed, self.view.runs[number], part)
                    own = number == run.id and among(part.step, distinct(sends.step)).all()
                    through_state |= not own
        if not all_ruled:
            observed.adopt(lineage, scratch, lifted)
            if through_state:
                observed.adopt_cells(lineage, scratch)
                lineage.exact &= scratch.exact
        unseen = run.holes or run.strays or any(other.opaque for other in linked)
        if not unseen and not any(gap.kind == "unknown_state" for gap in scratch.gaps.values()):
            self._warn_of_unused(pe, chosen, scratch)

    def _had_other_inputs(self, run: Run, linked: list[PE]) -> bool:
        """Whether another deployment filled these PEs' tables from topics that they do not read."""
        tables = {table for pe in linked for table in pe.tables}
        topics = {topic for pe in linked for topic in pe.inputs}
        return any(
            tables.intersection(pe.tables) and not topics.issuperset(pe.inputs)
            for other in self.view.runs.values()
            if other.app == run.app and other.topology
            for pe in other.topology.pes
        )

    def _warn_of_unused(self, pe: str, chosen: list[Taken], scratch: Lineage) -> None:
        inlets, streams = self.view.catalog.inlets, self.view.catalog.streams
        usable = {
            (inlets[inlet].stream, offset)
            for _, rows, _ in scratch.consumed
            for inlet, offset in zip(rows.inlet.tolist(), rows.offset.tolist(), strict=True)
        }
        if unused := sorted({(row.stream, row.offset) for row in chosen} - usable):
            topic, _, partition = streams[unused[0][0]]
            others = f" and {len(unused) - 1:,} more" if len(unused) > 1 else ""
            self.lineage.warn(
                f"The rule of {pe} selects {topic}:{partition}:{unused[0][1]}{others}, which the "
                "step cannot have used: nothing that it read came from there. Check the rule, "
                "and whether it needs per_key=True."
            )
