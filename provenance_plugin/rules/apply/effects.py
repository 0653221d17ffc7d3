"""Declared effects: the outputs whose rules select a record, and those that no rule covers."""

from collections import defaultdict
from collections.abc import Iterator

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.rows import NEVER, Rows, among, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.rules.apply.outputs import RuleContext, SentRecord
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.apply.search import Search, Target, addresses
from provenance_plugin.rules.apply.targets import Targets
from provenance_plugin.rules.language.evaluate import Selection, scan
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.calls.callers import Callers
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.lineage import DECLARED, Edges, Lineage
from provenance_plugin.trace.walk_forward import WalkForward

# Where rules cover every output, state is followed only to show it, and for this many edges.
_SHOWN_EDGES = 4000
_CHECKED_OUTPUTS = 20


class DeclaredEffects:
    """`element` is that of the record asked about. Later levels are whole records."""

    def __init__(self, context: RuleContext, affected: Affected, element: int | None) -> None:
        self._context, self._affected, self._element = context, affected, element
        self._lineage, self._index = context.lineage, context.index
        self._callers = Callers(context.index)
        self._ruled: dict[tuple[str, str], list[tuple[Run, RuledInput]]] = {}

    def explains(self, run: Run, port: int) -> bool:
        catalog = self._index.catalog
        return not catalog.ports[port].role and bool(
            self._ruled_inputs(run.app, catalog.topic_of(port))
        )

    def covers(self, run: Run, pe: str) -> bool:
        ruled = self._context.run_rules(run).ruled_inputs.values()
        return any(pe in (each.pe, each.reader) for inputs in ruled for each in inputs)

    def effects(self, inputs: Batch) -> list[Edges]:
        by_topic: dict[tuple[str, str], Batch] = defaultdict(list)
        for run, rows in inputs:
            by_topic[run.app, self._index.catalog.topic_of(int(rows.port[0]))].append((run, rows))
        targets, self._element = Targets(self._context, self._element), None
        observed, declared = list[Edges](), list[Edges]()
        for (app, topic), taken in by_topic.items():
            observed += self._observe(topic, taken, targets)
            for run, ruled in self._ruled_inputs(app, topic):
                self._lineage.pace()
                declared += self._search(run, ruled, targets.joining(run, ruled, taken))
        return observed + declared

    def _ruled_inputs(self, app: str, topic: str) -> list[tuple[Run, RuledInput]]:
        if (app, topic) not in self._ruled:
            runs = (
                run
                for run in self._index.runs_by_app[app]
                if run.topology and run.topology.has_rules
            )
            self._ruled[app, topic] = [
                (run, ruled)
                for run in runs
                for ruled in self._context.run_rules(run).ruled_inputs_on(topic)
            ]
        return self._ruled[app, topic]

    def _observe(self, topic: str, inputs: Batch, targets: Targets) -> list[Edges]:
        """Shows all that was observed, and returns the sends among it that no rule covers."""
        lineage, ports, found = self._lineage, self._index.catalog.ports, []
        by_cover: dict[bool, Batch] = defaultdict(list)
        explained = set[str]()
        for run, rows in inputs:
            pe = ports[int(rows.port[0])].pe
            linked = self._context.run_rules(run).topology.linked(pe)
            explained |= {each.name for each in linked if self._is_explained(run, each, topic)}
            # A rule says nothing of what calls write.
            is_covered = all(
                self._covers_all(later, other.name, topic)
                and not self._callers.makes_calls(run.app, other)
                for later in self._runs_from(run, int(rows.seq.min()), topic)
                for other in self._context.run_rules(later).topology.linked(pe)
            )
            by_cover[is_covered].append((run, rows))
        for is_covered, taken in by_cover.items():
            observed, affected = Lineage(lineage.context), self._affected
            if is_covered:  # the rules' own search meets the lost steps that matter
                affected = Affected(
                    affected.is_doubting, written=affected.written, live=affected.live
                )
            most = _SHOWN_EDGES if is_covered else NEVER
            reached = WalkForward(observed, affected, explained=explained, most_edges=most).effects(
                taken
            )
            self._check_later(topic, taken, reached, targets)
            sends = [] if is_covered else [self._uncovered(edges, topic) for edges in reached]
            if is_covered:
                observed.pending.clear()
                self._affected.ruled.update(affected.states)
                self._affected.unnamed.update(
                    name for name, state in affected.states.items() if state.holes or state.copied
                )
            if (sends := [edges for edges in sends if len(edges.rows)]) or observed.called:
                lineage.widenings |= observed.widenings
                targets.stand_whole()
            lineage.adopt_notes(observed)
            lineage.adopt_cells(observed)
            lineage.adopt_calls(observed)
            for number, rows, _ in observed.consumed:
                lineage.add(lineage.consumed, self._index.runs[number], rows)
            found += sends
        return found

    def _check_later(
        self, topic: str, inputs: Batch, reached: list[Edges], targets: Targets
    ) -> None:
        """Warns where a rule leaves out an output that had read the record, for its time alone."""
        taker, taken = inputs[0]
        for ruled, output in self._ruled_outputs(topic, reached[:2], _CHECKED_OUTPUTS):
            if ruled.output_clocks and (covering := self._context.covering(ruled, output)):
                for target in targets.of(ruled, taker, taken[:1])[:1]:
                    scanned = Selection()
                    chosen = [
                        e
                        for rule in covering[0]
                        for e in scan(
                            rule.selector, covering[1], lambda _, t=target: [t.item], scanned
                        )
                    ]
                    if scanned.later and not chosen and target.row.step != output.step:
                        self._context.warn_of_later(ruled, target.row.log, target.row.offset)

    def _ruled_outputs(
        self, topic: str, sends: list[Edges], most: int = NEVER
    ) -> Iterator[tuple[RuledInput, SentRecord]]:
        for edges in sends:
            run = self._index.runs[edges.run]
            for port, rows in edges.rows[:most].groups("port"):
                for ruled in (r for r in self._context.ruled_inputs(run, port) if r.topic == topic):
                    for output in self._context.outputs(
                        run, addresses(self._context, run, rows)[0]
                    ):
                        self._lineage.pace()
                        yield ruled, output

    def _uncovered(self, edges: Edges, topic: str) -> Edges:
        covered = ints(
            output.seq
            for ruled, output in self._ruled_outputs(topic, [edges])
            if (covering := self._context.covering(ruled, output)) and covering[0]
        )
        return Edges(edges.run, edges.rows[~among(edges.rows.seq, covered)])

    def _search(self, run: Run, ruled: RuledInput, targets: list[Target]) -> list[Edges]:
        if not targets:
            return []
        for rule in ruled.rules:
            self._context.assume(ruled, rule)
        search = Search(self._context, run, ruled)
        found = search.sends(targets)
        # To a worker that the journal lacks, the rule's history is state like any other.
        state, logs = self._affected.states[run.app, ruled.topic], self._index.catalog.logs
        state.partitions.update((ruled.topic, logs[target.row.log].partition) for target in targets)
        first = min(target.since for target in targets)
        state.since = min(state.since, run.order_at(first))
        last = NEVER if search.lasted_until is None else search.lasted_until
        if self._context.timeline(run.app, ruled.topic).may_lack_heirs(run, first, last):
            message = (
                f"The consumer group of {run.app} may have been made again, and the journal does "
                f"not show which run the rule of {ruled.pe} went on in."
            )
            self._lineage.gap(GapKind.UNORDERED, message, app=run.app, pe=ruled.pe)
            self._lineage.widen(
                "overlap", message, "Ask with --no-rules.", app=run.app, pe=ruled.pe
            )
        if search.lasted_until is None:
            state.left[run.id, -1] = run.next_seq
            self._affected.is_selectable |= self._index.is_live(run, self._lineage.now_ms)
        else:
            state.replaced[run.id] = max(search.lasted_until, state.replaced.get(run.id, 0))
        if not found or not len(sends := Rows.join(found)):
            return []
        return [Edges(run.id, sends.unique("seq"), DECLARED)]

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
