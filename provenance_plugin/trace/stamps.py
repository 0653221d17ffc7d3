"""Reads the stamps of records that the journal has no send for, and says what they show."""

import numpy as np

from provenance_plugin.formats import stamp
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.records import Record
from provenance_plugin.index.catalog import InputPort
from provenance_plugin.index.rows import NO_INTS, Ints, Rows, among
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import TraceContext

# In the column `run`, in place of a run's id.
UNSTAMPED, DAMAGED, ABSENT = 0, -1, -2
# For one query, beside those that earlier ones have read.
MAX_READS = 20_000

COLUMNS = ("offset", "run", "seq", "topic", "partition", "trigger", "sole", "timestamp_ms")
_AT_ONCE = 2000


class Stamps:
    """`topic` is the trigger's position in the run's topology, or -1 for no trigger."""

    def __init__(self, context: TraceContext) -> None:
        self._context = context
        self.budget = MAX_READS

    def known(self, log: int) -> Ints:
        """The offsets that cost nothing to read."""
        rows = self._cached(log)
        return NO_INTS if rows is None else rows.offset

    def read(self, log: int, offsets: Ints) -> Rows:
        """A row for each of these sorted, distinct offsets that is within the budget."""
        context, name = self._context, self._context.index.catalog.logs[log]
        if (extent := None if is_channel(name.topic) else context.extent(log)) is None:
            return _rows([(offset, ABSENT) for offset in offsets.tolist()])
        parts = [cached] if (cached := self._cached(log)) is not None else [_rows([])]
        wanted = offsets[~among(offsets, parts[0].offset)][: self.budget].tolist()
        self.budget -= len(wanted)
        for at in range(0, len(wanted), _AT_ONCE):
            context.pace()
            some = wanted[at : at + _AT_ONCE]
            kept = [offset for offset in some if extent.start <= offset < extent.end]
            found = context.kafka.fetch(name.topic, name.partition, kept) if kept else {}
            parts.append(_rows([_row(found[o]) if o in found else (o, ABSENT) for o in some]))
        rows = Rows.join(parts).sorted_by("offset")
        if wanted:
            lasting = rows[rows.offset < extent.end]
            context.stamps.put((name, extent.leader_epoch), lasting, len(lasting))
        return rows[among(rows.offset, offsets)]

    def _cached(self, log: int) -> Rows | None:
        context = self._context
        extent = context.extent(log)
        return extent and context.stamps.get((context.index.catalog.logs[log], extent.leader_epoch))


def trigger_logs(context: TraceContext, run: Run, stamps: Rows) -> Ints:
    """The log of each stamp's trigger, or -1 where it has none that the run's journal can name."""
    topics = run.topology.topics if run.topology else ()

    def log(number: int, partition: int) -> int:
        topic = topics[number] if 0 <= number < len(topics) else ""
        if topic not in run.topic_ids:
            return -1
        return context.index.catalog.log(topic, run.topic_ids[topic], partition)

    return np.array([log(*trigger) for trigger in stamps.tuples("topic", "partition")], np.int64)


def trigger_port(context: TraceContext, run: Run, log: int) -> int:
    """A stamp does not say which PE sent it, unless only one reads its trigger's topic."""
    catalog, pes = context.index.catalog, run.topology.pes if run.topology else ()
    readers = [pe.name for pe in pes if catalog.logs[log].topic in pe.inputs]
    pe = readers[0] if len(readers) == 1 else f"an agent of {run.app}"
    return catalog.ports.id(InputPort(run.app, pe, "", log))


def _row(record: Record) -> tuple[int, ...]:
    header = stamp.find_stamp(record.headers, record.topic)
    if (parsed := stamp.parse_stamp(header) if header else None) is None:
        return record.offset, DAMAGED if header else UNSTAMPED
    trigger = parsed.trigger or (-1, -1, -1)
    return record.offset, parsed.run, parsed.seq, *trigger, parsed.sole, record.timestamp_ms


def _rows(rows: list[tuple[int, ...]]) -> Rows:
    padded = [row + (-1,) * (len(COLUMNS) - len(row)) for row in rows]
    table = np.array(padded, np.int64).reshape(-1, len(COLUMNS))
    return Rows(**dict(zip(COLUMNS, table.T, strict=True)))
