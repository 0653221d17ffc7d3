"""An app's life without I/O: the real recorder, index and tracer, over topics held in lists."""

import json
from collections import defaultdict

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.formats.topology import PE, Topology
from provenance_plugin.index.index import Index
from provenance_plugin.rules.apply.proactive import convert_ahead
from provenance_plugin.rules.elements import bindings_to_json
from provenance_plugin.rules.language.rule import rule_from_text, rules_to_json
from tests.support.memory import MemoryStore, ask, new_tracing

AGENT = PE("agent", "agent", ("in",), ("out",), tables=("state",))


class World:
    def __init__(self):
        self.logs = defaultdict(list)
        self.starts = defaultdict(int)
        self.fetched = 0
        self.index = Index(MemoryStore())
        self.batches = self.runs = self.generation = 0
        self.asked_ms = {}  # by generation: all of its members ask to join before any is given it
        self.new_conversion()

    def new_conversion(self, **options):
        self.tracing = new_tracing(**options)
        self.conversion = self.tracing.conversion

    def produce(self, topic, value, key=b"k", partition=0, stamp=0):
        log = self.logs[topic, partition]
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        log.append(Record(topic, partition, len(log), int(stamp * 1000), key, data))
        return topic, partition, len(log) - 1

    def extents(self, partitions):
        known = (tp for tp in partitions if tp in self.logs)
        return {tp: Extent("id", self.starts[tp], len(self.logs[tp])) for tp in known}

    def partitions(self, topics):
        return [name for name in self.logs if name[0] in topics]

    def aborted(self, topic, partition, offsets):
        return set()

    def fetch(self, topic, partition, offsets):
        log, start = self.logs[topic, partition], self.starts[topic, partition]
        self.fetched += len(offsets)
        return {offset: log[offset] for offset in offsets if start <= offset < len(log)}

    def worker(self, *rules, pes=(AGENT,), bindings=(), assigned=(("in", 0),), committed=0):
        """A rule is a selector's text, or the arguments of `rule_from_text`."""
        parsed = [rule_from_text(*(("agent", "in", r) if isinstance(r, str) else r)) for r in rules]
        declared = {"rules": rules_to_json(parsed), "bindings": bindings_to_json(bindings)}
        worker = Worker(self, Topology("app", "here", tuple(pes), declared=declared))
        if assigned:
            self.generation += 1
            worker.assign(dict.fromkeys(assigned, committed))
        return worker

    def convert_ahead(self):
        assert convert_ahead(self.conversion, self.index.reader, self, lambda: True)

    def ask(self, kind, address, element=None, **options):
        record = ":".join(map(str, address)) + ("" if element is None else f"#{element}")
        return ask(
            self.index.reader, self, self.batches, kind, record, tracing=self.tracing, **options
        )

    def why(self, address, element=None, **options):
        return self.ask("why", address, element, **options)

    def impact(self, address, element=None, **options):
        return self.ask("impact", address, element, **options)


class Worker:
    def __init__(self, world, topology):
        self.world, self.topology = world, topology
        world.runs += 1
        self.losing, self._watermarks = False, []
        self.recorder = Recorder(
            world.runs, "app", self._sealed, list, lambda: world.batches / 1000
        )
        self.state = self.recorder.shard(Shard("state"))
        start = self.recorder.begin(self.recorder.port(Port("(start)")), -1)
        self.recorder.access(start, ops.RESET, self.state, b"all")

    def assign(self, committed):
        recorder, logs = self.recorder, self.world.logs
        recorder.seal()
        generation = recorder.generation = self.world.generation
        recorder.note(
            "assigned",
            generation=generation,
            partitions=[[*tp] for tp in committed],
            after_ms=self.world.asked_ms.setdefault(generation, self.world.batches - 1),
        )
        positions = [[*tp, offset, len(logs[tp])] for tp, offset in committed.items()]
        recorder.note("positions", generation=generation, partitions=positions)
        recorder.seal()

    def take(self, address, pe="agent", stateful=True, role=""):
        topic, partition, offset = address
        step = self.recorder.begin(self.recorder.port(Port(pe, topic, partition, role)), offset)
        if stateful:
            self.recorder.access(step, ops.BORROW | ops.MAYBE, self.state, b"all")
        return step

    def send(self, step, value, key=b"k", topic="out", stamp=0, cursor=-1):
        recorder = self.recorder
        seq, _ = recorder.stamped_send(step, topic, cursor + 1 << 32)
        address = self.world.produce(topic, value, key, 0, stamp)
        recorder.ack(seq, topic, 0, address[2])
        return address

    def echo(self, value, key=b"k", stateful=True):
        """Takes a new input and sends it on. Gives both addresses."""
        source = self.world.produce("in", value, key)
        return source, self.send(self.take(source, stateful=stateful), value, key)

    def take_watermarks(self):
        logs = self.world.logs
        self._watermarks = [
            journal.Watermark(topic, "id", number, 0, len(log), len(log))
            for (topic, number), log in logs.items()
        ]
        self.flush()
        self.flush()  # so that the next batch is known to be later

    def flush(self, closed=False):
        self.recorder.seal(closed=closed)

    def _sealed(self, sealed):
        if self.losing:
            return
        header, world = sealed.header, self.world
        topics = (topic for pe in self.topology.pes for topic in (*pe.inputs, *pe.outputs))
        header.topic_ids = dict.fromkeys([*topics, *(topic for topic, _ in world.logs)], "id")
        header.evidence.after_ms = max(0, world.batches - 1)
        header.evidence.watermarks, self._watermarks = self._watermarks, []
        header.topology = self.topology.to_json()
        data = journal.encode(header, sealed.packed)
        assert not world.index.add([Record("journal", 0, world.batches, world.batches, None, data)])
        world.batches += 1


def addresses(answer, name="sources"):
    return {
        (entry["topic"], entry["partition"], offset)
        for entry in answer[name]
        for first, last in entry["ranges"]
        for offset in range(first, last + 1)
    }


def offsets(answer, name="sources"):
    return sorted(offset for _, _, offset in addresses(answer, name))


def elements(answer):
    return {
        (entry["topic"], entry["partition"], offset, index)
        for entry in answer["sources"]
        for offset, first, last in entry.get("elements", ())
        for index in range(first, last + 1)
    }


def gap_kinds(answer):
    return sorted({gap["kind"] for gap in answer["gaps"]})
