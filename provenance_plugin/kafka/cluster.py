"""Looks into a cluster: topics, offsets, and records by address. Only `create_topic` creates one.

aiokafka's consumer keeps one position for each partition, asks for metadata in a way that creates
topics, and gives another record where the one sought is gone. So these requests go straight
through its client, and any number can be in flight.
"""

import asyncio
import random
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from aiokafka import errors

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.kafka import requests
from provenance_plugin.kafka.batches import NO_MORE, aborted_in, has_batch, records_in
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.kafka.diagnosis import diagnose
from provenance_plugin.kafka.epochs import epoch_end_request
from provenance_plugin.kafka.metadata import TopicInfo, describe_topics, topics_in
from provenance_plugin.kafka.throttle import Throttle, throttle_seconds

Partition = tuple[str, int]
EARLIEST, LATEST = -2, -1

_Result = TypeVar("_Result")
_REQUEST_SECONDS = 8
_RETRY_SECONDS = 10
# By default Kafka takes 9 seconds to notice a dead broker, and only then elects new leaders.
_FAILOVER_SECONDS = 30
_FETCH_BYTES = 1 << 20
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
# For how long one fetch may bring nothing, though the records are there.
_STALL_SECONDS = 30
_LONGEST_WAIT_MS = 4000


class TopicRefusedError(ProvenanceError):
    def __init__(self, topic: str, failure: Any, reason: str | None) -> None:
        self.reason = str(reason or failure.__name__).rstrip(".")
        self.is_about_settings = failure in (
            errors.PolicyViolationError,
            errors.InvalidConfigurationError,
            errors.InvalidRequestError,
        )
        remedy = (
            "with settings that it takes" if self.is_about_settings else "or allow this user to"
        )
        super().__init__(
            f"Kafka refused to create the topic {topic}: {self.reason}. "
            f"Create it yourself, {remedy}."
        )


