"""confluent-kafka's producers. Their class is in C and cannot be changed, so a subclass stands in.

In a replay a producer is given no brokers, since librdkafka connects from threads of its own.
"""

import sys
from typing import Any

from confluent_kafka import cimpl

from provenance_plugin.calls.adapter import Adapter, Replies, Request, is_replaying
from provenance_plugin.calls.clients import producers
from provenance_plugin.calls.clients.origin import is_machinery
from provenance_plugin.calls.clients.replaying import in_replay, not_recorded
from provenance_plugin.formats.calls import KAFKA

adapter = Adapter(KAFKA, "confluent_kafka")
adapter.untraced = frozenset(
    (
        *("Consumer", "DeserializingConsumer", "AvroConsumer", "AIOConsumer", "AdminClient"),
        *("ShareConsumer", "DeserializingShareConsumer", "list_topics"),
        # These keep records, and send them later from whichever step fills the batch.
        *("AIOProducer", "AsyncSerializingProducer"),
    )
)

_Native: Any = cimpl.Producer


class Producer(_Native):  # type: ignore[misc]
    __slots__ = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is Producer and is_machinery("confluent_kafka"):
            return _Native(*args, **kwargs)
        return super().__new__(cls, *args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if is_replaying():
            args, kwargs = ({"log_level": 0},), {}
        super().__init__(*args, **kwargs)

    def produce(self, *args: Any, **kwargs: Any) -> Any:
        return super().produce(*args, **kwargs)

    def produce_batch(self, *args: Any, **kwargs: Any) -> Any:
        return super().produce_batch(*args, **kwargs)


# The analysis, and whoever prints it, takes it for the library's own.
Producer.__module__ = "confluent_kafka"


@adapter.traces(Producer, "produce")
def _produce(
    producer: Any,
    topic: str,
    value: Any = None,
    key: Any = None,
    partition: Any = -1,
    callback: Any = None,
    on_delivery: Any = None,
    timestamp: Any = 0,
    headers: Any = None,
) -> Request:
    return producers.request(topic, key, value, partition, headers)


@adapter.traces(Producer, "produce_batch", replies=Replies(load=lambda n, *_, **__: n or 0))
def _produce_batch(
    producer: Any, topic: str, messages: Any, partition: Any = -1, *_: Any, **__: Any
) -> Request:
    each = messages if isinstance(messages, list) else ()
    records = [
        producers.request(topic, m.get("key"), m.get("value"), m.get("partition", partition), None)
        for m in each
    ]
    parameters, rest = [record.parameters for record in records], [r.rest for r in records]
    return Request(writes=(topic,), parameters=parameters, rest=rest)


def _blind_to(thing: object) -> str | None:
    kind = thing if isinstance(thing, type) else type(thing)
    if issubclass(kind, _Native) and not issubclass(kind, Producer):
        return "confluent_kafka was imported before capture began"
    return None


def _stand_in() -> None:
    for subclass in _Native.__subclasses__():
        if subclass is not Producer:
            bases = subclass.__bases__
            subclass.__bases__ = tuple(Producer if base is _Native else base for base in bases)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "confluent_kafka" and vars(module).get("Producer") is _Native:
            vars(module)["Producer"] = Producer


adapter.blind_to = _blind_to
producers.idle_in_replay(Producer)
in_replay(Producer, "poll", lambda *_, **__: 0)
in_replay(Producer, "flush", lambda *_, **__: 0)
in_replay(Producer, "list_topics", lambda *_, **__: not_recorded(adapter, "a list of topics"))
_stand_in()
