"""Writes an evidence file into the archive for each record of some topics.

Replicas do not coordinate. Each goes through every record, and passes over those that have their
file. No file is changed or removed, and one that may yet improve has a name of its own.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from provenance_plugin.archive.bucket import Bucket, MissingObjectError
from provenance_plugin.errors import FormatError, ProvenanceError
from provenance_plugin.formats import evidence_file
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import Answer, error_answer
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.query import DEFAULT_TIMEOUT, Query
from provenance_plugin.formats.records import Extent
from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.index.rows import Ints, ints, union
from provenance_plugin.service.answerer import Answerer
from provenance_plugin.service.evidence_position import BATCH, LOOKS, Position
from provenance_plugin.trace.context import NotYetError, TraceContext
from provenance_plugin.trace.tracer import check_topic

logger = logging.getLogger("faust_provenance")

FOLDER = "evidence"
_AT_ONCE = 4
_REST_SECONDS, _AFTER_FAILURE_SECONDS = 0.5, 2.0
_EXPIRED_AT_ONCE = 100_000


def name_of(log: PartitionLog, *words: object) -> str:
    """The topic's id comes late, so that an address is enough to list a record's files."""
    first, *rest = words
    parts = filter(None, [str(first), log.topic_id, *rest, "json"])
    return f"{FOLDER}/{log.topic}/{log.partition}/{'.'.join(map(str, parts))}"


class Keeper:
    def __init__(self, answerer: Answerer, bucket: Bucket, topics: Sequence[str]) -> None:
        self.written = 0
        self.missed = 0  # offsets that expired before their turn, and that the journal lacks too
        self.failures: dict[str, str] = {}  # by topic, why it cannot go on now
        self._answerer, self._bucket, self._topics = answerer, bucket, topics
        self._positions: dict[PartitionLog, Position] = {}
        self._ends: dict[PartitionLog, int] = {}
        self._places = asyncio.Semaphore(_AT_ONCE)

    @property
    def lag(self) -> int:
        """Records that it has not come to."""
        positions = self._positions
        return sum(
            max(0, end - positions[log].next) for log, end in self._ends.items() if log in positions
        )

    @property
    def waiting(self) -> int:
        """Records that have no final file, and will be looked at again."""
        return sum(len(own) for each in self._positions.values() for own in each.waiting.values())

    async def run(self) -> None:
        """Nothing stops it, and nothing that goes wrong here stops the service."""
        await asyncio.gather(*map(self._follow, self._topics))

    async def _follow(self, topic: str) -> None:
        while True:
            await self._answerer.indexer.caught_up.wait()
            try:
                rest = 0 if await self._round(topic) else _REST_SECONDS
                if self.failures.pop(topic, None):
                    logger.info("Keeping evidence files for %s.", topic)
            except Exception as error:
                if topic not in self.failures:
                    cause = None if isinstance(error, ProvenanceError) else error
                    message = (
                        "Cannot keep evidence files for %s just now, and will go on trying. %s"
                    )
                    logger.warning(message, topic, error, exc_info=cause)
                self.failures[topic], rest = str(error), _AFTER_FAILURE_SECONDS
            await asyncio.sleep(rest)

    async def _round(self, topic: str) -> bool:
        """Whether there was anything to do."""
        extents = await self._answerer.in_thread(partial(_extents, topic))
        for log in [log for log in self._positions if log.topic == topic and log not in extents]:
            if (
                lost := self._ends.pop(log)
                - self._positions[log].next
                + _count(self._positions[log])
            ):
                logger.error(
                    "%s was made again before %d records had their final files.", topic, lost
                )
                self.missed += lost
            del self._positions[log]
        is_busy = False
        for log, extent in extents.items():
            self._ends[log] = extent.end
            if log not in self._positions:
                self._positions[log] = await self._load(log, extent)
            is_busy |= await self._go_on(log, extent)
            looks, due = self._positions[log].due(_now_ms())
            if len(due):
                await self._look(log, self._positions[log], due, looks + 1)
                is_busy = True
        return is_busy

    async def _load(self, log: PartitionLog, extent: Extent) -> Position:
        name = name_of(log, "position")
        try:
            data = await asyncio.to_thread(self._bucket.get, name)
            return Position.from_bytes(data, f"{self._bucket.url}/{name}")
        except MissingObjectError:
            pass
        except FormatError as error:
            logger.warning("%s Going through the partition again.", error)
        return Position(extent.start, extent.leader_epoch)

    async def _go_on(self, log: PartitionLog, extent: Extent) -> bool:
        position = self._positions[log]
        if extent.leader_epoch > position.leader_epoch:
            end = await self._answerer.cluster.epoch_end(*log[::2], position.leader_epoch)
            position = self._positions[log] = position.under_leader(extent.leader_epoch, end)
        if position.next >= extent.end:
            return False
        offsets, end = await self._answerer.in_thread(
            partial(_next_records, log, extent, position.next)
        )
        missed = end - position.next - len(offsets) if position.next < extent.start else 0
        await self._look(log, replace(position, next=end), offsets, 1)
        if missed:
            self.missed += missed
            logger.error(
                "%d offsets of %s:%d from %d to %d had expired before their turn, and the journal "
                "has nothing of them. They have no evidence files.",
                *(missed, log.topic, log.partition, position.next, end - 1),
            )
        return True

    async def _look(self, log: PartitionLog, position: Position, offsets: Ints, look: int) -> None:
        """If this raises, the position in hand stays as it was, so the look does not count."""
        await self._save(log, position.put_off(offsets, look, _now_ms(), is_begun=True))
        looks = (self._keep(log, position, offset, look) for offset in offsets.tolist())
        outcomes = await asyncio.gather(*looks, return_exceptions=True)
        if failure := next((each for each in outcomes if isinstance(each, BaseException)), None):
            raise failure
        again = ints(
            n for n, is_final in zip(offsets.tolist(), outcomes, strict=True) if not is_final
        )
        position = position.without(offsets).put_off(again, look, _now_ms(), is_begun=False)
        await self._save(log, position)
        self._positions[log] = position

    async def _save(self, log: PartitionLog, position: Position) -> None:
        await asyncio.to_thread(self._bucket.put, name_of(log, "position"), position.to_bytes())

    async def _keep(self, log: PartitionLog, position: Position, offset: int, look: int) -> bool:
        """Whether the record now has its final file."""
        address, (reused_end, epoch) = Address(log.topic, log.partition, offset), position.reused
        words = [offset, f"epoch{epoch}" if offset < reused_end else ""]
        async with self._places:
            if await self._has(name_of(log, *words)):
                return True
            with self._answerer.budget.account():
                answer = await self._answer(log, address, look)
                is_final = look >= LOOKS or not (answer["error"] or _is_provisional(answer))
                if answer["error"] and not is_final:
                    logger.warning("No evidence file for %s yet. %s", address, answer["error"])
                    return False
                name = name_of(log, *words, "" if is_final else "provisional")
                if not await self._has(name):
                    await asyncio.to_thread(
                        lambda: self._bucket.put(name, evidence_file.encode(answer))
                    )
                    self.written += 1
        return is_final

    async def _answer(self, log: PartitionLog, address: Address, look: int) -> Answer:
        if look > LOOKS:
            message = "The service stopped each time that it tried to make this evidence file."
            answer = error_answer("", message)
        else:
            timeout = DEFAULT_TIMEOUT if look == 1 else 0
            query = Query(f"evidence for {address}", "evidence", timeout, address)
            answer = await self._answerer.answer_uncounted(query)
        if answer.get("topic_ids", {}).get(log.topic, log.topic_id) != log.topic_id:
            answer = error_answer("", f"The topic {log.topic} has been made again.")
        return {"record": str(address), "made": _now_ms()} | answer | {"kind": "evidence"}

    async def _has(self, name: str) -> bool:
        try:
            await asyncio.to_thread(self._bucket.get, name, 0, 1)
        except MissingObjectError:
            return False
        return True


def _extents(topic: str, context: TraceContext) -> dict[PartitionLog, Extent]:
    check_topic(context.index, topic)
    if not (extents := context.kafka.extents(context.kafka.partitions([topic]))):
        raise NotYetError(f"The topic {topic} does not exist in Kafka now.")
    return {
        PartitionLog(topic, each.topic_id, number): each for (_, number), each in extents.items()
    }


def _next_records(
    log: PartitionLog, extent: Extent, first: int, context: TraceContext
) -> tuple[Ints, int]:
    """Some offsets, and where to go on. The journal knows of records that Kafka no longer has."""
    kept, end = list[int](), min(first + _EXPIRED_AT_ONCE, extent.start)
    if first >= extent.start:
        end = extent.end
        for batch in context.kafka.scan(log.topic, log.partition, first, end):
            if len(kept := kept + [record.offset for record in batch]) >= BATCH:
                end = kept[BATCH - 1] + 1
                break
    used = context.index.used_between(context.index.catalog.log(*log), first, end - 1)
    offsets = union([used, ints(offset for offset in kept if offset < end)])
    return offsets[:BATCH], int(offsets[BATCH]) if len(offsets) > BATCH else end


def _is_provisional(answer: Answer) -> bool:
    return answer["provisional"] or any(gap["kind"] == GapKind.LIMIT for gap in answer["gaps"])


def _count(position: Position) -> int:
    return sum(map(len, position.waiting.values()))


def _now_ms() -> int:
    return int(time.time() * 1000)
