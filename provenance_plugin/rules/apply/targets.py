"""The affected elements that a rule may select, and where each joins a run's history."""

import numpy as np

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import Rows, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.rules.apply.history import Taken
from provenance_plugin.rules.apply.outputs import RuleContext
from provenance_plugin.rules.apply.reader import GATHER_REACH
from provenance_plugin.rules.apply.ruled_inputs import RuledInput
from provenance_plugin.rules.apply.search import Target, alternatives
from provenance_plugin.rules.apply.timeline import Span
from provenance_plugin.rules.elements import Function
from provenance_plugin.rules.language.evaluate import Unreadable
from provenance_plugin.rules.language.reverse import Reach
from provenance_plugin.trace import notes
from provenance_plugin.trace.edges import Batch

_STRIDE = 1024


class Targets:
    """With `element`, only that one of each record is affected."""

    def __init__(self, context: RuleContext, element: int | None) -> None:
        self._context, self._element = context, element
        self._lineage, self._index = context.lineage, context.index

    def of(self, ruled: RuledInput, taker: Run, inputs: Rows) -> list[Target]:
        port = self._index.catalog.ports[int(inputs.port[0])]
        taken = inputs.tuples("seq", "offset", "step") if port.pe == ruled.reader else ()
        rows = (Taken(seq, port.log, offset, step, 0, taker.id) for seq, offset, step in taken)
        return [target for row in rows for target in self._targets(ruled, row)]

    def joining(self, run: Run, ruled: RuledInput, inputs: Batch) -> list[Target]:
        """Those that come into a run's history while still in the rule's reach."""
        heirs = ((taker, rows) for taker, rows in inputs if self._may_inherit(run, taker, ruled))
        targets = (target for taker, rows in heirs for target in self.of(ruled, taker, rows))
        return [joined for target in targets if (joined := self._in(run, ruled, target))]

    def stand_whole(self) -> None:
        if self._element is not None:
            notes.whole_record(self._lineage)

    def _may_inherit(self, run: Run, taker: Run, ruled: RuledInput) -> bool:
        timeline = self._context.timeline(run.app, ruled.topic)
        return timeline.spans_of(run)[-1].order >= timeline.spans_of(taker)[0].order

    def _in(self, run: Run, ruled: RuledInput, target: Target) -> Target | None:
        """The target as it joins a run's history, if it ever does while still in reach."""
        row, timeline = target.row, self._context.timeline(run.app, ruled.topic)
        self._lineage.pace()
        if row.run == run.id:
            return target._replace(since=row.seq)
        spans = [timeline.span_at(self._index.runs[row.run], row.seq)]
        for heir in timeline.heirs_of(spans[0], row.log):
            if heir.run.id == run.id:
                return (
                    target._replace(since=heir.first) if self._lasts(ruled, target, spans) else None
                )
            spans.append(heir)
        return None

    def _targets(self, ruled: RuledInput, row: Taken) -> list[Target]:
        self._lineage.pace()
        items = self._context.inputs(ruled).items(row)
        offsets = np.array([row.offset])
        if items is None:
            predicate = (
                f"are no longer in Kafka, so the rule of {ruled.pe} cannot be applied to them."
            )
            self._lineage.gone(row.log, offsets, predicate, about=ruled.pe)
            return []
        if ruled.splits and items and isinstance(items[0].value, Unreadable):
            predicate = f"cannot be split into elements. {items[0].value.reason}"
            self._lineage.gap_at(GapKind.UNCONVERTED, row.log, offsets, predicate)
        elif self._element is not None and ruled.splits:
            return [Target(row, item) for item in items if item.origin.position == self._element]
        else:
            self.stand_whole()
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
                rows = self._index.takers(part.log, ints([offset]))
                rows = rows[np.isin(rows.port, inputs.ports)]
                return [
                    Target(Taken(seq, part.log, offset, step, 0, run), item)
                    for seq, step, run in rows.tuples("seq", "step", "run")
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
