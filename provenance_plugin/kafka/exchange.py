"""Sends queries to their topic, and hands each caller the parts of its own answer."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats import exact_json
from provenance_plugin.formats.answer import Answer, merge
from provenance_plugin.kafka.cluster import LATEST, Cluster
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.throttle import Throttle
from provenance_plugin.settings import Topics
from provenance_plugin.tasks import cancel_all

_POLL_MS = 250
_DOUBT_SECONDS = 3.0
# A service is out of its group for a while when it restarts, or a quota delays its heartbeats.
_REJOIN_SECONDS = 30.0


class Exchange:
    def __init__(self, connection: Connection, topics: Topics) -> None:
        self._connection = connection
        self._topics = topics
        self.on_progress: Callable[[int, int], None] = lambda read, total: None
        self._exits = AsyncExitStack()
        self._waiting: dict[bytes, tuple[dict[int, Answer], asyncio.Future[Answer]]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._service_seen_at = -float("inf")

    async def open(self) -> None:
        topics = self._topics
        async with AsyncExitStack() as exits:
            self._cluster = await exits.enter_async_context(Cluster(self._connection))
            self._tail = await exits.enter_async_context(Cluster(self._connection))
            found = await self._cluster.topics([topics.queries, topics.answers])
            if len(found) < 2:
                raise self._no_agent()
            self._partitions = [
                (topics.answers, number) for number in found[topics.answers].leaders
            ]
            self._producer: Any = AIOKafkaProducer(
                client_id="faust-provenance", **self._connection.options
            )
            Throttle(self._producer.client)
            exits.push_async_callback(self._stop_producer)
            try:
                await self._producer.start()
            except KafkaError as error:
                raise self._connection.unreachable() from error
            self._exits = exits.pop_all()

    async def close(self) -> None:
        if self._reader:
            await cancel_all([self._reader])
        await self._exits.aclose()

    async def ask(self, query_id: str, query: bytes, seconds: float) -> Answer:
        key = query_id.encode(errors="backslashreplace")
        if key in self._waiting:
            raise ProvenanceError(
                f"A query with the id {query_id!r} is already waiting. Use another."
            )
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        parts: dict[int, Answer] = {}
        self._waiting[key] = (parts, answer)
        try:
            async with asyncio.timeout(seconds) as limit:
                await self._start_reading()
                await self._send(key, query)
                received = 0
                while not (await asyncio.wait([answer], timeout=_DOUBT_SECONDS))[0]:
                    if len(parts) > received:  # a quota can draw a long answer out
                        received = len(parts)
                        limit.reschedule(asyncio.get_running_loop().time() + seconds)
                    await self._check_service()
                return answer.result()
        except TimeoutError:
            raise ProvenanceError(
                f"No answer came in {seconds:g} seconds. Check that `faust-provenance serve` is "
                f"running against {self._connection}, with the prefix {self._topics.prefix}."
            ) from None
        finally:
            del self._waiting[key]

    async def _check_service(self) -> None:
        if await self._cluster.group_has_members(self._topics.group) is not False:
            self._service_seen_at = time.monotonic()
        elif time.monotonic() > self._service_seen_at + _REJOIN_SECONDS:
            raise self._no_agent()

    async def _start_reading(self) -> None:
        async with self._starting:
            if self._reader is None or self._reader.done():
                ends = await self._tail.offsets(self._partitions, LATEST)
                self._reader = asyncio.create_task(self._read(ends))

    async def _send(self, key: bytes, query: bytes) -> None:
        try:
            await self._producer.send_and_wait(self._topics.queries, query, key=key)
        except TopicAuthorizationFailedError as error:
            raise self._connection.denied("write to", self._topics.queries) from error
        except KafkaError as error:
            raise ProvenanceError(f"Kafka did not take the query: {error!r}. Try again.") from error

    async def _read(self, positions: dict[tuple[str, int], int]) -> None:
        """Ends once nobody is waiting, so that an idle client reads nobody else's answers."""
        idle = False
        try:
            while self._waiting or not idle:
                idle = not self._waiting
                for partition, position in positions.items():
                    wait_ms = max(5, _POLL_MS // len(positions) ** 2)
                    records, positions[partition] = await self._tail.poll(
                        *partition, position, wait_ms
                    )
                    for record in records:
                        if record.key in self._waiting:
                            self._take(record.key or b"", record.value or b"")
        except Exception as error:
            for _, answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(error)

    def _take(self, key: bytes, value: bytes) -> None:
        parts, answer = self._waiting[key]
        self._service_seen_at = time.monotonic()
        # Anyone who may write to the topic can put junk under any key.
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if "progress" in (part := exact_json.loads(value)):
                self.on_progress(int(part["progress"]["read"]), int(part["progress"]["of"]))
                return
            if part["part"] == 0:
                parts.clear()  # a second replica is answering, after the first died midway
            parts[part["part"]] = part
            if part["last"] and not answer.done():
                answer.set_result(merge([parts[number] for number in range(part["part"] + 1)]))

    async def _stop_producer(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._producer.stop(), 2)
        await self._producer.client.close()

    def _no_agent(self) -> ProvenanceError:
        return ProvenanceError(
            f"The service is not answering on {self._connection} with the prefix "
            f"{self._topics.prefix}. Start one with `faust-provenance serve`, and wait for Ready."
        )
