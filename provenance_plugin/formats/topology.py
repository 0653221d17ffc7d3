"""What one run of a worker is made of, as data, so that answering needs no user code."""

from dataclasses import asdict, dataclass, field
from typing import Any

from provenance_plugin.errors import FormatError
from provenance_plugin.formats.calls import OFF

TOPOLOGY_VERSION = 4


@dataclass(frozen=True, order=True)
class Variable:
    """State outside tables. PEs that name the same `id` share it."""

    id: str
    name: str
    file: str
    line: int
    reason: str


@dataclass(frozen=True, order=True)
class Site:
    """Where a PE's code names something."""

    name: str
    file: str
    line: int


@dataclass(frozen=True)
class PE:
    """A processing element. `kind` is agent, timer, task, page, window or internal."""

    name: str
    kind: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()
    variables: tuple[Variable, ...] = ()  # each is traced as one cell
    opaque: tuple[Variable, ...] = ()  # each is a gap
    code: str = ""  # a digest of the PE's code and of the helpers that it uses
    # Version 1 lacks the fields below. Their defaults claim nothing.
    file: str = ""
    line: int = 0
    table_sites: tuple[Site, ...] = ()  # its first use of each table
    constants: tuple[Site, ...] = ()  # the objects that it uses and that are declared constant
    pure_calls: tuple[Site, ...] = ()  # library functions that it calls, taken to keep no state
    # It sends to no topic but its `outputs`, and uses no table but its `tables`.
    is_fully_listed: bool = False
    hands_off: bool = True  # it may pass values to another PE through an in-memory channel
    # Version 2 lacks these.
    calls: tuple[Site, ...] = ()  # its first call to each system that has an adapter
    # Clients with no adapter whose results it never uses. Each is a gap for `impact` alone.
    sinks: tuple[Variable, ...] = ()
    # Version 3 lacks this: where its flow could not be followed, each named by the reason.
    unsure: tuple[Site, ...] = ()

    @property
    def state(self) -> set[str]:
        """PEs that have any of these in common can affect each other."""
        return {*self.tables, *(variable.id for variable in (*self.variables, *self.opaque))}


@dataclass(frozen=True)
class Table:
    name: str
    store: str
    changelog: str = ""
    is_global: bool = False
    window: tuple[float, ...] = ()  # size and step, in seconds
    # A key's partition comes of its hash, and not of the event. Version 1 lacks this.
    uses_partitioner: bool = False


@dataclass(frozen=True)
class Topology:
    app: str
    worker: str
    pes: tuple[PE, ...] = ()
    tables: tuple[Table, ...] = ()
    # Stamps name a trigger's topic by its position here.
    topics: tuple[str, ...] = ()
    # Rules, bindings and groups, each in the JSON form of the module that owns it.
    declared: dict[str, Any] = field(default_factory=dict)
    calls: str = OFF  # how much of each call is recorded. Version 2 lacks this
    call_key: str = ""  # of the digests in the calls topic. No answer may show it

    @property
    def has_rules(self) -> bool:
        rules = self.declared.get("rules")
        return bool(rules) and not (isinstance(rules, dict) and rules.get("rules") == [])

    def pe(self, name: str) -> PE | None:
        return next((pe for pe in self.pes if pe.name == name), None)

    def linked(self, name: str) -> list[PE]:
        """A PE, and those that can affect it or be affected through tables and variables."""
        found = [pe for pe in self.pes if pe.name == name]
        for pe in found:
            found += [other for other in self.pes if other not in found and other.state & pe.state]
        return found

    def table(self, name: str) -> Table | None:
        return next((table for table in self.tables if table.name == name), None)

    def to_json(self) -> dict[str, Any]:
        return {"version": TOPOLOGY_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, data: Any) -> "Topology":
        try:
            if data["version"] not in range(1, TOPOLOGY_VERSION + 1):
                raise FormatError(
                    f"A topology has format {data['version']}, and this release reads up to "
                    f"{TOPOLOGY_VERSION}. Upgrade the service."
                )
            return cls(
                app=str(data["app"]),
                worker=str(data["worker"]),
                pes=tuple(_pe_from_json(pe) for pe in data["pes"]),
                tables=tuple(_table_from_json(table) for table in data["tables"]),
                topics=tuple(map(str, data["topics"])),
                declared=dict(data["declared"]),
                calls=str(data.get("calls", OFF)),
                call_key=str(data.get("call_key", "")),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"A topology is damaged: {error!r}.") from error


def _table_from_json(data: dict[str, Any]) -> Table:
    return Table(
        name=str(data["name"]),
        store=str(data["store"]),
        changelog=str(data["changelog"]),
        is_global=bool(data["is_global"]),
        window=tuple(map(float, data["window"])),
        uses_partitioner=bool(data.get("uses_partitioner")),
    )


def _pe_from_json(data: dict[str, Any]) -> PE:
    return PE(
        name=str(data["name"]),
        kind=str(data["kind"]),
        inputs=tuple(map(str, data["inputs"])),
        outputs=tuple(map(str, data["outputs"])),
        tables=tuple(map(str, data["tables"])),
        variables=tuple(Variable(**variable) for variable in data["variables"]),
        opaque=tuple(Variable(**variable) for variable in data["opaque"]),
        code=str(data["code"]),
        file=str(data.get("file", "")),
        line=int(data.get("line", 0)),
        table_sites=_sites(data.get("table_sites", ())),
        constants=_sites(data.get("constants", ())),
        pure_calls=_sites(data.get("pure_calls", ())),
        is_fully_listed=bool(data.get("is_fully_listed", False)),
        hands_off=bool(data.get("hands_off", True)),
        calls=_sites(data.get("calls", ())),
        sinks=tuple(Variable(**variable) for variable in data.get("sinks", ())),
        unsure=_sites(data.get("unsure", ())),
    )


def _sites(data: Any) -> tuple[Site, ...]:
    return tuple(Site(str(site["name"]), str(site["file"]), int(site["line"])) for site in data)
