"""The programme that finds the most probable graph."""

import heapq
import math
from collections import defaultdict
from typing import NamedTuple

from provenance_plugin.inference.model.cone import ConeStep, DelayClass
from provenance_plugin.inference.model.result import CLOSE
from provenance_plugin.inference.model.sweep import Pass, Weights

COST = 24  # of one of its states, in those of a sum


class Trail(NamedTuple):
    """The firings that a partial graph holds, as a list that its extensions share."""

    step: ConeStep
    delay: int
    earlier: "Trail | None"


class Partial(NamedTuple):
    """A graph, as far as the steps so far decide it.

    A demanded firing stays out of the graph if its window is empty, and the same graph can come
    about with or without such firings. So `weights` is a sum still open: by the set of demanded
    windows that must turn out empty.
    """

    log_scale: float
    weights: Weights
    edges: int
    trail: Trail | None

    @property
    def log_total(self) -> float:
        return self.log_scale + math.log(sum(self.weights.values()))


def likeliest_graph(order: Pass) -> Partial | None:
    # The key is the windows in the graph, and those of them that still lack an input.
    states = {(order.root, order.root): [Partial(0.0, {0: 1.0}, 0, None)]}
    for step, keep in zip(order.steps, order.open_after, strict=True):
        after: dict[tuple[int, int], list[Partial]] = defaultdict(list)
        for (present, lacking), partials in states.items():
            order.budget.spend(len(step.outcomes))
            for edges, outcomes in _choices(step, present):
                key = (present, lacking)
                if edges:
                    read = outcomes[0].varying & present
                    key = (present | step.bit, lacking & ~read | (0 if step.exists else step.bit))
                if key[1] & ~keep:
                    continue
                rivals = after[key[0] & keep, key[1]]
                for partial in partials:
                    order.budget.spend(len(partial.weights) * (1 + len(rivals)))
                    if edges:
                        weights = _taken_in(partial.weights, outcomes, keep)
                        trail: Trail | None = Trail(step, outcomes[0].delay, partial.trail)
                    else:
                        weights = _left_out(partial.weights, step, present, keep)
                        trail = partial.trail
                    if scale := max(weights.values(), default=0.0):
                        weights = {empty: weight / scale for empty, weight in weights.items()}
                        log_scale = partial.log_scale + math.log(scale)
                        _offer(rivals, Partial(log_scale, weights, partial.edges + edges, trail))
        states = _narrowed(after, order.width)
    return next(iter(states.get((0, 0), [])), None)


def _choices(step: ConeStep, present: int) -> list[tuple[int, list[DelayClass]]]:
    """Each set of edges that the firing can have: how many, and the outcomes that give them."""
    classes: dict[tuple[tuple[int, ...], int, int], list[DelayClass]] = defaultdict(list)
    for outcome in step.outcomes:
        read = outcome.varying & present
        if edges := outcome.fixed_edges + read.bit_count():
            classes[outcome.fixed, read, edges].append(outcome)
    return [*((key[2], outcomes) for key, outcomes in classes.items()), (0, [])]


def _taken_in(weights: Weights, outcomes: list[DelayClass], keep: int) -> Weights:
    after: Weights = defaultdict(float)
    for empty, weight in weights.items():
        for outcome in outcomes:
            if not outcome.varying & empty:
                after[empty & keep] += weight * outcome.probability
    return after


def _left_out(weights: Weights, step: ConeStep, present: int, keep: int) -> Weights:
    """The firing misses every demanded window, or else its own window must be empty."""
    after: Weights = defaultdict(float)
    for empty, weight in weights.items():
        for outcome in step.outcomes:
            if not (outcome.fixed or outcome.varying & (present | empty)):
                after[empty & keep] += weight * outcome.probability
            elif not step.exists:
                after[(empty | step.bit) & keep] += weight * outcome.probability
    return after


def _offer(rivals: list[Partial], new: Partial) -> None:
    """Keeps the partial graphs that can still turn out best."""
    for rival in rivals:
        if _no_worse(rival, new) and (rival.edges >= new.edges or not _no_worse(new, rival)):
            return
    rivals[:] = [*(rival for rival in rivals if not _no_worse(new, rival)), new]


def _no_worse(one: Partial, other: Partial) -> bool:
    ratio = math.exp(min(one.log_scale - other.log_scale, 700)) * (1 + 10 * CLOSE)
    return all(one.weights.get(empty, 0) * ratio >= w for empty, w in other.weights.items())


def _narrowed(
    states: dict[tuple[int, int], list[Partial]], width: int | None
) -> dict[tuple[int, int], list[Partial]]:
    if width is None:
        return {key: partials for key, partials in states.items() if partials}
    everything = ((key, partial) for key, partials in states.items() for partial in partials)
    kept = defaultdict(list)
    for key, partial in heapq.nlargest(width, everything, key=lambda item: item[1].log_total):
        heaviest = heapq.nlargest(8, partial.weights.items(), key=lambda item: item[1])
        kept[key].append(partial._replace(weights=dict(heaviest)))
    return kept
