"""Keeps stamps from making anything too large to send.

A broker's limit applies to a whole batch after compression, and a worker may not be allowed to ask
what it is. So the broker decides: a batch that it refuses for its size is sent again without its
stamps, ahead of those behind it. That is the batch that the app would have sent without capture.
The journal then knows its records by their acknowledgements alone.
"""

import asyncio
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from provenance_plugin.capture.run import RUNNING, Capture, logger
from provenance_plugin.faust_private import producer
from provenance_plugin.faust_private.producer import Headers, ProducerBatch
from provenance_plugin.formats import stamp
from provenance_plugin.formats.stamp import HEADER, Stamp

_REMEMBER_SECONDS = 300  # since a topic's limit can be changed


@dataclass
class _Limit:
    """What a producer has found out about one topic, as sizes of batches."""

    accepted: int = 0
    refused: int = sys.maxsize
    until: float = field(default_factory=lambda: time.monotonic() + _REMEMBER_SECONDS)


_limits: WeakKeyDictionary[object, dict[str, _Limit]] = WeakKeyDictionary()


def install() -> None:
    producer.measure_records_with(_without_stamp)
    producer.before_requests(_prepare)
    producer.after_errors(_decide_retry)


def _without_stamp(headers: Headers) -> Headers:
    return [header for header in headers if header[0] != HEADER]


def _limit(owner: object, topic: str) -> _Limit:
    limits = _limits.setdefault(owner, {})
    if topic not in limits or limits[topic].until < time.monotonic():
        limits[topic] = _Limit()
    return limits[topic]


def _prepare(owner: object, batch: ProducerBatch, is_answered: bool) -> bool:
    """Says whether the broker must answer.

    With acks=0 a refusal would go unseen, so a batch that is the largest yet asks for an answer.
    """
    limit, size = _limit(owner, batch.topic), batch.size
    if size >= limit.refused:
        _remove_stamps(batch)
    if "stamps" in batch.notes:
        return True
    if is_answered or size <= limit.accepted:
        return False
    batch.future.add_done_callback(partial(_accepted, limit, size))
    return any(name == HEADER for record in batch.records() for name, _ in record.headers)


def _accepted(limit: _Limit, size: int, sent: asyncio.Future[Any]) -> None:
    if _result(sent) is not False and size < limit.refused:
        limit.accepted = max(limit.accepted, size)


def _decide_retry(owner: object, batch: ProducerBatch, error: Exception, would_retry: bool) -> bool:
    if isinstance(error, MessageSizeTooLargeError | RecordListTooLargeError):
        producer.watch(owner)
        limit = _limit(owner, batch.topic)
        limit.refused = min(limit.refused, batch.size)
        return _remove_stamps(batch)
    if would_retry and not batch.is_idempotent:
        # The attempt may have been written all the same, and no stamp would show that copy.
        for capture, _, seq in _own_records(batch):
            if not _is_changelog(capture, batch.topic):
                capture.journal_ack(seq, batch.topic, None)
    return would_retry


def _remove_stamps(batch: ProducerBatch) -> bool:
    """Says whether it had any."""
    try:
        found = [dict(record.headers).get(HEADER) for record in batch.records()]
        if not any(found):
            return False
        batch.change_headers(_without_stamp)
    except Exception:
        logger.exception("Provenance could not take its stamps off a batch that is too large.")
        return False
    batch.notes["stamps"] = [stamp.parse_stamp(value or b"") for value in found]
    batch.future.add_done_callback(partial(_journal_changelog, batch))
    return True


def _own_records(batch: ProducerBatch) -> Iterator[tuple[Capture, int, int]]:
    """The run, the position in the batch and the seq of each record whose stamp was removed."""
    stamps: list[Stamp | None] = batch.notes.get("stamps", [])
    runs = {capture.recorder.run: capture for capture in RUNNING}
    for position, removed in enumerate(stamps):
        if removed and removed.run in runs:
            yield runs[removed.run], position, removed.seq


def _journal_changelog(batch: ProducerBatch, sent: asyncio.Future[Any]) -> None:
    """Every other send has its address journaled, stamp or no stamp."""
    if (first := _result(sent)) and first.offset >= 0:
        for capture, position, seq in _own_records(batch):
            if _is_changelog(capture, batch.topic):
                with capture.guard():
                    capture.recorder.ack_write(
                        seq, batch.topic, batch.partition, first.offset + position
                    )


def _is_changelog(capture: Capture, topic: str) -> bool:
    return any(table.changelog == topic for table in capture.tables)


def _result(sent: asyncio.Future[Any]) -> Any:
    """The first record's address, None where the broker gave none, or False for a failure."""
    return False if sent.cancelled() or sent.exception() else sent.result()
