"""How the dynamic programmes go over a cone's steps.

Each takes the steps in an order that puts a window before whatever can land in it. A state is a
set of bits that says what is demanded. A bit is dropped once no later step needs it, and equal
states then merge. PE by PE, that is the frontier programme: states are intervals, and few.

Steps that share no varying window are independent, and are solved apart. Many gaps in the data
within one part multiply its states, but are passed one at a time in order of time. If neither
order fits the budget, the states are thinned, and the result is marked as approximate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import TypeVar

from provenance_plugin.inference.model.cone import ConeStep
from provenance_plugin.inference.model.result import Budget, TooMuchWorkError

EXACT_WORK = 2_000_000  # states times outcomes, for each order
_LEAST_WORK = 5000
_LEAST_WIDTH = 100

T = TypeVar("T")
Weights = dict[int, float]


class Pass:
    """One order of some steps. `root` is the output's bit, if it varies and is among theirs."""

    def __init__(self, steps: Sequence[ConeStep], root: int, work: int, width: int | None) -> None:
        self.steps, self.root, self.budget = steps, root, Budget(work)
        self.width = width  # how many states to keep, if they are thinned

    @cached_property
    def open_after(self) -> list[int]:
        """For each step, the windows that later steps can land in."""
        windows = [0] * len(self.steps)
        for place in range(len(self.steps) - 1, 0, -1):
            windows[place - 1] = windows[place] | _reach(self.steps[place])
        return windows


def solve(
    steps: Sequence[ConeStep], root: int, programme: Callable[[Pass], T], cost: int = 1
) -> tuple[list[T], bool]:
    """The programme's result for each independent part, and whether all are exact."""
    results, exact = [], True
    for part in _parts(steps):
        work = _LEAST_WORK + EXACT_WORK * len(part) // len(steps) // cost
        own_root = root & reduce(or_, map(_reach, part))
        for order in orderings(part):
            try:
                results.append(programme(Pass(order, own_root, work, None)))
                break
            except TooMuchWorkError:
                continue
        else:
            width = max(work // sum(len(step.outcomes) for step in part) // 2, _LEAST_WIDTH // cost)
            results.append(programme(Pass(order, own_root, 2**62, width)))
            exact = False
    return results, exact


def orderings(steps: Sequence[ConeStep]) -> Iterator[list[ConeStep]]:
    yield sorted(steps, key=lambda step: (step.depth, -step.time))
    yield sorted(steps, key=lambda step: (-step.time, step.depth))


def edges_of(bits: int) -> Iterator[int]:
    """The places at which each run of set bits begins and ends."""
    changes = bits ^ (bits << 1)
    while changes:
        lowest = changes & -changes
        yield lowest.bit_length() - 1
        changes ^= lowest


def _reach(step: ConeStep) -> int:
    return reduce(or_, (outcome.varying for outcome in step.outcomes))


def _parts(steps: Sequence[ConeStep]) -> list[list[ConeStep]]:
    leaders: dict[int, int] = {}
    tied = 0  # a set bit is already in one part with the next bit up

    def leader(place: int) -> int:
        while (above := leaders.get(place, place)) != place:
            leaders[place] = leaders.get(above, above)
            place = leaders[place]
        return place

    firsts = []
    for step in steps:
        bits = _reach(step) | step.bit
        inner = bits & (bits >> 1)
        places = list(edges_of(bits))[::2]
        loose = list(edges_of(inner & ~tied))
        for start, end in zip(loose[::2], loose[1::2], strict=True):
            for place in range(start, end):
                leaders[leader(place + 1)] = leader(place)
        tied |= inner
        for place in places[1:]:
            leaders[leader(place)] = leader(places[0])
        firsts.append(places[0] if places else -1)
    parts = defaultdict(list)
    for step, first in zip(steps, firsts, strict=True):
        parts[leader(first)].append(step)
    return list(parts.values())
