"""Writes snapshots to their topic in the background, each chunk once."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator

from provenance_plugin.capture.run import logger
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.topics import journal_config, retention_config
from provenance_plugin.kafka.writer import BUNDLE_BYTES, TopicWriter
from provenance_plugin.replay import snapshot
from provenance_plugin.replay.snapshot import Chunk, Manifest
from provenance_plugin.settings import Topics

_MAX_QUEUED = 256
_MAX_REMEMBERED = 200_000
_SLICE_SECONDS = 0.002
_WARN_SECONDS = 60


def _journal_seconds() -> float:
    return int(journal_config()["retention.ms"]) / 1000


class Publisher:
    def __init__(self, connection: Connection, topics: Topics) -> None:
        self.added = self.finished = 0
        self.lost = False
        # Steps after a snapshot can be replayed only while the journal reaches back to it.
        self.max_age = min(3600, _journal_seconds() / 16)
        # A chunk is used for half the journal's retention, so it must be kept that much longer.
        config = retention_config(int(_journal_seconds() * 1500))
        self._topic = topics.snapshots
        self._writer = TopicWriter(connection, self._topic, config, self._warn)
        self._queue: deque[Iterator[Chunk | Manifest]] = deque()
        self._wake = asyncio.Event()
        self._sent: set[str] = set()
        self._epoch_seconds = _journal_seconds() / 2
        self._started = time.monotonic()
        self._sent_in = 0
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
            await self._writer.close()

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
                    if size > BUNDLE_BYTES:
                        await self._writer.send(bundle)
                        bundle, size = [], 0
                    began = time.monotonic()
        await self._writer.send(bundle)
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

    def _warn(self, cause: str) -> None:
        if time.monotonic() > self._warned_at + _WARN_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "Provenance cannot write to %s: %s. The app is not affected, "
                "and nothing is discarded meanwhile.",
                self._topic,
                cause,
            )
