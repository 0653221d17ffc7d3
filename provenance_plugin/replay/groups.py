"""Groups as a run publishes them, and the units that replay together."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from provenance_plugin.errors import FormatError, quoted
from provenance_plugin.formats.topology import PE, Topology
from provenance_plugin.rules.language.algebra import Carries, Flow
from provenance_plugin.rules.language.compose import Member, Route, compose
from provenance_plugin.rules.language.predicate import Field
from provenance_plugin.rules.language.rule import Rule
from provenance_plugin.rules.language.selectors import Between, Last

GROUPS_VERSION = 1

# A task lasts as long as its worker, and a page's request is not journaled.
_REPLAYABLE = ("agent", "timer", "window")


@dataclass(frozen=True)
class Group:
    name: str
    members: tuple[str, ...]
    discard: tuple[str, ...]
    snapshot_every: int
    # For each member that takes one event at a time, a `Carries` that has held of all its steps.
    carries: dict[str, int] = field(default_factory=dict)
    rule: str = ""


@dataclass(frozen=True)
class Unit:
    pes: tuple[PE, ...]

    @property
    def name(self) -> str:
        return min(pe.name for pe in self.pes)

    @property
    def tables(self) -> list[str]:
        return sorted({table for pe in self.pes for table in pe.tables})

    @property
    def outside_tables(self) -> list[str]:
        return sorted({thing.name for pe in self.pes for thing in (*pe.variables, *pe.opaque)})

    @property
    def has_state(self) -> bool:
        return any(pe.state for pe in self.pes)


def units_of(pes: Sequence[PE]) -> dict[str, Unit]:
    """The unit of each PE that can be replayed."""
    candidates = [pe for pe in pes if pe.kind in _REPLAYABLE]
    units: dict[str, Unit] = {}
    for start in candidates:
        if start.name not in units:
            found = [start]
            for pe in found:
                found += [o for o in candidates if o not in found and o.state & pe.state]
            units |= dict.fromkeys((pe.name for pe in found), Unit(tuple(found)))
    return units


def groups_to_json(groups: Iterable[Group]) -> dict[str, Any]:
    return {"version": GROUPS_VERSION, "groups": [asdict(group) for group in groups]}


def groups_of(topology: Topology | None) -> list[Group]:
    if topology is None or not (data := topology.declared.get("groups")):
        return []
    try:
        if data["version"] != GROUPS_VERSION:
            raise FormatError(
                f"Groups have format {quoted(data['version'])}, and this release reads "
                f"{GROUPS_VERSION}. Upgrade the service."
            )
        return [
            Group(
                str(group["name"]),
                tuple(map(str, group["members"])),
                tuple(map(str, group["discard"])),
                int(group["snapshot_every"]),
                {str(pe): Carries(level) for pe, level in group["carries"].items()},
                str(group["rule"]),
            )
            for group in data["groups"]
        ]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"Published groups are damaged: {quoted(error, 200)}.") from error


def readable_groups(topology: Topology | None) -> list[Group]:
    """Without its groups a run's discarded records are simply gone, which answers say."""
    try:
        return groups_of(topology)
    except FormatError:
        return []


def time_fields(rules: Iterable[Rule]) -> list[Field]:
    primitives = (primitive for rule in rules for primitive in rule.selector.primitives())
    spans = (primitive for primitive in primitives if isinstance(primitive, Between))
    fields = (field for span in spans for field in (span.input_field, span.output_field))
    return list({str(field): field for field in fields if field is not None}.values())


def composed_routes(group: Group, pes: Sequence[PE], rules: Sequence[Rule]) -> list[Route]:
    """The group's rule: the routes to each topic that leaves it."""
    members = [
        _member(pe, [rule for rule in rules if rule.pe == pe.name], group)
        for pe in pes
        if pe.name in group.members
    ]
    read = {topic for member in members for topic in member.inputs}
    outputs = dict.fromkeys(t for member in members for t in member.outputs if t not in read)
    return [route for output in outputs for route in compose(members, output)]


def _member(pe: PE, rules: list[Rule], group: Group) -> Member:
    stages = set(pe.inputs) & set(pe.outputs)
    inputs = tuple(topic for topic in pe.inputs if topic not in stages)
    if not rules and not pe.state and len(inputs) == 1 and pe.name in group.carries:
        rules = [Rule(pe.name, inputs[0], Last(1, False))]  # it has nothing but its trigger
    carries = Carries.NOTHING if stages else Carries(group.carries.get(pe.name, 0))
    outputs = tuple(topic for topic in pe.outputs if topic not in stages)
    return Member(pe.name, inputs, outputs, tuple(rules), Flow(carries))
