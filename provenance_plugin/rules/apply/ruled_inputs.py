"""One run's rules and bindings, resolved to the topics that its PEs really took steps on."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.topology import PE, Topology
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.runs import Run
from provenance_plugin.rules.apply.cache import Clocks
from provenance_plugin.rules.elements import Binding, bindings_from_json
from provenance_plugin.rules.language.rule import Rule, readers_of, rules_from_json
from provenance_plugin.rules.language.selectors import Between, Last, Where


@dataclass(frozen=True, eq=False)
class RuledInput:
    """An input of `pe` that has rules. Its `reader` is the PE, or one that fills its tables."""

    app: str
    pe: str
    topic: str
    reader: str
    binding: Binding | None
    rules: tuple[Rule, ...]
    stages: tuple[str, ...]  # the PE's sends to these only relay, and no rule covers them

    @cached_property
    def primitives(self) -> list[Between | Last | Where]:
        return [primitive for rule in self.rules for primitive in rule.selector.primitives()]

    @cached_property
    def clocks(self) -> Clocks:
        return _clocks(p.time for p in self.primitives if isinstance(p, Between))

    @cached_property
    def output_clocks(self) -> Clocks:
        return _clocks(p.output_time for p in self.primitives if isinstance(p, Between))

    @cached_property
    def keyed(self) -> bool:
        return any(primitive.per_key for primitive in self.primitives)

    @cached_property
    def counts(self) -> bool:
        return any(isinstance(primitive, Last) for primitive in self.primitives)

    @cached_property
    def splits(self) -> bool:
        return self.binding is not None and self.binding.mapping is not None

    @cached_property
    def reads_records(self) -> bool:
        """False where the journal alone decides what the rules select."""
        plain = all(isinstance(primitive, Last) for primitive in self.primitives)
        return self.splits or self.keyed or not plain

    @cached_property
    def reads_outputs(self) -> bool:
        return bool(self.output_clocks) or any(rule.when for rule in self.rules)


class RunRules:
    def __init__(self, index: IndexReader, run: Run) -> None:
        self._index, self._run = index, run
        self.topology = run.topology or Topology(run.app, "")
        self.problems: dict[str, str] = {}  # by PE, or "" for all
        self.ruled_inputs: dict[str, list[RuledInput]] = {}
        self.bindings: dict[tuple[str, str], Binding] = {}
        declared, rules = self.topology.declared, defaultdict(list)
        try:
            self.bindings = bindings_from_json(declared.get("bindings"))
            for rule in _parsed(json.dumps(declared.get("rules"))):
                if place := self._place(rule):
                    rules[rule.pe, *place].append(rule)
        except FormatError as error:
            self.problems[""] = f"The rules and bindings of {run.app} are not applied. {error}"
        for (pe, reader, topic), ruling in rules.items():
            binding = self.binding(reader, topic) or self.binding(reader, ruling[0].topic)
            ruled = RuledInput(run.app, pe, topic, reader, binding, tuple(ruling), self.stages(pe))
            self.ruled_inputs.setdefault(pe, []).append(ruled)

    def binding(self, pe: str, topic: str) -> Binding | None:
        return self.bindings.get((pe, topic))

    def ruled_inputs_on(self, topic: str) -> list[RuledInput]:
        return [
            ruled
            for ruled_inputs in self.ruled_inputs.values()
            for ruled in ruled_inputs
            if ruled.topic == topic
        ]

    def stages(self, name: str) -> tuple[str, ...]:
        """The topics through which a PE passes its own events, for group_by and through."""
        pe = self.topology.pe(name) or PE(name, "agent")
        both = [topic for topic in pe.inputs if topic in pe.outputs]
        relays = both and self._topics(name, ops.RELAY, range(len(self._index.catalog.ports.names)))
        return tuple(topic for topic in both if relays or topic.endswith("-repartition"))

    def step_topics(self, pe: PE) -> set[str]:
        """What a PE's own code gets its events from: after a group_by, the repartition."""
        return set(self.stages(pe.name)[-1:] or pe.inputs) | self._channels(pe.name)

    def lifted(self, name: str, topics: set[str]) -> set[str]:
        """The PEs that can pass on nothing to this one but what rules on these topics explain."""
        return {
            pe.name
            for pe in self.topology.linked(name)
            if self.step_topics(pe) <= topics and (pe.name == name or pe.inputs or not pe.opaque)
        }

    def _place(self, rule: Rule) -> tuple[str, str] | None:
        """The PE that takes the rule's inputs, and the topic that it takes them from."""
        [reader, *_] = readers_of(self.topology, rule.pe, rule.topic) or [rule.pe]
        pe, stages = self.topology.pe(reader), self.stages(reader)
        if self._channels(reader):
            problem = f"{reader} gets its events through a channel in memory"
        elif not stages or rule.topic in stages:
            return reader, stages[-1] if stages else rule.topic
        elif pe and len(pe.inputs) - len(stages) == 1:
            return reader, stages[-1]
        else:
            problem = f"{reader} merges it with other topics. Put the rule on {stages[-1]}"
        self.problems[rule.pe] = f"The rule of {rule.pe} on {rule.topic} is not applied: {problem}."
        return None

    def _channels(self, pe: str) -> set[str]:
        taken = self._topics(pe, "", self._run.highest)
        return {topic for topic in taken if is_channel(topic) and not topic.endswith(".take")}

    def _topics(self, pe: str, role: str, numbers: Iterable[int]) -> set[str]:
        catalog, sought = self._index.catalog, (self._run.app, pe, role)
        ports = (catalog.ports[number] for number in numbers)
        return {catalog.logs[i.log].topic for i in ports if i[:3] == sought and i.log >= 0}


@lru_cache(maxsize=64)
def _parsed(text: str) -> Sequence[Rule]:
    return rules_from_json(json.loads(text))


def _clocks(names: Iterable[str | None]) -> Clocks:
    return tuple(sorted(set(names), key=lambda name: name or ""))
