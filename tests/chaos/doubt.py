"""Judges `doubtful` by the records' stamps and values and the raw journal, without the tracer.

A doubtful record must descend from a loss, and that loss must have been able to see the reading.

A loss is a run's tail: the sends whose stamps are past the end of its journal, and the writes that
it made after sealing its last batch there. It is also any value that lay in a RocksDB folder while
a lost tail wrote to it, unless the folder's write-ahead log shows that those writes had other keys.
A lost send whose stamp says that its trigger was its only cause excuses doubt only for that
trigger. Descent is within one app, so another app's crash excuses nothing.

A loss cannot have seen a reading that was written long after it, where the journal has partitions'
ends in between. Nor one whose history had ended long before: every record that it led to was
committed, and every cell that held it was written over. Doubt that is justified lengthens it. A
table in memory keeps the cells of a partition that its worker gives up, and a step on any partition
can read them. So there a value lasts until its own writer replaces it, or has the partition again.

Where it cannot tell, it accepts:
- It knows the journal only as it is in the end, so it does not judge answers during the faults.
- A window has no tombstone, and Faust does not expire one that it recovered. So the history of a
  reading that reached a window, truly or doubtfully, never ends.
- A lost write to one of a user's windows counts as a write to all of them.
- A run that died before it journaled the end of a recovery may have held values of any age.
- It does not ask whether the lost run had the reading's partition, or its cell's.
It relies on all processes sharing one clock.
"""

import json
import math
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from provenance_plugin.formats import stamp
from tests.chaos.journaled import UnseenWrites
from tests.chaos.truth import OUTPUTS, READERS, split_topic, steps_in

LONG_MS = 30_000  # twice the app's session timeout
_BLANKED = "merged"  # the table whose cells are emptied, where others' are deleted


class Tail(NamedTuple):
    app: str
    run: int | str  # or the process's name, where the journal has nothing of its run


# A lost send whose stamp names its only cause. Only the repartition makes those.
_SOLE_SEND = "sole send"


