"""Spares replay where rules ask a discarded record for nothing but its key and its time.

A rule composes exactly when members pass keys and times on unchanged, and each run publishes
which of its members have. A kept record that the journal links to a discarded one, through such
members, then has the same key and time, and can stand for it before a rule.
"""

from collections.abc import Callable

from provenance_plugin.errors import FormatError
from provenance_plugin.formats.records import Record
from provenance_plugin.index.rows import ints
from provenance_plugin.index.runs import Run
from provenance_plugin.replay import marks
from provenance_plugin.replay.groups import readable_groups, time_fields
from provenance_plugin.replay.plan.context import ReplayContext, by_log
from provenance_plugin.replay.plan.steps import Logged, Place, logged_steps
from provenance_plugin.replay.protocol import InputRecord
from provenance_plugin.rules.elements import bindings_from_json
from provenance_plugin.rules.language.algebra import Carries
from provenance_plugin.rules.language.rule import Rule, rules_from_json
from provenance_plugin.rules.language.selectors import Where

_MAX_HOPS = 32

_Hop = Callable[[int, list[int], set[str]], dict[int, Place]]


class RecordStubs:
    def __init__(self, context: ReplayContext) -> None:
        self._context, self._index = context, context.index
        self._fields: dict[str, set[str] | None] = {}
        self._rules: dict[int, tuple[Rule, ...]] = {}

    def records(self, log: int, offsets: list[int]) -> dict[int, Record]:
        """Stand-ins for those of these records that have one."""
        topic, _, partition = self._index.catalog.logs[log]
        if topic not in self._fields:
            self._fields[topic] = self._fields_asked(topic)
        if (fields := self._fields[topic]) is None or not offsets:
            return {}
        found = self._follow(self._triggers, log, offsets, fields)
        if rest := [offset for offset in offsets if offset not in found]:
            found |= self._follow(self._outputs, log, rest, fields)
        marked = self._context.marks_of(log, offsets)
        return {
            offset: Record(topic, partition, offset, time, like.key, like.value if fields else None)
            for offset, like in found.items()
            if (time := marked[offset].get(marks.TIMESTAMP)) is not None
        }

    def _fields_asked(self, topic: str) -> set[str] | None:
        """The time fields that any run's rules read of a topic, or None if they read more."""
        asked: set[str] = set()
        for run in self._index.runs.values():
            if run.topology is None:
                continue
            try:
                rules, declared = self._rules_of(run), run.topology.declared
                bindings = bindings_from_json(declared.get("bindings"))
            except FormatError:
                return None
            if any(name == topic and binding.mapping for (_, name), binding in bindings.items()):
                return None
            for rule in rules:
                pe = run.topology.pe(rule.pe)
                # A rule on a topic before a group_by is applied to the one after it.
                writes = pe is None or topic in pe.outputs
                reads = rule.topic == topic or (writes and (pe is None or topic in pe.inputs))
                tests = any(isinstance(p, Where) for p in rule.selector.primitives())
                if (reads and tests) or (writes and rule.when):
                    return None
                asked.update(map(str, rule.input_fields if reads else ()))
                asked.update(map(str, rule.output_fields if writes else ()))
        return asked

    def _rules_of(self, run: Run) -> tuple[Rule, ...]:
        if run.id not in self._rules:
            self._rules[run.id] = rules_from_json(
                run.topology and run.topology.declared.get("rules")
            )
        return self._rules[run.id]

    def _follow(
        self, hop: _Hop, log: int, offsets: list[int], fields: set[str], hops: int = 0
    ) -> dict[int, InputRecord]:
        linked = hop(log, offsets, fields) if hops < _MAX_HOPS else {}
        found: dict[Place, InputRecord] = {}
        for other, wanted in by_log(linked.values()).items():
            kept = self._context.kept(other, wanted)
            if rest := [offset for offset in wanted if offset not in kept]:
                kept |= self._follow(hop, other, rest, fields, hops + 1)
            found.update(((other, offset), record) for offset, record in kept.items())
        return {offset: found[place] for offset, place in linked.items() if place in found}

    def _triggers(self, log: int, offsets: list[int], fields: set[str]) -> dict[int, Place]:
        origins, linked = self._context.origins(log, offsets), dict[int, Place]()
        for number in {origin.run for origin in origins.values()}:
            own = {
                offset: origin.step for offset, origin in origins.items() if origin.run == number
            }
            steps = self._carrying(self._index.runs[number], list(own.values()), fields)
            linked |= {offset: steps[n].inputs[0] for offset, n in own.items() if n in steps}
        return linked

    def _outputs(self, log: int, offsets: list[int], fields: set[str]) -> dict[int, Place]:
        linked, takers = {}, self._context.takers(log, offsets)
        for number, rows in takers[takers.seq == takers.step].groups("run"):
            run = self._index.runs[number]
            steps = self._carrying(run, rows.step.tolist(), fields)
            firsts = {n: step.sends[0].seq for n, step in steps.items() if step.sends}
            places = self._context.addresses(run, firsts.values())
            for offset, step in rows.tuples("offset", "step"):
                if firsts.get(step) in places:
                    linked[offset] = places[firsts[step]]
        return linked

    def _carrying(self, run: Run, steps: list[int], fields: set[str]) -> dict[int, Logged]:
        """Those of these steps whose outputs have their trigger's key and these fields."""
        if not fields <= set(map(str, time_fields(self._rules_of(run)))):
            return {}
        level = Carries.TIME if fields else Carries.KEY
        groups = readable_groups(run.topology)
        pes = {pe for group in groups for pe, carries in group.carries.items() if carries >= level}
        names = enumerate(list(self._index.catalog.ports.names))
        ports = [n for n, port in names if port.pe in pes and not port.role]
        rows = self._index.steps(run, ints(steps))
        found = logged_steps(self._index, run, rows, ports)
        return {step.id: step for step in found if step.inputs}
