"""From inputs forward to the outputs whose rules select them.

The reverse of each rule bounds the search, and each output that it admits is then checked
backwards, by the same code that answers `why`.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provenance_plugin.index.rows import Rows, among, distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.rules.apply.cache import BLOCK
from provenance_plugin.rules.apply.history import Taken
from provenance_plugin.rules.apply.outputs import RuleContext, SentRecord
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.apply.timeline import Span
from provenance_plugin.rules.language.evaluate import UNKNOWN, Item, Selection, Summary, scan
from provenance_plugin.rules.language.reverse import Reach
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.rules.language.selectors import AnyOf, Last, Selector
from provenance_plugin.trace import notes
from provenance_plugin.trace.lineage import DECLARED, Pending

_FIRST_STRIDE = 32
_LAST_STRIDE = 16_384


class Target(NamedTuple):
    """An affected element, and the step's input that brought it."""

    row: Taken
    item: Item
    since: int = 0  # the seq at which it joins the history of the run being searched


class _Lead(NamedTuple):
    target: Target
    rule: Rule
    selector: Selector
    reach: Reach


def alternatives(ruled: RuledInput) -> list[tuple[Rule, Selector]]:
    """Each side of a `|` is sought by itself, so that an unbounded one does not slow the rest."""
    return [
        (rule, selector)
        for rule in ruled.rules
        for selector in (
            rule.selector.parts if isinstance(rule.selector, AnyOf) else [rule.selector]
        )
    ]


