"""Decodes what a fetch returned."""

from aiokafka.record.memory_records import MemoryRecords

from provenance_plugin.formats.records import Record

NO_MORE = 2**62


def records_in(
    topic: str, partition: int, first: int, data: bytes, only: set[int] | None
) -> tuple[list[Record], int]:
    """The records from `first` on, and the offset to go on from."""
    records, batches, following = [], MemoryRecords(data), None
    while batches.has_next():
        batch = batches.next_batch()
        following = batch.next_offset
        if not batch.is_control_batch:
            records += [
                Record(topic, partition, r.offset, r.timestamp, r.key, r.value, tuple(r.headers))
                for r in batch
                if r.offset >= first and (only is None or r.offset in only)
            ]
    return records, NO_MORE if following is None else max(following, first + 1)
