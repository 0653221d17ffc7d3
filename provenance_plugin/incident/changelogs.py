"""Finds the changelog records of writes by their stamps. The journal has no address for them."""

from collections.abc import Iterator

from provenance_plugin.formats import ops, stamp
from provenance_plugin.formats.records import Record
from provenance_plugin.index.rows import Mask, Rows, distinct, has
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.context import TraceContext

# A record is timed when it reaches the producer, or by the broker's own clock.
_EARLY_MS, _LATE_MS = 5000, 60_000


def is_logged(writes: Rows) -> Mask:
    """A value that was only lent to the app is journaled as a write too, and has no record."""
    return has(writes.code, ops.WRITES) & ~has(writes.code, ops.FEEDS)


def stamp_of(record: Record) -> stamp.Stamp | None:
    found = stamp.find_stamp(record.headers, record.topic)
    return stamp.parse_stamp(found) if found else None


def records_of(context: TraceContext, run: Run, shard: int, writes: Rows) -> dict[int, Record]:
    """By seq, for writes with seq and port. One that compaction has removed is left out."""
    catalog, (_, name, number) = context.index.catalog, context.index.catalog.shards[shard]
    table = run.topology.table(name) if run.topology else None
    if table is None or not table.changelog:
        return {}
    every = [partition for _, partition in context.kafka.partitions([table.changelog])]
    found: dict[int, Record] = {}
    for port, rows in context.index.with_ports(run, writes).groups("port"):
        log = catalog.ports[port].log if port >= 0 else -1
        own = number if number >= 0 or log < 0 else catalog.logs[log].partition
        is_placed = own in every and not (table.uses_partitioner or table.is_global)
        for partition in [own] if is_placed else every:
            found |= _search(context, run, table.changelog, partition, rows)
    acks = context.index.unstamped_writes(run, distinct(writes.seq))
    for seq, log, offset in acks[acks.offset >= 0].tuples("seq", "log", "offset"):
        topic, _, partition = catalog.logs[log]
        if record := context.kafka.fetch(topic, partition, [offset]).get(offset):
            found[seq] = record
    return found


def _search(
    context: TraceContext, run: Run, topic: str, partition: int, writes: Rows
) -> Iterator[tuple[int, Record]]:
    """Reads around each write's time, and skips the stretches between."""
    seqs, kafka = distinct(writes.seq), context.kafka
    times = context.index.batches_of(run, seqs).time_ms.tolist()
    wanted = dict(zip(seqs.tolist(), times, strict=True))
    extent = kafka.extents([(topic, partition)]).get((topic, partition))
    position = 0
    while wanted and extent:
        since = next(iter(wanted.values())) - _EARLY_MS
        position = max(position, kafka.offset_at(topic, partition, since))
        if position >= extent.end:
            return
        context.pace()
        records = next(filter(None, kafka.scan(topic, partition, position, extent.end)), [])
        for record in records:
            if (stamped := stamp_of(record)) and stamped.run == run.id and stamped.seq in wanted:
                del wanted[stamped.seq]
                yield stamped.seq, record
        if not records:
            return
        position, now_ms = records[-1].offset + 1, min(record.timestamp_ms for record in records)
        while wanted and next(iter(wanted.values())) + _LATE_MS < now_ms:
            del wanted[next(iter(wanted))]
