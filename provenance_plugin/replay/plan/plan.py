"""Works out which steps make some records, however many agents and workers back, and runs them.

Planning needs only the journal. Then each unit of each run goes as far as its inputs allow, in
turn, until all are done. That always ends, since a step began after those that sent its inputs.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from provenance_plugin.replay import marks
from provenance_plugin.replay.plan.context import Made, ReplayContext, SendOrigin, by_log
from provenance_plugin.replay.plan.segment import MAX_STEPS, ReplaySegment, start_of, too_long
from provenance_plugin.replay.plan.steps import Logged, Part, Place
from provenance_plugin.replay.protocol import (
    InputRecord,
    Outcome,
    Problem,
    ReplayError,
    ReplayProcess,
    Sent,
    Unanswered,
)

_STEPS_AT_ONCE = 1000


class Result(NamedTuple):
    sent: Sent | None  # what replay sent in the record's place, whether or not it matched
    problem: Problem | None
    by_changed_code: bool = False
    segment: ReplaySegment | None = None  # None where nothing had to run
    unanswered: Unanswered | None = None  # a call on the way to it that had no recorded reply


class _Track:
    """The segments of one part in one run. They share a process."""

    def __init__(self, segments: list[ReplaySegment]) -> None:
        ordered = sorted(segments, key=lambda segment: segment.start or 0)
        self.queue = deque((s, step) for s in ordered for step in s.slicer.chosen())
        self.process: ReplayProcess | None = None
        self.restored: ReplaySegment | None = None

    def close(self) -> None:
        if self.process is not None:
            self.process.close()
            self.process = None


class Plan:
    def __init__(
        self,
        context: ReplayContext,
        *,
        thorough: bool = False,
        watch: bool = False,
        variant: int = 0,
    ) -> None:
        self.results: dict[Place, Result] = {}
        self._context, self._thorough, self._watch = context, thorough, watch
        self._variant = variant
        self._inputs: dict[Place, InputRecord | Problem] = {}
        self._seen: set[Place] = set()
        self._marks: dict[Place, dict[int, int]] = {}
        self._wanted: dict[tuple[int, int], dict[Place, SendOrigin]] = defaultdict(dict)  # by step
        self._segments: dict[tuple[int, Part], dict[int | None, ReplaySegment]] = defaultdict(dict)
        self._count = 0

    def inputs(self, places: Iterable[Place]) -> dict[Place, InputRecord | Problem]:
        """Each record, from Kafka or made again, or why it cannot be had."""
        places = list(places)
        self._carry_out(self._look_up(places))
        return {place: self._inputs[place] for place in places}

    def remake(self, place: Place, origin: SendOrigin) -> Result:
        """Makes a record again, even if it is kept or cached."""
        self._seen.add(place)
        self._carry_out({place: origin})
        return self.results[place]

    def _carry_out(self, wanted: dict[Place, SendOrigin]) -> None:
        try:
            while wanted:
                self._context.pace()
                wanted = self._look_up(p for step in self._require(wanted) for p in step.inputs)
            tracks = [_Track(list(found.values())) for found in self._segments.values()]
            try:
                while [track for track in reversed(tracks) if self._advance(track)]:
                    pass
            finally:
                for track in tracks:
                    track.close()
            problem = Problem("replay_failed", "The journal lacks the step that sent it.")
        except ReplayError as error:
            problem = error.problem
        for place in self._seen - self._inputs.keys():
            self._settle(place, Result(None, problem))

    def _look_up(self, places: Iterable[Place]) -> dict[Place, SendOrigin]:
        """Settles what is at hand, and returns the rest."""
        context, wanted = self._context, {}
        for log, offsets in by_log(set(places) - self._seen).items():
            self._seen.update((log, offset) for offset in offsets)
            kept = context.kept(log, offsets)
            self._inputs.update(((log, offset), record) for offset, record in kept.items())
            if not (missing := [offset for offset in offsets if offset not in kept]):
                continue
            origins, marked = context.origins(log, missing), context.marks_of(log, missing)
            for offset in missing:
                place, origin = (log, offset), origins.get(offset)
                self._marks[place] = marked.get(offset, {})
                if origin is None or not origin.checksum:
                    self._settle(place, Result(None, self._gone(place)))
                elif made := context.cache.get((origin.run, origin.seq)):
                    self._settle(place, Result(made.sent, None, made.by_changed_code))
                else:
                    wanted[place] = origin
        return wanted

    def _require(self, wanted: dict[Place, SendOrigin]) -> list[Logged]:
        context = self._context
        steps: dict[ReplaySegment, list[int]] = defaultdict(list)
        parts: dict[tuple[int, int], tuple[Part, dict[int | None, ReplaySegment]]] = {}
        for place, origin in wanted.items():
            run = context.index.runs[origin.run]
            try:
                if (run.id, origin.port) not in parts:
                    context.sandbox.code(run.app)
                    part = context.part(run, origin.port)
                    parts[run.id, origin.port] = part, self._segments[run.id, part]
                part, known = parts[run.id, origin.port]
                start = start_of(context, run, part, origin.step, thorough=self._thorough)
                if start not in known:
                    known[start] = ReplaySegment(context, run, part, start, self._thorough)
            except ReplayError as error:
                self._settle(place, Result(None, error.problem))
                continue
            steps[known[start]].append(origin.step)
            self._wanted[run.id, origin.step][place] = origin
        new = [step for segment, numbers in steps.items() for step in segment.require(numbers)]
        self._count += len(new)
        if self._context.steps_run + self._count > MAX_STEPS:
            raise too_long()
        return new

    def _advance(self, track: _Track) -> bool:
        """Runs the next steps whose inputs are settled, and says whether there were any."""
        queue, ready = track.queue, list[tuple[Logged, list[InputRecord]]]()
        if not queue:
            return False
        segment, moved = queue[0][0], False
        while queue and queue[0][0] is segment and len(ready) < _STEPS_AT_ONCE:
            given = [self._inputs.get(place) for place in queue[0][1].inputs]
            lack = next((each for each in given if isinstance(each, Problem)), None)
            if None in given or (lack and ready):
                break
            step, moved = queue.popleft()[1], True
            if lack:
                # Later steps may not depend on this one after all, and their checksums will tell.
                segment.trouble = segment.trouble or lack
                self._fail(segment, step, lack)
            else:
                ready.append((step, [each for each in given if isinstance(each, InputRecord)]))
        if ready:
            self._run(track, segment, ready)
        if not queue:
            track.close()
        return moved

    def _run(
        self, track: _Track, segment: ReplaySegment, ready: list[tuple[Logged, list[InputRecord]]]
    ) -> None:
        context = self._context
        segment.ran.update(step.pe for step, _ in ready)
        try:
            track.process = track.process or context.sandbox.open(segment.run.app)
            if track.restored is not segment:
                track.process.restore(segment.part.restore(segment.run, segment.chain))
                track.restored = segment
            orders = [s.order(inputs, context.recordings.of(segment.run, s)) for s, inputs in ready]
            outcomes = track.process.run(orders, watch=self._watch, variant=self._variant)
        except ReplayError as error:
            changed = context.changed_code(segment.run, segment.ran)
            message = " ".join(p.message for p in (changed, error.problem) if p)
            problem = Problem((changed or error.problem).kind, message)
            for owner, step in [*((segment, step) for step, _ in ready), *track.queue]:
                self._fail(owner, step, problem)
            track.queue.clear()
            return
        context.steps_run += len(ready)
        is_changed = context.changed_code(segment.run, segment.ran) is not None
        for (step, _), outcome in zip(ready, outcomes, strict=True):
            self._judge(segment, step, outcome, is_changed)

    def _judge(
        self, segment: ReplaySegment, step: Logged, outcome: Outcome, is_changed: bool
    ) -> None:
        segment.nondeterminism = segment.nondeterminism or outcome.nondeterminism
        sends = {}
        for at, send in enumerate(step.sends):
            sent = outcome.sends[at] if at < len(outcome.sends) else None
            sends[send.seq] = send, sent
            if sent and send.is_made_by(sent):
                made = Made(sent, is_changed)
                self._context.cache.put((segment.run.id, send.seq), made, made.size)
        for place, origin in self._wanted.get((segment.run.id, step.id), {}).items():
            send, sent = sends[origin.seq]
            matches = send._replace(checksum=origin.checksum).is_made_by(sent)
            problem = None if matches else segment.diagnosis(step, outcome)
            lack = outcome.unanswered
            is_before = lack and (not matches or lack.sends <= step.sends.index(send))
            lack = lack if is_before and lack else segment.unanswered
            self._settle(place, Result(sent, problem, is_changed, segment, lack))
        if (lack := outcome.unanswered) and lack.is_needed:
            segment.unanswered = segment.unanswered or lack
        segment.trouble = segment.trouble or outcome.problem

    def _fail(self, segment: ReplaySegment, step: Logged, problem: Problem) -> None:
        for place in self._wanted.get((segment.run.id, step.id), ()):
            self._settle(place, Result(None, problem))

    def _settle(self, place: Place, result: Result) -> None:
        self.results[place] = result
        if result.problem or result.sent is None:
            self._inputs[place] = result.problem or self._gone(place)
            return
        (topic, _, partition), sent = self._context.index.catalog.logs[place[0]], result.sent
        marked = self._marks.get(place, {})
        timestamp_ms = marked.get(marks.TIMESTAMP, sent.timestamp_ms)
        if timestamp_ms is None:
            message = f"The journal lacks the step that took a record of {topic}, and its time."
            self._inputs[place] = Problem("expired", message)
            return
        partition = marked.get(marks.PARTITION, partition)
        content = sent.key, sent.value, sent.headers
        self._inputs[place] = InputRecord(topic, partition, place[1], timestamp_ms, *content)

    def _gone(self, place: Place) -> Problem:
        topic, _, partition = self._context.index.catalog.logs[place[0]]
        message = (
            f"Records of {topic}:{partition} are not in Kafka, and the journal has no send by a "
            "group that made them. They have expired, or their worker was killed just after."
        )
        return Problem("expired", message)
