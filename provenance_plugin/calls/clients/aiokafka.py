"""aiokafka's producer, where the app makes one.

Faust's producer is of the same class. So `send` is wrapped only once the app has a producer of its
own, and an app with none pays nothing.
"""

import asyncio
from functools import cache, partial
from typing import Any

import wrapt
from aiokafka import AIOKafkaProducer
from aiokafka.structs import RecordMetadata, TopicPartition

from provenance_plugin.calls.adapter import Adapter, Call, Request
from provenance_plugin.calls.clients import producers, web
from provenance_plugin.calls.clients.origin import is_machinery
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded
from provenance_plugin.formats.calls import KAFKA

adapter = Adapter(KAFKA, "aiokafka")
adapter.untraced = frozenset(("AIOKafkaConsumer", "AIOKafkaClient", "AIOKafkaAdminClient"))
adapter.traced |= {
    f"{AIOKafkaProducer.__module__}.AIOKafkaProducer.send{s}" for s in ("", "_batch")
}

_IS_APPS = "provenance_is_apps"  # a note on each producer


def _record(
    topic: str,
    value: Any = None,
    key: Any = None,
    partition: Any = None,
    timestamp_ms: Any = None,
    headers: Any = None,
) -> Request:
    return producers.request(topic, key, value, partition, headers)


def _batch(batch: Any, topic: str, *, partition: int) -> Request:
    return Request(writes=(topic,), rest=web.unmatched())


def _send(describe: Any, wrapped: Any, producer: Any, args: Any, kwargs: Any) -> Any:
    is_apps = getattr(producer, _IS_APPS, False)
    if not is_apps or (call := adapter.begin(describe, *args, **kwargs)) is None:
        return wrapped(*args, **kwargs)
    if call.is_replayed:
        return _replay(call, describe(*args, **kwargs))
    return _make(call, wrapped, args, kwargs)


async def _make(call: Call, wrapped: Any, args: Any, kwargs: Any) -> Any:
    try:
        delivery = await wrapped(*args, **kwargs)
    except BaseException as error:
        call.end(error)
        raise
    if call.keeps_reply:
        call.add(None)
        delivery.add_done_callback(partial(adapter.keep, call, _outcome))
    call.end()
    return delivery


def _outcome(delivery: Any) -> object:
    # `exception()` would keep asyncio from logging a failure that the app never looks at.
    if delivery.cancelled() or delivery._exception is not None:
        return NotImplemented
    return delivery.result() and producers.address(delivery.result())


async def _replay(call: Call, request: Request) -> Any:
    [topic], (partition, offset, timestamp) = (
        request.writes,
        producers.recorded_address(call.replay()),
    )
    place = topic, partition, TopicPartition(topic, partition), offset
    delivery = asyncio.get_running_loop().create_future()
    delivery.set_result(RecordMetadata(*place, timestamp, 0, None))
    return delivery


@cache
def _wrap_sends() -> None:
    wrapt.wrap_function_wrapper(AIOKafkaProducer, "send", partial(_send, _record))
    wrapt.wrap_function_wrapper(AIOKafkaProducer, "send_batch", partial(_send, _batch))


def _meet(wrapped: Any, producer: Any, args: Any, kwargs: Any) -> Any:
    """As it is made, or as it starts if it was made before this module was imported."""
    try:
        if not hasattr(producer, _IS_APPS):  # `vars` would slow all of its attributes
            setattr(producer, _IS_APPS, not is_machinery("aiokafka"))
        if getattr(producer, _IS_APPS):
            _wrap_sends()
    except Exception as error:
        adapter.report(error)
    return wrapped(*args, **kwargs)


def _blind_to(thing: object) -> str | None:
    if not isinstance(thing, AIOKafkaProducer) or vars(thing).get(_IS_APPS):
        return None
    if _IS_APPS in vars(thing):
        return "it is the producer beneath Faust's own"
    return None if thing._sender.sender_task is None else "it was started before capture began"


adapter.blind_to = _blind_to
producers.idle_in_replay(AIOKafkaProducer, "start", "flush")
in_replay(AIOKafkaProducer, "stop", lambda producer: setattr(producer, "_closed", True))
in_replay(AIOKafkaProducer, "partitions_for", lambda *_: not_recorded(adapter, "partitions"))
wrapt.wrap_function_wrapper(AIOKafkaProducer, "__init__", _meet)
wrapt.wrap_function_wrapper(AIOKafkaProducer, "start", _meet)
