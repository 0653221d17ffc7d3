"""Turns many journal batches at once into rows, with the catalog's numbers for names.

A row depends only on its own batch and that run's cursor, however the batches were grouped.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, repeat

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.journal import Header
from provenance_plugin.formats.journal_columns import Lookup, is_foreign, starts_of
from provenance_plugin.formats.ops import Port
from provenance_plugin.index import calls, watermarks
from provenance_plugin.index.catalog import Catalog, InputPort, Raised, TableShard
from provenance_plugin.index.chunks import Chunk
from provenance_plugin.index.columns import COLUMNS, SeriesName, cell_ids
from provenance_plugin.index.coverage import Ranges, ranges_in
from provenance_plugin.index.intake import Batch, Intake
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import Ints, Rows, distinct, firsts, has
from provenance_plugin.index.summaries import (
    Acks,
    Digest,
    Inputs,
    Summary,
    continues,
    is_plain,
    merged,
)


def ingest(catalog: Catalog, intake: Intake, digest: Digest) -> Chunk:
    """Adds to the digest all but `sends`, which `sends_in` gives for any number of rows."""
    return _Ingest(catalog, intake, digest).chunk


def sends_in(chunk: Chunk) -> dict[int, Ranges]:
    if "addresses" not in chunk.rows:
        return {}
    rows = chunk.rows["addresses"].only("log", "offset")
    by_log = rows[(rows.offset >= 0) & (rows.log >= 0)].groups("log")
    return {log: ranges_in(distinct(sent.offset)) for log, sent in by_log}


class _Ingest:
    def __init__(self, catalog: Catalog, intake: Intake, digest: Digest) -> None:
        self._catalog, self._batches, self._columns = catalog, intake.batches, intake.columns
        self._headers = headers = [batch.header for batch in intake.batches]
        self._runs = np.array([header.run for header in headers], np.int64)
        self._ports = Lookup([header.ports for header in headers])
        self._port_names, self._port_logs, self._is_changelog = self._named_ports()
        shard_of = cache(lambda app, shard: catalog.shards.id(TableShard(app, *shard)))
        self._shards = [[shard_of(h.app, shard) for shard in h.shards.values()] for h in headers]
        self._cells = cell_ids(self._columns.keys)
        operations, addresses = self._operations(), self._addresses()
        small = defaultdict(list)
        for (kind, owner, _), rows in chain(self._notes(), self._calls(operations)):
            small[kind].append(rows.only(*COLUMNS[kind]).plus(owner=owner))
        found = {kind: Rows.join(parts) for kind, parts in small.items()} | self._of_batches()
        found |= {"operations": operations, "addresses": addresses.only(*_ADDRESSES)}
        self.chunk = Chunk({k: rows for k, rows in found.items() if len(rows)}, self._columns.keys)
        digest.steps += int(np.count_nonzero(operations.code & ops.KIND == ops.BEGIN))
        digest.summaries += self._summaries(operations)
        digest.acks += self._acks(addresses)

    def _named_ports(self) -> Ints:
        """For each batch's ports: the name in operations, the log, and if that is a changelog."""
        named: list[tuple[int, int, bool]] = []

        def place(header: Header, port: Port) -> int:
            named.append(self._named(header.app, port, header.topic_ids.get(port.topic, "")))
            return len(named) - 1

        by_context, places = {}, list[int]()
        for header in self._headers:
            if (context := (header.app, *header.topic_ids.items())) not in by_context:
                by_context[context] = cache(partial(place, header))
            places += map(by_context[context], header.ports.values())
        return np.array(named, np.int64).reshape(-1, 3)[places].T

    def _named(self, app: str, port: Port, topic_id: str) -> tuple[int, int, bool]:
        catalog, log = self._catalog, -1
        if port.topic and port.partition >= 0:
            log = catalog.log(port.topic, topic_id, port.partition)
        if port.role == ops.CHANGELOG:  # a changelog is among the topics only if an agent reads it
            return log, log, True
        if log >= 0:
            catalog.topics.id(port.topic)
        if port.pe or port.role:
            return catalog.ports.id(InputPort(app, port.pe, port.role, log)), log, False
        catalog.writers.id((app, port.topic))
        return catalog.topics.id(port.topic), log, False

    def _operations(self) -> Rows:
        """With their step's trigger inline, if that is in the same batch."""
        columns, headers = self._columns, self._headers
        (code, step, a, b), batch = columns.ops.copy(), columns.batch
        kind = code & ops.KIND
        stored, called = (kind == ops.CELL) | (kind == ops.APPLY), kind == ops.CALL
        addressed = code == ops.ORIGIN | ops.ADDRESSED
        at = np.flatnonzero((kind <= ops.INPUT) | (kind == ops.SEND) | addressed)
        places = self._ports.places(batch[at], a[at])
        a[at], log = self._port_names[places], np.full(len(code), -1)
        log[at] = self._port_logs[places]
        at = np.flatnonzero(stored | (kind == ops.SCAN))
        shards = np.fromiter(chain.from_iterable(self._shards), np.int64)
        a[at] = shards[Lookup([header.shards for header in headers]).places(batch[at], a[at])]
        if len(at := np.flatnonzero(called)):
            names = [self._catalog.endpoints.id(e) for h in headers for e in h.endpoints.values()]
            a[at] = np.array(names)[Lookup([h.endpoints for h in headers]).places(batch[at], a[at])]
        # A keyed operation has no log, so its check takes that place.
        at = np.flatnonzero(stored | called)
        b[at], log[at] = self._cells[b[at] + starts_of(columns.counts[2])[batch[at]]].T

        firsts_of = np.array([header.first for header in headers], np.int64)
        here = (step >= firsts_of[batch]) & ~is_foreign(code)
        begin = np.where(here, np.arange(len(code)) - (columns.seq - step), 0)
        offset, port = np.where(here, b[begin], -1), np.where(here, a[begin], -1)
        applies, at = np.flatnonzero(kind == ops.APPLY), np.flatnonzero(addressed)
        offset[applies], port[at - 1] = b[applies + 1], a[at]
        inherited = np.where(kind == ops.CELL, code[begin] & ops.STAMPED, 0)
        return Rows(
            run=self._runs[batch],
            seq=columns.seq,
            step=step,
            code=np.where(here, code | inherited, code & ~ops.SOLE),
            port=port,
            offset=offset,
            a=a,
            b=b,
            c=log,
        )

    def _addresses(self) -> Rows:
        (seq, port, offset), batch = self._columns.acks, self._columns.ack_batch
        places = self._ports.places(batch, port)
        epochs = (map(h.evidence.leader_epochs.get, h.ports, repeat(0)) for h in self._headers)
        return Rows(
            run=self._runs[batch],
            seq=seq,
            offset=offset,
            log=self._port_logs[places],
            is_write=self._is_changelog[places],
            batch=batch,
            epoch=np.fromiter(chain.from_iterable(epochs), np.int64)[places],
        )

    def _of_batches(self) -> dict[str, Rows]:
        fields = [
            (
                *(header.run, header.first, record.offset, header.time_ms, record.timestamp_ms),
                header.evidence.opened_ms or (before.latest_ms if before else 0),
                before.after_ms if before else 0,
            )
            for record, header, before, _ in self._batches
        ]
        names = ("owner", *COLUMNS["batches"], "opened_ms", "after_ms")
        rows = Rows(**dict(zip(names, np.array(fields, np.int64).reshape(-1, 7).T, strict=True)))
        count, _, keys = self._columns.counts
        owner, seq = np.repeat(rows.owner, keys), np.repeat(rows.first, keys)
        return {
            "batches": rows[count > 0].only("owner", *COLUMNS["batches"]),
            "beginnings": rows[count > 0].only("owner", *COLUMNS["beginnings"]),
            "keys": Rows(owner=owner, cell=self._cells[:, 0].copy(), seq=seq),
        }

    def _notes(self) -> Iterator[tuple[SeriesName, Rows]]:
        catalog = self._catalog
        for record, header, before, _ in self._batches:
            if raised := [event for event in header.events if event["kind"] == "raised"]:
                errors = [
                    catalog.errors.id(Raised(e["error"], e["file"], e["line"])) for e in raised
                ]
                rows = Rows.of(step=[event["step"] for event in raised], error=errors)
                yield ("raised", header.run, 0), rows
            if marks := header.evidence.watermarks:
                epoch, first, second = np.array([mark[3:] for mark in marks]).T
                rows = Rows.of(
                    log=[catalog.log(*mark[:3]) for mark in marks],
                    number=watermarks.number_of(
                        record.timestamp_ms, record.partition, record.offset
                    ),
                    run=header.run,
                    after_ms=before.after_ms if before else 0,
                    until_ms=record.timestamp_ms,
                )
                rows = rows.plus(first=first, second=second, epoch=epoch)
                yield ("watermarks", catalog.apps.id(header.app), 0), rows

    def _calls(self, operations: Rows) -> Iterator[tuple[SeriesName, Rows]]:
        columns = self._columns
        starts, key_starts = (starts_of(columns.counts[n]).tolist() for n in (0, 2))
        for number in distinct(columns.batch[has(operations.code, ops.CALL)]).tolist():
            record, header, before, _ = self._batches[number]
            count, _, key_count = columns.counts[:, number].tolist()
            within = slice(starts[number], starts[number] + count)
            rows, known = operations[within], before.open_ports if before else {}
            port = rows.port.copy()
            for at in np.flatnonzero((port < 0) & (rows.code & ops.KIND == ops.CALL)).tolist():
                if found := known.get(int(rows.step[at])):
                    port[at] = self._named(header.app, Port(*found[:-1]), found[-1])[0]
            batch = Operations(rows.plus(port=port, key=columns.ops[3, within]))
            keys = columns.keys[key_starts[number] : key_starts[number] + key_count]
            calls.note_usage(self._catalog, header.app, batch.calls, keys)
            times = calls.Times(before.after_ms if before else 0, record.timestamp_ms)
            yield from calls.series_rows(
                self._catalog, header.run, batch.calls, batch.returns, times, header.first
            )

    def _summaries(self, operations: Rows) -> list[Summary]:
        groups: list[list[int]] = []
        growing: dict[int, int] = {}  # by run, the group that its next batch may join
        group_of = []
        for number, (_, header, before, _) in enumerate(self._batches):
            at = growing.pop(header.run, None)
            may_share = before and before.next_number == header.number and is_plain(header)
            if at is None or not may_share or not self._continues(number, groups[at]):
                at = len(groups)
                groups.append([])
            groups[at].append(number)
            group_of.append(at)
            if may_share:
                growing[header.run] = at
        summaries = [self._summary(group) for group in groups]
        is_input = operations.code & ops.KIND <= ops.INPUT
        group = np.array(group_of, np.int64)[self._columns.batch[is_input]]
        rows = operations.only("a", "b", "seq")[is_input].plus(group=group)
        rows = rows[np.lexsort((rows.a, rows.group))]
        if len(starts := np.flatnonzero(firsts(rows.group) | firsts(rows.a))):
            last = rows[np.append(starts[1:], len(rows)) - 1]
            last = last.plus(first=rows.b[starts], highest=np.maximum.reduceat(rows.b, starts))
            for at, *inputs in last.tuples("group", "a", "first", "b", "highest", "seq"):
                summaries[at].inputs.append(Inputs(*inputs))
        return summaries

    def _continues(self, number: int, group: list[int]) -> bool:
        batch, last = self._batches[number], self._batches[group[-1]]
        if batch.record.partition != last.record.partition:
            return False
        if batch.header.topic_ids.keys() <= last.header.topic_ids.keys():
            return continues(batch.header, last.header)
        return all(continues(batch.header, self._headers[other]) for other in group)

    def _summary(self, group: list[int]) -> Summary:
        batches: list[Batch] = [self._batches[number] for number in group]
        record, _, _, cursor = batches[-1]
        header = merged([batch.header for batch in batches])
        return Summary(
            header,
            cursor.next_seq - header.first,
            record.partition,
            record.offset,
            record.timestamp_ms,
            max(batch.header.time_ms - batch.record.timestamp_ms for batch in batches),
            cursor.open_ports,
            len(batches),
            list(dict.fromkeys(chain.from_iterable(self._shards[number] for number in group))),
        )

    def _acks(self, rows: Rows) -> list[Acks]:
        """A log's are taken together, unless its leader changed meanwhile."""
        has_evidence = np.array([header.version > 1 for header in self._headers], bool)
        rows = rows[has_evidence[rows.batch] & (rows.is_write == 0) & (rows.log >= 0)]
        rows = rows.only("log", "epoch", "offset", "batch").sorted_by("log")
        begins = firsts(rows.log)
        changed = rows.log[firsts(rows.epoch) & ~begins]
        begins |= (firsts(rows.batch) | firsts(rows.epoch)) & np.isin(rows.log, changed)
        if not len(starts := np.flatnonzero(begins)):
            return []
        low, high = (pick.reduceat(rows.offset, starts) for pick in (np.minimum, np.maximum))
        found = rows[starts].plus(low=low, high=high + 1)
        return list(map(Acks._make, found.tuples("log", "epoch", "low", "high")))


_ADDRESSES = ("run", "seq", "offset", "log", "is_write")
