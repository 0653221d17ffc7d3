"""The index at one moment. A query holds one view, and ingest never changes it."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.keys import key_digest
from provenance_plugin.index.catalog import Catalog, Progress, Run
from provenance_plugin.index.pages import Pages
from provenance_plugin.index.rows import Ints, Rows, among, distinct
from provenance_plugin.index.series import Series, SeriesName

# The first column is the key. `port` is that of the step's trigger, or -1 if the step began in
# an earlier batch. For a cell, `a` is the shard and `b` the cell; for a send, `a` is the topic.
COLUMNS = {
    # Of a run:
    "steps": ("step", "seq", "code", "port", "a", "b"),
    "effects": ("seq", "step", "code", "port", "a", "b"),  # its sends and writes
    "acks": ("seq", "offset", "log"),
    "applied": ("origin", "seq", "run", "shard", "cell"),  # its writes, as other stores got them
    "batches": ("first", "position", "time_ms", "appended_ms"),
    # Of a run and a shard. The trigger's offset is inline, so a counter's history is one slice.
    # For an APPLY, `step` and `offset` are the origin's run and seq.
    "cells": ("cell", "seq", "step", "code", "port", "offset", "check"),
    "scans": ("seq", "step", "port", "size"),
    # Of a log:
    "inputs": ("offset", "seq", "run", "step", "port"),
    "outputs": ("offset", "seq", "run"),
    # Of a run and a log: its inputs in the order in which it took them.
    "taken": ("seq", "offset", "step", "port", "code"),
}


def keys_key(run: int, first: int) -> bytes:
    return struct.pack(">cQQ", b"k", run, first)


def cell_ids(keys: list[bytes]) -> Ints:
    """A row for each key: its cell, and the check that would expose a collision."""
    return np.frombuffer(b"".join(map(key_digest, keys)), "<i8").reshape(-1, 2)


def pack_keys(keys: list[bytes]) -> bytes:
    return struct.pack("<I", len(keys)) + bytes(map(len, keys)) + b"".join(keys)


def _unpack_keys(data: bytes) -> list[bytes]:
    (count,) = struct.unpack_from("<I", data)
    ends = (np.cumsum(np.frombuffer(data, np.uint8, count, 4), dtype=np.int64) + 4 + count).tolist()
    return [data[start:end] for start, end in zip([4 + count, *ends], ends, strict=False)]


@lru_cache(maxsize=16)
def _keys_by_cell(data: bytes) -> dict[int, bytes]:
    keys = _unpack_keys(data)
    return dict(zip(cell_ids(keys)[:, 0].tolist(), keys, strict=True))


@dataclass(frozen=True)
class View:
    catalog: Catalog
    progress: Progress
    runs: Mapping[int, Run]
    all_series: Mapping[SeriesName, Series]
    pages: Pages

    def series(self, kind: str, owner: int, part: int = 0) -> Series:
        return self.all_series.get((kind, owner, part)) or Series(COLUMNS[kind], self.pages)

    def unexpired(self, rows: Rows) -> Rows:
        """Segments go whole, so rows of expired operations linger. This drops them."""
        keep = np.zeros(len(rows), bool)
        for number in distinct(rows.run).tolist():
            if run := self.runs.get(number):
                keep |= (rows.run == number) & (rows.seq >= run.floor)
        return rows[keep]

    def with_ports(self, run: Run, rows: Rows) -> Rows:
        """Fills in the port of steps that began in an earlier batch, where the journal has it."""
        unknown = np.flatnonzero(rows.port < 0)
        if not len(unknown):
            return rows
        members = self.series("steps", run.id).select(distinct(rows.step[unknown]))
        begins = members[members.code & ops.KIND == ops.BEGIN].sorted_by("step")
        found = unknown[among(rows.step[unknown], begins.step)]
        port = rows.port.copy()
        port[found] = begins.port[np.searchsorted(begins.step, rows.step[found])]
        return rows.plus(port=port)

    def time_ms(self, run: Run, seq: int) -> int:
        """When the batch that holds an operation was sealed, by the worker's clock."""
        batch = self.series("batches", run.id).at_or_before(seq)
        return int(batch.time_ms[0]) if len(batch) else run.started_ms

    def horizon_ms(self) -> int | None:
        """By the broker's clock, a time after which no operation has expired. None if all have."""
        oldest = [
            self.series("batches", run.id).first_from(
                self.progress.starts.get(run.journal_partition, 0)
            )
            for run in self.runs.values()
        ]
        by_partition: dict[int, int] = {}
        for run, batch in zip(self.runs.values(), oldest, strict=True):
            if len(batch):
                time_ms = int(batch.appended_ms[0])
                by_partition[run.journal_partition] = min(
                    time_ms, by_partition.get(run.journal_partition, time_ms)
                )
        return max(by_partition.values(), default=None)

    def key_of(self, run: Run, seq: int, cell: int) -> bytes | None:
        """The key of the cell that an operation used."""
        batch = self.series("batches", run.id).at_or_before(seq)
        data = self.pages.store.get(keys_key(run.id, int(batch.first[0]))) if len(batch) else None
        return _keys_by_cell(data).get(cell) if data else None

    def topics(self) -> set[str]:
        """Every topic that a captured app is known to read or write."""
        return set(self.catalog.topics.names)

    def writers_of(self, topic: str) -> list[str]:
        return sorted(app for app, written in list(self.catalog.writers.names) if written == topic)
