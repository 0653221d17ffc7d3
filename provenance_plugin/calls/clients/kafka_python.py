"""kafka-python's producer. Making one connects, so in a replay it is left empty."""

from functools import partial
from typing import Any

import wrapt
from kafka import KafkaProducer, TopicPartition
from kafka.future import Future
from kafka.producer.future import RecordMetadata

from provenance_plugin.calls.adapter import Adapter, Request
from provenance_plugin.calls.clients import producers
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded
from provenance_plugin.formats.calls import KAFKA

adapter = Adapter(KAFKA, "kafka")
adapter.untraced = frozenset(("KafkaConsumer", "KafkaAdminClient", "KafkaClient"))
adapter.traced.add(f"{KafkaProducer.__module__}.KafkaProducer.send")


class _Delivered(Future):  # type: ignore[misc]
    def get(self, timeout: float | None = None) -> Any:
        return self.value


def _record(
    topic: str,
    value: Any = None,
    key: Any = None,
    headers: Any = None,
    partition: Any = None,
    timestamp_ms: Any = None,
) -> Request:
    return producers.request(topic, key, value, partition, headers)


def _send(wrapped: Any, producer: Any, args: Any, kwargs: Any) -> Any:
    if (call := adapter.begin(_record, *args, **kwargs)) is None:
        return wrapped(*args, **kwargs)
    if call.is_replayed:
        return _delivered(_record(*args, **kwargs), call.replay())
    try:
        delivery = wrapped(*args, **kwargs)
    except BaseException as error:
        call.end(error)
        raise
    call.add(None)
    call.end()
    if call.keeps_reply:
        delivery.add_callback(partial(adapter.keep, call, producers.address))
        delivery.add_errback(lambda error: call.add(NotImplemented))
    return delivery


def _delivered(request: Request, parts: list[Any]) -> Any:
    [topic], (partition, offset, timestamp) = request.writes, producers.recorded_address(parts)
    known = topic, partition, TopicPartition(topic, partition), offset, timestamp
    unknown = [None] * (len(RecordMetadata._fields) - len(known))
    return _Delivered().success(RecordMetadata(*known, *unknown))


def _make_empty(producer: Any, **config: Any) -> None:
    producer.config = {**producer.DEFAULT_CONFIG, **config}


wrapt.wrap_function_wrapper(KafkaProducer, "send", _send)
in_replay(KafkaProducer, "__init__", _make_empty)
producers.idle_in_replay(KafkaProducer, "flush", "close")
in_replay(KafkaProducer, "bootstrap_connected", lambda producer: True)
in_replay(KafkaProducer, "partitions_for", lambda *_: not_recorded(adapter, "partitions"))
