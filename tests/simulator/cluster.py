"""The brokers: logs with leader epochs, behind the `Records` protocol."""

from collections import defaultdict

from provenance_plugin.formats.records import Extent, Record

JOURNAL = "provenance-journal"


def topic_id(topic):
    return f"id-{topic}"


class Cluster:
    def __init__(self, scheduler, facts, topics, partition_count, on_append):
        self.scheduler, self.facts, self.topics = scheduler, facts, topics
        self.partition_count = partition_count  # of every topic but the journal
        self.logs = defaultdict(list)  # of facts
        self.epochs = defaultdict(int)
        self.journal = []  # (record, header), in the order of their arrival
        self.journal_ends, self.journal_starts = defaultdict(int), {}
        self._on_append = on_append

    def append(self, topic, partition, key, *, value=b"1", headers=(), sent=None):
        log, now = self.logs[topic, partition], self.scheduler.now_ms
        time_ms = sent.clock_ms if sent else now
        record = Record(topic, partition, len(log), time_ms, key, value, headers)
        log.append(self.facts.new_record(record, self.epochs[topic, partition], sent))
        self._on_append(topic, partition)
        return log[-1]

    def append_journal(self, partition, key, value, header):
        offset, now = self.journal_ends[partition], self.scheduler.now_ms
        self.journal_ends[partition] += 1
        self.journal.append((Record(JOURNAL, partition, offset, now, key, value), header))
        return now

    def expire_journal(self, before_ms):
        for record, _ in self.journal:
            if record.timestamp_ms < before_ms:
                self.journal_starts[record.partition] = record.offset + 1

    def kept_journal(self):
        starts = self.journal_starts
        return [(r, h) for r, h in self.journal if r.offset >= starts.get(r.partition, 0)]

    def elect(self, topic, partition, end=None):
        """A new leader, whose log may stop at `end`."""
        log = self.logs[topic, partition]
        self.epochs[topic, partition] += 1
        if end is not None:
            for fact in log[end:]:
                fact.is_gone = True
            del log[end:]

    def end(self, topic, partition):
        return len(self.logs[topic, partition])

    def at(self, address):
        log = self.logs[address[:2]]
        return log[address[2]] if address[2] < len(log) else None

    def extents(self, partitions):
        return {
            (topic, p): Extent(topic_id(topic), 0, self.end(topic, p), self.epochs[topic, p])
            for topic, p in partitions
            if topic in self.topics and 0 <= p < self.partition_count
        }

    def partitions(self, topics):
        return [(t, p) for t in topics if t in self.topics for p in range(self.partition_count)]

    def fetch(self, topic, partition, offsets):
        log = self.logs[topic, partition]
        return {offset: log[offset].record for offset in offsets if 0 <= offset < len(log)}

    def epoch_end(self, topic, partition, leader_epoch):
        log = self.logs[topic, partition]
        return next((at for at, f in enumerate(log) if f.leader_epoch > leader_epoch), len(log))

    def aborted(self, topic, partition, offsets):
        return set()  # no simulated app uses transactions
