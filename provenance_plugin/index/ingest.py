"""Sorts one journal batch into the rows of each series."""

from collections.abc import Iterator

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.journal import Columns, Header, Watermark
from provenance_plugin.formats.ops import Port
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index import calls
from provenance_plugin.index.catalog import Catalog, InputPort, PartitionLog, TableShard
from provenance_plugin.index.columns import COLUMNS, cell_ids
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Ints, Rows, among, has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.index.series import SeriesName


def learn_topics(catalog: Catalog, topology: Topology) -> None:
    for pe in topology.pes:
        for topic in (*pe.inputs, *pe.outputs):
            catalog.topics.id(topic)
        for topic in pe.outputs:
            catalog.writers.id((topology.app, topic))


class Sorter:
    def __init__(self, catalog: Catalog, run: Run, header: Header, columns: Columns) -> None:
        self._catalog = catalog
        self._run = run
        self._header = header
        self._columns = columns
        self._changelogs = {
            i: self.log_of(p) for i, p in header.ports.items() if p.role == ops.CHANGELOG
        }

    def rows(self, times: calls.Times) -> Iterator[tuple[SeriesName, Rows]]:
        for (kind, owner, part), rows in self._all(times):
            if len(rows):
                yield (kind, owner, part), rows.only(*COLUMNS[kind])

    def _all(self, times: calls.Times) -> Iterator[tuple[SeriesName, Rows]]:
        run = self._run.id
        rows = self._operations()
        kind = rows.code & ops.KIND
        own = rows[(kind != ops.APPLY) & (kind != ops.ORIGIN)]
        yield ("steps", run, 0), own
        yield (
            ("effects", run, 0),
            own[(own.code & ops.KIND == ops.SEND) | has(own.code, ops.WRITES)],
        )
        yield from self._inputs(rows[kind <= ops.INPUT])
        for shard, cells in rows[(kind == ops.CELL) | (kind == ops.APPLY)].groups("a"):
            yield ("cells", run, shard), cells.plus(cell=cells.b)
        for shard, scans in rows[kind == ops.SCAN].groups("a"):
            yield ("scans", run, shard), scans.plus(size=scans.b)
        for origin, got in rows[(kind == ops.APPLY) & (rows.step > 0)].groups("step"):
            applied = Rows.of(origin=got.offset, seq=got.seq, run=run, shard=got.a, cell=got.b)
            yield ("applied", origin, 0), applied
        for log, got in rows[(kind == ops.APPLY) & (rows.port >= 0)].groups("port"):
            yield ("unstamped_copies", log, 0), got.plus(run=run, shard=got.a, cell=got.b)
        yield from self._acks()
        if has(kind, ops.CALL).any():
            yield from self._calls(rows, times)
        first, known = self._header.first, self._run.open_ports
        self._run.open_ports = {
            step: int(rows.port[step - first]) if step >= first else known.get(step, -1)
            for step in self._header.open_steps
            if step < first + len(rows)
        }

    def _calls(self, rows: Rows, times: calls.Times) -> Iterator[tuple[SeriesName, Rows]]:
        run, port = self._run, rows.port.copy()
        earlier = np.flatnonzero((port < 0) & (rows.code & ops.KIND == ops.CALL))
        port[earlier] = [run.open_ports.get(step, -1) for step in rows.step[earlier].tolist()]
        batch = Operations(rows.plus(port=port, key=self._columns.ops[3]))
        calls.note_usage(self._catalog, run.app, batch.calls, self._columns.keys)
        return calls.series_rows(
            self._catalog, run.id, batch.calls, batch.returns, times, self._header.first
        )

    def _operations(self) -> Rows:
        """The operations with the index's numbers for names, and their step's trigger inline."""
        header = self._header
        code, step, a, b = self._columns.ops.copy()
        kind = code & ops.KIND
        taken, sent = kind <= ops.INPUT, kind == ops.SEND
        keyed = (kind == ops.CELL) | (kind == ops.APPLY)
        sharded = keyed | (kind == ops.SCAN)
        if header.endpoints:
            called, endpoints = kind == ops.CALL, self._catalog.endpoints
            a[called] = _renumber(
                a[called], {i: endpoints.id(e) for i, e in header.endpoints.items()}
            )
            keyed = keyed | called
        ports = [(i, p) for i, p in header.ports.items() if p.role != ops.CHANGELOG]
        a[taken] = _renumber(a[taken], {i: self._port(p) for i, p in ports if p.pe or p.role})
        topics = {i: self._output(p) for i, p in ports if not (p.pe or p.role)}
        a[sent] = _renumber(a[sent], topics)
        a[sharded] = _renumber(a[sharded], {i: self._shard(s) for i, s in header.shards.items()})
        check = np.zeros_like(b)
        b[keyed], check[keyed] = cell_ids(self._columns.keys)[b[keyed]].T

        begin = step - header.first
        here = (begin >= 0) & (kind != ops.APPLY) & (kind != ops.ORIGIN)
        begin = np.where(here, begin, 0)
        offset = np.where(here, b[begin], -1)
        applies = np.flatnonzero(kind == ops.APPLY)
        offset[applies] = b[applies + 1]
        port = np.where(here, a[begin], -1)
        addressed = np.flatnonzero(code == ops.ORIGIN | ops.ADDRESSED)
        port[addressed - 1] = _renumber(a[addressed], self._changelogs)
        inherited = np.where(here & (kind == ops.CELL), code[begin] & ops.STAMPED, 0)
        return Rows(
            seq=np.arange(header.first, header.first + len(code)),
            step=step,
            code=np.where(here, code | inherited, code & ~ops.SOLE),
            port=port,
            offset=offset,
            a=a,
            b=b,
            check=check,
        )

    def _inputs(self, taken: Rows) -> Iterator[tuple[SeriesName, Rows]]:
        run = self._run
        # What was taken before a rebalance says nothing of where the consumer is after it.
        since = run.assignments[-1].seq if run.assignments else 0
        for number, rows in taken.groups("a"):
            port = self._catalog.ports[number]
            if port.role in ops.STRAY:
                run.strays[number] = int(rows.seq[-1])
            if port.log < 0:
                continue
            if rows.seq[-1] >= since:
                run.latest[number] = int(rows.b[-1])
            run.highest[number] = max(run.highest.get(number, -1), int(rows.b.max()))
            for hole in run.holes:
                if since < hole.end:
                    hole.after.setdefault(number, int(rows.b[0]))
            rows = rows.plus(offset=rows.b, port=number, run=run.id)
            yield ("inputs", port.log, 0), rows
            yield ("taken", run.id, port.log), rows

    def _acks(self) -> Iterator[tuple[SeriesName, Rows]]:
        seq, port, offset = self._columns.acks
        ports = self._header.ports.items()
        logs = {i: self.log_of(p) for i, p in ports if not (p.pe or p.role)} | self._changelogs
        acks = Rows.of(seq=seq, offset=offset, log=_renumber(port, logs), run=self._run.id)
        of_writes = among(port, ints(self._changelogs))
        yield ("acks", self._run.id, 0), acks[~of_writes]
        yield ("unstamped_writes", self._run.id, 0), acks[of_writes]
        for log, rows in acks[(acks.offset >= 0) & (acks.log >= 0)].groups("log"):
            yield ("outputs", log, 0), rows

    def log_of(self, port: Port) -> int:
        if not port.topic or port.partition < 0:
            return -1
        if port.role != ops.CHANGELOG:  # a changelog is among the topics only if an agent reads it
            self._catalog.topics.id(port.topic)
        topic_id = self._header.topic_ids.get(port.topic, "")
        return self._catalog.logs.id(PartitionLog(port.topic, topic_id, port.partition))

    def _port(self, port: Port) -> int:
        return self._catalog.ports.id(
            InputPort(self._run.app, port.pe, port.role, self.log_of(port))
        )

    def _output(self, port: Port) -> int:
        self._catalog.writers.id((self._run.app, port.topic))
        return self._catalog.topics.id(port.topic)

    def _shard(self, shard: ops.Shard) -> int:
        number = self._catalog.shards.id(TableShard(self._run.app, *shard))
        if number not in self._run.shards:
            self._run.shards.append(number)
        return number


def watermark_rows(catalog: Catalog, watermarks: list[Watermark]) -> Rows:
    logs = [catalog.logs.id(PartitionLog(*watermark[:3])) for watermark in watermarks]
    epoch, first, second = np.array([watermark[3:] for watermark in watermarks]).T
    return Rows.of(log=logs, first=first, second=second, epoch=epoch)


def _renumber(values: Ints, numbers: dict[int, int]) -> Ints:
    if not len(values):
        return values
    old, new = np.array(sorted(numbers.items()), np.int64).T
    renumbered: Ints = new[np.searchsorted(old, values)]
    return renumbered
