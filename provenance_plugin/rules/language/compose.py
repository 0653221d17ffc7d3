"""A group's rule, composed from its members' rules and wiring.

    for route in compose(members, "alerts"):
        print(route)
        selection, bound = route.select(output, history)

A route leads from a boundary input to the output. Its `history` is found by walking the route
backwards: take the newest inner record that the member had processed, go to the step that sent
it, and so on to the boundary. The journal gives that without any value. Where several workers
feed an inner topic, select from the history of each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from provenance_plugin.errors import choices
from provenance_plugin.rules.language.algebra import (
    EVERYTHING,
    Bound,
    Carries,
    Flow,
    cascade,
    union,
)
from provenance_plugin.rules.language.evaluate import SCAN_LIMIT, History, Item, Selection, select
from provenance_plugin.rules.language.predicate import Predicate, Undecidable
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.rules.language.tokens import RuleError, string_literal

MAX_ROUTES = 1_000


@dataclass(frozen=True)
class Member:
    name: str
    inputs: tuple[str, ...]  # with the topics that reach it through a shared table
    outputs: tuple[str, ...]
    rules: tuple[Rule, ...] = ()
    flow: Flow = field(default_factory=Flow)

    @property
    def ports(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.inputs, *(rule.topic for rule in self.rules)]))


@dataclass(frozen=True)
class Hop:
    member: Member
    input: str
    output: str
    flow: Flow
    only_writer: bool

    @property
    def rules(self) -> list[Rule]:
        ruling = (rule for rule in self.member.rules if rule.topic == self.input)
        return [rule for rule in ruling if rule.output in (None, self.output)]

    @property
    def unruled(self) -> Bound:
        return Bound(EVERYTHING, (f"{self.member.name} has outputs that no rule covers",))

    def inner_bound(self) -> Bound:
        """The member's rule where its outputs are gone, so that no guard can be tested."""
        guarded = (f"a guard of {self.member.name} tests values that were not kept",)
        bounds = [Bound(rule.selector, guarded if rule.when else ()) for rule in self.rules]
        if all(rule.when for rule in self.rules):
            bounds.append(self.unruled)
        return union(bounds)


@dataclass(frozen=True)
class Route:
    hops: tuple[Hop, ...]  # from the output back to the boundary: the cascade, kept whole
    cases: tuple[tuple[Predicate | None, Bound], ...]  # by the guard on the group's output
    otherwise: Bound

    @property
    def source(self) -> str:
        return self.hops[-1].input

    def bound_for(self, output: Item) -> Bound:
        try:
            bounds = [b for when, b in self.cases if when is None or when.test(output.readable())]
        except Undecidable as error:
            return Bound(EVERYTHING, (f"a guard cannot be tested: {error}",))
        return union(bounds) if bounds else self.otherwise

    def select(
        self, output: Item, history: History, limit: int = SCAN_LIMIT
    ) -> tuple[Selection, Bound]:
        """The boundary elements behind an output. Where the bound is not exact, replay narrows."""
        bound = self.bound_for(output)
        return select(bound.selector, output, history, limit), bound

    def __str__(self) -> str:
        stops = [name for hop in reversed(self.hops) for name in (hop.member.name, hop.output)]
        lines = [" -> ".join([self.source, *stops])]
        for when, bound in self.cases:
            guard = "" if when is None else f"when {string_literal(when.text)}: "
            lines.append(f"  {guard}{bound}")
        if all(when for when, _ in self.cases):
            lines.append(f"  {'otherwise: ' if self.cases else ''}{self.otherwise}")
        lines += [f"    from {rule}" for hop in self.hops for rule in hop.rules]
        return "\n".join(lines)


def compose(members: Sequence[Member], output: str) -> list[Route]:
    """Every route to `output` from a topic that no member writes."""
    written = {topic for member in members for topic in member.outputs}
    if output not in written:
        raise RuleError(f"No member of the group writes {output!r}. {choices(output, written)}")
    looping: set[str] = set()
    paths = []
    for count, path in enumerate(_paths(members, output, (), looping)):
        if count == MAX_ROUTES:
            raise RuleError(f"More than {MAX_ROUTES:,} routes lead to {output!r}. Split the group.")
        if path:
            paths.append(path)
    return [_route(path, looping) for path in paths]


def _paths(
    members: Sequence[Member], topic: str, after: tuple[Hop, ...], looping: set[str]
) -> Iterator[tuple[Hop, ...]]:
    """An empty path stands for one that ran into a loop."""
    writers = [member for member in members if topic in member.outputs]
    if not writers:
        yield after
    visited = [hop.member.name for hop in after]
    for member in writers:
        if member.name in visited:
            looping.update(visited[visited.index(member.name) :])
            yield ()
            continue
        most = Carries.ONE_TO_ONE if len(writers) == 1 else Carries.TIME
        most = most if len(member.ports) == 1 else Carries.KEY
        flow = replace(member.flow, carries=min(member.flow.carries, most))
        for port in member.ports:
            hop = Hop(member, port, topic, flow, len(writers) == 1)
            yield from _paths(members, port, (*after, hop), looping)


def _route(hops: tuple[Hop, ...], looping: set[str]) -> Route:
    if loop := [hop.member.name for hop in hops if hop.member.name in looping]:
        return Route(hops, (), Bound(EVERYTHING, (f"{loop[0]} is part of a loop",)))

    def through(bound: Bound) -> Bound:
        in_step = hops[0].flow.carries >= Carries.TIME
        for hop in hops[1:]:
            in_step &= hop.only_writer  # or the newest inner record may be another member's
            bound = cascade(bound, hop.inner_bound(), hop.flow, in_step=in_step)
            in_step &= hop.flow.carries >= Carries.TIME
        return bound

    cases = tuple((rule.when, through(Bound(rule.selector))) for rule in hops[0].rules)
    return Route(hops, cases, through(hops[0].unruled))
