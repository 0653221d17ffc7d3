"""Outputs as rules see them, and the state that one query's rules share."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.catalog import InputPort
from provenance_plugin.index.rows import Rows, distinct, has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.rules.apply.history import Inputs, Moment, Past, Taken, Wanted
from provenance_plugin.rules.apply.reader import Conversion, RecordReaders
from provenance_plugin.rules.apply.ruled_inputs import RuledInput, RunRules
from provenance_plugin.rules.apply.sieve import Sieve
from provenance_plugin.rules.apply.timeline import Timeline
from provenance_plugin.rules.language.evaluate import (
    Item,
    Selection,
    keeps_to_key,
    output_time,
    scan,
)
from provenance_plugin.rules.language.predicate import Undecidable
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.rules.language.selectors import Between, Last, Selector
from provenance_plugin.trace.dependence import is_intake
from provenance_plugin.trace.lineage import Lineage

_LATER_INPUTS = 3


@dataclass
class SentRecord:
    """A send, with what its step had done before it."""

    run: Run
    seq: int
    step: int
    log: int
    offset: int
    inputs: list[Taken] = field(default_factory=list)
    cursor: int = -1
    last_read: int | None = None


class RuleContext:
    def __init__(self, conversion: Conversion, lineage: Lineage) -> None:
        self.lineage, self.index = lineage, lineage.index
        self.readers = RecordReaders(conversion, lineage)
        self._run_rules_by_run: dict[int, RunRules] = {}
        self._timelines: dict[tuple[str, str], Timeline] = {}
        self._inputs: dict[RuledInput, Inputs] = {}
        self._warned: set[RuledInput] = set()
        self._sieves: dict[tuple[RuledInput, Selector], Sieve] = {}

    @cached_property
    def has_declarations(self) -> bool:
        return any(run.topology and run.topology.declared for run in self.index.runs.values())

    def run_rules(self, run: Run) -> RunRules:
        if run.id not in self._run_rules_by_run:
            self._run_rules_by_run[run.id] = RunRules(self.index, run)
        return self._run_rules_by_run[run.id]

    def timeline(self, app: str, topic: str) -> Timeline:
        if (app, topic) not in self._timelines:
            self._timelines[app, topic] = Timeline(self.lineage, app, topic)
        return self._timelines[app, topic]

    def inputs(self, ruled: RuledInput) -> Inputs:
        if ruled not in self._inputs:
            self._inputs[ruled] = Inputs(self.readers, self.timeline(ruled.app, ruled.topic), ruled)
        return self._inputs[ruled]

    def ruled_inputs(self, run: Run, port: int) -> list[RuledInput]:
        """The ruled inputs of the PE whose steps have this trigger. Relays and strays have none."""
        if port < 0 or (name := self.index.catalog.ports[port]).role:
            return []
        run_rules = self.run_rules(run)
        for whose in ("", name.pe):
            if whose in run_rules.problems:
                self.lineage.warn(run_rules.problems[whose])
        return run_rules.ruled_inputs.get(name.pe, [])

    def port(self, ruled: RuledInput, log: int) -> int:
        return self.index.catalog.ports.id(InputPort(ruled.app, ruled.pe, "", log))

    def outputs(self, run: Run, sends: Rows) -> list[SentRecord]:
        """`sends` has the columns seq, step, log and offset."""
        members = self.index.steps(run, distinct(sends.step)).in_order()
        inputs, reads = defaultdict(list), defaultdict(list)
        for step, seq, port, offset, code in members.inputs.tuples(
            "step", "seq", "port", "offset", "code"
        ):
            if (log := self.index.catalog.ports[port].log) >= 0:
                inputs[step].append(Taken(seq, log, offset, step, code, run.id))
        read = members[is_intake(members.code) & (members.code & ops.KIND > ops.INPUT)]
        for step, seq in zip(read.step.tolist(), read.seq.tolist(), strict=True):
            reads[step].append(seq)
        cursors = {seq: element for seq, element in members.sends.tuples("seq", "element")}  # noqa: C416
        return [
            SentRecord(
                run,
                seq,
                step,
                log,
                offset,
                inputs=[row for row in inputs[step] if row.seq < seq],
                cursor=cursors.get(seq, -1),
                last_read=max((at for at in reads[step] if at < seq), default=None),
            )
            for seq, step, log, offset in sends.tuples("seq", "step", "log", "offset")
        ]

    def assume(self, ruled: RuledInput, rule: Rule) -> None:
        message = f"The outputs of {ruled.pe} depend on just what its rule selects: {rule}"
        self.lineage.assume("rule", message, app=ruled.app, pe=ruled.pe, name=str(rule))

    def warn_of_later(self, ruled: RuledInput, log: int, offset: int) -> None:
        topic, _, partition = self.index.catalog.logs[log]
        if ruled not in self._warned:
            self._warned.add(ruled)
            self.lineage.warn(
                f"A step of {ruled.pe} had read what came of {topic}:{partition}:{offset}, but its "
                "rule leaves that record out, since its time is later than the output's. "
                "--no-rules shows it. A negative end, as in between(60, -5), selects such records."
            )

    def covering(self, ruled: RuledInput, output: SentRecord) -> tuple[list[Rule], Item] | None:
        """The rules that cover an output, and the output as they see it. None, and a gap, if that
        cannot be decided."""
        topic = self.index.catalog.logs[output.log].topic
        rules = [rule for rule in ruled.rules if rule.output in (None, topic)]
        if topic in ruled.stages:
            return [], Item(None, 0, None)
        item = Item(None, 0, None)
        try:
            if rules and ruled.reads_outputs:
                item = self._record(ruled, output)
            rules = [rule for rule in rules if not rule.when or rule.when.test(item.readable())]
            for primitive in (p for rule in rules for p in rule.selector.primitives()):
                if isinstance(primitive, Between):
                    output_time(primitive, item)
            if rules and ruled.keyed:
                item = item._replace(key=self._key(ruled, output))
        except Undecidable as error:
            self._undecided(ruled, output.log, output.offset, "put to", error)
            return None
        return rules, item

    def select(
        self,
        ruled: RuledInput,
        selector: Selector,
        output: SentRecord,
        item: Item,
        until: Taken | None = None,
    ) -> tuple[list[tuple[Taken, Item]], list[Taken], Selection]:
        """The selected elements with the steps that took them, and the first inputs that it left
        out for being later than the output. Names every gap that it meets."""
        across = not keeps_to_key(selector) and any(
            isinstance(primitive, Last) and not primitive.per_key
            for primitive in selector.primitives()
        )
        sieve = self._sieves.get((ruled, selector))
        if sieve is None and (new := Sieve(selector)).tests:
            self._sieves[ruled, selector] = new  # for the next output, should there be one
        past = Past(self.inputs(ruled), self.moment(ruled, output), across, until, sieve)
        notes, limit = Selection(), self.readers.conversion.limit
        later: dict[Taken, None] = {}

        def history(wanted: Wanted) -> Iterator[Item]:
            for element in past(wanted):
                count = len(notes.later)
                yield element
                if past.row and len(notes.later) > count and len(later) < _LATER_INPUTS:
                    later[past.row] = None

        chosen = [(past.row, e) for e in scan(selector, item, history, notes, limit) if past.row]
        past.report()
        self.report(ruled, notes)
        return chosen, list(later), notes

    def report(self, ruled: RuledInput, notes: Selection) -> None:
        logs = self.index.catalog.logs
        for item, reason in notes.undecided:
            self._undecided(
                ruled, logs.id(item.origin.log), item.origin.offset, "judged by", reason
            )
        if (last := notes.stopped_at) is not None:
            predicate = (
                f"are where the rule of {ruled.pe} passed the limit of "
                f"{self.readers.conversion.limit:,} elements, so older causes may be missing. "
                "Bound it with last() or between()."
            )
            log = logs.id(last.origin.log)
            self.lineage.gap_at(GapKind.LIMIT, log, ints([last.origin.offset]), predicate, ruled.pe)

    def moment(self, ruled: RuledInput, output: SentRecord) -> Moment:
        logs = self.index.catalog.logs
        if ruled.pe == ruled.reader:
            own = tuple(row for row in output.inputs if logs[row.log].topic == ruled.topic)
            return Moment(output.run, output.seq, own, output.cursor if len(own) == 1 else -1)
        # Another PE's inputs arrive through a table: only those stored before it was read count.
        before = output.seq if output.last_read is None else output.last_read
        span = self.timeline(ruled.app, ruled.topic).span_at(output.run, before)
        newest = next(
            (rows[-1] for _, rows in self.inputs(ruled).pieces(span, before) if rows), None
        )
        if newest is not None:
            members = self.index.steps(output.run, ints([newest.step]))
            writes = members.seq[has(members.code, ops.WRITES)]
            if len(writes) and writes.min() > before:
                before = newest.seq
        return Moment(output.run, before)

    def _undecided(
        self, ruled: RuledInput, log: int, offset: int, verb: str, reason: object
    ) -> None:
        """One gap for each log and rule, however the reasons differ."""
        predicate = f"cannot be {verb} the rule of {ruled.pe}. For one of them, {_clause(reason)}"
        self.lineage.gap_at(
            GapKind.UNDECIDED, log, ints([offset]), predicate, about=(ruled.pe, verb)
        )
        self.readers.name_failures()

    def _record(self, ruled: RuledInput, output: SentRecord) -> Item:
        items = self.readers.reader(output.log, None, ruled.output_clocks).items(output.offset)
        if not items:
            raise Undecidable("it is not in Kafka")
        return items[0]

    def _key(self, ruled: RuledInput, output: SentRecord) -> bytes | None:
        """The trigger's. A timer has none and a batch has several, so there the output decides."""
        logs = self.index.catalog.logs
        topic = logs[output.inputs[0].log].topic if output.inputs else ""
        binding = self.run_rules(output.run).binding(ruled.pe, topic)
        keys = [
            self.readers.reader(row.log, binding).key(row.offset)
            for row in output.inputs
            if output.inputs[0].seq == output.step  # or it is a reply to a timer
            and logs[row.log].topic in (topic, ruled.topic)
            and not is_channel(topic)
        ]
        if len(set(keys)) == 1:
            return keys[0]
        own = self._record(ruled, output).key
        return own if own in keys or not keys else keys[-1]


def _clause(reason: object) -> str:
    text = str(reason).rstrip(".")
    return f"{text[:1].lower()}{text[1:]}."
