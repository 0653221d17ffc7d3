"""Rules and bindings, as the tracer asks for them."""

from collections.abc import Sequence

from provenance_plugin.formats.address import Address
from provenance_plugin.formats.query import Query
from provenance_plugin.index.rows import ints
from provenance_plugin.rules.apply.causes import DeclaredCauses
from provenance_plugin.rules.apply.effects import DeclaredEffects
from provenance_plugin.rules.apply.outputs import RuleContext
from provenance_plugin.rules.apply.parts import Parts
from provenance_plugin.rules.apply.reader import Conversion
from provenance_plugin.rules.elements import Binding
from provenance_plugin.rules.language.evaluate import Item, Unreadable
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.context import NotYetError
from provenance_plugin.trace.edges import CauseSource, EffectSource
from provenance_plugin.trace.lineage import Lineage


class AppDeclarations:
    """For one query. Bindings hold even where it asks for no rules."""

    def __init__(self, conversion: Conversion, query: Query, lineage: Lineage) -> None:
        self._context = RuleContext(conversion, lineage)
        self._lineage, self._index, self._query = lineage, lineage.index, query
        topologies = (run.topology for run in self._index.runs.values())
        self.has_rules = query.rules and any(each and each.has_rules for each in topologies)
        self.parts = Parts(self._context)

    def records_of(self, address: Address, log: int) -> list[int]:
        if address.element is None:
            return [address.offset]
        binding, item = self._element(address, log)
        self.parts.add(log, binding, item.origin)
        return [address.offset, *item.origin.earlier]

    def cause_sources(self, observed: CauseSource) -> Sequence[CauseSource]:
        return [DeclaredCauses(self._context, self.parts, observed)] if self.has_rules else []

    def effect_sources(self, affected: Affected) -> Sequence[EffectSource]:
        element = self._query.record.element if self._query.record else None
        return [DeclaredEffects(self._context, affected, element)] if self.has_rules else []

    def _element(self, address: Address, log: int) -> tuple[Binding, Item]:
        """The element at an address, by the latest binding that splits its topic."""
        topic, _, offset, position = address
        record = address._replace(element=None)
        takers = set(self._index.takers(log, ints([offset])).run.tolist())
        runs = sorted(
            self._index.runs.values(), key=lambda run: (run.id in takers, run.appended_ms)
        )
        bindings = [
            binding
            for run in runs
            if run.id in takers or not takers
            for (_, name), binding in self._context.run_rules(run).bindings.items()
            if name == topic and binding.mapping
        ]
        if not bindings:
            raise NotYetError(
                f"No agent splits {record} into elements. Ask about {record}.", "error"
            )
        if len({binding.mapping for binding in bindings}) > 1:
            self._lineage.warn(
                f"Agents split {topic} in different ways, so #{position} is not the same element "
                "for each."
            )
        items = self._context.readers.reader(log, bindings[-1]).items(offset)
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
        return bindings[-1], items[position]
