"""Kafka's part in a generated history, and the truth about what came from what."""

from collections import defaultdict

from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.formats.stamp import HEADER

TOPIC_ID = "t1"
JOURNAL = "journal"
CHANGELOG = "changelog"


class Cluster:
    """A `Records` whose leaders never change and whose producers use no transactions."""

    def __init__(self, topics, partitions):
        self.now_ms = 1_800_000_000_000
        self.logs = {(topic, p): [] for topic in topics for p in range(partitions)}
        self.journal = []
        # What each record was computed from. A cell's value is its record in the changelog.
        self._parents = {}

    def append(self, topic, partition, key=None, stamp=None, parents=()):
        log = self.logs[topic, partition]
        headers = ((HEADER, stamp),) if stamp else ()
        log.append(Record(topic, partition, len(log), self.now_ms, key, b"1", headers))
        address = topic, partition, len(log) - 1
        if parents:
            self._parents[address] = parents
        return address

    def append_batch(self, key, data):
        self.journal.append(Record(JOURNAL, 0, len(self.journal), self.now_ms, key, data))

    def sources(self, address):
        return {found for found in _reached(address, self._parents) if found not in self._parents}

    def derived(self, address):
        children = defaultdict(list)
        for child, parents in self._parents.items():
            for parent in parents:
                children[parent].append(child)
        return {found for found in _reached(address, children) if found[0] != CHANGELOG}

    def extents(self, partitions):
        return {tp: Extent(TOPIC_ID, 0, len(self.logs[tp])) for tp in partitions if tp in self.logs}

    def partitions(self, topics):
        return [tp for tp in self.logs if tp[0] in topics]

    def fetch(self, topic, partition, offsets):
        log = self.logs.get((topic, partition), ())
        return {offset: log[offset] for offset in offsets if 0 <= offset < len(log)}

    def epoch_end(self, topic, partition, leader_epoch):
        return len(self.logs[topic, partition])

    def aborted(self, topic, partition, offsets):
        return set()


def _reached(start, edges):
    found, frontier = set(), [start]
    while frontier:
        new = set(edges.get(frontier.pop(), ())) - found
        found |= new
        frontier += new
    return found
