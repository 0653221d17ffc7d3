"""What lets the core run with no I/O: its store and its records, in dicts."""

import json
from collections import defaultdict
from functools import partial

from provenance_plugin.formats import journal
from provenance_plugin.formats.answer import entry_ranges, to_bytes
from provenance_plugin.formats.query import query_from_fields
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.replay.plan.context import ReplayContext, new_cache
from provenance_plugin.replay.plan.fields import Fields
from provenance_plugin.replay.plan.recordings import Recordings
from provenance_plugin.replay.plan.replayed_records import ReplayedRecords
from provenance_plugin.replay.sandbox.processes import ReplayBudget
from provenance_plugin.rules.apply.reader import Conversion
from provenance_plugin.service.conversion import decode
from provenance_plugin.service.tracing import Tracing
from provenance_plugin.trace.context import TraceContext
from provenance_plugin.typed.decoder import Decoder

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

    def partitions(self, topics):
        return [name for name in self.logs if name[0] in topics]

    def aborted(self, topic, partition, offsets):
        return set()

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


def new_tracing(**options):
    """The stack that `serve` runs when it has no app to replay."""

    def new_replay(trace):
        sandbox = ReplayBudget(None, bytes.fromhex, trace.pace)
        return ReplayedRecords(
            ReplayContext(
                *(trace.index, trace.kafka, None, sandbox, new_cache(), trace.pace),
                *(Recordings(trace), Fields(lambda record: json.loads(record.value)), lambda *_: 0),
            )
        )

    return Tracing(Conversion(partial(decode, Decoder()), **options), new_replay)


def ask(index, records, /, now_ms, kind, address=None, pace=lambda: None, tracing=None, **fields):
    record = address if isinstance(address, str) else address and ":".join(map(str, address))
    query = query_from_fields({"id": "q", "kind": kind, "record": record, **fields})
    context = TraceContext(index, records, now_ms, pace)
    return json.loads(to_bytes((tracing or new_tracing()).answer(query, context)[0]))


def addresses(answer):
    return {
        (entry["topic"], entry["partition"], offset)
        for entry in answer["derived" if "derived" in answer else "sources"]
        for first, last in entry_ranges(entry)
        for offset in range(first, last + 1)
    }
