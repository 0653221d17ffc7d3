"""The forward trace, with each rule in place of what was observed on its ruled."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from provenance_plugin.formats.records import Records
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.catalog import Run
from provenance_plugin.index.rows import Rows, among
from provenance_plugin.rules.apply import observed
from provenance_plugin.rules.apply.history import Taken
from provenance_plugin.rules.apply.outputs import DECLARED, RuleContext, tuples
from provenance_plugin.rules.apply.reader import GATHER_REACH
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.apply.search import Search, Target, addresses, alternatives
from provenance_plugin.rules.apply.timeline import Span
from provenance_plugin.rules.elements import Function
from provenance_plugin.rules.language.evaluate import Unreadable
from provenance_plugin.rules.language.reverse import Reach
from provenance_plugin.trace import gaps
from provenance_plugin.trace.impact import Impact
from provenance_plugin.trace.lineage import Edges
from provenance_plugin.trace.walk_forward import WalkForward

_STRIDE = 1024


class DeclaredImpact(Impact):
    def __init__(
        self, context: RuleContext, records: Records, depth: int | None, element: int | None
    ) -> None:
        super().__init__(context.lineage, records, depth)
        self._context = context
        self._element = element  # of the record asked about; later levels are whole records
        self._ruled: dict[tuple[str, str], list[tuple[Run, Rows]]] = defaultdict(list)
        self._followed = False

    def follow(self, run: Run, inputs: Rows) -> None:
        for port, rows in inputs.groups("port"):
            topic = self._context.topic_of(port)
            if not self.view.catalog.ports[port].role and any(self._ruled_inputs(run.app, topic)):
                self._ruled[run.app, topic].append((run, rows))
            else:
                super().follow(run, rows)

    def sends(self) -> list[Edges]:
        waiting, self._ruled = self._ruled, defaultdict(list)
        found, declared = super().sends(), []
        for (app, topic), inputs in waiting.items():
            found += self._observe(app, topic, inputs)
            for run, ruled in self._ruled_inputs(app, topic):
                declared += self._search(run, ruled, inputs)
        if found and self._element is not None:
            self.lineage.exact = False  # only a rule tells one element of a record from another
        self._element = None
        return found + declared

    def _ruled_inputs(self, app: str, topic: str) -> Iterator[tuple[Run, RuledInput]]:
        for run in self.view.runs.values():
            if run.app == app and run.topology and run.topology.declared.get("rules"):
                yield from (
                    (run, ruled) for ruled in self._context.run_rules(run).ruled_inputs_on(topic)
                )

    def _observe(self, app: str, topic: str, inputs: list[tuple[Run, Rows]]) -> list[Edges]:
        """The observed effects that no rule covers."""
        lineage, ports = self.lineage, self.view.catalog.ports
        scratch = observed.scratch_lineage(lineage)
        walk, lifted, walked = WalkForward(scratch), set[str](), []
        for run, rows in inputs:
            pe = ports[int(rows.port[0])].pe
            run_rules = self._context.run_rules(run)
            lifted |= {p.name for p in run_rules.linked(pe) if self._is_explained(run, p, topic)}
            if all(
                self._covers_all(later, other.name, topic)
                for later in self._runs_from(run, int(rows.seq.min()), topic)
                for other in self._context.run_rules(later).linked(pe)
            ):
                for stray, last in run.strays.items():
                    if last > rows.seq.min() and ports[stray].pe in (pe, ""):
                        gaps.stray_gap(lineage, stray)
            else:
                walk.add_steps(run, rows)
                walked.append((run, rows))
        sends = [self._uncovered(edges, topic) for edges in walk.run()]
        sends = [edges for edges in sends if len(edges.rows)]
        observed.adopt(lineage, scratch, lifted)
        if sends:
            observed.adopt_cells(lineage, scratch)
            lineage.exact &= scratch.exact
            for run, rows in walked:
                lineage.add(lineage.consumed, run, rows.only("step", "port", "offset").plus(code=0))
        return sends

    def _runs_from(self, run: Run, seq: int, topic: str) -> list[Run]:
        timeline = self._context.timeline(run.app, topic)
        order = timeline.span_at(run, seq).order
        return list({s.run.id: s.run for s in timeline.spans if s.order >= order}.values())

    def _covers_all(self, run: Run, name: str, topic: str) -> bool:
        """Whether a rule on the topic covers whatever a PE may send, wherever it may send it."""
        ruled_inputs = self._context.run_rules(run).ruled_inputs.get(name, ())
        rules = (rule for ruled in ruled_inputs if ruled.topic == topic for rule in ruled.rules)
        return any(rule.when is None and rule.output is None for rule in rules)

    def _is_explained(self, run: Run, pe: PE, topic: str) -> bool:
        """Whether rules account for the topic's records in each output that a PE is known for."""
        run_rules = self._context.run_rules(run)
        ruled_inputs = run_rules.ruled_inputs_on(topic)
        rules = [rule for ruled in ruled_inputs if ruled.pe == pe.name for rule in ruled.rules]
        covered = {rule.output for rule in rules if rule.when is None}
        outputs = set(pe.outputs) - set(run_rules.stages(pe.name))
        is_named = any(pe.name in (ruled.pe, ruled.reader) for ruled in ruled_inputs)
        return None in covered or (is_named and outputs <= covered)

    def _uncovered(self, edges: Edges, topic: str) -> Edges:
        run, covered = self.view.runs[edges.run], list[int]()
        for port, rows in edges.rows.groups("port"):
            for ruled in (p for p in self._context.ruled_inputs(run, port) if p.topic == topic):
                for output in self._context.outputs(run, addresses(self._context, run, rows)[0]):
                    if (ruling := self._context.covering(ruled, output)) and ruling[0]:
                        covered.append(output.seq)
        return Edges(
            run.id, edges.rows[~among(edges.rows.seq, np.array(sorted(covered), np.int64))]
        )

    def _search(self, run: Run, ruled: RuledInput, inputs: list[tuple[Run, Rows]]) -> list[Edges]:
        targets: list[Target] = []
        for taker, rows in inputs:
            port = self.view.catalog.ports[int(rows.port[0])]
            if port.pe == ruled.reader and self._may_inherit(run, taker, ruled):
                for seq, offset, step in tuples(rows, "seq", "offset", "step"):
                    row = Taken(seq, port.log, offset, step, 0, taker.id)
                    targets += filter(
                        None, (self._in(run, ruled, t) for t in self._targets(ruled, row))
                    )
        found = Search(self._context, run, ruled).sends(targets)
        if not found or not len(sends := Rows.join(found)):
            return []
        _, first = np.unique(sends.seq, return_index=True)
        return [Edges(run.id, sends[first], DECLARED)]

    def _may_inherit(self, run: Run, taker: Run, ruled: RuledInput) -> bool:
        spans = self._context.timeline(run.app, ruled.topic).spans
        began = min(span.order for span in spans if span.run.id == taker.id)
        return any(span.run.id == run.id and span.order >= began for span in spans)

    def _in(self, run: Run, ruled: RuledInput, target: Target) -> Target | None:
        """The target as it joins a run's history, if it ever does while still in reach."""
        row, timeline = target.row, self._context.timeline(run.app, ruled.topic)
        if row.run == run.id:
            return target._replace(since=row.seq)
        spans = [timeline.span_at(self.view.runs[row.run], row.seq)]
        for heir in timeline.heirs_of(spans[0], row.log):
            if heir.run.id == run.id:
                return (
                    target._replace(since=heir.first) if self._lasts(ruled, target, spans) else None
                )
            spans.append(heir)
        return None

    def _targets(self, ruled: RuledInput, row: Taken) -> list[Target]:
        items = self._context.inputs(ruled).items(row)
        offsets = np.array([row.offset])
        if items is None:
            predicate = (
                f"are no longer in Kafka, so the rule of {ruled.pe} cannot be applied to them."
            )
            self.lineage.gap_at("expired", row.log, offsets, predicate)
            return []
        if ruled.splits and items and isinstance(items[0].value, Unreadable):
            predicate = f"cannot be split into elements. {items[0].value.reason}"
            self.lineage.gap_at("unconverted", row.log, offsets, predicate)
        elif self._element is not None and ruled.splits:
            return [Target(row, item) for item in items if item.origin.position == self._element]
        elif self._element is not None:
            self.lineage.exact = False
        mapping = ruled.binding.mapping if ruled.binding else None
        if not items and isinstance(mapping, Function) and mapping.by is not None:
            return self._gathered(ruled, row)
        return [Target(row, item) for item in items]

    def _gathered(self, ruled: RuledInput, part: Taken) -> list[Target]:
        """The elements that a later record completed with this one, wherever it was taken."""
        inputs = self._context.inputs(ruled)
        reader = inputs.reader(part.log)
        key = reader.key(part.offset)
        for offset in range(part.offset + 1, min(part.offset + GATHER_REACH, reader.extent.end)):
            items = reader.items(offset)
            if items and items[0].key == key:
                rows = self.view.unexpired(
                    self.view.series("inputs", part.log).select(np.array([offset]))
                )
                rows = rows[np.isin(rows.port, inputs.ports)]
                return [
                    Target(Taken(seq, part.log, offset, step, 0, run), item)
                    for seq, step, run in tuples(rows, "seq", "step", "run")
                    for item in items
                    if part.offset in item.origin.earlier
                ]
        return []

    def _lasts(self, ruled: RuledInput, target: Target, spans: list[Span]) -> bool:
        """Whether the element can still be selected after these spans' inputs from its log."""
        inputs, row = self._context.inputs(ruled), target.row
        reaches = [Reach(selector, target.item) for _, selector in alternatives(ruled)]
        for at, span in enumerate(spans):
            first, end = span.first if at else row.seq + 1, min(span.end, span.run.next_seq)
            for start in range(first, end, _STRIDE):
                if not any(reach.counting for reach in reaches):
                    break
                logs = frozenset([row.log])
                for newer in inputs.between(span.run, logs, start, min(end, start + _STRIDE)):
                    for item in inputs.items(newer) or ():
                        for reach in reaches:
                            if not reach.over:
                                reach.passed(item)
        return not all(reach.over for reach in reaches)
