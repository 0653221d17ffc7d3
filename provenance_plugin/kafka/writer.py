"""Writes to one of the product's optional topics, which it creates when it is first needed."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiokafka.errors import TopicAuthorizationFailedError

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.producer import UninstrumentedProducer, abandon
from provenance_plugin.kafka.throttle import Throttle
from provenance_plugin.kafka.topics import create_topic

BUNDLE_BYTES = 512 << 10


class TopicWriter:
    """`on_failure` is given the cause of each attempt that fails, as a clause."""

    def __init__(
        self,
        connection: Connection,
        topic: str,
        config: Mapping[str, str],
        on_failure: Callable[[str], None],
    ) -> None:
        self._connection, self._topic, self._config = connection, topic, config
        self._on_failure = on_failure
        self._producer: Any = None

    async def send(self, bundle: Sequence[bytes]) -> None:
        """Tries until it works, so a record may be written twice."""
        pause = 1.0
        while True:
            try:
                async with asyncio.timeout(60):
                    producer = self._producer or await self._connect()
                    sends = [await producer.send(self._topic, data, partition=0) for data in bundle]
                    await asyncio.gather(*sends)
                return
            except TopicAuthorizationFailedError:
                cause = str(self._connection.denied("write to", self._topic))
            except Exception as error:
                cause = str(error) if isinstance(error, ProvenanceError) else repr(error)
            self._on_failure(cause.rstrip("."))
            await self.close()
            await asyncio.sleep(pause)
            pause = min(pause + 0.25, 5)

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await abandon(producer)

    async def _connect(self) -> Any:
        async with Cluster(self._connection) as cluster:
            await create_topic(cluster, self._topic, 1, self._config)
        self._producer = UninstrumentedProducer(
            client_id=f"faust-provenance-{self._topic.rpartition('-')[2]}",
            acks="all",
            request_timeout_ms=10_000,
            max_batch_size=BUNDLE_BYTES,
            **self._connection.options,
        )
        Throttle(self._producer.client)
        await self._producer.start()
        return self._producer
