"""Outputs as rules see them, and the state that one query's rules share."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from provenance_plugin.core import ops
from provenance_plugin.core.address import is_channel
from provenance_plugin.core.declared.history import Inputs, Moment, Past, Taken
from provenance_plugin.core.declared.ports import Deployment, Port
from provenance_plugin.core.declared.reader import Conversion, Shelf
from provenance_plugin.core.declared.sieve import Sieve
from provenance_plugin.core.declared.timeline import Timeline
from provenance_plugin.core.index.catalog import Inlet, Run
from provenance_plugin.core.index.rows import Rows, distinct, has
from provenance_plugin.core.records import Records
from provenance_plugin.core.rules.evaluate import Item, Selection, keeps_to_key, output_time, scan
from provenance_plugin.core.rules.predicate import Undecidable
from provenance_plugin.core.rules.rule import Rule
from provenance_plugin.core.rules.selectors import Between, Last, Selector
from provenance_plugin.core.trace.lineage import Lineage

DECLARED = "declared"


@dataclass
class Output:
    """A send, with what its step had done before it."""

    run: Run
    seq: int
    step: int
    stream: int
    offset: int
    inputs: list[Taken] = field(default_factory=list)
    cursor: int = -1
    last_read: int | None = None


class Rulings:
    def __init__(self, conversion: Conversion, lineage: Lineage, records: Records) -> None:
        self.lineage, self.view = lineage, lineage.view
        self.shelf = Shelf(conversion, lineage, records)
        self._deployments: dict[int, Deployment] = {}
        self._timelines: dict[tuple[str, str], Timeline] = {}
        self._inputs: dict[Port, Inputs] = {}
        self._sieves: dict[tuple[Port, Selector], Sieve] = {}

    def deployment(self, run: Run) -> Deployment:
        if run.id not in self._deployments:
            self._deployments[run.id] = Deployment(self.view, run)
        return self._deployments[run.id]

    def timeline(self, app: str, topic: str) -> Timeline:
        if (app, topic) not in self._timelines:
            self._timelines[app, topic] = Timeline(self.lineage, app, topic)
        return self._timelines[app, topic]

    def inputs(self, port: Port) -> Inputs:
        if port not in self._inputs:
            self._inputs[port] = Inputs(self.shelf, self.timeline(port.app, port.topic), port)
        return self._inputs[port]

    def ports(self, run: Run, inlet: int) -> list[Port]:
        """The ruled ports of the PE whose steps have this trigger. Relays and strays have none."""
        if inlet < 0 or (name := self.view.catalog.inlets[inlet]).role:
            return []
        deployment = self.deployment(run)
        for whose in ("", name.pe):
            if whose in deployment.problems:
                self.lineage.warn(deployment.problems[whose])
        return deployment.ports.get(name.pe, [])

    def topic_of(self, inlet: int) -> str:
        stream = self.view.catalog.inlets[inlet].stream
        return self.view.catalog.streams[stream].topic if stream >= 0 else ""

    def inlet(self, port: Port, stream: int) -> int:
        return self.view.catalog.inlets.id(Inlet(port.app, port.pe, "", stream))

    def outputs(self, run: Run, sends: Rows) -> list[Output]:
        """`sends` has the columns seq, step, stream and offset."""
        members = self.view.series("steps", run.id).select(distinct(sends.step)).sorted_by("seq")
        by_step = defaultdict(list)
        for step, *member in tuples(members, "step", "seq", "code", "a", "b"):
            by_step[step].append(member)
        outputs = []
        for seq, step, stream, offset in tuples(sends, "seq", "step", "stream", "offset"):
            outputs.append(output := Output(run, seq, step, stream, offset))
            for at, code, a, b in by_step[step]:
                kind = code & ops.KIND
                if at >= seq:
                    output.cursor = (b >> 32) - 1  # above the send's checksum
                    break
                if kind <= ops.INPUT and (source := self.view.catalog.inlets[a].stream) >= 0:
                    output.inputs.append(Taken(at, source, b, step, code, run.id))
                elif kind == ops.SCAN or code & ops.FEEDS:
                    output.last_read = at
        return outputs

    def covering(self, port: Port, output: Output) -> tuple[list[Rule], Item] | None:
        """The rules that cover an output, and the output as they see it. None, and a gap, if that
        cannot be decided."""
        topic = self.view.catalog.streams[output.stream].topic
        rules = [rule for rule in port.rules if rule.output in (None, topic)]
        if topic in port.stages:
            return [], Item(None, 0, None)
        item = Item(None, 0, None)
        try:
            if rules and port.reads_outputs:
                item = self._record(port, output)
            rules = [rule for rule in rules if not rule.when or rule.when.test(item.readable())]
            for primitive in (p for rule in rules for p in rule.selector.primitives()):
                if isinstance(primitive, Between):
                    output_time(primitive, item)
            if rules and port.keyed:
                item = item._replace(key=self._key(port, output))
        except Undecidable as error:
            predicate = f"cannot be put to the rule of {port.pe}. For one of them, {_clause(error)}"
            self._undecided(output.stream, [output.offset], predicate)
            return None
        return rules, item

    def select(
        self, port: Port, selector: Selector, output: Output, item: Item, until: Taken | None = None
    ) -> tuple[list[tuple[Taken, Item]], Selection]:
        """The selected elements with the steps that took them. Names every gap that it meets."""
        across = not keeps_to_key(selector) and any(
            isinstance(primitive, Last) and not primitive.per_key
            for primitive in selector.primitives()
        )
        sieve = self._sieves.get((port, selector))
        if sieve is None and (new := Sieve(selector)).tests:
            self._sieves[port, selector] = new  # for the next output, should there be one
        past = Past(self.inputs(port), self.moment(port, output), across, until, sieve)
        notes, limit = Selection(), self.shelf.conversion.limit
        chosen = [(past.row, e) for e in scan(selector, item, past, notes, limit) if past.row]
        past.report()
        self.report(port, notes)
        return chosen, notes

    def report(self, port: Port, notes: Selection) -> None:
        streams = self.view.catalog.streams
        for item, reason in notes.undecided:
            predicate = f"cannot be judged by the rule of {port.pe}. For one of them, "
            stream = streams.id(item.origin.stream)
            self._undecided(stream, [item.origin.offset], predicate + _clause(reason))
        if (last := notes.stopped_at) is not None:
            predicate = (
                f"are where the rule of {port.pe} passed the limit of "
                f"{self.shelf.conversion.limit:,} elements, so older causes may be missing. "
                "Bound it with last() or between()."
            )
            stream = streams.id(last.origin.stream)
            self.lineage.gap_at("limit", stream, np.array([last.origin.offset]), predicate)

    def moment(self, port: Port, output: Output) -> Moment:
        streams = self.view.catalog.streams
        if port.pe == port.reader:
            own = tuple(row for row in output.inputs if streams[row.stream].topic == port.topic)
            return Moment(output.run, output.seq, own, output.cursor if len(own) == 1 else -1)
        # Another PE's inputs arrive through a table: only those stored before it was read count.
        before = output.seq if output.last_read is None else output.last_read
        span = self.timeline(port.app, port.topic).span_at(output.run, before)
        newest = next(
            (rows[-1] for _, rows in self.inputs(port).pieces(span, before) if rows), None
        )
        if newest is not None:
            members = self.view.series("steps", output.run.id).select(np.array([newest.step]))
            writes = members.seq[has(members.code, ops.WRITES)]
            if len(writes) and writes.min() > before:
                before = newest.seq
        return Moment(output.run, before)

    def _undecided(self, stream: int, offsets: list[int], predicate: str) -> None:
        """One gap for each stream and rule, however the reasons differ."""
        topic, _, partition = self.view.catalog.streams[stream]
        head = f"Records of {topic}:{partition} {predicate.partition('. For one')[0]}."
        for (kind, message), gap in self.lineage.gaps.items():
            if kind == "undecided" and message.startswith(head):
                gap.offsets.append(np.array(offsets))
                return
        self.lineage.gap_at("undecided", stream, np.array(offsets), predicate)

    def _record(self, port: Port, output: Output) -> Item:
        items = self.shelf.reader(output.stream, None, port.output_clocks).items(output.offset)
        if not items:
            raise Undecidable("it is not in Kafka")
        return items[0]

    def _key(self, port: Port, output: Output) -> bytes | None:
        """The trigger's. A timer has none and a batch has several, so there the output decides."""
        streams = self.view.catalog.streams
        topic = streams[output.inputs[0].stream].topic if output.inputs else ""
        binding = self.deployment(output.run).binding(port.pe, topic)
        keys = [
            self.shelf.reader(row.stream, binding).key(row.offset)
            for row in output.inputs
            if output.inputs[0].seq == output.step  # or it is a reply to a timer
            and streams[row.stream].topic in (topic, port.topic)
            and not is_channel(topic)
        ]
        if len(set(keys)) == 1:
            return keys[0]
        own = self._record(port, output).key
        return own if own in keys or not keys else keys[-1]


def tuples(rows: Rows, *names: str) -> Iterator[tuple[int, ...]]:
    return zip(*(rows.columns[name].tolist() for name in names), strict=True)


def _clause(reason: object) -> str:
    text = str(reason).rstrip(".")
    return f"{text[:1].lower()}{text[1:]}."
