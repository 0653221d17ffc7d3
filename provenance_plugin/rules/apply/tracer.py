"""The tracer with rules and bindings."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import Answer, to_bytes
from provenance_plugin.formats.query import Query
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.formats.values import plain_value
from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.index.rows import Ints, distinct
from provenance_plugin.rules.apply.impact import DeclaredImpact
from provenance_plugin.rules.apply.outputs import RuleContext
from provenance_plugin.rules.apply.parts import Parts
from provenance_plugin.rules.apply.reader import Conversion
from provenance_plugin.rules.apply.why import DeclaredWhy
from provenance_plugin.rules.elements import Binding
from provenance_plugin.rules.language.evaluate import Item, Unreadable
from provenance_plugin.trace.graph import MAX_NODE_RANGES, Node
from provenance_plugin.trace.impact import Impact
from provenance_plugin.trace.lineage import Lineage
from provenance_plugin.trace.tracer import NotYetError, Tracer
from provenance_plugin.trace.why import Why


@dataclass(kw_only=True)
class DeclaredTracer(Tracer):
    """Answers one query at a time."""

    conversion: Conversion
    _parts: Parts | None = field(default=None, init=False)
    _kind: str = field(default="", init=False)

    def answer(self, query: Query) -> tuple[Answer, bool]:
        self._parts, self._kind = None, query.kind
        return super().answer(query)

    def new_why(self, query: Query, lineage: Lineage) -> Why:
        context = RuleContext(self.conversion, lineage, self.records)
        self._parts = Parts(context)
        why = DeclaredWhy(context, self._parts, self.records, query.depth)
        if query.record and query.record.element is not None:
            log, binding, item = self._element(context, query.record)
            self._parts.add(log, binding, item.origin)
            for offset in item.origin.earlier:
                why.from_record(log, offset)
        return why

    def new_impact(self, query: Query, lineage: Lineage) -> Impact:
        assert query.record is not None
        context = RuleContext(self.conversion, lineage, self.records)
        self._parts = Parts(context)
        if query.record.element is not None:
            self._element(context, query.record)
        return DeclaredImpact(context, self.records, query.depth, query.record.element)

    def refine(self, lineage: Lineage, log: int, entry: dict[str, Any]) -> None:
        if self._parts is None or self._kind != "why":
            return
        if "id" in entry:
            offsets = (n for first, last in entry["ranges"] for n in range(first, last + 1))
            elements = self._parts.elements(log, offsets)
            if len(elements) > MAX_NODE_RANGES:
                elements, entry["truncated"] = elements[:MAX_NODE_RANGES], True
        else:
            elements = self._parts.elements(log, _lazily(lineage.found[log]))
        if elements:
            entry["elements"] = elements
        if fields := self._parts.fields(log):
            entry["fields"] = fields

    def add_values(
        self, lineage: Lineage, log: int, parts: list[tuple[Node, Ints]], extent: Extent | None
    ) -> None:
        """Shows no field that the answer's consumers did not receive."""
        bindings = self._parts.bindings(log) if self._parts else []

        def present(record: Record) -> dict[str, Any]:
            shown = self.present(record)
            if "value" in shown and record.value is not None:
                shown["value"] = self._received(record, bindings)
            return shown

        Tracer.add_values(
            replace(self, present=present) if bindings else self, lineage, log, parts, extent
        )

    def _received(self, record: Record, bindings: list[Binding]) -> Any:
        value: dict[str, Any] = {}
        for binding in dict.fromkeys(bindings):
            try:
                seen = self.conversion.decode(record, binding).value
            except ProvenanceError as error:
                seen = Unreadable(str(error))
            if not isinstance(seen, dict):
                return {"unreadable": seen.reason} if isinstance(seen, Unreadable) else seen
            value |= seen
        return plain_value(to_bytes(value))

    def _element(self, context: RuleContext, address: Address) -> tuple[int, Binding, Item]:
        """The element at an address, by the latest binding that splits its topic."""
        topic, partition, offset, position = address
        record = address._replace(element=None)
        extent = self.records.extents([(topic, partition)]).get((topic, partition))
        log = self.view.catalog.logs.id(
            PartitionLog(topic, extent.topic_id if extent else "", partition)
        )
        takers = set(self.view.series("inputs", log).select(np.array([offset])).run.tolist())
        runs = sorted(self.view.runs.values(), key=lambda run: (run.id in takers, run.started_ms))
        bindings = [
            binding
            for run in runs
            if run.id in takers or not takers
            for (_, name), binding in context.run_rules(run).bindings.items()
            if name == topic and binding.mapping
        ]
        if not bindings:
            raise NotYetError(
                f"No agent splits {record} into elements. Ask about {record}.", "error"
            )
        if len({binding.mapping for binding in bindings}) > 1:
            context.lineage.warn(
                f"Agents split {topic} in different ways, so #{position} is not the same element "
                "for each."
            )
        items = context.readers.reader(log, bindings[-1]).items(offset)
        if items is None:
            raise NotYetError(
                f"{record} is no longer in Kafka, so its elements are not known.", "error"
            )
        if items and isinstance(items[0].value, Unreadable):
            raise NotYetError(
                f"{record} cannot be split into elements. {items[0].value.reason}", "error"
            )
        if position is None or position >= len(items):
            known = f"Its last is #{len(items) - 1}." if items else "It completes none."
            raise NotYetError(f"{record} has no element #{position}. {known}", "error")
        return log, bindings[-1], items[position]


def _lazily(parts: list[Ints]) -> Any:
    """Most logs have no elements, and their offsets may be millions."""
    yield from distinct(np.concatenate(parts)).tolist()
