"""What a `why` has found, as things to replay.

Only what a trial asks for is read from the journal and from Kafka, so a long history costs little.
"""

from collections import defaultdict
from collections.abc import Collection

from provenance_plugin.index.rows import NO_INTS, Ints, Offsets, Rows, among, distinct, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.context import ReplayContext, SendOrigin, by_log
from provenance_plugin.replay.plan.scope import Firing, Scope, Start, StepName, holds
from provenance_plugin.replay.plan.steps import Place
from provenance_plugin.trace.lineage import Edges, Lineage, merged


class Causes(Scope):
    def __init__(self, context: ReplayContext, lineage: Lineage, origin: SendOrigin) -> None:
        super().__init__(context, context.index.runs[origin.run])
        context.part(self.run, origin.port)  # raises if there is no step to replay
        self.last, self._lineage = (origin.run, origin.step), lineage
        self._found = {log: union(parts) for log, parts in lineage.found.items()}
        ports, own = self._index.catalog.ports, ints(self.ports())
        made = {
            log: rows[~among(rows.offset, self._found.get(log, NO_INTS))]
            for log, rows in _rows(lineage.produced, own, "log", "offset").groups("log")
        }
        taken = _rows(lineage.consumed, own, "offset")
        others = (_rows(edges, own) for edges in (lineage.read, lineage.wrote, lineage.called))
        every = Rows.join(
            [rows.only("run", "step", "port") for rows in (*made.values(), taken, *others)]
        )
        self._causes = {run: distinct(rows.step) for run, rows in every.groups("run")}
        self._replies: Offsets = {}
        for port, rows in taken.groups("port"):
            if (log := ports[port].log) >= 0:
                kind, offsets = self._replies, distinct(rows.offset)
                if self._is_read(port):
                    inner = distinct(made[log].offset) if log in made else NO_INTS
                    kind, offsets = self.inputs, offsets[~among(offsets, inner)]
                kind[log] = union([offsets, kind.get(log, NO_INTS)])
        alone = every[among(every.port, ints(port for port in own if ports[port].log < 0))]
        self._firings = [
            (run, distinct(part.step))
            for run, rows in alone.groups("run")
            for _, part in rows.groups("port")
        ]
        self.names = self._affecting({ports[n].pe for n in [origin.port, *distinct(every.port)]})

    def __len__(self) -> int:
        return sum(map(len, self.inputs.values())) + sum(len(steps) for _, steps in self._firings)

    def latest(self, count: int) -> set[Start]:
        """So many of each partition's records, and of each timer's firings."""
        places = ((log, n) for log, own in self.inputs.items() for n in own[-count:].tolist())
        firings = (Firing(run, n) for run, steps in self._firings for n in steps[-count:].tolist())
        return {*places, *firings}

    def trigger(self) -> set[Start]:
        """What set off the last step, through however many agents. A batch has no one trigger."""
        name = self.last
        while name and (step := self.logged([name]).get(name)) and not self.is_batch(step):
            if not step.inputs:
                return {Firing(*name)}
            (log, offset), name = step.inputs[0], None
            if self.is_input((log, offset)):
                return {(log, offset)}
            origin = self._context.origins(log, [offset]).get(offset)
            name = origin and (origin.run, origin.step)
        return set()

    def calls(self, names: Collection[StepName]) -> dict[StepName, list[int]]:
        used, steps = defaultdict(list), by_log(names)
        for run, rows, _ in merged(self._lineage.called):
            for step, seq in rows[among(rows.step, ints(steps.get(run, ())))].tuples("step", "seq"):
                used[run, step].append(seq)
        return used

    def writes(self, run: Run, steps: Ints) -> Rows:
        parts = (rows.only("step", "seq") for own, rows, _ in self._lineage.wrote if own == run.id)
        rows = Rows.join([Rows.none("step", "seq"), *parts])
        return rows[among(rows.step, steps)]

    def is_source(self, place: Place) -> bool:
        return holds(self._found, place)

    def is_reply(self, place: Place) -> bool:
        return holds(self._replies, place)

    def _affecting(self, names: set[str]) -> set[str]:
        """These, and every PE that can affect them: fewer records may change what it does."""
        found = [self.pes[name] for name in names]
        for pe in found:
            linked = (
                o for o in self.pes.values() if o.state & pe.state or {*o.outputs} & {*pe.inputs}
            )
            found += [other for other in linked if other not in found]
        return {pe.name for pe in found}


def _rows(edges: list[Edges], ports: Ints, *columns: str) -> Rows:
    names = ("step", "port", *columns)
    parts = [rows.only(*names).plus(run=run) for run, rows, _ in edges]
    rows = Rows.join([Rows.none(*names, "run"), *parts])
    return rows[among(rows.port, ports)]
