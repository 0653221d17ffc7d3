"""Connects Faust's channels, in a replay process, to the driver and to nothing else."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Protocol

import faust
from faust.agents.replies import ReplyConsumer
from faust.types import TP, EventT, RecordMetadata
from faust.types.tuples import FutureMessage

from provenance_plugin.faust_private import hooks, replay
from provenance_plugin.formats import objects
from provenance_plugin.formats.address import CHANNEL_MARK
from provenance_plugin.formats.objects import UnsupportedError
from provenance_plugin.formats.stamp import HEADER
from provenance_plugin.replay.protocol import Headers, Sent


class Ends(Protocol):
    async def next_event(self, channel: Any) -> Any: ...

    async def next_batch(self) -> list[Any]: ...

    def collected(self, item: Any) -> None: ...

    def sent(self, sent: Sent) -> None: ...

    def next_reply(self) -> Any: ...


class _NoProducer:
    """What reaches it was recorded already, or was never journaled."""

    def send_soon(self, message: FutureMessage) -> None:
        _acknowledge(message)

    def key_partition(self, topic: str, key: bytes) -> TP:
        return TP(topic, 0)

    async def maybe_start(self) -> None: ...

    async def flush(self) -> None: ...


def rewire(app: Any, ends: Ends) -> None:
    producer = _NoProducer()
    replay.detach(app, producer)
    topic: Any = faust.Topic
    channel: Any = faust.Channel
    replies: Any = ReplyConsumer
    prepare = topic.as_future_message

    def as_future_message(self: Any, *args: Any, **named: Any) -> FutureMessage:
        future: Any = prepare(self, *args, **named)
        message = future.message
        timestamp_ms = int(message.timestamp * 1000) if message.timestamp else None
        content = _bytes(message.key), _bytes(message.value), _pairs(message.headers)
        ends.sent(Sent(self.get_topic_name(), message.partition, timestamp_ms, *content))
        return future  # type: ignore[no-any-return]

    async def publish_message(self: Any, future: FutureMessage, wait: bool = False) -> Any:
        return _acknowledge(future)

    async def put(self: Any, event: Any) -> None:
        if isinstance(event, EventT):
            content = _encoded(event.key), _encoded(event.value), _pairs(event.headers)
            root = hooks.channel_root(self)
            reader = next((a.name for a in app.agents.values() if a.channel is root), "")
            ends.sent(Sent(CHANNEL_MARK + reader, None, None, *content))

    async def await_reply(self: Any, correlation_id: str, promise: Any) -> None:
        promise.fulfill(correlation_id, ends.next_reply())

    async def nothing(*_: Any) -> Any:
        return producer

    topic.as_future_message, topic.publish_message = as_future_message, publish_message
    topic.maybe_declare = topic.declare = app.maybe_start_client = nothing
    app.maybe_start_producer = nothing
    channel.put, channel.__anext__ = put, lambda self: ends.next_event(self)
    replies.add = await_reply
    for name in ("take", "take_events", "take_with_timestamp", "noack_take"):
        setattr(faust.Stream, name, _take(ends, gives_events=name in ("take_events", "noack_take")))


def _take(ends: Ends, *, gives_events: bool) -> Any:
    async def take(
        stream: Any, max_: int, within: Any, timestamp_field_name: str | None = None
    ) -> AsyncIterator[list[Any]]:
        """Neither size nor time ends a batch here: the journal says what was in each."""

        def collect(value: Any) -> Any:
            if timestamp_field_name and isinstance(value, dict):
                value[timestamp_field_name] = stream.current_event.message.timestamp
            ends.collected(stream.current_event if gives_events else value)
            return value

        replay.collect_passively(stream, collect)
        try:
            while True:
                yield await ends.next_batch()
        finally:
            hooks.remove_processor(stream, collect)

    return take


def _acknowledge(future: Any) -> asyncio.Future[Any]:
    place = TP(future.message.channel.get_topic_name(), future.message.partition or 0)
    future.set_result(RecordMetadata(*place, place, -1))
    return future  # type: ignore[no-any-return]


def _bytes(data: Any) -> bytes | None:
    return None if data is None else bytes(data)


def _encoded(value: Any) -> bytes | None:
    try:
        return objects.encode(value)
    except UnsupportedError:
        return None


def _pairs(headers: Any) -> Headers:
    if not headers:
        return ()
    pairs = headers.items() if isinstance(headers, dict) else headers
    return tuple(
        (str(name), value.encode() if isinstance(value, str) else _bytes(value))
        for name, value in pairs
        if name != HEADER
    )
