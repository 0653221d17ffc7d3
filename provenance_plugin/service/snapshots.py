"""Keeps the table of snapshots level with their topic, and builds it again when it is lost."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.replay.plan.snapshot_store import SnapshotStore
from provenance_plugin.service.store import RocksStore, remove_store
from provenance_plugin.settings import Topics

logger = logging.getLogger("faust_provenance")

_CHECK_SECONDS = 2.0
_POLL_MS = 200


class SnapshotFollower:
    def __init__(self, connection: Connection, topics: Topics, folder: Path) -> None:
        self.snapshots: SnapshotStore | None = None
        self.caught_up = asyncio.Event()
        self._connection, self._topic, self._folder = connection, topics.snapshots, folder
        self._store: RocksStore | None = None
        self._thread = ThreadPoolExecutor(1, "snapshots")

    async def run(self) -> None:
        said = ""
        try:
            while True:
                try:
                    async with Cluster(self._connection) as cluster:
                        await self._follow(cluster)
                except FormatError as error:
                    logger.warning("%s Building it again from %s.", error, self._topic)
                    self.caught_up.clear()
                    self._close()
                    remove_store(self._folder)
                except ProvenanceError as error:
                    if said != (said := str(error)):
                        logger.warning("Cannot keep snapshots: %s", error)
                    self.caught_up.set()  # queries then say that they lack one
                await asyncio.sleep(1)
        finally:
            self._thread.shutdown(cancel_futures=True)
            self._close()

    async def _follow(self, cluster: Cluster) -> None:
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._thread)
        while True:
            extent = (await cluster.extents([(self._topic, 0)])).get((self._topic, 0))
            if extent is None:  # no group has run yet
                self.caught_up.set()
                await asyncio.sleep(_CHECK_SECONDS / 4)
                continue
            snapshots = await in_thread(self._open, extent.topic_id)
            until = time.monotonic() + _CHECK_SECONDS
            if snapshots.topic_id != extent.topic_id or snapshots.position > extent.end:
                raise FormatError("The table of snapshots is of another topic than Kafka now has.")
            if extent.start > snapshots.start:
                await in_thread(snapshots.expire, extent.start)
            while time.monotonic() < until:
                if snapshots.position >= extent.end:
                    self.caught_up.set()
                records, _ = await cluster.poll(self._topic, 0, snapshots.position, _POLL_MS)
                for error in (await in_thread(snapshots.add, records))[:3] if records else ():
                    logger.warning("Skipped a record of %s. %s", self._topic, error)

    def _open(self, topic_id: str) -> SnapshotStore:
        self._store = self._store or RocksStore(self._folder)
        self.snapshots = self.snapshots or SnapshotStore(self._store, topic_id)
        return self.snapshots

    def _close(self) -> None:
        store, self._store, self.snapshots = self._store, None, None
        if store:
            with suppress(ProvenanceError):
                store.close()
