"""One way that a chain may have run, decided only as far as anything asks.

The unknowns are each firing's delay and each count trigger's phase. A *box* holds the range
that each is still known to lie in. When a question such as "did this tuple land before tick 32?"
cuts a range, the world takes one side. Enumeration comes back later for the other side, and
sampling tosses a coin. Delays that no question tells apart stay together as one class.
"""

import math
import random
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain as chained
from itertools import dropwhile, islice
from typing import NamedTuple

from provenance_plugin.inference.model.chain import Stage, StageInput, TimedChain
from provenance_plugin.inference.model.result import Budget, Reads
from provenance_plugin.inference.model.views import TopicView

Unknown = tuple[str, int | None]  # a PE, and a firing's key or None for the phase
Box = dict[Unknown, tuple[int, int]]  # ranges of places in `Delay.ticks`, or of phases
ReadsByFiring = dict[tuple[str, int], Reads]

_LONG_AGO = -(2**62)


class Firing(NamedTuple):
    key: int
    time: int


class Scene:
    """What all worlds share. Phases are counted from where `stamp` puts each view's boundary."""

    def __init__(self, chain: TimedChain, views: Mapping[str, TopicView], stamp: int) -> None:
        self.chain, self.views = chain, views
        self.anchors = {view: before for view, (_, before) in chain.boundaries(stamp).items()}
        self.earliest = {topic: _first_tick(view) for topic, view in views.items()}
        for stage in chain.stages:
            self.earliest[stage.name] = min(self.earliest[source.view] for source in stage.inputs)

    def whole(self, unknown: Unknown) -> tuple[int, int]:
        stage = self.chain.named[unknown[0]]
        return 0, stage.every if unknown[1] is None else len(stage.delay.ticks)

    def mass(self, unknown: Unknown, low: int, high: int) -> float:
        stage = self.chain.named[unknown[0]]
        return (high - low) / stage.every if unknown[1] is None else stage.delay.mass(low, high)

    def log_mass(self, box: Box) -> float:
        return sum(math.log(self.mass(unknown, *span)) for unknown, span in box.items())


def _first_tick(view: TopicView) -> int:
    if view.since is not None:
        return _LONG_AGO
    return int(view.ticks[0]) if len(view.ticks) else -_LONG_AGO


