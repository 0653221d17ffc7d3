"""Blocking access to Kafka through librdkafka, which shares no code with the product's client."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from provenance_plugin.formats.address import Address
from tests.support.waiting import wait_until


class Message(NamedTuple):
    """A record to send. Bytes and None go as they are, and any other key or value as JSON."""

    value: Any
    key: Any = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    partition: int | None = None
    timestamp_ms: int | None = None


class Received(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]

    @property
    def address(self) -> Address:
        return Address(self.topic, self.partition, self.offset)

    @property
    def json(self) -> Any:
        return json.loads(self.value)


def _encoded(value: Any) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


class Cluster:
    """`check` is called during waits, and may raise to end them. `config` is librdkafka's."""

    def __init__(
        self,
        broker: str,
        check: Callable[[], None] = lambda: None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._config = {"bootstrap.servers": broker, "log_level": 2, **(config or {})}
        self._check = check
        self.admin = AdminClient(self._config)

    def create_topics(
        self, *topics: str, partitions: int = 1, config: Mapping[str, str] | None = None
    ) -> None:
        wanted = [NewTopic(topic, partitions, config=dict(config or {})) for topic in topics]
        for creation in self.admin.create_topics(wanted).values():
            creation.result(60)
        for topic in topics:
            wait_until(lambda t=topic: len(self.ends(t)) == partitions, f"the topic {topic}")

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result(60)
        wait_until(lambda: not self._partitions(topic), f"{topic} to go")

    def ends(self, topic: str) -> dict[int, int]:
        """The next offset of each partition. It is empty while the topic does not exist."""
        asked = {TopicPartition(topic, p): OffsetSpec.latest() for p in self._partitions(topic)}
        try:
            found = self.admin.list_offsets(asked) if asked else {}
            return {place.partition: end.result(60).offset for place, end in found.items()}
        except KafkaException as error:
            if error.args[0].code() in _TOPIC_IS_NEW:
                return {}
            raise

    def produce(self, topic: str, values: Iterable[Any]) -> list[Address]:
        """Sends each value or `Message`, and gives their addresses in the same order."""
        # murmur2 puts a key on the partition that Faust would choose.
        producer = confluent_kafka.Producer(
            {
                **self._config,
                "partitioner": "murmur2_random",
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "message.max.bytes": 64 << 20,
            }
        )
        outcomes: dict[int, Any] = {}
        count = 0
        for count, value in enumerate(values, 1):
            message = value if isinstance(value, Message) else Message(value)
            producer.produce(
                topic,
                _encoded(message.value),
                _encoded(message.key),
                partition=-1 if message.partition is None else message.partition,
                timestamp=message.timestamp_ms or 0,
                headers=list(message.headers),
                on_delivery=lambda error, sent, n=count: outcomes.__setitem__(
                    n, error or Address(topic, sent.partition(), sent.offset())
                ),
            )
        assert producer.flush(90) == 0, f"Kafka did not take every record for {topic}"
        errors = [outcome for outcome in outcomes.values() if not isinstance(outcome, Address)]
        assert not errors, f"{len(errors)} records for {topic} failed: {errors[0]}"
        return [outcomes[n] for n in range(1, count + 1)]

    def transact(self, topic: str, transactions: Iterable[tuple[Sequence[Any], bool]]) -> None:
        """Writes each list of values to partition 0 in a transaction, and commits it or not."""
        producer = confluent_kafka.Producer({**self._config, "transactional.id": topic})
        producer.init_transactions(60)
        for values, commit in transactions:
            producer.begin_transaction()
            for value in values:
                producer.produce(topic, _encoded(value), partition=0)
            producer.flush(60)
            (producer.commit_transaction if commit else producer.abort_transaction)(60)

    def read(self, topic: str, count: int = 0, timeout: float = 90) -> list[Received]:
        """All that the topic holds, by partition and offset, once that is `count` or more."""
        deadline = time.monotonic() + timeout
        partitions = wait_until(
            lambda: self._check() or self._partitions(topic), f"the topic {topic}", timeout
        )
        consumer = confluent_kafka.Consumer(
            {
                **self._config,
                "group.id": "never-joined",
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 50,
                "fetch.queue.backoff.ms": 10,
            }
        )
        records: list[Received] = []
        behind = set(partitions)
        try:
            consumer.list_topics(topic, 60)  # else it waits half a second to look for the leaders
            consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
            while behind or len(records) < count:
                self._check()
                assert time.monotonic() < deadline, f"{topic} has {len(records)} of {count} records"
                for message in consumer.consume(10_000, 0.05):
                    if message.error() is None:
                        behind.add(message.partition())
                        records.append(_received(message))
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        behind.discard(message.partition())
        finally:
            consumer.close()
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def _partitions(self, topic: str) -> list[int]:
        # Asking for one topic by name would create it.
        found = self.admin.list_topics(timeout=60).topics.get(topic)
        return sorted(found.partitions) if found else []


_TOPIC_IS_NEW = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_LEADER_EPOCH,
)


def _received(message: confluent_kafka.Message) -> Received:
    place = (message.topic(), message.partition(), message.offset(), message.timestamp()[1])
    return Received(*place, message.key(), message.value(), tuple(message.headers() or ()))
