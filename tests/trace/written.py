"""One worker's history, written a step at a time."""

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import Table, Topology
from provenance_plugin.index.index import Index
from provenance_plugin.rules.language.rule import rules_to_json
from tests.support.memory import MemoryRecords, MemoryStore, ask, encoded


class Written:
    def __init__(self, *pes, rules=(), calls="names"):
        self.records, self.now, self._sealed = MemoryRecords(), 1000.0, []
        self.recorder = Recorder(7, "app", self._sealed.append, list, lambda: self.now)
        tables = tuple(Table(name, "memory") for name in {t for pe in pes for t in pe.tables})
        declared = {"rules": rules_to_json(rules)} if rules else {}
        self._topology = Topology("app", "w", pes, tables, ("in",), declared, calls)
        self._index = Index(MemoryStore())

    def take(self, pe, record=None):
        record = record or self.records.append("in", 0)
        port = self.recorder.port(Port(pe, record.topic, 0))
        return self.recorder.begin(port, record.offset, ops.STAMPED * bool(record.headers))

    def use(self, step, code, table, key):
        self.recorder.access(step, code, self.recorder.shard(Shard(table)), key)

    def call(self, step, endpoint, reads=(), writes=(), *, replaces=False, outcome=0):
        code, number = ops.CALL_WRITE | ops.SEES * (not replaces), self.recorder.endpoint(endpoint)
        seq = self.recorder.call(step, number, reads, writes, ops.CALL_READ, code)
        self.recorder.call_ended(step, seq, len(reads) + len(writes), outcome)

    def send(self, step, topic="out"):
        seq, header = self.recorder.stamped_send(step, topic)
        record = self.records.append(topic, 0, [(stamp.HEADER, header)])
        self.recorder.ack(seq, topic, 0, record.offset)
        return record

    def seal(self, *, closed=False):
        """The batch has what was done in the last 0.3 s."""
        self.recorder.seal(closed=closed)
        for batch in self._sealed:
            batch.header.evidence.opened_ms = round((self.now - 0.3) * 1000)
            value, time_ms = encoded(batch, self._topology), round(self.now * 1000)
            self._index.add([self.records.append("journal", 0, value=value, time_ms=time_ms)])
        self._sealed.clear()

    def ask(self, kind, address=None, **fields):
        return ask(
            self._index.reader, self.records, round(self.now * 1000), kind, address, **fields
        )
