"""Decodes what a fetch returned."""

import struct
from collections.abc import Iterable

from aiokafka.record.memory_records import MemoryRecords

from provenance_plugin.formats.records import Record

NO_MORE = 2**62

# A batch's first offset, length, leader epoch and format; after the checksum and the attributes,
# its last offset less its first.
_BATCH_HEADER = struct.Struct(">qiib6xi")
_BEFORE_LENGTH_COUNTS = 12


def has_batch(data: bytes) -> bool:
    return bool(MemoryRecords(data).has_next())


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


def aborted_in(
    first: int, data: bytes, transactions: Iterable[tuple[int, int]]
) -> tuple[list[range], int]:
    """The offsets of aborted records, and the offset to go on from.

    `transactions` are the producer and first offset of each aborted one that the fetch overlaps.
    """
    waiting = sorted(transactions, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    spans, batches, following = [], MemoryRecords(data), None
    while batches.has_next():
        batch = batches.next_batch()
        following = batch.next_offset
        while waiting and waiting[-1][1] < following:
            aborting.add(waiting.pop()[0])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif batch.is_transactional and batch.producer_id in aborting:
            spans.append(range(batch.base_offset, following))
    return spans, NO_MORE if following is None else max(following, first + 1)


def last_offsets_by_epoch(data: bytes) -> dict[int, int]:
    """The last offset that each leader wrote, among the whole batches. No record is decoded."""
    found, at, size = {}, 0, len(data)
    while at + _BATCH_HEADER.size <= size:
        first, length, epoch, magic, delta = _BATCH_HEADER.unpack_from(data, at)
        at += _BEFORE_LENGTH_COUNTS + length
        if length <= 0 or at > size:
            break
        if magic >= 2 and epoch >= 0:
            found[epoch] = first + delta
    return found
