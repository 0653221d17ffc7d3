"""Finds who has read how far in a topic, and deletes its oldest records."""

import asyncio
import uuid
from collections.abc import Iterable

from aiokafka import errors

from provenance_plugin.errors import ProvenanceError, quoted
from provenance_plugin.kafka import groups, requests
from provenance_plugin.kafka.cluster import Cluster, Partition

_OFFSETS_TOPIC = "__consumer_offsets"
_USUAL_OFFSETS_PARTITIONS = 50
_UNHEARD_OF = uuid.uuid4().hex


class Trimmer(Cluster):
    async def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offset that a consumer group would resume from, where it has committed one."""
        found = await self._client.send(self._any(), requests.find_coordinator(group))
        groups.check(group, found.error_code)
        offsets = await self._offsets_of(found.coordinator_id, group)
        return {partition: offsets[partition] for partition in partitions if partition in offsets}

    async def readers(self, topics: set[str], *, but: str) -> dict[str, str]:
        """For each topic that has one, a consumer group that subscribes to it or has read it.

        It raises unless every group of the cluster could be listed, described and understood.
        """
        coordinators = await self._coordinators()
        readers: dict[str, str] = {}
        for node in {*coordinators, *(broker.nodeId for broker in self._client.cluster.brokers())}:
            listed = await self._client.send(node, requests.list_groups())
            _check_listing(listed.error_code)
            for group, kind, *_ in listed.groups:
                if group != but:
                    # In this order, a member that commits and leaves meanwhile is seen.
                    read = await self._subscriptions(node, group, kind, topics)
                    read |= {topic for topic, _ in await self._offsets_of(node, group)}
                    readers |= dict.fromkeys(read & topics, group)
        if await self._coordinators() != coordinators:
            _check_listing(errors.NotCoordinatorForGroupError.errno)
        return readers

    async def delete_before(self, partition: Partition, offset: int) -> None:
        topic, number = partition
        for node in await self._by_leader([partition]):
            request = requests.delete_records(topic, number, offset, 5000)
            code = (await self._client.send(node, request)).topics[0][1][0][2]
            if code == errors.TopicAuthorizationFailedError.errno:
                raise self.connection.denied("delete records of", topic)
            if code:
                raise ProvenanceError(
                    f"Kafka answers {errors.for_code(code).__name__} to discarding from {topic}. "
                    "Check that its cleanup.policy includes delete."
                )

    async def _coordinators(self) -> list[int]:
        """The broker for each partition of the offsets topic. No other lists that one's groups.

        A name's hash picks its partition, and these names have consecutive hashes.
        """
        topic = (await self.topics([_OFFSETS_TOPIC], denied_ok=True)).get(_OFFSETS_TOPIC)
        count = len(topic.leaders) if topic else _USUAL_OFFSETS_PARTITIONS
        probes = (requests.find_coordinator(_UNHEARD_OF + chr(48 + n)) for n in range(count))
        found = await asyncio.gather(*(self._client.send(self._any(), probe) for probe in probes))
        for response in found:
            # Kafka lists only the groups that this user may describe, so that must be all of them.
            if response.error_code == errors.GroupAuthorizationFailedError.errno:
                raise ProvenanceError(
                    f"The {self.connection.user} may not describe every consumer group, so it "
                    "cannot tell who else reads the discarded topics. "
                    "Add an ACL: Describe on the group *."
                )
            _check_listing(response.error_code)
        return [response.coordinator_id for response in found]

    async def _subscriptions(self, node: int, group: str, kind: str, topics: set[str]) -> set[str]:
        (described,) = (await self._client.send(node, requests.describe_groups([group]))).groups
        if groups.is_classic(described):
            return groups.classic_subscriptions(described)
        if kind != "consumer":  # such as a share group, or a streams group
            raise groups.UnknownReadersError(group, f"is of the unknown kind {quoted(kind)}")
        (described,) = (await self._client.send(node, groups.describe_consumer_group(group))).groups
        return groups.consumer_subscriptions(described, topics)

    async def _offsets_of(self, node: int, group: str) -> dict[Partition, int]:
        response = await self._client.send(node, requests.committed_offsets(group))
        groups.check(group, response.error_code)
        offsets = {}
        for topic, partitions in response.topics:
            for partition, offset, *_, code in partitions:
                groups.check(group, code)
                if offset >= 0:
                    offsets[topic, partition] = offset
        return offsets


def _check_listing(code: int) -> None:
    if code:
        raise ProvenanceError(
            f"Kafka cannot list all of its groups ({errors.for_code(code).__name__}), and one may "
            "be reading the discarded topics. Check the cluster's health if this lasts."
        )
