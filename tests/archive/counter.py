"""A keyed counter's journal in small batches, and the truth about it."""

import random

from provenance_plugin.archive.draft import Draft
from provenance_plugin.archive.manifest import Chain
from provenance_plugin.archive.writing import ChainWriter
from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats import ops
from provenance_plugin.formats.journal import Watermark
from provenance_plugin.formats.ops import Port, Shard
from provenance_plugin.formats.topology import PE, Table, Topology
from tests.archive.histories import JOURNAL_ID, write_part
from tests.support.memory import TOPIC_ID, MemoryRecords, addresses, ask, encoded

CHAIN = Chain(JOURNAL_ID, 0)
STEPS, BATCH_STEPS, PART_BATCHES, BATCH_MS = 240, 10, 4, 1000
START_MS = 1_700_000_000_000

_PE = PE("count", "agent", ("in",), ("out",), ("counts",), is_fully_listed=True)
_TOPOLOGY = Topology("app", "w", (_PE,), (Table("counts", "memory"),), ("in",))


class Counter:
    def __init__(self):
        chance, sealed = random.Random(1), []
        self.records, self.keys = (
            MemoryRecords(),
            [b"%d" % chance.randrange(9) for _ in range(STEPS)],
        )
        recorder = Recorder(7, "app", sealed.append, list, lambda: START_MS / 1000)
        recorder.topic_number("in")
        port, shard = recorder.port(Port("count", "in", 0)), recorder.shard(Shard("counts"))
        for offset, key in enumerate(self.keys):
            self.records.append("in", 0)
            step = recorder.begin(port, offset)
            recorder.access(
                step, ops.UPDATE if key in self.keys[:offset] else ops.WRITE, shard, key
            )
            recorder.access(step, ops.READ, shard, key)
            seq, stamp = recorder.stamped_send(step, "out")
            recorder.ack(seq, *self.records.append("out", 0, [("_prv", stamp)])[:3])
            if (offset + 1) % BATCH_STEPS == 0:
                recorder.seal(closed=offset + 1 == STEPS)
        for number, batch in enumerate(sealed):
            end, time_ms = (number + 1) * BATCH_STEPS, START_MS + number * BATCH_MS
            evidence = batch.header.evidence
            evidence.watermarks = [Watermark(t, TOPIC_ID, 0, 0, end, end) for t in ("in", "out")]
            evidence.after_ms = time_ms - BATCH_MS
            self.records.append("journal", 0, value=encoded(batch, _TOPOLOGY), time_ms=time_ms)
        self.journal = self.records.logs["journal", 0]

    def archive(self, bucket, end=None):
        writer = ChainWriter(bucket, CHAIN)
        for first in range(writer.end, end or len(self.journal), PART_BATCHES):
            write_part(writer, self.journal[first : first + PART_BATCHES])
        return writer

    def rewrite(self, writer, first, end):
        draft = Draft(first, writer.cursors_before(first))
        draft.add(self.journal[first:end], until_full=False)
        writer.rewrite(draft, 0)

    def grades(self, index, offsets=(0, 25, 100, 130, STEPS - 1)):
        """How its answers came out, once checked for silent errors."""
        found = set()
        for offset in offsets:
            same = [n for n, key in enumerate(self.keys) if key == self.keys[offset]]
            for kind, asked, true in (
                ("why", "out", {("in", 0, n) for n in same if n <= offset}),
                ("impact", "in", {("out", 0, n) for n in same if n >= offset}),
            ):
                answer = ask(index.reader, self.records, START_MS * 2, kind, (asked, 0, offset))
                if answer["status"] == "complete":
                    assert (
                        addresses(answer) == true if answer["exact"] else addresses(answer) >= true
                    )
                found.add("exact" if answer["exact"] else answer["status"])
        return found
