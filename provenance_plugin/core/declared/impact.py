"""The forward trace, with each rule in place of what was observed on its port."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from provenance_plugin.core.declared import observed
from provenance_plugin.core.declared.history import Taken
from provenance_plugin.core.declared.outputs import DECLARED, Rulings, tuples
from provenance_plugin.core.declared.ports import Port
from provenance_plugin.core.declared.reader import GATHER_REACH
from provenance_plugin.core.declared.search import Search, Target, addresses, alternatives
from provenance_plugin.core.declared.timeline import Span
from provenance_plugin.core.elements import Function
from provenance_plugin.core.index.catalog import Run
from provenance_plugin.core.index.rows import Rows, among
from provenance_plugin.core.records import Records
from provenance_plugin.core.rules.evaluate import Unreadable
from provenance_plugin.core.rules.reverse import Reach
from provenance_plugin.core.topology import PE
from provenance_plugin.core.trace import gaps
from provenance_plugin.core.trace.impact import Impact
from provenance_plugin.core.trace.lineage import Edges
from provenance_plugin.core.trace.walk_forward import WalkForward

_STRIDE = 1024


class DeclaredImpact(Impact):
    def __init__(
        self, rulings: Rulings, records: Records, depth: int | None, element: int | None
    ) -> None:
        super().__init__(rulings.lineage, records, depth)
        self._rulings = rulings
        self._element = element  # of the record asked about; later levels are whole records
        self._ruled: dict[tuple[str, str], list[tuple[Run, Rows]]] = defaultdict(list)
        self._followed = False

    def follow(self, run: Run, inputs: Rows) -> None:
        for inlet, rows in inputs.groups("inlet"):
            topic = self._rulings.topic_of(inlet)
            if not self.view.catalog.inlets[inlet].role and any(self._ports(run.app, topic)):
                self._ruled[run.app, topic].append((run, rows))
            else:
                super().follow(run, rows)

    def sends(self) -> list[Edges]:
        ruled, self._ruled = self._ruled, defaultdict(list)
        found, declared = super().sends(), []
        for (app, topic), inputs in ruled.items():
            found += self._observe(app, topic, inputs)
            for run, port in self._ports(app, topic):
                declared += self._search(run, port, inputs)
        if found and self._element is not None:
            self.lineage.exact = False  # only a rule tells one element of a record from another
        self._element = None
        return found + declared

    def _ports(self, app: str, topic: str) -> Iterator[tuple[Run, Port]]:
        for run in self.view.runs.values():
            if run.app == app and run.topology and run.topology.declared.get("rules"):
                yield from ((run, port) for port in self._rulings.deployment(run).ports_on(topic))

    def _observe(self, app: str, topic: str, inputs: list[tuple[Run, Rows]]) -> list[Edges]:
        """The observed effects that no rule covers."""
        lineage, inlets = self.lineage, self.view.catalog.inlets
        scratch = observed.scratch_lineage(lineage)
        walk, lifted, walked = WalkForward(scratch), set[str](), []
        for run, rows in inputs:
            pe = inlets[int(rows.inlet[0])].pe
            deployment = self._rulings.deployment(run)
            lifted |= {p.name for p in deployment.linked(pe) if self._is_explained(run, p, topic)}
            if all(
                self._covers_all(later, other.name, topic)
                for later in self._runs_from(run, int(rows.seq.min()), topic)
                for other in self._rulings.deployment(later).linked(pe)
            ):
                for stray, last in run.strays.items():
                    if last > rows.seq.min() and inlets[stray].pe in (pe, ""):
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
                lineage.add(
                    lineage.consumed, run, rows.only("step", "inlet", "offset").plus(code=0)
                )
        return sends

    def _runs_from(self, run: Run, seq: int, topic: str) -> list[Run]:
        timeline = self._rulings.timeline(run.app, topic)
        order = timeline.span_at(run, seq).order
        return list({s.run.id: s.run for s in timeline.spans if s.order >= order}.values())

    def _covers_all(self, run: Run, name: str, topic: str) -> bool:
        """Whether a rule on the topic covers whatever a PE may send, wherever it may send it."""
        ports = self._rulings.deployment(run).ports.get(name, ())
        rules = (rule for port in ports if port.topic == topic for rule in port.rules)
        return any(rule.when is None and rule.output is None for rule in rules)

    def _is_explained(self, run: Run, pe: PE, topic: str) -> bool:
        """Whether rules account for the topic's records in each output that a PE is known for."""
        deployment = self._rulings.deployment(run)
        ports = deployment.ports_on(topic)
        rules = [rule for port in ports if port.pe == pe.name for rule in port.rules]
        covered = {rule.output for rule in rules if rule.when is None}
        outputs = set(pe.outputs) - set(deployment.stages(pe.name))
        is_named = any(pe.name in (port.pe, port.reader) for port in ports)
        return None in covered or (is_named and outputs <= covered)

    def _uncovered(self, edges: Edges, topic: str) -> Edges:
        run, covered = self.view.runs[edges.run], list[int]()
        for inlet, rows in edges.rows.groups("inlet"):
            for port in (p for p in self._rulings.ports(run, inlet) if p.topic == topic):
                for output in self._rulings.outputs(run, addresses(self._rulings, run, rows)[0]):
                    if (ruling := self._rulings.covering(port, output)) and ruling[0]:
                        covered.append(output.seq)
        return Edges(
            run.id, edges.rows[~among(edges.rows.seq, np.array(sorted(covered), np.int64))]
        )

    def _search(self, run: Run, port: Port, inputs: list[tuple[Run, Rows]]) -> list[Edges]:
        targets: list[Target] = []
        for taker, rows in inputs:
            inlet = self.view.catalog.inlets[int(rows.inlet[0])]
            if inlet.pe == port.reader and self._may_inherit(run, taker, port):
                for seq, offset, step in tuples(rows, "seq", "offset", "step"):
                    row = Taken(seq, inlet.stream, offset, step, 0, taker.id)
                    targets += filter(
                        None, (self._in(run, port, t) for t in self._targets(port, row))
                    )
        found = Search(self._rulings, run, port).sends(targets)
        if not found or not len(sends := Rows.join(found)):
            return []
        _, first = np.unique(sends.seq, return_index=True)
        return [Edges(run.id, sends[first], DECLARED)]

    def _may_inherit(self, run: Run, taker: Run, port: Port) -> bool:
        spans = self._rulings.timeline(run.app, port.topic).spans
        began = min(span.order for span in spans if span.run.id == taker.id)
        return any(span.run.id == run.id and span.order >= began for span in spans)

    def _in(self, run: Run, port: Port, target: Target) -> Target | None:
        """The target as it joins a run's history, if it ever does while still in reach."""
        row, timeline = target.row, self._rulings.timeline(run.app, port.topic)
        if row.run == run.id:
            return target._replace(since=row.seq)
        spans = [timeline.span_at(self.view.runs[row.run], row.seq)]
        for heir in timeline.heirs_of(spans[0], row.stream):
            if heir.run.id == run.id:
                return (
                    target._replace(since=heir.first) if self._lasts(port, target, spans) else None
                )
            spans.append(heir)
        return None

    def _targets(self, port: Port, row: Taken) -> list[Target]:
        items = self._rulings.inputs(port).items(row)
        offsets = np.array([row.offset])
        if items is None:
            predicate = (
                f"are no longer in Kafka, so the rule of {port.pe} cannot be applied to them."
            )
            self.lineage.gap_at("expired", row.stream, offsets, predicate)
            return []
        if port.splits and items and isinstance(items[0].value, Unreadable):
            predicate = f"cannot be split into elements. {items[0].value.reason}"
            self.lineage.gap_at("unconverted", row.stream, offsets, predicate)
        elif self._element is not None and port.splits:
            return [Target(row, item) for item in items if item.origin.position == self._element]
        elif self._element is not None:
            self.lineage.exact = False
        mapping = port.binding.mapping if port.binding else None
        if not items and isinstance(mapping, Function) and mapping.by is not None:
            return self._gathered(port, row)
        return [Target(row, item) for item in items]

    def _gathered(self, port: Port, part: Taken) -> list[Target]:
        """The elements that a later record completed with this one, wherever it was taken."""
        inputs = self._rulings.inputs(port)
        reader = inputs.reader(part.stream)
        key = reader.key(part.offset)
        for offset in range(part.offset + 1, min(part.offset + GATHER_REACH, reader.extent.end)):
            items = reader.items(offset)
            if items and items[0].key == key:
                rows = self.view.unexpired(
                    self.view.series("inputs", part.stream).select(np.array([offset]))
                )
                rows = rows[np.isin(rows.inlet, inputs.inlets)]
                return [
                    Target(Taken(seq, part.stream, offset, step, 0, run), item)
                    for seq, step, run in tuples(rows, "seq", "step", "run")
                    for item in items
                    if part.offset in item.origin.earlier
                ]
        return []

    def _lasts(self, port: Port, target: Target, spans: list[Span]) -> bool:
        """Whether the element can still be selected after these spans' inputs from its stream."""
        inputs, row = self._rulings.inputs(port), target.row
        reaches = [Reach(selector, target.item) for _, selector in alternatives(port)]
        for at, span in enumerate(spans):
            first, end = span.first if at else row.seq + 1, min(span.end, span.run.next_seq)
            for start in range(first, end, _STRIDE):
                if not any(reach.counting for reach in reaches):
                    break
                streams = frozenset([row.stream])
                for newer in inputs.between(span.run, streams, start, min(end, start + _STRIDE)):
                    for item in inputs.items(newer) or ():
                        for reach in reaches:
                            if not reach.over:
                                reach.passed(item)
        return not all(reach.over for reach in reaches)