class Search:
    """One ruled input of one run."""

    def __init__(self, context: RuleContext, run: Run, ruled: RuledInput) -> None:
        self._context, self._run, self._ruled = context, run, ruled
        self._lineage, self._index = context.lineage, context.index
        self._inputs = context.inputs(ruled)
        self._leads: list[_Lead] = []
        self._held_back: list[Taken] = []
        self._found: list[Rows] = []
        # The seq up to which a target could still be selected, or None if it can be yet.
        self.lasted_until: int | None = 0

    def sends(self, targets: list[Target]) -> list[Rows]:
        run, due = self._run, deque(sorted(targets, key=lambda target: target.since))
        spans = self._inputs.timeline.spans_of(run)
        position, stride = 0, _FIRST_STRIDE
        while due or self._leads:
            self._lineage.pace()
            if not self._leads:
                position, stride, self._held_back = max(position, due[0].since), _FIRST_STRIDE, []
            end = position + stride
            while due and due[0].since < end:
                self._leads += self._leads_to(due.popleft())
            self._check_holes(position, end)
            if position >= run.next_seq:
                break
            self._check_outputs(position, end)
            self._pass(spans, position, end)
            position, stride = end, min(2 * stride, _LAST_STRIDE)
        self.lasted_until = None if self._leads else min(position, run.next_seq)
        return self._found

    def _leads_to(self, target: Target) -> Iterator[_Lead]:
        for rule, selector in alternatives(self._ruled):
            if not (reach := Reach(selector, target.item)).over:
                yield _Lead(target, rule, selector, reach)

    def _check_holes(self, first: int, end: int) -> None:
        for hole in self._index.holes(self._run, self._lineage.now_ms) if self._leads else ():
            reached = not hole.is_tail or first >= self._run.next_seq
            if reached and hole.first < end and hole.end > max(first, hole.first):
                notes.hole_gap(self._lineage, self._run, hole)

    def _pass(self, spans: list[Span], first: int, end: int) -> None:
        if not any(lead.reach.counting for lead in self._leads):
            return
        logs = frozenset(s for x in spans if x.first < end and x.end > first for s in x.logs)
        rows = self._held_back + self._inputs.between(self._run, logs, first, end)
        if self._ruled.pe != self._ruled.reader:
            # The newest record may not yet have been stored when the next output read its table.
            rows, self._held_back = rows[:-1], rows[-1:]
        counting = [lead for lead in self._leads if lead.reach.counting]
        for row in rows:
            items = self._inputs.items(row) or ()
            for lead in counting:
                if lead.target.since < row.seq:
                    for item in items:
                        lead.reach.passed(item)
            counting = [lead for lead in counting if not lead.reach.over]
        self._leads = [lead for lead in self._leads if not lead.reach.over]

    def _check_outputs(self, first: int, end: int) -> None:
        if not self._leads:
            return
        run, index = self._run, self._index
        recent = index.operations_between(run, first, end)
        active = index.with_ports(run, Rows(step=recent.step, port=recent.port))
        ports = distinct(active.port).tolist()
        ours = [port for port in ports if self._ruled in self._context.ruled_inputs(run, port)]
        steps = distinct(active.step[np.isin(active.port, ours)])
        is_open = np.isin(run.open_steps, steps).any() and any(map(index.catalog.topic_of, ours))
        if is_open and index.is_live(run, self._lineage.now_ms):
            self._lineage.pending[Pending(run.app, "processing", self._ruled.pe)] = None
        sends = index.steps(run, steps).sends
        sends = index.with_ports(run, sends[sends.seq >= first])
        addressed, unaddressed = addresses(self._context, run, sends)
        self._found.append(unaddressed)
        addressed = self._admitted(addressed)
        hits = [
            at
            for at, output in enumerate(self._context.outputs(run, addressed))
            if self._hit(output)
        ]
        self._found.append(sends[among(sends.seq, distinct(addressed.seq[hits]))])

    def _admitted(self, sends: Rows) -> Rows:
        """Drops the blocks of outputs whose times rule them out, without reading them again."""
        if not self._ruled.output_clocks:
            return sends
        parts = [sends[:0]]
        for log, in_log in sends.groups("log"):
            reader = self._context.readers.reader(log, None, self._ruled.output_clocks)
            for _, rows in in_log.plus(block=in_log.offset // BLOCK).groups("block"):
                times = Summary(reader.summary(int(rows.offset.max())).times)
                if any(lead.reach.admits(times) for lead in self._leads):
                    parts.append(rows)
        return Rows.join(parts)

    def _hit(self, output: SentRecord) -> bool:
        self._lineage.pace()
        ruled, context = self._ruled, self._context
        if not (covering := context.covering(ruled, output)):
            return False
        rules, item = covering
        bounds = UNKNOWN
        if ruled.output_clocks:
            bounds = context.readers.reader(output.log, None, ruled.output_clocks).summary_of(item)
        bounds = bounds._replace(keys=(item.key,) if ruled.keyed else None)
        by_selector: dict[int, list[_Lead]] = {}
        for lead in self._leads:
            if lead.reach.admits(bounds) and any(lead.rule is rule for rule in rules):
                by_selector.setdefault(id(lead.selector), []).append(lead)
        causes = [
            t.row for leads in by_selector.values() for t in self._selected(leads, output, item)
        ]
        if causes:
            edges = Rows.of(
                step=output.step,
                port=[context.port(ruled, row.log) for row in causes],
                offset=[row.offset for row in causes],
                code=0,
            )
            self._lineage.add(self._lineage.consumed, output.run, edges, DECLARED)
        return bool(causes)

    def _selected(self, leads: list[_Lead], output: SentRecord, item: Item) -> list[Target]:
        ruled, context, selector = self._ruled, self._context, leads[0].selector
        moment = context.moment(ruled, output)
        targets = [t for t, *_ in leads if t.since < moment.before and moment.met(t.row, t.item)]
        if not targets:
            return []
        if any(isinstance(primitive, Last) for primitive in selector.primitives()):
            runs = {target.row.run for target in targets}
            own = {(row.run, row.seq) for row in moment.own}
            rows = [target.row for target in targets]
            others = [row for row in rows if (row.run, row.seq) not in own] or rows
            oldest = min(others) if len(runs) == 1 else None
            chosen, _, _ = context.select(ruled, selector, output, item, oldest)
            origins = {element.origin for _, element in chosen}
        else:
            # With nothing to count, what lies between makes no difference.
            notes = Selection()
            origins = {
                element.origin
                for target in targets
                for element in scan(selector, item, lambda _, t=target: [t.item], notes)
            }
            context.report(ruled, notes)
        return [target for target in targets if target.item.origin in origins]


def addresses(context: RuleContext, run: Run, sends: Rows) -> tuple[Rows, Rows]:
    """Sends with their log and offset, and those that have none."""
    acks = context.index.addresses(run, distinct(sends.seq))
    acks = acks[(acks.offset >= 0) & (acks.log >= 0)].sorted_by("seq")
    known = among(sends.seq, acks.seq)
    at = np.searchsorted(acks.seq, sends.seq[known])
    addressed = sends[known].only("seq", "step", "port")
    return addressed.plus(log=acks.log[at], offset=acks.offset[at], block=0), sends[~known]
