"""Prunes the worlds that do not give the stored value, or their neighbours' values.

Neighbouring outputs share firings, so each one, and each firing that emitted nothing, is a
constraint: a list of boxes, one of which held. They are multiplied from the outside in, and an
unknown is summed out as soon as no later constraint mentions it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from provenance_plugin.errors import quoted
from provenance_plugin.inference.model import search
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.operators import Operator, rounding_error, same_value
from provenance_plugin.inference.model.result import (
    Budget,
    ImpossibleOutputError,
    Inference,
    TooMuchWorkError,
)
from provenance_plugin.inference.model.search import Candidate
from provenance_plugin.inference.model.views import Output, TopicView
from provenance_plugin.inference.model.world import Box, Firing, ReadsByFiring, Scene, Unknown

NEIGHBOURS = 3  # on each side
_REMEMBERED = 4 * NEIGHBOURS


class NoSurvivorError(ImpossibleOutputError):
    """The timing fits, but no candidate gives the stored value."""


def neighbours_of(output: Output, others: Sequence[Output]) -> list[Output]:
    """The outputs that replay will use: the nearest on each side, one to a tick."""
    by_tick = sorted({other.tick: other for other in others}.items())
    before = [other for tick, other in by_tick if tick < output.tick]
    after = [other for tick, other in by_tick if tick > output.tick]
    return before[-NEIGHBOURS:] + after[:NEIGHBOURS]


class OperatorReplayer:
    def __init__(
        self, chain: TimedChain, views: Mapping[str, TopicView], operators: Mapping[str, Operator]
    ) -> None:
        self._chain, self._views, self._operators = chain, views, operators
        self._first_values: dict[tuple[str, int], Any] = {}
        self._recent: dict[int, list[tuple[Candidate, Any]]] = {}
        self._tolerance = chain.tolerance + rounding_error(view.values for view in views.values())
        self._fault = ""

    def infer(self, output: Output, others: Sequence[Output]) -> Inference | None:
        """None if the timing does not fit. Raises TooMuchWorkError if the worlds are too many."""
        scene = Scene(self._chain, self._views, output.tick)
        if not all(map(self._chain.knows_firings, self._chain.stages)):
            self._recent.clear()  # phases mean something else in this scene
        budget = Budget(search.EXACT_STEPS)
        replayed = self._replayed(scene, output.tick, budget)
        if not replayed:
            return None
        survivors = self._survivors(scene, output, budget)
        if not survivors:
            raise self._no_survivor(output, [value for _, value in replayed])
        warnings: list[str] = []
        constraints = self._constraints(scene, output, neighbours_of(output, others), warnings)
        try:
            weighed = _weighed(scene, survivors, constraints)
        except TooMuchWorkError:
            weighed, constraints = survivors, []
        if not weighed:
            warnings.append(
                "The neighbouring outputs contradict this one or each other, so they were not "
                "used. The chain may no longer fit the pipeline: calibrate it again."
            )
            weighed, constraints = survivors, []
        inference = search.summarise(self._chain, weighed)
        inference.survivors = [probability for _, probability in search.distinct_graphs(weighed)]
        inference.neighbours, inference.warnings = len(constraints), warnings
        return inference

    def _replayed(self, scene: Scene, stamp: int, budget: Budget) -> list[tuple[Candidate, Any]]:
        if stamp not in self._recent:
            found = search.candidates(scene, stamp, budget)
            self._recent[stamp] = [(each, self._value(each.edges, budget)) for each in found]
            if len(self._recent) > _REMEMBERED:
                del self._recent[next(iter(self._recent))]
        return self._recent[stamp]

    def _survivors(self, scene: Scene, output: Output, budget: Budget) -> list[Candidate]:
        return [
            candidate
            for candidate, value in self._replayed(scene, output.tick, budget)
            if value is not _FAILED and same_value(value, output.value, self._tolerance)
        ]

    def _value(self, edges: ReadsByFiring, budget: Budget) -> Any:
        values: dict[tuple[str, int], Any] = {}
        for node, reads in edges.items():
            if node in self._first_values:
                values[node] = self._first_values[node]
                continue
            stage = self._chain.named[node[0]]
            budget.spend(sum(map(len, reads)) // 32)
            inputs = [
                list(self._views[source.view].values[window.start : window.stop])
                if isinstance(window, range)
                else [values[source.view, key] for key in window]
                for source, window in zip(stage.inputs, reads, strict=True)
            ]
            try:
                values[node] = self._operators[stage.name](*inputs)
            except Exception as error:  # the real PE would have emitted nothing from these inputs
                self._fault = (
                    f" The operator of PE {quoted(stage.name)} raised {quoted(error, 200)}."
                )
                return _FAILED
            if all(isinstance(window, range) for window in reads):
                self._first_values[node] = values[node]  # the same in every world
        return values[next(reversed(edges))]

    def _constraints(
        self, scene: Scene, output: Output, near: list[Output], warnings: list[str]
    ) -> list[list[Box]]:
        """What the neighbours allow: those before the output and then those after, outside in."""
        events: list[tuple[int, Output | None]] = [(other.tick, other) for other in near]
        events += [(time, None) for time in self._silent_firings(output, near)]
        events.sort(key=lambda event: abs(event[0] - output.tick))
        sides: dict[bool, list[list[Box]]] = {False: [], True: []}
        budget, misfits = Budget(2 * search.EXACT_STEPS), 0
        for tick, other in events:
            side = sides[tick > output.tick]
            if len(side) == NEIGHBOURS:
                continue
            try:
                if other is None:
                    boxes = _silences(scene, tick, budget)
                else:
                    boxes = [survivor.box for survivor in self._survivors(scene, other, budget)]
            except TooMuchWorkError:
                break
            misfits += not boxes
            side += [boxes] if boxes else []
        if misfits:
            warnings.append(
                f"Replay cannot make {misfits} of the neighbouring outputs, or explain their "
                "absence. The chain may no longer fit the pipeline: calibrate it again."
            )
        return sides[False][::-1] + sides[True][::-1]

    def _silent_firings(self, output: Output, near: list[Output]) -> list[int]:
        """Firings close to the output that have no stamp, though later and earlier ones do."""
        last, ticks = self._chain.last, [output.tick, *(other.tick for other in near)]
        if last.counted:
            return []
        reach = (NEIGHBOURS + 1) * last.every + last.delay.longest
        since = max(min(ticks) - last.delay.shortest + 1, output.tick - reach)
        before = min(max(ticks) - last.delay.longest, output.tick + reach)
        stamped = {time for tick in ticks for time in last.triggers_of(tick)}
        return [time for time in last.triggers(since, before) if time not in stamped]

    def _no_survivor(self, output: Output, values: list[Any]) -> NoSurvivorError:
        made = list(dict.fromkeys(quoted(value) for value in values if value is not _FAILED))
        listed = ", ".join(made[:4]) + (" and others" if len(made) > 4 else "")
        return NoSurvivorError(
            f"The chain cannot have made this output. Its value is {quoted(output.value)}, and "
            f"replaying every candidate gives {listed or 'no value'}.{self._fault} Check the "
            "operators, 'value', 'tolerance' and the delays, and that no source record is missing."
        )


_FAILED = object()


def _silences(scene: Scene, time: int, budget: Budget) -> list[Box]:
    last, firing = scene.chain.last, Firing(time, time)
    worlds = search.explore(scene, {}, budget, lambda world: world.exists(last, firing))
    return [box for box, exists in worlds if not exists]


def _weighed(
    scene: Scene, survivors: list[Candidate], constraints: list[list[Box]]
) -> list[Candidate]:
    """The survivors, each weighted by the probability that it and all the constraints hold."""
    budget = Budget(search.EXACT_STEPS)
    needed: list[set[Unknown]] = [{unknown for each in survivors for unknown in each.box}]
    for boxes in reversed(constraints[1:]):
        needed.append(needed[-1].union(*boxes))
    message: dict[frozenset[tuple[Unknown, tuple[int, int]]], float] = {frozenset(): 1.0}
    for boxes, keep in zip(constraints, reversed(needed), strict=False):
        budget.spend(len(message) * len(boxes))
        passed, message = message, defaultdict(float)
        for items, weight in passed.items():
            for box in boxes:
                if (both := _meet(dict(items), box)) is not None:
                    done = {unknown: both.pop(unknown) for unknown in both.keys() - keep}
                    message[frozenset(both.items())] += weight * math.exp(scene.log_mass(done))
    budget.spend(len(message) * len(survivors))
    weighed = []
    for survivor in survivors:
        meetings = ((_meet(dict(items), survivor.box), w) for items, w in message.items())
        if weight := sum(w * math.exp(scene.log_mass(b)) for b, w in meetings if b is not None):
            weighed.append(survivor._replace(weight=weight))
    return weighed


def _meet(box: Box, other: Box) -> Box | None:
    """Narrows `box` to its overlap with `other`. None if they have none."""
    for unknown, (low, high) in other.items():
        if known := box.get(unknown):
            low, high = max(low, known[0]), min(high, known[1])
            if low >= high:
                return None
        box[unknown] = (low, high)
    return box