class Cluster:
    """Use it as an async context manager. Every failure is a ProvenanceError."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._client: Any = None
        self._leaders: dict[Partition, int] = {}
        # By partition: its topic's id and leader epoch as last seen, and where earlier epochs end.
        self._epoch_ends: dict[Partition, tuple[tuple[str, int], dict[int, int]]] = {}
        self._node: int | None = None
        self._heard_at = 0.0

    async def __aenter__(self) -> Self:
        self._client = requests.Client(
            client_id="faust-provenance",
            request_timeout_ms=_REQUEST_SECONDS * 1000,
            **self.connection.options,
        )
        self._throttle = Throttle(self._client)
        try:
            await self._client.bootstrap()
            if not self._client.cluster.brokers():  # as when a token is refused
                raise errors.KafkaConnectionError
        except (errors.KafkaError, OSError, TimeoutError) as error:
            await self._client.close()
            raise await diagnose(self.connection) from error
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def topics(
        self, names: Iterable[str], *, denied_ok: bool = False
    ) -> dict[str, TopicInfo]:
        """Those of these topics that exist. With `denied_ok`, a forbidden topic is left out."""
        wanted = sorted(set(names))
        return await self._retrying(lambda: self._describe(wanted, denied_ok)) if wanted else {}

    async def offsets(self, partitions: Iterable[Partition], time_ms: int) -> dict[Partition, int]:
        """The first offset at or after a time (-1 if none is), or the EARLIEST or LATEST."""
        wanted = list(partitions)
        return await self._retrying(lambda: self._list_offsets(wanted, time_ms))

    async def extents(
        self, partitions: Sequence[Partition], topics: Mapping[str, TopicInfo] | None = None
    ) -> dict[Partition, Extent]:
        """A caller that has just described the topics can pass them, and save a request."""
        if topics is None:
            topics = await self.topics(topic for topic, _ in partitions)
        present = [(t, p) for t, p in partitions if t in topics and p in topics[t].leaders]
        starts, ends = await asyncio.gather(
            self.offsets(present, EARLIEST), self.offsets(present, LATEST)
        )
        return {
            (t, p): Extent(topics[t].id, starts[t, p], ends[t, p], topics[t].leader_epochs[p])
            for t, p in present
            if (t, p) in starts and (t, p) in ends
        }

    def known_epoch_end(self, topic: str, partition: int, leader_epoch: int) -> int | None:
        """What `epoch_end` remembers. Any thread may ask."""
        known = self._epoch_ends.get((topic, partition))
        return known[1].get(leader_epoch) if known else None

    async def epoch_end(self, topic: str, partition: int, leader_epoch: int) -> int:
        """Where later leaders' records begin. The log's end, if the broker knows of none.

        It is remembered until `topics` or `extents` shows that the partition has a new leader.
        """
        tp = topic, partition
        (_, current), ends = self._epoch_ends.get(tp, (("", 0), {}))
        if leader_epoch in ends:
            return ends[leader_epoch]

        async def attempt() -> int:
            for node in await self._by_leader([tp]):
                try:
                    response = await self._client.send(node, epoch_end_request(*tp, leader_epoch))
                except errors.IncompatibleBrokerVersion:
                    break
                code, _, _, end = response.topics[0][1][0]
                self._check(code, "use", topic)
                return int(end)
            return -1

        if (end := await self._retrying(attempt)) < 0:
            return (await self.offsets([tp], LATEST)).get(tp, 0)
        if leader_epoch < current:  # the current leader's end still moves
            ends[leader_epoch] = end
        return end

    async def aborted(self, topic: str, partition: int, offsets: Iterable[int]) -> set[int]:
        """Those of these offsets that hold a record of an aborted transaction."""
        wanted, at = sorted(set(offsets)), 0
        found: set[int] = set()
        while at < len(wanted):
            offset = wanted[at]
            span = wanted[bisect_left(wanted, offset + 2000) - 1] - offset + 1
            result, following = await self._fetch(topic, partition, offset, span, _READ_COMMITTED)
            if result is not None:
                listed = next((field for field in result if isinstance(field, list)), ())
                spans, following = aborted_in(offset, result[-1] or b"", listed)
                for batch in spans:
                    found.update(
                        wanted[bisect_left(wanted, batch.start) : bisect_left(wanted, batch.stop)]
                    )
            at = bisect_left(wanted, following)
        return found

    async def scan(
        self, topic: str, partition: int, start: int, end: int
    ) -> AsyncIterator[list[Record]]:
        """The records from start up to end that are still there, a batch at a time."""
        while start < end:
            records, start = await self._read(topic, partition, start, end - start)
            yield [record for record in records if record.offset < end]

    async def poll(
        self, topic: str, partition: int, offset: int, wait_ms: int
    ) -> tuple[list[Record], int]:
        """New records, and the offset to go on from. It holds up this object's other requests."""
        records, following = await self._read(topic, partition, offset, 2**20, poll_ms=wait_ms)
        return records, offset if following == NO_MORE else following

    async def fetch(self, topic: str, partition: int, offsets: Iterable[int]) -> dict[int, Record]:
        found = self.fetch_in_batches(topic, partition, offsets)
        return {record.offset: record async for records in found for record in records}

    async def fetch_in_batches(
        self, topic: str, partition: int, offsets: Iterable[int]
    ) -> AsyncIterator[list[Record]]:
        wanted = sorted(set(offsets))
        sought, position = set(wanted), -1
        for number, offset in enumerate(wanted):
            if offset >= position:
                near = sum(later - offset < 2000 for later in wanted[number : number + 50])
                span = wanted[-1] - offset + 1 if near > 1 else 1
                records, position = await self._read(topic, partition, offset, span, sought)
                yield records

    async def create_topic(
        self, name: str, partitions: int, config: Mapping[str, str], replicas: int = 0
    ) -> None:
        """Leaves a topic that exists as it is. By default it gets three replicas, if it can."""
        if name in await self.topics([name]):
            return
        replicas = replicas or min(3, len(self._client.cluster.brokers()))
        request = requests.create_topic(name, partitions, replicas, config, _REQUEST_SECONDS * 1000)

        async def create() -> None:
            controller = self._client.cluster.controller
            response = await self._client.send(
                controller.nodeId if controller else self._any(), request
            )
            _, code, *detail = response.topic_errors[0]
            failure = errors.for_code(code)
            if failure.retriable or failure is errors.NotControllerError:
                raise failure
            if failure not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise TopicRefusedError(name, failure, detail[0] if detail else None)

        async def await_leaders() -> None:
            topic = (await self._describe([name])).get(name)
            if topic is None:
                raise errors.LeaderNotAvailableError
            await self._list_offsets([(name, partition) for partition in topic.leaders], LATEST)

        await self._retrying(create)
        await self._retrying(await_leaders)

    async def group_has_members(self, group: str) -> bool | None:
        """None where that cannot be told, as for a user who may not describe the group."""
        try:
            found = await self._client.send(self._any(), requests.find_coordinator(group))
            if found.error_code:
                return None
            response = await self._client.send(
                found.coordinator_id, requests.describe_groups([group])
            )
        except errors.KafkaError:
            return None
        code, _, state, *_ = response.groups[0]
        return None if code else state not in ("Dead", "Empty")

    async def committed_with_text(self, group: str, partition: Partition) -> tuple[int, str]:
        """A group's offset, or -1, and the text that was committed with it."""

        async def attempt() -> tuple[int, str]:
            found = await self._client.send(self._any(), requests.find_coordinator(group))
            self._check(found.error_code, "read", partition[0])
            request = requests.committed_offsets(group, [(partition[0], [partition[1]])])
            response = await self._client.send(found.coordinator_id, request)
            self._check(response.error_code, "read", partition[0])
            for topic, results in response.topics:
                for number, offset, text, code in results:
                    if (topic, number) == partition:
                        self._check(code, "read", topic)
                        return offset, text or ""
            return -1, ""

        return await self._retrying(attempt)

    async def may_join(self, group: str) -> bool:
        """Any broker checks the right first, and only then finds that no such member exists."""
        request = requests.heartbeat(group, -1, "faust-provenance-check")
        response = await self._retrying(lambda: self._client.send(self._any(), request))
        return bool(response.error_code != errors.GroupAuthorizationFailedError.errno)

    def _any(self) -> int:
        if self._node is None:
            self._node = random.choice([broker.nodeId for broker in self._client.cluster.brokers()])
        return self._node

    async def _retrying(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        started, pause = time.monotonic(), 0.02
        while True:
            try:
                return await attempt()
            except (errors.KafkaError, OSError) as error:
                self._leaders.clear()
                self._node = None
                now = time.monotonic()
                started = max(started, self._throttle.until)
                if now > max(started, self._heard_at) + _RETRY_SECONDS:
                    raise await diagnose(self.connection) from error
                if now > started + _FAILOVER_SECONDS:
                    raise ProvenanceError(
                        f"Kafka at {self.connection} keeps failing with {type(error).__name__}. "
                        "Check the cluster's health."
                    ) from error
            await asyncio.sleep(pause)
            pause = min(1.0, pause * 2)

    async def _describe(self, names: list[str], denied_ok: bool = False) -> dict[str, TopicInfo]:
        topics = topics_in(await self._client.send(self._any(), describe_topics(names)))
        self._heard_at = time.monotonic()
        for name, topic in list(topics.items()):
            failure = errors.for_code(topic.error)
            absent = failure in (errors.UnknownTopicOrPartitionError, errors.InvalidTopicError)
            if absent or (denied_ok and failure is errors.TopicAuthorizationFailedError):
                del topics[name]
            else:
                self._check(topic.error, "use", name)
                self._leaders.update(((name, p), node) for p, node in topic.leaders.items())
                for number, epoch in topic.leader_epochs.items():
                    known = self._epoch_ends.get((name, number))
                    if known is None or known[0] != (topic.id, epoch):
                        self._epoch_ends[name, number] = (topic.id, epoch), {}
        return topics

    async def _by_leader(self, partitions: list[Partition]) -> dict[int, list[Partition]]:
        if unknown := {
            topic for topic, number in partitions if (topic, number) not in self._leaders
        }:
            await self._describe(sorted(unknown))
        by_leader = defaultdict(list)
        for partition in partitions:
            if partition in self._leaders:
                by_leader[self._leaders[partition]].append(partition)
        if any(self._client.cluster.broker_metadata(node) is None for node in by_leader):
            self._client.force_metadata_update()
            raise errors.LeaderNotAvailableError
        return by_leader

    async def _list_offsets(
        self, partitions: list[Partition], time_ms: int
    ) -> dict[Partition, int]:
        found = {}
        for node, led in (await self._by_leader(partitions)).items():
            topics = defaultdict(list)
            for topic, partition in led:
                topics[topic].append((partition, time_ms))
            response = await self._client.send(node, requests.list_offsets(list(topics.items())))
            for topic, results in response.topics:
                for partition, code, _, offset, *_ in results:
                    self._check(code, "use", topic)
                    found[topic, partition] = offset
        return found

    async def _read(
        self,
        topic: str,
        partition: int,
        offset: int,
        span: int,
        only: set[int] | None = None,
        poll_ms: int | None = None,
    ) -> tuple[list[Record], int]:
        """Records from an offset on, and the offset to go on from. `span` hints how many."""
        result, start = await self._fetch(
            topic, partition, offset, span, _READ_UNCOMMITTED, poll_ms
        )
        if result is None:
            return [], start
        try:
            return records_in(topic, partition, offset, result[-1] or b"", only)
        except errors.KafkaError as error:
            raise ProvenanceError(
                f"Kafka gave unreadable data at {topic}:{partition}:{offset}: {error!r}. "
                "Check the cluster's health."
            ) from error

    async def _fetch(
        self,
        topic: str,
        partition: int,
        offset: int,
        span: int,
        isolation: int,
        poll_ms: int | None = None,
    ) -> tuple[Any, int]:
        """The partition's part of a response. If the offset is not there: None, and where to go.

        An empty reply is not the end. A broker also gives one to a client that is over its quota,
        and while it brings a segment back from tiered storage.
        """
        tp, wait_ms = (topic, partition), poll_ms or 0
        size = min(_FETCH_BYTES, span * 512)  # the broker sends a first batch whole, if larger

        async def attempt() -> tuple[Any, Any]:
            for node in await self._by_leader([tp]):
                request = requests.fetch_records(
                    *tp, offset, size, isolation=isolation, wait_ms=wait_ms
                )
                response = await self._client.send(node, request)
                self._check(getattr(response, "error_code", 0), "read", topic)
                result = next((r for _, results in response.topics for r in results), None)
                if result and result[1] != errors.OffsetOutOfRangeError.errno:
                    self._check(result[1], "read", topic)
                return response, result
            return None, None

        give_up_at = None
        while True:
            response, result = await self._retrying(attempt)
            if response is None or (result and result[1]):  # no such partition, or no such offset
                start = (await self.offsets([tp], EARLIEST)).get(tp, 0)
                await asyncio.sleep(0 if start > offset else (poll_ms or 0) / 1000)
                return None, start if start > offset else NO_MORE
            if result and has_batch(result[-1] or b""):
                return result, offset
            if throttled := throttle_seconds(response):
                size = max(size // 2, 1)  # a broker never gives more than a quota's window holds
            elif result and offset >= await self._end(tp, result, isolation, poll_ms is not None):
                return result, offset
            else:
                await asyncio.sleep(wait_ms / 4000)
                wait_ms = min(max(2 * wait_ms, 50), _LONGEST_WAIT_MS)
            give_up_at = give_up_at or time.monotonic() + throttled + _STALL_SECONDS
            if time.monotonic() > give_up_at:
                raise self._stalled(f"{topic}:{partition}:{offset}", bool(throttled))

    async def _end(self, tp: Partition, result: Any, isolation: int, is_poll: bool) -> int:
        """Where the records end that a fetch can give."""
        _, _, high_watermark, last_stable, *_ = result
        if isolation == _READ_COMMITTED:
            return int(last_stable)
        # A new leader's high watermark can lag, and it lists no offsets until that has caught up.
        return int(high_watermark) if is_poll else (await self.offsets([tp], LATEST)).get(tp, 0)

    def _stalled(self, address: str, is_throttled: bool) -> ProvenanceError:
        if is_throttled:
            return ProvenanceError(
                f"Kafka's quota has not let the {self.connection.user} read {address} for "
                f"{_STALL_SECONDS} seconds. Raise consumer_byte_rate for the user, or for the "
                "client faust-provenance."
            )
        return ProvenanceError(
            f"Kafka has {address}, but has given nothing from there for {_STALL_SECONDS} seconds. "
            "Check the cluster's health, and its tiered storage if it has any."
        )

    def _check(self, code: int, operation: str, topic: str) -> None:
        if code == errors.TopicAuthorizationFailedError.errno:
            raise self.connection.denied(operation, topic)
        if code:
            raise errors.for_code(code)
