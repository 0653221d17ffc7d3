"""What lets the core run with no I/O: its store and its records, in dicts."""

from collections import defaultdict

from provenance_plugin.formats import journal
from provenance_plugin.formats.answer import entry_ranges
from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.trace.tracer import Tracer

TOPIC_ID = "t1"


class MemoryStore(dict):
    def items(self, prefix):
        return sorted(item for item in super().items() if item[0].startswith(prefix))

    def write(self, changes):
        for key, value in changes.items():
            if value is None:
                self.pop(key, None)
            else:
                self[key] = value


class MemoryRecords:
    def __init__(self):
        self.logs = defaultdict(list)

    def append(self, topic, partition, headers=(), key=None, value=b"1", time_ms=0):
        log = self.logs[topic, partition]
        log.append(Record(topic, partition, len(log), time_ms, key, value, tuple(headers)))
        return log[-1]

    def extents(self, partitions):
        return {tp: Extent(TOPIC_ID, 0, len(self.logs[tp])) for tp in partitions}

    def fetch(self, topic, partition, offsets):
        log = self.logs[topic, partition]
        return {offset: log[offset] for offset in offsets if offset < len(log)}


def encoded(batch, topology=None):
    """A sealed batch as the sender would write it."""
    header = batch.header
    header.topic_ids = {port.topic: TOPIC_ID for port in header.ports.values() if port.topic}
    if topology:
        header.topology = topology.to_json()
        header.topic_ids |= dict.fromkeys(topology.topics, TOPIC_ID)
    return journal.encode(header, batch.packed)


def ask(view, records, now_ms, kind, address=None, **fields):
    record = address and ":".join(map(str, address))
    query = query_from_fields({"id": "q", "kind": kind, "record": record, **fields})
    return Tracer(view, records, now_ms).answer(query)[0]


def addresses(answer):
    return {
        (entry["topic"], entry["partition"], offset)
        for entry in answer["derived" if "derived" in answer else "sources"]
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    }
