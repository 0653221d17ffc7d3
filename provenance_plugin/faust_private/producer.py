"""Where capture reaches into aiokafka's producer, beneath all of Faust's ways of sending."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError
from aiokafka.producer.sender import Sender, SendProduceReqHandler
from aiokafka.record.memory_records import MemoryRecords

Headers = Iterable[tuple[str, bytes | None]]


class ProducerBatch:
    """The records for one partition that a producer sends, and a broker takes or refuses, whole."""

    def __init__(self, sender: Any, batch: Any) -> None:
        self._sender, self._batch = sender, batch
        self.topic, self.partition = batch.tp
        self.future = batch.future  # gives the first record's address

    @property
    def size(self) -> int:
        return len(self._batch.get_data_buffer())

    @property
    def is_idempotent(self) -> bool:
        return self._sender._txn_manager is not None

    @property
    def notes(self) -> dict[str, Any]:
        """They stay with the batch through its retries."""
        notes: dict[str, Any] = vars(self._batch).setdefault("provenance_notes", {})
        return notes

    def records(self) -> list[Any]:
        return list(self._decoded())

    def change_headers(self, change: Callable[[Headers], Headers]) -> None:
        """The batch keeps its place in the queue, its futures and its sequence numbers."""
        old, new = self._decoded(), self._sender._message_accumulator.create_builder()
        new._set_producer_state(old.producer_id, old.producer_epoch, old.base_sequence)
        for record in old:
            content = {"key": record.key, "value": record.value, "timestamp": record.timestamp}
            if new.append(headers=change(record.headers), **content) is None:
                raise ValueError("a batch has no room for its own records")
        new.close()
        self._batch._builder = new

    def _decoded(self) -> Any:
        return MemoryRecords(bytes(self._batch.get_data_buffer())).next_batch()


def measure_records_with(counted: Callable[[Headers], Headers]) -> None:
    """Only these of a record's headers count towards a producer's `max_request_size`."""
    serialize = AIOKafkaProducer._serialize
    if "headers" not in inspect.signature(serialize).parameters:
        return  # this aiokafka counts none

    @wraps(serialize)
    def _serialize(producer: Any, key: Any, value: Any, headers: Any) -> Any:
        try:
            return serialize(producer, key, value, headers)
        except MessageSizeTooLargeError:
            pass
        return serialize(producer, key, value, counted(headers))

    AIOKafkaProducer._serialize = _serialize


def before_requests(prepare: Callable[[object, ProducerBatch, bool], bool]) -> None:
    """Calls `prepare(producer, batch, is_answered)` for each attempt to send a batch.

    If that returns True, the broker is asked to answer even where the producer has acks=0. A
    producer whose requests are all answered is left alone until `watch`.
    """
    create_request = SendProduceReqHandler.create_request

    def prepared(handler: Any) -> Any:
        sender = handler._sender
        if (acks := sender._acks) and not sender.provenance_is_watched:
            return create_request(handler)
        for batch in handler._batches.values():
            if prepare(sender, ProducerBatch(sender, batch), acks != 0):
                sender._acks = acks or 1
        try:
            return create_request(handler)
        finally:
            sender._acks = acks

    Sender.provenance_is_watched = False
    SendProduceReqHandler.create_request = prepared


def watch(sender: Any) -> None:
    sender.provenance_is_watched = True


def after_errors(decide: Callable[[object, ProducerBatch, Exception, bool], bool]) -> None:
    """`decide(producer, batch, error, would_retry)` says whether a batch is sent again.

    If it is, it goes before any later batch of its partition.
    """
    can_retry = SendProduceReqHandler._can_retry

    def decided(handler: Any, error: Exception, batch: Any) -> bool:
        sender = handler._sender
        return decide(sender, ProducerBatch(sender, batch), error, can_retry(handler, error, batch))

    SendProduceReqHandler._can_retry = decided
