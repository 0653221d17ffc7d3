"""An example's own use of Kafka: it makes its topics, feeds them, and reads its results."""

import asyncio
import json
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.kafka.cluster import LATEST, Cluster
from provenance_plugin.kafka.connection import Connection

T = TypeVar("T")

_STALLED_SECONDS = 300


class Keyed(NamedTuple):
    key: bytes
    value: object


class Traffic:
    """Blocking calls on topics of one partition. `check` raises to end a wait that is hopeless."""

    def __init__(self, connection: Connection, check: Callable[[], None]) -> None:
        self.connection = connection
        self._check = check

    def check_connection(self) -> None:
        self.create_topics(())

    def create_topics(self, topics: Iterable[str]) -> None:
        async def create() -> None:
            async with Cluster(self.connection) as cluster:
                await asyncio.gather(*(cluster.create_topic(topic, 1, {}) for topic in topics))

        self._run(create())

    def delete_topics(self, prefix: str) -> None:
        async def delete() -> None:
            admin = AIOKafkaAdminClient(**self.connection.options, request_timeout_ms=15_000)
            try:
                await admin.start()
                if topics := [t for t in await admin.list_topics() if t.startswith(prefix)]:
                    await admin.delete_topics(topics)
            finally:
                await admin.close()

        self._run(delete())

    def send(self, values: Mapping[str, Sequence[object]]) -> dict[Address, Any]:
        """Sends each topic's values, as JSON unless they are bytes, and says where each went.

        The topics advance together, as live sources would.
        """
        turns = sorted(
            (index / len(sequence), topic, index)
            for topic, sequence in values.items()
            for index in range(len(sequence))
        )

        async def send() -> dict[Address, Any]:
            async with AIOKafkaProducer(**self.connection.options, linger_ms=5) as producer:
                pending = []
                for _, topic, index in turns:
                    item = values[topic][index]
                    key, value = item if isinstance(item, Keyed) else (None, item)
                    data = value if isinstance(value, bytes) else json.dumps(value).encode()
                    pending.append((await producer.send(topic, data, key, partition=0), value))
                sent = [(await delivery, value) for delivery, value in pending]
            return {Address(at.topic, at.partition, at.offset): value for at, value in sent}

        return self._run(send())

    def read(self, topic: str, count: int) -> dict[Address, bytes]:
        """A topic's values, once it has `count`. A terminal shows the progress."""

        async def read() -> dict[Address, bytes]:
            records: dict[Address, bytes] = {}
            position, last_arrival = 0, time.monotonic()
            async with Cluster(self.connection) as cluster:
                while len(records) < count:
                    self._check()
                    _progress(f"  {topic}: {len(records)} of {count}")
                    await asyncio.sleep(0.2)
                    end = (await cluster.offsets([(topic, 0)], LATEST)).get((topic, 0), 0)
                    async for batch in cluster.scan(topic, 0, position, end):
                        records |= {Address(topic, 0, r.offset): r.value or b"" for r in batch}
                        position, last_arrival = end, time.monotonic()
                    if time.monotonic() - last_arrival > _STALLED_SECONDS:
                        raise ProvenanceError(
                            f"{topic} stopped at {len(records)} of {count} records. "
                            f"Check that Kafka at {self.connection} is still running."
                        )
            return records

        try:
            return self._run(read())
        finally:
            _progress("")

    def _run(self, work: Coroutine[None, None, T]) -> T:
        try:
            return asyncio.run(work)
        except (KafkaConnectionError, TimeoutError) as error:
            raise self.connection.unreachable() from error
        except KafkaError as error:
            raise ProvenanceError(
                f"Kafka at {self.connection} refused the demo: {error}. Use a broker on which "
                "you may create topics, or name none to have one started."
            ) from error


def _progress(line: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
