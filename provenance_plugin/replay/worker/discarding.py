"""Deletes a group's inner records, once nothing needs them and they can be made again.

Each worker sees to the partitions that it reads. A record goes only after the app has committed
it, and after this worker's journal and snapshots up to that moment are in Kafka. Whenever there is
doubt nothing is deleted, and the topic's own retention applies as it did before.
"""

import asyncio

from provenance_plugin.capture.outbox import Counters
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.cluster import Partition
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.trimming import Trimmer
from provenance_plugin.replay.worker.declare import declarations
from provenance_plugin.replay.worker.publisher import Publisher
from provenance_plugin.replay.worker.snapshots import Snapshots
from provenance_plugin.settings import number_setting


class Discarder:
    def __init__(
        self, capture: Capture, connection: Connection, counters: Counters, publisher: Publisher
    ) -> None:
        self._groups = {t: group for group in declarations(capture.app) for t in group.topics}
        self.topics = frozenset(self._groups)
        self.snapshots: list[Snapshots] = []
        self._capture, self._connection = capture, connection
        self._counters, self._publisher = counters, publisher
        self._seconds = number_setting("DISCARD_SECONDS", 10, 0.05)
        self._deleted: dict[Partition, int] = {}
        self._foreign: dict[Partition, int] = {}
        self._warned: set[str] = set()

    def met_foreign(self, topic: str, partition: int, offset: int) -> None:
        if (topic, partition) not in self._foreign:
            self._foreign[topic, partition] = offset
            logger.warning(
                "%s:%d:%d was not sent under capture, or had no room for a stamp. "
                "This worker will discard neither it nor what follows it.",
                topic,
                partition,
                offset,
            )

    async def run(self) -> None:
        while self.topics and not self._capture.failed:
            await asyncio.sleep(self._seconds)
            try:
                await self._discard()
            except Exception as error:
                self._warn(f"Nothing is discarded for now. {_sentence(error)}")

    async def _discard(self) -> None:
        app = self._capture.app
        if app.assignor.assigned_actives():
            for topic in self.topics.difference(*(pe.inputs for pe in self._capture.pes.values())):
                self._warn(f"{topic} is not discarded, since no agent reads it. Check its name.")
        assigned = [tuple(tp) for tp in app.assignor.assigned_actives() if tp.topic in self.topics]
        if not assigned or app.rebalancing:
            return
        async with Trimmer(self._connection) as trimmer:
            committed = await trimmer.committed(app.conf.id, assigned)  # type: ignore[arg-type]
            due = {tp: min(at, self._foreign.get(tp, at)) for tp, at in committed.items()}
            due = {tp: at for tp, at in due.items() if at > self._deleted.get(tp, 0)}
            if not due or not await self._is_replayable():
                return
            others = await trimmer.readers({topic for topic, _ in due}, but=app.conf.id)
            for partition, offset in due.items():
                if not self._refuses(partition[0], others):
                    try:
                        await trimmer.delete_before(partition, offset)
                        self._deleted[partition] = offset
                    except ProvenanceError as error:
                        self._warn(str(error))

    async def _is_replayable(self) -> bool:
        """Waits until all that this worker has recorded so far is in Kafka."""
        capture, publisher, taken = self._capture, self._publisher, self._publisher.added
        if not capture.recorder.idle:
            capture.recorder.seal()
        while not capture.failed and self._counters.buffered_bytes:
            await asyncio.sleep(0.01)
        while publisher.finished < taken:
            await asyncio.sleep(0.01)
        problem = next((s.problem for s in self.snapshots if s.problem), "")
        if self._counters.shed_steps or publisher.lost:
            problem = "Part of the journal or of a snapshot could not be written."
        if problem:
            self._warn(f"{problem} This worker discards nothing more.")
        return not (problem or capture.failed)

    def _refuses(self, topic: str, others: dict[str, str]) -> bool:
        members = self._groups[topic].members
        pes = self._capture.pes.values()
        readers = [pe.name for pe in pes if topic in pe.inputs and pe.name not in members]
        readers += [f"the consumer group {others[topic]}"] if topic in others else []
        if readers:
            self._warn(
                f"{topic} is not discarded, because {readers[0]} reads it from outside the group. "
                "Take it out of discard, or remove that reader."
            )
        return bool(readers)

    def _warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < 100:
            self._warned.add(message)
            logger.warning("%s", message)


def _sentence(error: Exception) -> str:
    return str(error) if isinstance(error, ProvenanceError) else f"Kafka gave {error!r}."
