"""The part of an app that a replay from no snapshot runs, and the records that it begins from."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.topology import Table
from provenance_plugin.index.rows import NO_INTS, Ints, Mask, Offsets, Rows, among, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.context import ReplayContext, by_log
from provenance_plugin.replay.plan.schedule import Reader, Wiring, stream_of
from provenance_plugin.replay.plan.segment import too_long
from provenance_plugin.replay.plan.steps import Logged, Place, links_a_take, logged_steps
from provenance_plugin.replay.protocol import ReplayError

StepName = tuple[int, int]  # a run and a step


class Firing(NamedTuple):
    """A step with no input: a timer's, or a window's close."""

    run: int
    step: int
    is_firing: bool = True  # so that it never equals a place


# What a replay either has or lacks. A place is that of a record that no replayed step makes.
Start = Place | Firing


class Scope:
    """All of the app as `run` had it. A subclass may narrow `names`, and know of causes."""

    last: StepName | None = None  # the step that it is all for
    fills_batches = False  # with their real members that come of no start

    def __init__(self, context: ReplayContext, run: Run) -> None:
        self._context, self._index, self.run = context, context.index, run
        self.pes = {pe.name: pe for unit in context.units(run).values() for pe in unit.pes}
        self.names = set(self.pes)
        self.inputs: Offsets = {}  # the records that may be starts
        self._logged: dict[StepName, Logged | None] = {}
        self._causes: dict[int, Ints] = {}  # steps, by run
        ports = self._index.catalog.ports
        self._batchers = {ports[n][1::2] for n in self.ports() if ports[n].role == ops.COLLECT}

    def ports(self) -> list[int]:
        roles, ports = (
            ("", ops.RELAY, ops.COLLECT),
            enumerate(list(self._index.catalog.ports.names)),
        )
        own = ((n, port) for n, port in ports if port.app == self.run.app)
        return [n for n, port in own if port.pe in self.names and port.role in roles]

    def tables(self, names: Iterable[str]) -> list[Table]:
        used = {table for name in names for table in self.pes[name].tables}
        every = self.run.topology.tables if self.run.topology else ()
        return [table for table in every if table.name in used]

    def wiring(self) -> Wiring:
        catalog, readers = self._index.catalog, {}
        for port in filter(self._is_read, self.ports()):
            _, pe, role, log = catalog.ports[port]
            topic = catalog.logs[log].topic
            if (role == ops.COLLECT or (pe, log) not in self._batchers) and not links_a_take(topic):
                readers[pe, stream_of(topic)] = Reader(pe, role, topic)
        stores = tuple((table.name, table.store) for table in self.tables(self.names))
        return Wiring(tuple(sorted(self.names)), stores, tuple(sorted(readers.values())))

    def logged(self, names: Iterable[StepName]) -> dict[StepName, Logged]:
        names, ports = list(names), self.ports()
        self._logged |= dict.fromkeys(new := {name for name in names if name not in self._logged})
        for number, steps in by_log(new).items():
            run = self._index.runs[number]
            found = logged_steps(self._index, run, self._index.steps(run, ints(steps)), ports)
            self._logged |= {(number, step.id): step for step in found}
        return {name: step for name in names if (step := self._logged[name])}

    def too_long(self) -> ReplayError:
        return too_long()

    def is_input(self, place: Place) -> bool:
        return holds(self.inputs, place)

    def is_batch(self, step: Logged) -> bool:
        return (
            not step.role and bool(step.inputs) and (step.pe, step.inputs[0][0]) in self._batchers
        )

    def are_causes(self, run: int, steps: Ints) -> Mask:
        return among(steps, self._causes.get(run, NO_INTS))

    def calls(self, names: Collection[StepName]) -> dict[StepName, list[int]]:
        """Of each step, the operations of the calls that are among the causes."""
        return {}

    def writes(self, run: Run, steps: Ints) -> Rows:
        """Of these steps, the writes that are among the causes: step and seq."""
        return Rows.none("step", "seq")

    def _is_read(self, port: int) -> bool:
        """Any other port has no log, or takes the replies to `ask`."""
        topic = self._index.catalog.topic_of(port)
        inputs = self.pes[self._index.catalog.ports[port].pe].inputs
        return bool(topic) and (topic in inputs or is_channel(topic))


def holds(records: Offsets, place: Place) -> bool:
    offsets = records.get(place[0], NO_INTS)
    at = offsets.searchsorted(place[1])
    return bool(at < len(offsets) and offsets[at] == place[1])
