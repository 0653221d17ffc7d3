"""The programmes that add probabilities up: of each step, and of each set of source records.

Whether a firing is demanded does not depend on whether it exists, and an empty window adds no
source records. So these follow demand as if no window were empty, and lose nothing by it.
"""

import heapq
import math
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from itertools import accumulate
from operator import xor

from provenance_plugin.inference.model.cone import ConeStep
from provenance_plugin.inference.model.sweep import Pass, Weights, edges_of


class _Slots:
    """States that hold a bit for each later outcome that would be demanded.

    Sets of windows that cover the same ticks are then one state, which keeps the states few
    even where delays reorder the tuples.
    """

    def __init__(self, order: Pass) -> None:
        self.steps = [step for step in order.steps if step.bit]
        self.first: dict[int, int] = {}  # by the step's bit
        toggles: dict[int, int] = defaultdict(int)
        slot = 1
        for step in self.steps:
            self.first[step.bit] = slot
            for outcome in step.outcomes:
                for place in edges_of(0 if outcome.fixed else outcome.varying):
                    toggles[place] ^= slot
                slot <<= 1
        self._places = sorted(toggles)
        self._effects = [0, *accumulate((toggles[place] for place in self._places), xor)]
        self._order = order

    def effect(self, window: int) -> int:
        """The outcomes that land in a window."""
        return self._effects[bisect_right(self._places, window.bit_length() - 1)]

    def advance(self, states: Weights, step: ConeStep) -> tuple[Weights, float]:
        """The states after a step, and the weight with which it is demanded."""
        self._order.budget.spend(len(states) * 4)
        first, effect = self.first[step.bit], self.effect(step.bit)
        own = (first << len(step.outcomes)) - first
        splits: dict[int, list[float]] = {}
        after: Weights = defaultdict(float)
        demanded = 0.0
        for state, weight in states.items():
            if (slots := state & own) not in splits:
                splits[slots] = [0.0, 0.0]
                for number, outcome in enumerate(step.outcomes):
                    splits[slots][bool(outcome.fixed or slots & first << number)] += (
                        outcome.probability
                    )
            missed, hit = splits[slots]
            if hit:
                after[state ^ slots | effect] += weight * hit
                demanded += weight * hit
            if missed:
                after[state ^ slots] += weight * missed
        return after, demanded


def demand(order: Pass) -> Weights:
    """The probability that each varying step is demanded, by its bit."""
    slots, probabilities = _Slots(order), {}
    states = {slots.effect(order.root): 1.0}
    for step in slots.steps:
        states, probabilities[step.bit] = slots.advance(states, step)
        states = _resampled(states, order.width)
    return probabilities


def record_sets(order: Pass, sources: Collection[str], most: int) -> list[tuple[float, int]]:
    """The likeliest sets of runs of source records: each one's log-probability, and its bits."""
    slots, log_scale = _Slots(order), 0.0
    states = {slots.effect(order.root): 1.0}
    for step in (step for step in slots.steps if step.view not in sources):
        states, _ = slots.advance(states, step)
        if order.width is not None:
            kept = heapq.nlargest(order.width, states.items(), key=lambda item: item[1])
            states = {state: weight / kept[0][1] for state, weight in kept}
            log_scale += math.log(kept[0][1])
    runs = [(slots.first[step.bit], step.bit) for step in slots.steps if step.view in sources]
    return [
        (log_scale + math.log(weight), sum(bit for slot, bit in runs if state & slot))
        for state, weight in heapq.nlargest(most, states.items(), key=lambda item: item[1])
        if weight
    ]


def existence(order: Pass) -> Weights:
    """The probability that something lands in each window that may be empty, by its bit."""
    doubtful = [(step.bit, place + 1) for place, step in enumerate(order.steps) if not step.exists]
    probabilities = {}
    for bit, first in [(order.root, 0), *doubtful] if order.root else doubtful:
        states, probabilities[bit] = {bit: 1.0}, 0.0
        for place in range(first, len(order.steps)):
            if not any(states):
                break
            step, keep = order.steps[place], order.open_after[place]
            order.budget.spend(len(states) * len(step.outcomes))
            after: Weights = defaultdict(float)
            for state, weight in states.items():
                for outcome in step.outcomes:
                    if not outcome.varying & state:
                        after[state & keep] += weight * outcome.probability
                    elif step.exists:
                        probabilities[bit] += weight * outcome.probability
                    else:
                        after[(state | step.bit) & keep] += weight * outcome.probability
            states = _resampled(after, order.width)
    return probabilities


def _resampled(states: Weights, width: int | None) -> Weights:
    """Keeps heavy states, and a systematic sample of the light ones, so that sums are unbiased."""
    if width is None or len(states) <= width:
        return states
    unit = sum(states.values()) / width
    kept, due = {}, random.Random(len(states) + unit).random() * unit
    for state, weight in states.items():
        if weight >= unit:
            kept[state] = weight
        elif (due := due - weight) < 0:
            kept[state], due = unit, due + unit
    return kept
