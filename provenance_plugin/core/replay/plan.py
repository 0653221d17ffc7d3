"""Works out which steps make some records, however many agents and workers back, and runs them.

Planning needs only the journal. Then each unit of each run goes as far as its inputs allow, in
turn, until all are done. That always ends, since a step began after those that sent its inputs.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from provenance_plugin.core.replay import marks
from provenance_plugin.core.replay.archive import Archive, Made, Origin, by_stream
from provenance_plugin.core.replay.orders import Input, Lane, Outcome, Problem, ReplayError, Sent
from provenance_plugin.core.replay.steps import Logged, Part, Place
from provenance_plugin.core.replay.stretch import MAX_STEPS, Stretch, start_of, too_long

_STEPS_AT_ONCE = 1000


class Result(NamedTuple):
    sent: Sent | None  # what replay sent in the record's place, whether or not it matched
    problem: Problem | None
    by_changed_code: bool = False
    stretch: Stretch | None = None  # None where nothing had to run


class _Track:
    """The stretches of one part in one run. They share a lane."""

    def __init__(self, stretches: list[Stretch]) -> None:
        ordered = sorted(stretches, key=lambda stretch: stretch.start or 0)
        self.queue = deque((s, step) for s in ordered for step in s.slicer.chosen())
        self.lane: Lane | None = None
        self.restored: Stretch | None = None

    def close(self) -> None:
        if self.lane is not None:
            self.lane.close()
            self.lane = None


class Plan:
    def __init__(self, archive: Archive, *, thorough: bool = False, watch: bool = False) -> None:
        self.results: dict[Place, Result] = {}
        self._archive, self._thorough, self._watch = archive, thorough, watch
        self._inputs: dict[Place, Input | Problem] = {}
        self._seen: set[Place] = set()
        self._marks: dict[Place, dict[int, int]] = {}
        self._wanted: dict[tuple[int, int], dict[Place, Origin]] = defaultdict(dict)  # by step
        self._stretches: dict[tuple[int, Part], dict[int | None, Stretch]] = defaultdict(dict)
        self._count = 0

    def inputs(self, places: Iterable[Place]) -> dict[Place, Input | Problem]:
        """Each record, from Kafka or made again, or why it cannot be had."""
        places = list(places)
        self._carry_out(self._look_up(places))
        return {place: self._inputs[place] for place in places}

    def remake(self, place: Place, origin: Origin) -> Result:
        """Makes a record again, even if it is kept or cached."""
        self._seen.add(place)
        self._carry_out({place: origin})
        return self.results[place]

    def _carry_out(self, wanted: dict[Place, Origin]) -> None:
        try:
            while wanted:
                self._archive.pace()
                wanted = self._look_up(p for step in self._require(wanted) for p in step.inputs)
            tracks = [_Track(list(found.values())) for found in self._stretches.values()]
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

    def _look_up(self, places: Iterable[Place]) -> dict[Place, Origin]:
        """Settles what is at hand, and returns the rest."""
        archive, wanted = self._archive, {}
        for stream, offsets in by_stream(set(places) - self._seen).items():
            self._seen.update((stream, offset) for offset in offsets)
            kept = archive.kept(stream, offsets)
            self._inputs.update(((stream, offset), record) for offset, record in kept.items())
            if not (missing := [offset for offset in offsets if offset not in kept]):
                continue
            origins, marked = archive.origins(stream, missing), archive.marks_of(stream, missing)
            for offset in missing:
                place, origin = (stream, offset), origins.get(offset)
                self._marks[place] = marked.get(offset, {})
                if origin is None or not origin.checksum:
                    self._settle(place, Result(None, self._gone(place)))
                elif made := archive.cache.get(origin.run, origin.seq):
                    self._settle(place, Result(made.sent, None, made.by_changed_code))
                else:
                    wanted[place] = origin
        return wanted

    def _require(self, wanted: dict[Place, Origin]) -> list[Logged]:
        archive = self._archive
        steps: dict[Stretch, list[int]] = defaultdict(list)
        parts: dict[tuple[int, int], tuple[Part, dict[int | None, Stretch]]] = {}
        for place, origin in wanted.items():
            run = archive.view.runs[origin.run]
            try:
                if (run.id, origin.inlet) not in parts:
                    archive.sandbox.code(run.app)
                    part = archive.part(run, origin.inlet)
                    parts[run.id, origin.inlet] = part, self._stretches[run.id, part]
                part, known = parts[run.id, origin.inlet]
                start = start_of(archive, run, part, origin.step, thorough=self._thorough)
                if start not in known:
                    known[start] = Stretch(archive, run, part, start, self._thorough)
            except ReplayError as error:
                self._settle(place, Result(None, error.problem))
                continue
            steps[known[start]].append(origin.step)
            self._wanted[run.id, origin.step][place] = origin
        new = [step for stretch, numbers in steps.items() for step in stretch.require(numbers)]
        self._count += len(new)
        if self._archive.steps_run + self._count > MAX_STEPS:
            raise too_long()
        return new

    def _advance(self, track: _Track) -> bool:
        """Runs the next steps whose inputs are settled, and says whether there were any."""
        queue, ready = track.queue, list[tuple[Logged, list[Input]]]()
        if not queue:
            return False
        stretch, moved = queue[0][0], False
        while queue and queue[0][0] is stretch and len(ready) < _STEPS_AT_ONCE:
            given = [self._inputs.get(place) for place in queue[0][1].inputs]
            lack = next((each for each in given if isinstance(each, Problem)), None)
            if None in given or (lack and ready):
                break
            step, moved = queue.popleft()[1], True
            if lack:
                # Later steps may not depend on this one after all, and their checksums will tell.
                stretch.trouble = stretch.trouble or lack
                self._fail(stretch, step, lack)
            else:
                ready.append((step, [each for each in given if isinstance(each, Input)]))
        if ready:
            self._run(track, stretch, ready)
        if not queue:
            track.close()
        return moved

    def _run(
        self, track: _Track, stretch: Stretch, ready: list[tuple[Logged, list[Input]]]
    ) -> None:
        archive = self._archive
        stretch.ran.update(step.pe for step, _ in ready)
        try:
            track.lane = track.lane or archive.sandbox.open(stretch.run.app)
            if track.restored is not stretch:
                track.lane.restore(stretch.part.restore(stretch.run, stretch.chain))
                track.restored = stretch
            orders = [step.order(inputs) for step, inputs in ready]
            outcomes = track.lane.run(orders, watch=self._watch)
        except ReplayError as error:
            changed = archive.changed_code(stretch.run, stretch.ran)
            message = " ".join(p.message for p in (changed, error.problem) if p)
            problem = Problem((changed or error.problem).kind, message)
            for owner, step in [*((stretch, step) for step, _ in ready), *track.queue]:
                self._fail(owner, step, problem)
            track.queue.clear()
            return
        archive.steps_run += len(ready)
        is_changed = archive.changed_code(stretch.run, stretch.ran) is not None
        for (step, _), outcome in zip(ready, outcomes, strict=True):
            self._judge(stretch, step, outcome, is_changed)

    def _judge(self, stretch: Stretch, step: Logged, outcome: Outcome, is_changed: bool) -> None:
        stretch.chance = stretch.chance or outcome.chance
        sends = {}
        for at, send in enumerate(step.sends):
            sent = outcome.sends[at] if at < len(outcome.sends) else None
            sends[send.seq] = send, sent
            if sent and send.is_made_by(sent):
                self._archive.cache.keep(stretch.run.id, send.seq, Made(sent, is_changed))
        for place, origin in self._wanted.get((stretch.run.id, step.id), {}).items():
            send, sent = sends[origin.seq]
            matches = send._replace(checksum=origin.checksum).is_made_by(sent)
            problem = None if matches else stretch.diagnosis(step, outcome.problem)
            self._settle(place, Result(sent, problem, is_changed, stretch))
        stretch.trouble = stretch.trouble or outcome.problem

    def _fail(self, stretch: Stretch, step: Logged, problem: Problem) -> None:
        for place in self._wanted.get((stretch.run.id, step.id), ()):
            self._settle(place, Result(None, problem))

    def _settle(self, place: Place, result: Result) -> None:
        self.results[place] = result
        if result.problem or result.sent is None:
            self._inputs[place] = result.problem or self._gone(place)
            return
        (topic, _, partition), sent = self._archive.view.catalog.streams[place[0]], result.sent
        marked = self._marks.get(place, {})
        timestamp_ms = marked.get(marks.TIMESTAMP, sent.timestamp_ms)
        if timestamp_ms is None:
            message = f"The journal lacks the step that took a record of {topic}, and its time."
            self._inputs[place] = Problem("expired", message)
            return
        partition = marked.get(marks.PARTITION, partition)
        content = sent.key, sent.value, sent.headers
        self._inputs[place] = Input(topic, partition, place[1], timestamp_ms, *content)

    def _gone(self, place: Place) -> Problem:
        topic, _, partition = self._archive.view.catalog.streams[place[0]]
        message = (
            f"Records of {topic}:{partition} are not in Kafka, and the journal has no send by a "
            "group that made them. They have expired, or their worker was killed just after."
        )
        return Problem("expired", message)
