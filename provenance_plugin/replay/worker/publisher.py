"""Writes snapshots to their topic in the background, each chunk once."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from provenance_plugin.capture.run import logger
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.producer import UninstrumentedProducer
from provenance_plugin.kafka.throttle import Throttle
from provenance_plugin.kafka.topics import create_topic, journal_config, retention_config
from provenance_plugin.replay import snapshot
from provenance_plugin.replay.snapshot import Chunk, Manifest
from provenance_plugin.settings import Topics

_MAX_QUEUED = 256
_MAX_REMEMBERED = 200_000
_BUNDLE_BYTES = 512 << 10
_SLICE_SECONDS = 0.002
_WARN_SECONDS = 60


def _journal_seconds() -> float:
    return int(journal_config()["retention.ms"]) / 1000


async def create_snapshots(cluster: Cluster, topics: Topics) -> None:
    """A chunk is used for half the journal's retention, so it must be kept that much longer."""
    config = retention_config(int(_journal_seconds() * 1500))
    await create_topic(cluster, topics.snapshots, 1, config)


class Publisher:
    def __init__(self, connection: Connection, topics: Topics) -> None:
        self.added = self.finished = 0
        self.lost = False
        # Steps after a snapshot can be replayed only while the journal reaches back to it.
        self.max_age = min(3600, _journal_seconds() / 16)
        self._connection, self._topics = connection, topics
        self._queue: deque[Iterator[Chunk | Manifest]] = deque()
        self._wake = asyncio.Event()
        self._sent: set[str] = set()
        self._epoch_seconds = _journal_seconds() / 2
        self._started = time.monotonic()
        self._sent_in = 0
        self._producer: Any = None
        self._warned_at = -float(_WARN_SECONDS)

    def epoch(self) -> int:
        """No snapshot may rest on anything that was sent in an earlier epoch."""
        return int((time.monotonic() - self._started) / self._epoch_seconds)

    def add(self, parts: Iterator[Chunk | Manifest]) -> None:
        if len(self._queue) >= _MAX_QUEUED:
            self.lost = True
            return
        self.added += 1
        self._queue.append(parts)
        self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._queue:
                    await self._publish()
        except Exception:
            self.lost = True
            logger.exception("Provenance has stopped writing snapshots. The app is not affected.")
        finally:
            self._queue.clear()
            await self._disconnect()

    async def _publish(self) -> None:
        if self._sent_in != self.epoch() or len(self._sent) > _MAX_REMEMBERED:
            self._sent, self._sent_in = set(), self.epoch()
        bundle: list[bytes] = []
        size, began, count = 0, time.monotonic(), len(self._queue)
        for _ in range(count):
            for data in self._records(self._queue.popleft()):
                if data:
                    bundle.append(data)
                    size += len(data)
                if (took := time.monotonic() - began) > _SLICE_SECONDS:
                    await asyncio.sleep(min(took, 0.02))  # the app gets at least half the time
                    if size > _BUNDLE_BYTES:
                        await self._send(bundle)
                        bundle, size = [], 0
                    began = time.monotonic()
        await self._send(bundle)
        self.finished += count

    def _records(self, parts: Iterator[Chunk | Manifest]) -> Iterator[bytes | None]:
        """Gives None for a part that is not sent, so that the caller can pause there too."""
        for part in parts:
            if isinstance(part, Manifest):
                yield from snapshot.to_records(snapshot.MANIFEST, part.to_bytes())
            elif part.digest in self._sent:
                yield None
            elif len(part.body) >= snapshot.MAX_BODY_BYTES:
                self.lost = True
            else:
                self._sent.add(part.digest)
                yield from snapshot.to_records(snapshot.CHUNK, part.body)

    async def _send(self, bundle: list[bytes]) -> None:
        """Tries until it works. A record that is written twice does no harm."""
        topic = self._topics.snapshots
        while True:
            try:
                async with asyncio.timeout(60):
                    producer = self._producer or await self._connect()
                    sends = [await producer.send(topic, data, partition=0) for data in bundle]
                    await asyncio.gather(*sends)
                return
            except Exception as error:
                if time.monotonic() > self._warned_at + _WARN_SECONDS:
                    self._warned_at = time.monotonic()
                    cause = str(error) if isinstance(error, ProvenanceError) else repr(error)
                    logger.warning(
                        "Provenance cannot write to %s: %s. The app is not affected, "
                        "and nothing is discarded meanwhile.",
                        topic,
                        cause.rstrip("."),
                    )
                await self._disconnect()
                await asyncio.sleep(1)

    async def _connect(self) -> Any:
        async with Cluster(self._connection) as cluster:
            await create_snapshots(cluster, self._topics)
        self._producer = UninstrumentedProducer(
            client_id="faust-provenance-snapshots",
            acks="all",
            request_timeout_ms=10_000,
            max_batch_size=_BUNDLE_BYTES,
            **self._connection.options,
        )
        Throttle(self._producer.client)
        await self._producer.start()
        return self._producer

    async def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(Exception):
                async with asyncio.timeout(2):
                    await producer.stop()
            await producer.client.close()