class PossibleWorld:
    """`other_sides` is a list that takes the sides not chosen, or the coin that chooses."""

    def __init__(
        self, scene: Scene, box: Box, budget: Budget, other_sides: list[Box] | random.Random
    ) -> None:
        self.box = box
        self._scene, self._budget, self._other_sides = scene, budget, other_sides
        self._stages, self._views = scene.chain.named, scene.views
        self._exists: dict[tuple[str, int], bool] = {}

    def stamped(self, stage: Stage, stamp: int) -> list[Firing]:
        """The firings that some delay would give this stamp."""
        near = self._firings(stage, stamp - stage.delay.longest, stamp - stage.delay.shortest + 1)
        return [firing for firing in near if stage.delay.probability(stamp - firing.time)]

    def graph(self, stage: Stage, firing: Firing) -> ReadsByFiring:
        """What the firing read, and what those read in turn. Inputs come before their readers."""
        edges: ReadsByFiring = {}
        self._trace(stage, firing, edges)
        return edges if any(edges[stage.name, firing.key]) else {}

    def exists(self, stage: Stage, firing: Firing) -> bool:
        node = (stage.name, firing.key)
        if node not in self._exists:
            self._exists[node] = stage.counted or any(
                next(iter(self._window(stage, firing, number)), None) is not None
                for number in range(len(stage.inputs))
            )
        return self._exists[node]

    def _trace(self, stage: Stage, firing: Firing, edges: ReadsByFiring) -> None:
        reads: list[Sequence[int]] = []
        for number, source in enumerate(stage.inputs):
            window = self._window(stage, firing, number)
            if isinstance(window, range):
                reads.append(window)
                continue
            inputs = sorted(window)
            for producer in inputs:
                if (source.view, producer.key) not in edges:
                    self._trace(self._stages[source.view], producer, edges)
            reads.append(tuple(producer.key for producer in inputs))
        edges[stage.name, firing.key] = tuple(reads)

    def _window(self, stage: Stage, firing: Firing, number: int) -> range | Iterator[Firing]:
        source, time = stage.inputs[number], firing.time
        holds_trigger = stage.counted and number == 0
        if view := self._views.get(source.view):
            end = firing.key + 1 if holds_trigger else view.index(time)
            if source.counted:
                return range(view.back(end, source.window), end)
            return range(view.index(time - source.window), end)
        producer = self._stages[source.view]
        if source.counted:
            latest = self._in_order(producer, _LONG_AGO, time + holds_trigger)
            if holds_trigger:
                latest = dropwhile(lambda other: other.key != firing.key, latest)
            return islice(latest, source.window)
        earlier = self._landed(producer, time - source.window, time)
        if not holds_trigger:
            return earlier
        same_tick = self._landed(producer, time, time + 1)
        return chained(earlier, (other for other in same_tick if other.key <= firing.key))

    def _firings(self, stage: Stage, since: int, before: int) -> Iterator[Firing]:
        """The PE's firings in [since, before), the latest first."""
        since = max(since, self._scene.earliest[stage.name])
        if not stage.counted:
            firings: Iterator[Firing] = (Firing(t, t) for t in stage.triggers(since, before)[::-1])
        elif stage.inputs[0].view in self._views:
            firings = self._fired_by_records(stage, since, before)
        else:
            firings = self._fired_by_tuples(stage, stage.inputs[0], since, before)
        for firing in firings:
            self._budget.spend(1)
            yield firing

    def _fired_by_records(self, stage: Stage, since: int, before: int) -> Iterator[Firing]:
        view = self._views[stage.inputs[0].view]
        end = view.index(before)
        phase = self._exactly((stage.name, None)) if stage.phase is None else stage.phase
        for index in range(end - 1 - (view.position + end - phase) % stage.every, -1, -stage.every):
            if (time := int(view.ticks[index])) < since:
                return
            yield Firing(index, time)
        view.index(since)  # the view ran out, which is right only if it covers `since`

    def _fired_by_tuples(
        self, stage: Stage, source: StageInput, since: int, before: int
    ) -> Iterator[Firing]:
        producer, anchor = self._stages[source.view], self._scene.anchors[source.view]
        count = None  # of the producer's tuples up to the one in hand, modulo `every`
        for trigger in self._in_order(producer, since, before):
            if count is None:
                between = sum(1 for _ in self._landed(producer, *sorted((anchor, before))))
                count = self._exactly((stage.name, None)) + (
                    between if before > anchor else -between
                )
            if count % stage.every == 0:
                yield Firing(trigger.key, self._stamp(producer, trigger))
            count -= 1

    def _near(self, stage: Stage, since: int, before: int) -> Iterator[Firing]:
        if since >= before:
            return iter(())
        return self._firings(stage, since - stage.delay.longest, before - stage.delay.shortest)

    def _lands(self, stage: Stage, firing: Firing, since: int, before: int) -> bool:
        return (
            self.exists(stage, firing)
            and self._lands_before(stage, firing, before)
            and not self._lands_before(stage, firing, since)
        )

    def _landed(self, stage: Stage, since: int, before: int) -> Iterator[Firing]:
        """The PE's tuples stamped in [since, before)."""
        return (f for f in self._near(stage, since, before) if self._lands(stage, f, since, before))

    def _in_order(self, stage: Stage, since: int, before: int) -> Iterator[Firing]:
        """The same tuples, the last to arrive first. Within a tick, the order is by key."""
        waiting: list[Firing] = []
        for firing in chained(self._near(stage, since, before), [None]):
            while waiting:
                latest = waiting[0]
                if len(waiting) > 1:
                    self._budget.spend(len(waiting))
                    latest = max(waiting, key=lambda other: (self._stamp(stage, other), other.key))
                if firing and self._lands_before(
                    stage, latest, firing.time + stage.delay.longest + 1
                ):
                    break  # an earlier firing may yet have overtaken it
                waiting.remove(latest)
                yield latest
            if firing and self._lands(stage, firing, since, before):
                waiting.append(firing)

    def _lands_before(self, stage: Stage, firing: Firing, tick: int) -> bool:
        return self._below(
            (stage.name, firing.key), bisect_left(stage.delay.ticks, tick - firing.time)
        )

    def _stamp(self, stage: Stage, firing: Firing) -> int:
        return firing.time + stage.delay.ticks[self._exactly((stage.name, firing.key))]

    def _exactly(self, unknown: Unknown) -> int:
        while True:
            low, high = self.box.get(unknown) or self._scene.whole(unknown)
            if high - low == 1:
                return low
            self._below(unknown, (low + high) // 2)

    def _below(self, unknown: Unknown, cut: int) -> bool:
        if cut == 0:
            return False
        low, high = self.box.get(unknown) or self._scene.whole(unknown)
        if not low < cut < high:
            return cut >= high
        below = True
        if isinstance(self._other_sides, list):
            self._budget.spend(1 + len(self.box) // 16)
            self._other_sides.append({**self.box, unknown: (cut, high)})
        else:
            toss = self._other_sides.random() * self._scene.mass(unknown, low, high)
            below = toss < self._scene.mass(unknown, low, cut)
        self.box[unknown] = (low, cut) if below else (cut, high)
        return below
