"""The backward trace, with each rule in place of what was observed on its ruled."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from provenance_plugin.formats.records import Records
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import Rows, among, distinct
from provenance_plugin.rules.apply import observed
from provenance_plugin.rules.apply.history import Taken
from provenance_plugin.rules.apply.outputs import DECLARED, RuleContext, SentRecord
from provenance_plugin.rules.apply.parts import Parts
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.language.evaluate import Item
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.trace import gaps
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.walk_back import WalkBack
from provenance_plugin.trace.why import Why


class DeclaredWhy(Why):
    def __init__(
        self, context: RuleContext, parts: Parts, records: Records, depth: int | None
    ) -> None:
        super().__init__(context.lineage, records, depth)
        self._context, self._parts = context, parts

    def explain(self, run: Run, sends: Rows) -> None:
        for port, rows in sends.groups("port"):
            if ruled_inputs := self._context.ruled_inputs(run, port):
                self._apply(run, ruled_inputs, rows)
            else:
                super().explain(run, rows)

    def _apply(self, run: Run, ruled_inputs: list[RuledInput], sends: Rows) -> None:
        by_cover: dict[tuple[RuledInput, ...], list[int]] = defaultdict(list)
        chosen: dict[tuple[RuledInput, ...], list[Taken]] = defaultdict(list)
        absent: dict[Rule, set[str]] = {}
        for at, output in enumerate(self._context.outputs(run, sends)):
            context = {ruled: self._context.covering(ruled, output) for ruled in ruled_inputs}
            covered = {ruled: ruling for ruled, ruling in context.items() if ruling and ruling[0]}
            by_cover[tuple(covered)].append(at)
            for ruled, (rules, item) in covered.items():
                for rule in rules:
                    chosen[tuple(covered)] += self._select(ruled, rule, output, item, absent)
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
        self,
        ruled: RuledInput,
        rule: Rule,
        output: SentRecord,
        item: Item,
        absent: dict[Rule, set[str]],
    ) -> list[Taken]:
        chosen, notes = self._context.select(ruled, rule.selector, output, item)
        if notes.scanned:
            absent[rule] = absent.get(rule, set(notes.absent)) & set(notes.absent)
        records: dict[tuple[int, int], int] = {}
        for row, element in chosen:
            self._parts.add(row.log, ruled.binding, element.origin)
            for offset in (row.offset, *element.origin.earlier):
                records[row.log, offset] = row.code
        if records:
            ports = {s: self._context.port(ruled, s) for s in {log for log, _ in records}}
            edges = Rows.of(
                step=output.step,
                port=[ports[log] for log, _ in records],
                offset=[offset for _, offset in records],
                code=list(records.values()),
            )
            self.lineage.add(self.lineage.consumed, output.run, edges, DECLARED)
        return list(dict.fromkeys(row for row, _ in chosen))

    def _observe_the_rest(
        self, run: Run, ruled_inputs: tuple[RuledInput, ...], sends: Rows, chosen: list[Taken]
    ) -> None:
        """Walks what was observed, for the inputs without a rule and to check those with one."""
        lineage, run_rules = self.lineage, self._context.run_rules(run)
        pe = ruled_inputs[0].pe
        topics = {topic for ruled in ruled_inputs for topic in (ruled.topic, ruled.rules[0].topic)}
        # Since the last rebalance, only this run's own operations can have carried a record.
        rebalances = (event["seq"] for event in run.events_of("assigned"))
        since = max([0, *(seq for seq in rebalances if seq <= sends.seq.max())])
        chosen = [row for row in set(chosen) if row.run == run.id and row.step >= since]
        linked = run_rules.linked(pe)
        lifted = observed.lifted(run_rules, pe, topics)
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
            for port, part in rows.groups("port"):
                if self._context.topic_of(port) not in topics:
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
        """Whether another run_rules filled these PEs' tables from topics that they do not read."""
        tables = {table for pe in linked for table in pe.tables}
        topics = {topic for pe in linked for topic in pe.inputs}
        return any(
            tables.intersection(pe.tables) and not topics.issuperset(pe.inputs)
            for other in self.view.runs.values()
            if other.app == run.app and other.topology
            for pe in other.topology.pes
        )

    def _warn_of_unused(self, pe: str, chosen: list[Taken], scratch: Lineage) -> None:
        ports, logs = self.view.catalog.ports, self.view.catalog.logs
        usable = {
            (ports[port].log, offset)
            for _, rows, _ in scratch.consumed
            for port, offset in zip(rows.port.tolist(), rows.offset.tolist(), strict=True)
        }
        if unused := sorted({(row.log, row.offset) for row in chosen} - usable):
            topic, _, partition = logs[unused[0][0]]
            others = f" and {len(unused) - 1:,} more" if len(unused) > 1 else ""
            self.lineage.warn(
                f"The rule of {pe} selects {topic}:{partition}:{unused[0][1]}{others}, which the "
                "step cannot have used: nothing that it read came from there. Check the rule, "
                "and whether it needs per_key=True."
            )
