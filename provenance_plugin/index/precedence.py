"""What the journal proves of the order of an app's assignments.

An assignment's era is the likeliest, and no more. A late journal can put it in the wrong one, and
a worker without capture can hide that the group was deleted. So one assignment is known to precede
another only by these facts, none of which needs a worker's clock:

- A run's own assignments are in order.
- A generation begins after its members asked to join it, and before the journal hears of it.
- Kafka deletes only an empty group, so generations count up for as long as any run is a member.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from provenance_plugin.index.runs import Assignment, Order, Run


@dataclass(eq=False)
class Membership:
    """A run's assignments in consecutive generations, which are surely of one era."""

    assignments: tuple[Assignment, ...]
    # Append times. Its era had begun by the first, and was not over at the second.
    begun_by_ms: int
    lasted_ms: int

    @property
    def first(self) -> Order:
        return self.assignments[0].order

    @property
    def last(self) -> Order:
        return self.assignments[-1].order


class Precedence:
    def __init__(self, runs: Iterable[Run]) -> None:
        self._by_run = {run.id: list(_memberships(run)) for run in runs if run.assignments}
        self._all = [each for found in self._by_run.values() for each in found]
        _extend_by_overlaps(self._all)

    def precedes(self, one: Assignment, other: Assignment) -> bool:
        if one.run == other.run:
            return (one.seq, one.ordinal) < (other.seq, other.ordinal)
        return one.until_ms <= other.after_ms or (
            one.generation < other.generation
            and self._of(one).begun_by_ms <= self._of(other).lasted_ms
        )

    def share_era(self, one: Assignment, other: Assignment) -> bool:
        return _era_name(self._of(one)) == _era_name(self._of(other))

    def eras(self) -> Iterable[tuple[Order, Order]]:
        """The first and last order of each set of assignments that are known to share an era."""
        found: dict[object, tuple[Order, Order]] = {}
        for each in self._all:
            first, last = found.get(name := _era_name(each), (each.first, each.last))
            found[name] = min(first, each.first), max(last, each.last)
        return found.values()

    def unordered(self, assignment: Assignment) -> Iterator[Assignment]:
        """Those that have a lower order than this one, and yet may be later."""
        for membership, reach in self._overtaking:
            if assignment.order <= reach:
                for other in membership.assignments:
                    if other.order < assignment.order and not self.precedes(other, assignment):
                        yield other

    def may_overtake(self, assignment: Assignment) -> bool:
        """Whether it may be later than one of a higher order."""
        return any(each is self._of(assignment) for each, _ in self._overtaking)

    def earliest(self, order: Order) -> Order:
        """This order, or one below all that may be later than an assignment from it on."""
        firsts = (each.first for each, reach in self._overtaking if each.first <= order <= reach)
        return min([order, *((era, generation - 1) for era, generation in firsts)])

    def _of(self, assignment: Assignment) -> Membership:
        found = self._by_run[assignment.run]
        begun = (each for each in reversed(found) if each.first <= assignment.order)
        return found[0] if len(found) == 1 else next(begun, found[0])

    @cached_property
    def _overtaking(self) -> list[tuple[Membership, Order]]:
        """Those that may be later than one of a higher order, with the highest such order."""
        ordered = sorted(self._all, key=lambda each: each.last)
        lasts, found = [each.last for each in ordered], []
        # From each on, the least of these times. So both lists rise.
        lasted = _least_onwards(each.lasted_ms for each in ordered)
        asked = _least_onwards(each.assignments[0].after_ms for each in ordered)
        for each in ordered:
            at = bisect_left(lasted, each.begun_by_ms) - 1
            while at >= 0 and (ordered[at] is each or ordered[at].lasted_ms >= each.begun_by_ms):
                at = at - 1 if lasts[at] > each.first else -1
            if at >= 0 and lasts[at] >= each.first:
                found.append((each, lasts[at]))
            at = bisect_left(asked, each.assignments[-1].until_ms) - 1
            if at >= 0 and lasts[at][0] > each.last[0]:
                found.append((each, lasts[at]))
        return found


def _memberships(run: Run) -> Iterator[Membership]:
    every, cuts = run.assignments, []
    first, last = every[0], every[-1]
    if (first.era, first.generation + len(every) - 1) != last.order:
        steps = enumerate(pairwise(every), 1)
        cuts = [at for at, (one, then) in steps if (one.era, one.generation + 1) != then.order]
    for low, high in pairwise([0, *cuts, len(every)]):
        lasted_ms = every[high - 1].after_ms
        # A worker seals its last batch just after it leaves, too soon for the group to begin again.
        if high == len(every) and run.generation == last.generation:
            lasted_ms = max(lasted_ms, min(run.after_ms, last.lapsed_after_ms))
        yield Membership(every[low:high], every[low].until_ms, lasted_ms)


def _extend_by_overlaps(memberships: list[Membership]) -> None:
    """One that began before another's era was over is of no later era, so that lasted as long."""
    ordered = sorted(memberships, key=lambda each: each.begun_by_ms)
    begun = [each.begun_by_ms for each in ordered]
    lasted = [0, *accumulate((each.lasted_ms for each in ordered), max)]
    for count in reversed(range(len(lasted))):
        lasted[count] = max(lasted[count], lasted[bisect_right(begun, lasted[count])])
    for each in ordered:
        each.lasted_ms = max(each.lasted_ms, lasted[bisect_right(begun, each.lasted_ms)])


def _era_name(membership: Membership) -> object:
    """Equal for two if neither is of a later era than the other."""
    return membership.lasted_ms if membership.begun_by_ms <= membership.lasted_ms else membership


def _least_onwards(times: Iterable[int]) -> list[int]:
    return list(accumulate(reversed(list(times)), min))[::-1]
