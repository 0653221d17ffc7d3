"""The steps that really came of some records and firings, in an order in which they can run."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from provenance_plugin.index.rows import ints
from provenance_plugin.index.runs import Order
from provenance_plugin.replay import marks
from provenance_plugin.replay.plan.context import ReplayContext, by_log
from provenance_plugin.replay.plan.schedule import RealSend, RecordName, Scheduled, stream_of
from provenance_plugin.replay.plan.scope import Firing, Scope, Start, StepName
from provenance_plugin.replay.plan.segment import MAX_STEPS
from provenance_plugin.replay.plan.steps import Logged, Place
from provenance_plugin.replay.protocol import (
    ANY_REQUEST,
    InputRecord,
    RecordedCall,
    Recording,
    Sent,
)

_When = tuple[Order, int]  # a generation, and the append time of the step's batch


class _Entry(NamedTuple):
    name: StepName
    places: list[Place]  # of its inputs
    sent: list[Place]
    scheduled: Scheduled


class Timetable:
    """Every step that took one of the starts, or what came of one, before any last step."""

    def __init__(self, context: ReplayContext, scope: Scope, starts: Collection[Start]) -> None:
        self._context, self._index, self._scope = context, context.index, scope
        self.wiring = scope.wiring()
        self._streams = {stream_of(reader.topic) for reader in self.wiring.readers}
        self._steps: dict[StepName, Logged] = {}
        self._when: dict[StepName, _When] = {}
        self._senders: dict[Place, StepName] = {}
        self._addresses: dict[StepName, Place] = {}  # by run and send
        self._time(filter(None, [scope.last]))
        places: list[Place] = [start for start in starts if not isinstance(start, Firing)]
        given = self._context.kept_at(places)
        self.lacking: list[Place] = [place for place in places if place not in given]
        self._follow(list(given), [start[:2] for start in starts if isinstance(start, Firing)])
        single = (step for step in self._steps.values() if not scope.is_batch(step))
        self._replies = self._context.kept_at(place for step in single for place in step.inputs[1:])
        self._records = self._inner_records() | given | self._replies
        if scope.fills_batches:
            members = {place for step in self._steps.values() for place in step.inputs}
            self._records |= self._context.kept_at(members - self._records.keys())
        self._used = scope.calls(self._steps)
        self._entries = [self._entry(name) for name in self._in_order()]

    def steps(self) -> list[tuple[StepName, Logged, Scheduled]]:
        return [(entry.name, self._steps[entry.name], entry.scheduled) for entry in self._entries]

    def starts(self) -> list[Start]:
        """In the order in which they are first taken."""
        every: dict[Start, None] = {}
        for entry in self._entries:
            begun: list[Start] = [*entry.places] or [Firing(*entry.name)]
            every |= dict.fromkeys(begun)
        return [s for s in every if isinstance(s, Firing) or self._scope.is_input(s)]

    def schedule(self, starts: Iterable[Start]) -> list[Scheduled]:
        """The steps that these can lead to. Empty unless the last step is among them."""
        there, schedule = set(starts), list[Scheduled]()
        for name, places, sent, scheduled in self._entries:
            if scheduled.is_batch:
                pairs = zip(places, scheduled.step.inputs, strict=True)
                if not (inputs := tuple(record for place, record in pairs if place in there)):
                    continue
                scheduled = scheduled._replace(step=scheduled.step._replace(inputs=inputs))
            elif (places[0] if places else Firing(*name)) not in there:
                continue
            there.update(sent)
            schedule.append(scheduled)
            if name == self._scope.last:
                return schedule
        return []

    def expect(self, made: Mapping[RecordName, Sent]) -> None:
        """Takes the inner records of a trial that succeeded, since a channel's are not kept."""
        for at, entry in enumerate(self._entries):
            sends = (
                send._replace(checksum=marks.checksum(sent.key, sent.value))
                if send.record and (sent := made.get(send.record))
                else send
                for send in entry.scheduled.sends
            )
            self._entries[at] = entry._replace(scheduled=entry.scheduled._replace(sends=(*sends,)))

    def replies(self, schedule: Iterable[Scheduled]) -> list[Place]:
        """Those to `ask` that these steps are given as they really were."""
        given = {record[:3] for scheduled in schedule for record in scheduled.step.inputs[1:]}
        return [place for place, record in self._replies.items() if record[:3] in given]

    def _follow(self, places: list[Place], firings: list[StepName]) -> None:
        self._time(firings)
        while places or firings:
            self._context.pace()
            names = [name for name in (*firings, *self._takers(places)) if name not in self._steps]
            self._steps |= (new := self._scope.logged(names))
            if len(self._steps) > MAX_STEPS:
                raise self._scope.too_long()
            senders = {
                (name[0], send.seq): name
                for name, step in new.items()
                for send in step.sends
                if stream_of(send.topic) in self._streams
            }
            places, firings = [], []
            for run, seqs in by_log(senders).items():
                for seq, place in self._context.addresses(self._index.runs[run], seqs).items():
                    self._addresses[run, seq] = place
                    if not self._scope.is_input(place):
                        self._senders[place] = senders[run, seq]
                        places.append(place)

    def _takers(self, places: list[Place]) -> list[StepName]:
        """A record that was delivered again is taken by the steps that are causes, or the first."""
        scope, ports = self._scope, set(self._scope.ports())
        rivals: dict[tuple[int, int], list[tuple[StepName, bool]]] = defaultdict(list)
        for log, offsets in by_log(places).items():
            for run, rows in self._context.takers(log, offsets).groups("run"):
                rows = rows.plus(is_cause=scope.are_causes(run, rows.step))
                for step, port, offset, is_cause in rows.tuples(
                    "step", "port", "offset", "is_cause"
                ):
                    if port in ports:
                        rivals[port, offset].append(((run, step), bool(is_cause)))
        self._time(name for found in rivals.values() for name, _ in found)
        names = []
        for found in rivals.values():
            first = min((name for name, _ in found), key=lambda name: (self._when[name], name))
            known = [name for name, is_cause in found if is_cause or name == scope.last]
            names += known or ([first] if self._is_earlier(first) else [])
        return names

    def _is_earlier(self, name: StepName) -> bool:
        if (last := self._scope.last) is None:
            return True
        return name < last if name[0] == last[0] else self._when[name] <= self._when[last]

    def _time(self, names: Iterable[StepName]) -> None:
        for number, steps in by_log(names).items():
            run = self._index.runs[number]
            times = self._index.batches_of(run, ints(steps)).appended_ms.tolist()
            for step, appended_ms in zip(steps, times, strict=True):
                self._when[number, step] = run.order_at(step), appended_ms

    def _inner_records(self) -> dict[Place, InputRecord]:
        """Only their times and checksums are used. A discarded one's time is in the journal."""
        records = self._context.kept_at(self._senders)
        for log, offsets in by_log(self._senders.keys() - records.keys()).items():
            topic, _, partition = self._index.catalog.logs[log]
            marked = self._context.marks_of(log, offsets)
            for offset in offsets:
                own, sender = marked.get(offset, {}), self._steps[self._senders[log, offset]]
                time_ms = own.get(marks.TIMESTAMP, sender.time_ms)
                place = topic, own.get(marks.PARTITION, partition), offset
                records[log, offset] = InputRecord(*place, time_ms, None, None)
        return records

    def _in_order(self) -> list[StepName]:
        """By time, but each after whatever it must follow. The last step is last."""
        names = sorted(self._steps.keys() - {self._scope.last}, key=lambda n: (self._when[n], n))
        needs = self._needs(names)
        ordered: dict[StepName, None] = {}
        entered = {*filter(None, [self._scope.last])}
        for name in names:
            waiting = [name]
            while waiting:
                entered.add(waiting[-1])
                if unmet := next((n for n in needs[waiting[-1]] if n not in entered), None):
                    waiting.append(unmet)
                else:
                    ordered[waiting.pop()] = None
        return [*ordered, *(name for name in self._steps if name == self._scope.last)]

    def _needs(self, names: list[StepName]) -> dict[StepName, list[StepName]]:
        """The step before it in its run, its inputs' senders, and writers through a changelog."""
        needs: dict[StepName, list[StepName]] = defaultdict(list)
        runs = by_log(names)
        for run, steps in runs.items():
            for before, step in zip([None, *steps], steps, strict=False):
                logged = self._steps[run, step]
                inputs = logged.inputs if self._scope.is_batch(logged) else logged.inputs[:1]
                needs[run, step] += [] if before is None else [(run, before)]
                needs[run, step] += filter(None, map(self._senders.get, inputs))
        for run, steps in runs.items() if len(runs) > 1 else ():
            writes = self._scope.writes(self._index.runs[run], ints(steps))
            writers = dict(zip(writes.seq.tolist(), writes.step.tolist(), strict=True))
            for other, copies in self._index.copies(run, ints(writers)).groups("run"):
                later = runs.get(other, []) if other != run else []
                places = ints(later).searchsorted(copies.seq).tolist()
                for at, origin in zip(places, copies.origin.tolist(), strict=True):
                    for step in later[at : at + 1]:
                        needs[other, step].append((run, writers[origin]))
        return needs

    def _entry(self, name: StepName) -> _Entry:
        step = self._steps[name]
        places = [place for place in step.inputs if place in self._records]
        is_inner = [place in self._senders and place not in self._replies for place in places]
        inputs = [
            self._records[place]._replace(key=None, value=None, headers=())
            if inner
            else self._records[place]
            for place, inner in zip(places, is_inner, strict=True)
        ]
        awaited = (record[:3] for record, inner in zip(inputs, is_inner, strict=True) if inner)
        sent, sends = [], []
        for send in (send for send in step.sends if stream_of(send.topic) in self._streams):
            place = self._addresses.get((name[0], send.seq))
            record = self._records[place] if place in self._senders and place else None
            checksum = send.checksum or (marks.checksum(record.key, record.value) if record else 0)
            record_name: RecordName | None = record[:3] if record else None
            sends.append(RealSend(send.topic, record_name, checksum))
            sent += [place] if place and record else []
        order = step.order(inputs, self._recording(name, step))
        scheduled = Scheduled(order, frozenset(awaited), tuple(sends), self._scope.is_batch(step))
        return _Entry(name, places, sent, scheduled)

    def _recording(self, name: StepName, step: Logged) -> Recording:
        """With fewer records a request may differ. That is no matter if its reply is no cause."""
        run, recordings = self._index.runs[name[0]], self._context.recordings
        if self._scope.last is None:
            return recordings.for_a_guess(run, step)._replace(is_altered=True)
        recording = recordings.of(run, step)
        calls, used = list(map(RecordedCall._make, recording.calls)), self._used.get(name, ())
        firsts = sorted(call.seq for call in calls)
        causes = {firsts[at - 1] for seq in used if (at := bisect_right(firsts, seq))}
        loosened = (c if c.seq in causes else c._replace(digest=ANY_REQUEST) for c in calls)
        return recording._replace(calls=tuple(map(tuple, loosened)), is_altered=True)
