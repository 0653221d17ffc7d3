"""Which run held which partition when: the one order of an app's runs.

Runs are ordered by their consumer group's generation. A group that is deleted counts from 1
again, which begins a new era. That shows in the journal's own order, and needs no worker's clock:
a run cannot join a generation that had begun before it asked. Where journals are late that order
can be wrong, so whatever rules something out by it asks `Precedence` for proof.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from provenance_plugin.index.precedence import Precedence
from provenance_plugin.index.rows import NEVER
from provenance_plugin.index.runs import Assignment, Hole, Order, Run, TopicPartition

# An idle run journals a heartbeat every few seconds.
SILENCE_MS = 30_000
_LEAVING_MS = 10_000  # for how long a worker may go on journaling once it has left a generation
LAST_ORDER: Order = (NEVER, NEVER)


def may_be_running(run: Run, now_ms: int) -> bool:
    """One that has only just been replaced may be a zombie, and still have its memory."""
    return not run.closed and now_ms - run.appended_ms <= SILENCE_MS


@dataclass(frozen=True)
class Generation:
    """Its members that the journal knows."""

    order: Order
    members: dict[int, Assignment]  # by run

    def prepare(self) -> None:
        """Works out at ingest what the first query would otherwise have to."""
        _ = self.signature, self.is_recovered

    @cached_property
    def holders(self) -> dict[TopicPartition, Assignment]:
        return {name: member for member in self.members.values() for name in member.partitions}

    @cached_property
    def signature(self) -> int:
        return hash(frozenset(self.holders))

    @cached_property
    def is_recovered(self) -> bool:
        return all(name in holder.positions for name, holder in self.holders.items())

    @cached_property
    def begun_by_ms(self) -> int:
        return min(member.until_ms for member in self.members.values())

    @cached_property
    def last_heard_ms(self) -> int:
        return max(member.until_ms for member in self.members.values())


Generations = tuple[Generation, ...]  # in order


def with_assignment(generations: Generations, assignment: Assignment) -> Generations:
    at = bisect_left(generations, assignment.order, key=lambda generation: generation.order)
    is_known = at < len(generations) and generations[at].order == assignment.order
    members = (generations[at].members if is_known else {}) | {assignment.run: assignment}
    return (*generations[:at], Generation(assignment.order, members), *generations[at + is_known :])


def generations_of(runs: Iterable[Run]) -> dict[str, Generations]:
    members: dict[str, dict[Order, dict[int, Assignment]]] = {}
    for run in runs:
        for assignment in run.assignments:
            members.setdefault(run.app, {}).setdefault(assignment.order, {})[run.id] = assignment
    return {
        app: tuple(Generation(order, found[order]) for order in sorted(found))
        for app, found in members.items()
    }


def era_of(generations: Generations, joined: Assignment, has_evidence: bool) -> int:
    """The earliest era, from `joined.era` on, that nothing known of the group rules out.

    Format 1 has only a time before the run had joined, and none before it asked to.
    """
    era = joined.era
    for generation in generations[bisect_left(generations, joined.order, key=lambda g: g.order) :]:
        was_first = (
            0 < generation.begun_by_ms <= joined.after_ms or joined.run in generation.members
        )
        if generation.order == (era, joined.generation):
            holders = (generation.holders.get(name) for name in joined.partitions)
            is_late = has_evidence and was_first and joined.run not in generation.members
            era += is_late or any(holder and holder.run != joined.run for holder in holders)
        elif generation.order > (era, joined.generation) and was_first:
            era = generation.order[0] + (generation.order[1] > joined.generation)
    # The group may have been deleted while the run waited to join it.
    is_over = bool(generations) and generations[-1].order[0] > era
    later = [each.order[1] for each in generations if each.order[0] == era + 1] if is_over else []
    if later and joined.generation <= max(later) + 1:
        heard_ms = max(each.last_heard_ms for each in generations if each.order[0] <= era)
        if heard_ms <= joined.after_ms:
            return era_of(generations, replace(joined, era=era + 1), has_evidence)
    return era


class UnownedInterval(NamedTuple):
    """Generations in which no run is known to have worked on a partition.

    Mostly nobody did: a group that empties counts a generation too. But it may have been a worker
    without capture, or one whose journal is lost.
    """

    after: Order  # the generations between these two
    until: Order
    low: int  # the half-open range of offsets that the group can have given out
    high: int
    committed: int  # when a known run next had the partition
    not_before_ms: int  # append times: it cannot have begun earlier,
    after_ms: int  # nor before this unless its last holder was a zombie,
    until_ms: int  # and it was over by this
    is_witnessed: bool  # known runs were in the group meanwhile, so it was not empty


@dataclass
class Ownership:
    """One app's consumer group, as one state of the index has it."""

    generations: Generations
    runs: Mapping[int, Run]
    _holders: dict[TopicPartition, list[Assignment]] = field(default_factory=dict)
    _last_holders: dict[TopicPartition, list[Assignment]] = field(default_factory=dict)
    _unowned: dict[TopicPartition, list[UnownedInterval]] = field(default_factory=dict)

    @cached_property
    def precedence(self) -> Precedence:
        members = set[int]().union(*(generation.members for generation in self.generations))
        return Precedence(self.runs[run] for run in members)

    @cached_property
    def partitions(self) -> set[TopicPartition]:
        """All that any run has held."""
        return {name for each, _ in self._around_irregular for name in each.holders}

    def holders(self, partition: TopicPartition) -> list[Assignment]:
        """Oldest first."""
        if partition not in self._holders:
            found = (generation.holders.get(partition) for generation in self.generations)
            self._holders[partition] = [holder for holder in found if holder]
        return self._holders[partition]

    def latest_holders(self, partition: TopicPartition, time_ms: int = NEVER) -> list[Assignment]:
        """Newest first, back to the last that had recovered by a time on the workers' clocks."""
        found = []
        for generation in reversed(self.generations):
            if (holder := generation.holders.get(partition)) and holder.time_ms <= time_ms:
                found.append(holder)
                if holder.is_recovered:
                    break
        return found

    def last_holders(self, partition: TopicPartition) -> list[Assignment]:
        """All whose stores may have the partition as it is now, or as its changelog has it."""
        if partition not in self._last_holders:
            found = self.latest_holders(partition)
            for last in found[-1:]:
                found += [*self.late_arrivals(partition, last), *self._zombies(partition, last)]
            self._last_holders[partition] = found
        return self._last_holders[partition]

    def _zombies(self, partition: TopicPartition, holder: Assignment) -> Iterator[Assignment]:
        """Earlier holders that may have written to the changelog since this one read it."""
        for other in self.holders(partition):
            run = self.runs[other.run]
            if other.order < holder.order and run.appended_ms > holder.after_ms:
                following = run.next_assignment(other)
                went_on = following is None or following.until_ms > holder.after_ms
                if went_on and not self.handed_over(other):
                    yield other

    def late_arrivals(self, partition: TopicPartition, holder: Assignment) -> list[Assignment]:
        """Holders that come before this one, though the journal does not prove that they did.

        Either a journal was held up, or the group was deleted and they are really later.
        """
        others = dict.fromkeys(self.precedence.unordered(holder))
        return [other for other in others if partition in other.partitions]

    def is_unordered(self, partition: TopicPartition, holder: Assignment) -> bool:
        """Whether any other holder may be on the other side of this one than it seems."""
        later = (other for other in self.holders(partition) if other.order > holder.order)
        return bool(self.late_arrivals(partition, holder)) or (
            self.precedence.may_overtake(holder)
            and not all(self.precedence.precedes(holder, other) for other in later)
        )

    def last_without(self, partition: TopicPartition, order: Order) -> Generation | None:
        """The last generation before that one in which no known run held the partition."""
        earlier = (each for each in reversed(self.generations) if each.order < order)
        return next((each for each in earlier if partition not in each.holders), None)

    def takeover(self, partition: TopicPartition, order: Order) -> Assignment | None:
        """The first holder that is known to have recovered, and to be later than a generation."""
        holders, precedes = self.holders(partition), self.precedence.precedes
        at = bisect_right(holders, order, key=_order_of)
        if at and holders[at - 1].order == order:
            earlier: Iterable[Assignment] = [holders[at - 1]]
        else:
            place = bisect_left(self.generations, order, key=_order_of)
            same = (each for each in self.generations[place : place + 1] if each.order == order)
            earlier = [member for each in same for member in each.members.values()]
        recovered = (holder for holder in holders[at:] if partition in holder.positions)
        return next((h for h in recovered if all(precedes(other, h) for other in earlier)), None)

    def committed_before(self, partition: TopicPartition, order: Order) -> int:
        """An offset that the group had committed before a generation of the same era."""
        for holder in reversed(self.holders(partition)):
            is_earlier = holder.order < order and holder.era == order[0]
            if is_earlier and (offset := self.committed(partition, holder)) is not None:
                return offset
        return 0

    def committed(self, partition: TopicPartition, holder: Assignment) -> int | None:
        """The last offset that a holder is known to have committed, or to have found."""
        run = self.runs[holder.run]
        known = run.committed if holder is run.assignments[-1] else holder.committed
        position = holder.positions.get(partition)
        return known.get(partition, position.committed if position else None)

    def successor(self, run: Run) -> Assignment | None:
        """A run that went to work in a later generation than this one's last."""
        if not run.assignments:
            return None
        last, precedes = run.assignments[-1], self.precedence.precedes
        at = bisect_right(self.generations, last.order, key=_order_of)
        later = (member for g in self.generations[at:] for member in g.members.values())
        return next((each for each in later if each.is_recovered and precedes(last, each)), None)

    def is_live(self, run: Run, now_ms: int) -> bool:
        """Whether to expect more. To be wrong costs only an older `as_of`, or more doubt."""
        return may_be_running(run, now_ms) and self.successor(run) is None

    def holes(self, run: Run, now_ms: int) -> list[Hole]:
        """The run's holes, and its tail if that is lost."""
        return run.holes if run.closed or self.is_live(run, now_ms) else [*run.holes, run.tail]

    def handed_over(self, holder: Assignment) -> bool:
        """Whether it stopped, and sent all that it had to send, before the next generation."""
        run, following = self.runs[holder.run], (holder.era, holder.generation + 1)
        if later := run.next_assignment(holder):
            return later.order <= following
        at = bisect_left(self.generations, following, key=lambda generation: generation.order)
        return (
            run.closed
            and holder.lapsed_after_ms == NEVER
            and all(
                generation.begun_by_ms >= run.appended_ms
                for generation in self.generations[at : at + 1]
            )
        )

    def unowned(self, partition: TopicPartition, now_ms: int) -> list[UnownedInterval]:
        """Oldest first. The first is all the time before the journal knows the group."""
        if partition not in self._unowned:
            self._unowned[partition] = list(self._intervals(partition))
        found = self._unowned[partition]
        last = self.generations[-1].holders.get(partition) if self.generations else None
        if last and found[-1].until != LAST_ORDER and not self.is_live(self.runs[last.run], now_ms):
            return [*found, self._interval(partition, last, None, is_witnessed=False)]
        return found

    def _intervals(self, partition: TopicPartition) -> Iterator[UnownedInterval]:
        previous: Assignment | None = None  # the holder before the interval
        last: Assignment | None = None
        is_open, is_witnessed = True, False
        for generation, follows in self._around_irregular:
            holder = generation.holders.get(partition)
            if not is_open and not (holder and last and (follows or self._is_next(last, holder))):
                previous, is_open, is_witnessed = last, True, False
            is_witnessed |= holder is None
            last = holder or last
            if is_open and holder and partition in holder.positions:
                yield self._interval(partition, previous, holder, is_witnessed)
                is_open = False
        if is_open:
            yield self._interval(partition, previous, None, is_witnessed)

    def _is_next(self, holder: Assignment, other: Assignment) -> bool:
        return other.order == _following(holder) and self.precedence.share_era(holder, other)

    def _interval(
        self,
        partition: TopicPartition,
        previous: Assignment | None,
        holder: Assignment | None,
        is_witnessed: bool,
    ) -> UnownedInterval:
        committed, high = holder.positions[partition] if holder else (NEVER, NEVER)
        low = not_before_ms = after_ms = 0
        if previous:
            run = self.runs[previous.run]
            later = run.next_assignment(previous)
            after_ms = min(later.after_ms if later else run.after_ms, previous.lapsed_after_ms)
            not_before_ms = after_ms if self.handed_over(previous) else previous.after_ms
            if run.has_evidence and not later:  # it would have journaled a lapse
                not_before_ms = max(not_before_ms, after_ms - _LEAVING_MS)
            if not holder or holder.era == previous.era:
                low = min(committed, self.committed_before(partition, _following(previous)))
        return UnownedInterval(
            after=previous.order if previous else (0, 0),
            until=holder.order if holder else LAST_ORDER,
            low=low,
            high=high,
            committed=committed,
            not_before_ms=not_before_ms,
            after_ms=after_ms,
            until_ms=self._all_known_by_ms(holder) if holder else NEVER,
            is_witnessed=is_witnessed,
        )

    def _all_known_by_ms(self, holder: Assignment) -> int:
        """A worker outside the journal may go on with other partitions, and with what it knows."""
        at = bisect_left(self.generations, holder.order, key=lambda generation: generation.order)
        sizes = (member.group_size for g in self.generations[at:] for member in g.members.values())
        count = max(self._most_held[at], next(filter(None, sizes), 0))
        full = next((g for g in self.generations[at:] if len(g.holders) >= count), None)
        return max(holder.recovered_ms, full.last_heard_ms) if full else NEVER

    @cached_property
    def _most_held(self) -> list[int]:
        """The most partitions that known runs had held at once, by each generation."""
        return list(accumulate((len(generation.holders) for generation in self.generations), max))

    @cached_property
    def _around_irregular(self) -> list[tuple[Generation, bool]]:
        """The generations at which an unowned interval can begin or end, and their neighbours.

        With each, whether all of its members came straight after all of the one before it.
        """
        known = self.generations
        orders = [each.order for each in known]
        eras: list[list[int]] = [[] for _ in known]
        for number, (first, last) in enumerate(self.precedence.eras()):
            for at in range(bisect_left(orders, first), bisect_right(orders, last)):
                eras[at].append(number)
        follows = [
            orders[at - 1] == (era, number - 1) and len(eras[at]) == 1 and eras[at] == eras[at - 1]
            for at, (era, number) in enumerate(orders)
        ]
        irregular = (
            at
            for at, each in enumerate(known)
            if not (follows[at] and each.is_recovered and each.signature == known[at - 1].signature)
        )
        near = {at + step for at in irregular for step in (-1, 0, 1)}
        return [(known[at], follows[at]) for at in sorted(near) if 0 <= at < len(known)]


def _order_of(each: Generation | Assignment) -> Order:
    return each.order


def _following(assignment: Assignment) -> Order:
    return assignment.era, assignment.generation + 1
