"""Declared causes: each rule takes the place of what was observed on its input."""

from collections import defaultdict

import numpy as np

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.rows import Rows, among, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.rules.apply.history import Taken
from provenance_plugin.rules.apply.outputs import RuleContext, SentRecord
from provenance_plugin.rules.apply.parts import Parts
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.language.evaluate import Item
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.trace import notes
from provenance_plugin.trace.calls.callers import Callers, Use
from provenance_plugin.trace.edges import Batch, CauseSource
from provenance_plugin.trace.lineage import DECLARED, Lineage
from provenance_plugin.trace.walk_back import WalkBack

Cover = tuple[RuledInput, ...]  # the inputs whose rules cover an output


class _Selected:
    """What the rules made of some outputs' histories."""

    def __init__(self) -> None:
        self.positions: list[int] = []  # of the outputs
        self.chosen: set[Taken] = set()
        self.later: dict[Taken, RuledInput] = {}  # left out for being later than their output


class DeclaredCauses:
    """Outputs that no rule covers go to `observed`."""

    def __init__(self, context: RuleContext, parts: Parts, observed: CauseSource) -> None:
        self._context, self._parts, self._observed = context, parts, observed
        self._lineage, self._index = context.lineage, context.index

    def explains(self, run: Run, port: int) -> bool:
        return bool(self._context.ruled_inputs(run, port))

    def causes(self, sends: Batch) -> None:
        for run, rows in sends:
            self._apply(run, self._context.ruled_inputs(run, int(rows.port[0])), rows)

    def _apply(self, run: Run, inputs: list[RuledInput], sends: Rows) -> None:
        by_cover: dict[Cover, _Selected] = defaultdict(_Selected)
        absent: dict[Rule, set[str]] = {}
        for at, output in enumerate(self._context.outputs(run, sends)):
            self._lineage.pace()
            rulings = {ruled: self._context.covering(ruled, output) for ruled in inputs}
            covered = {ruled: ruling for ruled, ruling in rulings.items() if ruling and ruling[0]}
            selected = by_cover[tuple(covered)]
            selected.positions.append(at)
            for ruled, (rules, item) in covered.items():
                for rule in rules:
                    self._select(ruled, rule, output, item, selected, absent)
        for rule, fields in absent.items():
            for name in sorted(fields):
                self._lineage.warn(
                    f"The rule of {rule.pe} names the field {name}, which no element that it "
                    f"read from {rule.topic} has. Check the spelling."
                )
        for cover, selected in by_cover.items():
            if cover:
                self._observe_the_rest(run, cover, sends[np.array(selected.positions)], selected)
            else:
                self._observed.causes([(run, sends[np.array(selected.positions)])])

    def _select(
        self,
        ruled: RuledInput,
        rule: Rule,
        output: SentRecord,
        item: Item,
        selected: _Selected,
        absent: dict[Rule, set[str]],
    ) -> None:
        self._context.assume(ruled, rule)
        chosen, later, scanned = self._context.select(ruled, rule.selector, output, item)
        if scanned.scanned:
            absent[rule] = absent.get(rule, set(scanned.absent)) & set(scanned.absent)
        records: dict[tuple[int, int], int] = {}
        for row, element in chosen:
            self._parts.add(row.log, ruled.binding, element.origin)
            for offset in (row.offset, *element.origin.earlier):
                records[row.log, offset] = row.code
        if records:
            ports = {log: self._context.port(ruled, log) for log in {log for log, _ in records}}
            edges = Rows.of(
                step=output.step,
                port=[ports[log] for log, _ in records],
                offset=[offset for _, offset in records],
                code=list(records.values()),
            )
            self._lineage.add(self._lineage.consumed, output.run, edges, DECLARED)
        selected.chosen.update(row for row, _ in chosen)
        selected.later |= {row: ruled for row in later if row not in output.inputs}

    def _observe_the_rest(self, run: Run, cover: Cover, sends: Rows, selected: _Selected) -> None:
        """Walks what was observed, for the inputs without a rule and to check those with one."""
        lineage, rules, pe = self._lineage, self._context.run_rules(run), cover[0].pe
        topics = {topic for ruled in cover for topic in (ruled.topic, ruled.rules[0].topic)}
        # Since the last rebalance, only this run's own operations can have carried a record.
        assignment = run.assignment_at(int(sends.seq.max()))
        rebalance = assignment.seq if assignment else 0
        named = [*selected.chosen, *selected.later]
        recent = {row for row in named if row.run == run.id and row.step >= rebalance}
        linked, lifted = rules.topology.linked(pe), rules.lifted(pe, topics)
        is_all_ruled = len(lifted) == len(linked) and not self._had_other_inputs(run, linked)
        is_all_ruled &= not self._shares_stores(run, linked)
        # Then the walk need go no further back than the rules did.
        since = (
            min([int(sends.step.min()), *(row.step for row in recent)]) if is_all_ruled else None
        )
        observed = Lineage(lineage.context)
        WalkBack(observed, since=since, explained=lifted).causes([(run, sends)])
        is_through_state = False
        for number, rows, _ in observed.consumed:
            for port, part in rows.groups("port"):
                if self._index.catalog.topic_of(port) not in topics:
                    lineage.add(lineage.consumed, self._index.runs[number], part)
                    is_own = number == run.id and among(part.step, distinct(sends.step)).all()
                    is_through_state |= not is_own
        lineage.adopt_calls(observed)
        if is_all_ruled:
            notes.check_spans(lineage, run, sends.step, sends.seq)
        else:
            lineage.adopt_notes(observed)
            if is_through_state:
                lineage.adopt_cells(observed)
                lineage.widenings |= observed.widenings
        is_seen = not (run.holes or run.strays or any(pe.opaque or pe.calls for pe in linked))
        is_seen &= GapKind.UNKNOWN_STATE not in observed.gap_kinds
        usable = self._usable(observed)
        if is_seen:
            self._warn_of_unused(pe, {row[1:3] for row in selected.chosen & recent} - usable)
        has_state = any(other.state or other.calls for other in linked)
        for row, ruled in selected.later.items():
            was_read = row[1:3] in usable if row in recent and is_seen else has_state
            if was_read and row not in selected.chosen:
                self._context.warn_of_later(ruled, row.log, row.offset)

    def _had_other_inputs(self, run: Run, linked: list[PE]) -> bool:
        """Whether another deployment filled these PEs' tables from topics that they do not read."""
        tables = {table for pe in linked for table in pe.tables}
        topics = {topic for pe in linked for topic in pe.inputs}
        return any(
            tables.intersection(pe.tables) and not topics.issuperset(pe.inputs)
            for other in self._index.runs_by_app[run.app]
            if other.topology
            for pe in other.topology.pes
        )

    def _shares_stores(self, run: Run, linked: list[PE]) -> bool:
        """Whether any other PE, of any app, can write to a store that these call."""
        known, names = Callers(self._index), {(run.app, pe.name) for pe in linked}
        stores = {each.system for each in list(self._index.catalog.endpoints.names) if each.link}
        return any(
            (other.app, pe.name) not in names and known.of_pe(other.app, pe, Use(system, True))
            for system in stores.intersection(known.systems(run.app, linked))
            for other in self._index.runs.values()
            for pe in (other.topology.pes if other.topology else ())
        )

    def _usable(self, observed: Lineage) -> set[tuple[int, int]]:
        ports = self._index.catalog.ports
        taken = (
            pair for edges in observed.consumed for pair in edges.rows.tuples("port", "offset")
        )
        return {(ports[port].log, offset) for port, offset in taken}

    def _warn_of_unused(self, pe: str, unused: set[tuple[int, int]]) -> None:
        if unused:
            log, offset = min(unused)
            topic, _, partition = self._index.catalog.logs[log]
            others = f" and {len(unused) - 1:,} more" if len(unused) > 1 else ""
            self._lineage.warn(
                f"The rule of {pe} selects {topic}:{partition}:{offset}{others}, which the "
                "step cannot have used: nothing that it read came from there. Check the rule, "
                "and whether it needs per_key=True."
            )
