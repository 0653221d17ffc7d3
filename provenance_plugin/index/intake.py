"""Decodes journal records, drops repeats, and gives each batch what it needs of the one before."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from provenance_plugin.errors import FormatError
from provenance_plugin.formats import journal, ops
from provenance_plugin.formats.journal import Header
from provenance_plugin.formats.journal_columns import JoinedColumns, Planes, starts_of
from provenance_plugin.formats.records import Record
from provenance_plugin.formats.topology import Topology
from provenance_plugin.index.runs import OpenPorts, Run
from provenance_plugin.index.summaries import Digest

_MOST_RECORDS, _MOST_ROWS = 600, 360_000
_RUN_NAME = re.compile(rb"[0-9a-f]{11}")


class Cursor(NamedTuple):
    """Where a run's journal stands. The fields are named as `Run` has them."""

    next_number: int
    next_seq: int
    after_ms: int
    latest_ms: int
    appended_ms: int
    open_ports: OpenPorts

    @classmethod
    def of(cls, run: Run) -> "Cursor":
        return cls._make(getattr(run, name) for name in cls._fields)


class Batch(NamedTuple):
    record: Record
    header: Header
    before: Cursor | None  # None for the first that is known of its run
    after: Cursor


class Intake:
    """Takes as many records as make one chunk, and leaves the rest.

    `cursor_of` says where each run stood before them. `digest` gets their offsets and counts.
    """

    def __init__(
        self, records: Iterator[Record], cursor_of: Callable[[int], Cursor | None], digest: Digest
    ) -> None:
        self.errors: list[FormatError] = []
        self.cursors: dict[int, Cursor] = {}
        self._cursor_of, self._digest = cursor_of, digest
        decoded, self.count, rows = [], 0, 0
        for record in records:
            digest.ends[record.partition] = record.offset + 1
            digest.begun_ms.setdefault(record.partition, record.timestamp_ms)
            digest.ended_ms = max(digest.ended_ms, record.timestamp_ms)
            self.count += 1
            if found := self._decode(record):
                decoded.append(found)
                rows += sum(found[2].counts)
            if self.count >= _MOST_RECORDS or rows >= _MOST_ROWS:
                break
        self.batches: list[Batch] = []
        if not self.count:
            return
        try:
            columns = _columns_of(decoded)
        except FormatError:
            decoded = [each for each in decoded if self._is_sound(*each)]
            columns = _columns_of(decoded)
        starts = starts_of(columns.counts[0]).tolist()
        new = [
            each for each, at in zip(decoded, starts, strict=True) if self._take(*each, columns, at)
        ]
        self.columns = columns if len(new) == len(decoded) else _columns_of(new)

    def _decode(self, record: Record) -> tuple[Record, Header, Planes] | None:
        try:
            header, planes = journal.decode_header(record.value or b"")
            if header.topology is not None:
                Topology.from_json(header.topology)
        except FormatError as error:
            self._skip(record, error)
            return None
        return record, header, planes

    def _is_sound(self, record: Record, header: Header, planes: Planes) -> bool:
        try:
            journal.decode_columns([header], [planes])
        except FormatError as error:
            self._skip(record, error)
            return False
        return True

    def _take(
        self, record: Record, header: Header, planes: Planes, columns: JoinedColumns, start: int
    ) -> bool:
        before = self.cursors.get(header.run) or self._cursor_of(header.run)
        if before and header.number < before.next_number:
            self._digest.duplicates += 1
            return False
        if before and header.first < before.next_seq:
            self._skip(record, FormatError("A journal batch overlaps the one before it."))
            return False
        end, known = header.first + planes.counts[0], before.open_ports if before else {}
        open_ports = {step: known[step] for step in header.open_steps if step in known}
        for step in header.open_steps:
            if header.first <= step < end:
                code, _, number, _ = columns.ops[:, start + step - header.first].tolist()
                if code & ops.KIND <= ops.INPUT:
                    port = header.ports[number]
                    open_ports[step] = [*port, header.topic_ids.get(port.topic, "")]
        # Format 1 does not say what was confirmed. Unless it had a backlog, the last batch was.
        after_ms = (
            header.evidence.after_ms if header.version > 1 else before.appended_ms if before else 0
        )
        after = Cursor(
            header.number + 1, end, after_ms, header.time_ms, record.timestamp_ms, open_ports
        )
        self.cursors[header.run] = after
        self.batches.append(Batch(record, header, before, after))
        return True

    def _skip(self, record: Record, error: FormatError) -> None:
        self.errors.append(error)
        self._digest.skipped += 1
        if record.key and _RUN_NAME.fullmatch(record.key):
            self._digest.unreadable[record.key.decode()] = [record.partition, record.offset]


def _columns_of(decoded: list[tuple[Record, Header, Planes]]) -> JoinedColumns:
    return journal.decode_columns([each[1] for each in decoded], [each[2] for each in decoded])
