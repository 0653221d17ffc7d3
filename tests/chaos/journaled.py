"""What the raw journal says of each run, read with the decoder alone and without the index."""

import math
from base64 import b64decode
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from provenance_plugin.formats import journal


@dataclass
class Run:
    end: int = 0  # the first operation that the journal lacks
    sealed_ms: int = 0  # when its last batch in the journal was sealed
    # When it was last known to have recovered its tables. Its values may be as old as this.
    recovered_ms: int = 0
    is_recovered: bool = False
    closed: bool = False
    folders: dict = field(default_factory=dict)  # RocksDB's identities, by table and partition


class UnseenWrites(NamedTuple):
    """A RocksDB folder was opened at another sequence number than the journal last gave it."""

    app: str
    table: str
    partition: int
    after_ms: int
    opened_ms: int
    recovered_ms: int  # of the run that wrote
    keys: frozenset | None  # those written, if the folder's write-ahead log reached back so far


def _keys_after(sequence, opened):
    if not opened.get("logged_after", math.inf) <= sequence < opened["sequence"]:
        return None
    return frozenset(b64decode(key) for at, key in opened["logged"] if at > sequence)


class Journaled:
    def __init__(self, records):
        self.runs = defaultdict(Run)  # one that journaled nothing has lost everything
        self.run_of = {}  # by process id
        self.unseen_writes = defaultdict(list)  # by identity
        self._sequences = {}
        self._ends_noted = defaultdict(list)
        self._commits = defaultdict(lambda: ([], []))
        batches, events = {}, set()
        for header, columns in (journal.decode(record.value) for record in records):
            assert not header.shed, "Capture shed steps, and only a run's tail is looked for here"
            batches[header.time_ms, header.run, header.number] = header, columns.ops.shape[1]
        for _, (header, count) in sorted(batches.items()):
            run = self.runs[header.run]
            run.end, run.closed = header.first + count, header.closed
            run.sealed_ms = header.time_ms
            if header.topology:
                self.run_of[int(header.topology["worker"].rpartition("/")[2])] = header.run
            for event in header.events:
                if (header.run, event["ordinal"]) not in events:  # or else it is republished
                    events.add((header.run, event["ordinal"]))
                    self._add_event(header, run, event)
            self._add_evidence(header, run)
            if run.is_recovered:
                run.recovered_ms = header.time_ms

    def ends_noted_ms(self, app, after_ms):
        """When the app next journaled where its partitions ended."""
        times = self._ends_noted[app]
        at = bisect_left(times, after_ms)
        return times[at] if at < len(times) else math.inf

    def committed_ms(self, app, address):
        """When the journal first showed that the app would not read this record again."""
        offsets, times = self._commits[app, address.topic, address.partition]
        at = bisect_right(offsets, address.offset)
        return times[at] if at < len(times) else math.inf

    def _add_event(self, header, run, event):
        kind = event["kind"]
        if kind in ("assigned", "positions"):
            run.is_recovered = kind == "positions"
        if kind == "positions":
            self._ends_noted[header.app].append(header.time_ms)
            for topic, partition, committed, _ in event["partitions"]:
                self._commit(header, topic, partition, committed)
        elif kind in ("opened", "closed"):
            place, identity = (event["table"], event["partition"]), event["identity"]
            run.folders[place] = identity
            sequence, after_ms, holder = self._sequences.get(identity, (0, 0, None))
            if kind == "opened" and event["sequence"] != sequence:
                recovered_ms = holder.recovered_ms if holder else 0
                keys = _keys_after(sequence, event) if identity in self._sequences else None
                self.unseen_writes[identity].append(
                    UnseenWrites(header.app, *place, after_ms, header.time_ms, recovered_ms, keys)
                )
            holder = run if kind == "opened" else None
            self._sequences[identity] = event["sequence"], header.time_ms, holder

    def _add_evidence(self, header, run):
        evidence = header.evidence
        if evidence.watermarks:
            self._ends_noted[header.app].append(header.time_ms)
        for committed in evidence.committed:
            self._commit(header, *committed)
        for table, partition, sequence in evidence.stores:
            if identity := run.folders.get((table, partition)):
                self._sequences[identity] = sequence, header.time_ms, run

    def _commit(self, header, topic, partition, offset):
        offsets, times = self._commits[header.app, topic, partition]
        if not offsets or offset > offsets[-1]:
            offsets.append(offset)
            times.append(header.time_ms)
