"""What a `why` has found, as things to replay: where they begin, and the steps that follow.

Only what a trial asks for is read from the journal and from Kafka, so a long history costs little.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.index.rows import NO_INTS, Ints, Mask, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.context import ReplayContext, SendOrigin, by_log
from provenance_plugin.replay.plan.schedule import Reader, Wiring, stream_of
from provenance_plugin.replay.plan.steps import Logged, Place, links_a_take, logged_steps
from provenance_plugin.trace.lineage import Edges, Lineage, merged

StepName = tuple[int, int]  # a run and a step


class Firing(NamedTuple):
    """A step with no input: a timer's, or a window's close."""

    run: int
    step: int
    is_firing: bool = True  # so that it never equals a place


# What a trial either has or lacks. A place is that of a record that no replayed step makes.
Start = Place | Firing


class Causes:
    def __init__(self, context: ReplayContext, lineage: Lineage, origin: SendOrigin) -> None:
        self._context, self._index, self._lineage = context, context.index, lineage
        self.run, self.last = self._index.runs[origin.run], (origin.run, origin.step)
        context.part(self.run, origin.port)  # raises if there is no step to replay
        self.found = {log: union(parts) for log, parts in lineage.found.items()}
        self._pes = {pe.name: pe for unit in context.units(self.run).values() for pe in unit.pes}
        self._logged: dict[StepName, Logged | None] = {}
        ports = self._index.catalog.ports
        own = [n for n, port in enumerate(list(ports.names)) if self._can_run(n)]
        produced = self._rows(lineage.produced, ints(own), "log", "offset")
        made = Rows.join(
            [
                produced[:0],
                *(rows[~self._is_found(log, rows)] for log, rows in produced.groups("log")),
            ]
        )
        self._made = {log: distinct(rows.offset) for log, rows in made.groups("log")}
        taken = self._rows(lineage.consumed, ints(own), "offset")
        others = (lineage.read, lineage.wrote, lineage.called)
        steps = [made, taken, *(self._rows(edges, ints(own)) for edges in others)]
        every = Rows.join([rows.only("run", "step", "port") for rows in steps])
        self._steps = {run: distinct(rows.step) for run, rows in every.groups("run")}
        self.scope = self._scope(
            {ports[n].pe for n in [origin.port, *distinct(every.port).tolist()]}
        )
        self.ports = [port for port in own if ports[port].pe in self.scope]
        self.inputs: dict[int, Ints] = {}  # by log, the records that may begin a trial
        self.replies: dict[int, Ints] = {}
        for port, rows in taken.groups("port"):
            if (log := ports[port].log) >= 0:
                is_reply = not self._is_read(port)
                kind, offsets = self.replies if is_reply else self.inputs, distinct(rows.offset)
                offsets = (
                    offsets if is_reply else offsets[~among(offsets, self._made.get(log, NO_INTS))]
                )
                kind[log] = union([offsets, kind.get(log, NO_INTS)])
        alone = every[among(every.port, ints(port for port in own if ports[port].log < 0))]
        self._firings = [
            (run, distinct(part.step))
            for run, rows in alone.groups("run")
            for _, part in rows.groups("port")
        ]
        self._batchers = {ports[n][1::2] for n in own if ports[n].role == ops.COLLECT}

    def __len__(self) -> int:
        return sum(map(len, self.inputs.values())) + sum(len(steps) for _, steps in self._firings)

    def latest(self, count: int) -> set[Start]:
        """So many of each partition's records, and of each timer's firings."""
        places = (
            (log, n) for log, offsets in self.inputs.items() for n in offsets[-count:].tolist()
        )
        firings = (Firing(run, n) for run, steps in self._firings for n in steps[-count:].tolist())
        return {*places, *firings}

    def trigger(self) -> set[Start]:
        """What set off the last step, through however many agents. A batch has no one trigger."""
        name: StepName | None = self.last
        while name and (step := self.logged([name]).get(name)) and not self.is_batch(step):
            if not step.inputs:
                return {Firing(*name)}
            (log, offset), name = step.inputs[0], None
            if self.is_input((log, offset)):
                return {(log, offset)}
            origin = self._context.origins(log, [offset]).get(offset)
            name = origin and (origin.run, origin.step)
        return set()

    def wiring(self) -> Wiring:
        catalog, readers = self._index.catalog, {}
        for port in filter(self._is_read, self.ports):
            _, pe, role, log = catalog.ports[port]
            topic = catalog.logs[log].topic
            if (role == ops.COLLECT or (pe, log) not in self._batchers) and not links_a_take(topic):
                readers[pe, stream_of(topic)] = Reader(pe, role, topic)
        tables = self.run.topology.tables if self.run.topology else ()
        used = {name for pe in self.scope for name in self._pes[pe].tables}
        stores = tuple((table.name, table.store) for table in tables if table.name in used)
        return Wiring(tuple(sorted(self.scope)), stores, tuple(sorted(readers.values())))

    def logged(self, names: Iterable[StepName]) -> dict[StepName, Logged]:
        names = list(names)
        self._logged |= dict.fromkeys(new := {n for n in names if n not in self._logged})
        for number, steps in by_log(new).items():
            run = self._index.runs[number]
            found = logged_steps(self._index, run, self._index.steps(run, ints(steps)), self.ports)
            self._logged |= {(number, step.id): step for step in found}
        return {name: step for name in names if (step := self._logged[name])}

    def has_steps(self, run: int, steps: Ints) -> Mask:
        """Which of these are among the causes."""
        return among(steps, self._steps.get(run, NO_INTS))

    def calls(self, names: Collection[StepName]) -> dict[StepName, list[int]]:
        """Of each step, the operations of the calls that are among the causes."""
        used, steps = defaultdict(list), by_log(names)
        for run, rows, _ in merged(self._lineage.called):
            for step, seq in rows[among(rows.step, ints(steps.get(run, ())))].tuples("step", "seq"):
                used[run, step].append(seq)
        return used

    def writes(self, run: Run, steps: Ints) -> Rows:
        """Of these steps, the writes that are among the causes: step and seq."""
        parts = (rows.only("step", "seq") for own, rows, _ in self._lineage.wrote if own == run.id)
        rows = Rows.join([Rows.none("step", "seq"), *parts])
        return rows[among(rows.step, steps)]

    def is_input(self, place: Place) -> bool:
        return _holds(self.inputs, place)

    def is_source(self, place: Place) -> bool:
        return _holds(self.found, place)

    def is_reply(self, place: Place) -> bool:
        return _holds(self.replies, place)

    def is_batch(self, step: Logged) -> bool:
        return not step.role and any((step.pe, log) in self._batchers for log, _ in step.inputs[:1])

    def _can_run(self, port: int) -> bool:
        app, pe, role, _ = self._index.catalog.ports[port]
        return app == self.run.app and pe in self._pes and role in ("", ops.RELAY, ops.COLLECT)

    def _is_read(self, port: int) -> bool:
        """Any other port has no log, or takes the replies to `ask`."""
        topic = self._index.catalog.topic_of(port)
        inputs = self._pes[self._index.catalog.ports[port].pe].inputs
        return bool(topic) and (topic in inputs or is_channel(topic))

    def _is_found(self, log: int, rows: Rows) -> Mask:
        return among(rows.offset, self.found.get(log, NO_INTS))

    def _scope(self, pes: set[str]) -> set[str]:
        """These, and every PE that can affect them: fewer records may change what it does."""
        found = [self._pes[name] for name in pes]
        for pe in found:
            linked = (
                o for o in self._pes.values() if o.state & pe.state or {*o.outputs} & {*pe.inputs}
            )
            found += [other for other in linked if other not in found]
        return {pe.name for pe in found}

    @staticmethod
    def _rows(edges: list[Edges], ports: Ints, *columns: str) -> Rows:
        names = ("step", "port", *columns)
        parts = [rows.only(*names).plus(run=run) for run, rows, _ in edges]
        rows = Rows.join([Rows.none(*names, "run"), *parts])
        return rows[among(rows.port, ports)]


def _holds(by_log: dict[int, Ints], place: Place) -> bool:
    offsets = by_log.get(place[0], NO_INTS)
    at = offsets.searchsorted(place[1])
    return bool(at < len(offsets) and offsets[at] == place[1])