class Doubt:
    def __init__(self, truth, changelogs, journaled):
        self._truth, self._journaled = truth, journaled
        self._ended_ms = {}  # when each tail last did anything
        # Until when something that holds a reading, in one app, or a loss could be read.
        self._visible_ms = defaultdict(int)
        self._blanks = defaultdict(list)
        self.losses = cache(self._losses)
        for record in changelogs:
            if record.value == b'""':
                self._blanks[_cell(record)].append(record)
        for address in truth.causes:
            self._add_record(address)
        self._left_in = defaultdict(set)  # readings and losses, by the tail whose memory has them
        replacements, last_writes = {}, {}
        for record, run in reversed(_with_writers(changelogs)):
            app, later = split_topic(record.topic)[0], replacements.get(_cell(record))
            held = self._add_value(record, later.timestamp_ms if later else math.inf)
            last = last_writes.setdefault((run, record.topic, record.partition), record.offset)
            if app.endswith("memory") and later and last < later.offset:
                self._left_in[Tail(app, run)] |= held
            replacements[_cell(record)] = record

    def unjustified(self, reading, doubtful):
        """For each of these records that should not be in doubt, the reason."""
        reasons, verdicts = {}, {}
        for address in doubtful:
            if address not in self._truth.causes:
                reasons[address] = "no app sent it"
                continue
            losses, (app, _) = self.losses(address), split_topic(address.topic)
            if losses and reading in self._truth.causes[address]:
                continue
            if app not in verdicts:
                verdicts[app] = self._objections(reading, app)
            found = [verdicts[app][loss] for loss in losses - {_SOLE_SEND}]
            if all(found):
                reasons[address] = min(found, default="it descends from no lost step or value")
        return reasons

    def needs_folder(self, address):
        """Whether only the writes to a RocksDB folder can excuse doubt about this record."""
        losses = self.losses(address) if address in self._truth.causes else ()
        kinds = set(map(type, losses))
        return UnseenWrites in kinds and Tail not in kinds

    def _objections(self, reading, app):
        """For each of the app's losses, why it cannot have seen the reading, or else None."""
        journaled, objections, seen = self._journaled, {}, {reading}
        written_ms = self._truth.records[reading].timestamp_ms
        visible_ms = max(self._visible_ms[app, reading], journaled.committed_ms(app, reading))
        for began_ms, ended_ms, loss in sorted(self._spans(app), key=lambda span: span[0]):
            if written_ms > journaled.ends_noted_ms(app, ended_ms + LONG_MS):
                objections[loss] = "the loss was long before the reading"
            elif began_ms > visible_ms + LONG_MS and seen.isdisjoint(self._left_in[loss]):
                objections[loss] = "the reading's history had ended long before the loss"
            else:
                objections[loss] = None
                seen.add(loss)
                visible_ms = max(visible_ms, self._visible_ms[loss])
        return objections

    def _spans(self, app):
        """For each loss, how old its values may have been, and when it was over."""
        for tail, ended_ms in self._ended_ms.items():
            if tail.app == app:
                yield self._journaled.runs[tail.run].recovered_ms, ended_ms, tail
        for writes in self._all_unseen_writes():
            if writes.app == app:
                yield writes.recovered_ms, writes.opened_ms, writes

    def _all_unseen_writes(self):
        return (writes for found in self._journaled.unseen_writes.values() for writes in found)

    def _add_record(self, address):
        (app, kind), losses = split_topic(address.topic), self.losses(address)
        if kind in READERS:
            until_ms = self._journaled.committed_ms(app, address)
            self._keep_visible(app, self._truth.causes[address], losses, until_ms)

    def _add_value(self, record, replaced_ms):
        """Gives the readings and the losses that it holds."""
        if record.value is None:
            return set()
        app, table = split_topic(record.topic)
        steps = steps_in(json.loads(record.value), app, table)
        losses = self._lost_send(record) | self._in_steps(steps, record, table)
        losses |= {
            writes
            for writes in self._all_unseen_writes()
            if writes[:3] == (app, table, record.partition)
            and record.timestamp_ms <= writes.opened_ms
            and _may_have_written(writes, record.key)
        }
        readings = self._truth.causes_of(steps)
        self._keep_visible(app, readings, losses, replaced_ms)
        return {*readings, *losses}

    def _keep_visible(self, app, readings, losses, until_ms):
        for held in (*((app, reading) for reading in readings), *losses):
            self._visible_ms[held] = max(self._visible_ms[held], until_ms)

    def _losses(self, address):
        record, table = self._truth.records[address], OUTPUTS[split_topic(address.topic)[1]]
        return self._lost_send(record) | self._in_steps(self._truth.steps[address], record, table)

    def _lost_send(self, record):
        stamped = _stamp(record)
        if stamped.seq < self._journaled.runs[stamped.run].end:
            return set()
        tail = self._tail(record, stamped.run, record.timestamp_ms)
        return {_SOLE_SEND if stamped.sole else tail}

    def _tail(self, record, run, time_ms):
        tail = Tail(split_topic(record.topic)[0], run)
        self._ended_ms[tail] = max(self._ended_ms.get(tail, 0), time_ms)
        return tail

    def _in_steps(self, steps, record, table):
        """The losses behind a value that these steps made, one from another's."""
        journaled, losses = self._journaled, set()
        for before, step in zip([None, *steps], steps, strict=False):
            number = journaled.run_of.get(step.pid, f"process {step.pid}")
            run = journaled.runs[number]
            # A step takes the time and writes its cell with no await between, so with no seal.
            if step.time_ms >= run.sealed_ms and not run.closed:
                losses.add(self._tail(record, number, step.time_ms))
            if step.input in self._truth.causes:
                losses |= self.losses(step.input)
            if before:
                written_ms = before.time_ms
            elif table == _BLANKED:
                blank = self._blank_before(step, record)
                losses |= self._lost_send(blank) if blank else set()
                written_ms = blank.timestamp_ms if blank else 0
            else:
                continue  # the cell had no value
            read = self._truth.records.get(step.input)  # its key is its cell's
            losses |= {
                writes
                for writes in journaled.unseen_writes.get(
                    run.folders.get((table, step.input.partition)), ()
                )
                if written_ms <= writes.opened_ms
                and writes.after_ms <= step.time_ms
                and (read is None or _may_have_written(writes, read.key))
            }
        return losses

    def _blank_before(self, step, record):
        app, _ = split_topic(record.topic)
        blanks = self._blanks[app, _BLANKED, step.input.partition, record.key.strip(b'"')]
        earlier = (blank for blank in blanks if blank.timestamp_ms <= step.time_ms)
        return max(earlier, key=lambda blank: blank.offset, default=None)


def _with_writers(changelogs):
    """By offset. A tombstone has no stamp, and in this app follows a write by the same step."""
    writers, pairs = {}, []
    for record in sorted(changelogs, key=lambda record: record.offset):
        if record.value is not None:
            writers[_cell(record)] = _stamp(record).run
        pairs.append((record, writers.get(_cell(record))))
    return pairs


def _stamp(record):
    header = stamp.find_stamp(record.headers, record.topic)
    assert header, f"{record.address} has no stamp, so capture was off"
    return stamp.parse_stamp(header)


def _may_have_written(writes, key):
    return writes.keys is None or _owner(key) in map(_owner, writes.keys)


def _owner(key):
    """The user or team that a key names, with or without quotes and a window."""
    return key.lstrip(b'["').partition(b'"')[0]


def _cell(record):
    return *split_topic(record.topic), record.partition, record.key.strip(b'"')
