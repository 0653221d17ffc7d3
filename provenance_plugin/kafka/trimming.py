"""Finds who has read how far in a topic, and deletes its oldest records."""

import uuid
from collections.abc import Iterable
from typing import Any

from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka import requests
from provenance_plugin.kafka.cluster import Cluster, Partition


class Trimmer(Cluster):
    async def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offset that a consumer group would resume from, where it has committed one."""
        found = await self._client.send(self._any(), requests.find_coordinator(group))
        _check(found.error_code)
        offsets = await self._offsets_of(found.coordinator_id, group)
        return {partition: offsets[partition] for partition in partitions if partition in offsets}

    async def readers(self, topics: set[str], *, but: str) -> dict[str, str]:
        """For each topic that has one, a consumer group that subscribes to it or has read it.

        Kafka lists only the groups that this user may describe, so that must be all of them.
        """
        unheard_of = requests.find_coordinator(uuid.uuid4().hex)
        probe = await self._client.send(self._any(), unheard_of)
        if probe.error_code == errors.GroupAuthorizationFailedError.errno:
            raise ProvenanceError(
                f"The {self.connection.user} may not describe every consumer group, so it cannot "
                "tell who else reads the discarded topics. Add an ACL: Describe on the group *."
            )
        readers: dict[str, str] = {}
        for broker in self._client.cluster.brokers():
            listed = await self._client.send(broker.nodeId, requests.list_groups())
            _check(listed.error_code)
            groups = [group for group, *_ in listed.groups if group != but]
            for group in groups:
                read = {topic for topic, _ in await self._offsets_of(broker.nodeId, group)}
                readers |= dict.fromkeys(read & topics, group)
            if groups:
                described = await self._client.send(broker.nodeId, requests.describe_groups(groups))
                for _, group, _, _, _, members, *_ in described.groups:
                    subscribed = {topic for m in members for topic in _subscription(m[3])}
                    readers |= dict.fromkeys(subscribed & topics, group)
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

    async def _offsets_of(self, node: int, group: str) -> dict[Partition, int]:
        response = await self._client.send(node, requests.committed_offsets(group))
        _check(response.error_code)
        return {
            (topic, partition): offset
            for topic, partitions in response.topics
            for partition, offset, *_ in partitions
            if offset >= 0
        }


def _check(code: int) -> None:
    if code:
        raise errors.for_code(code)


def _subscription(metadata: bytes) -> Any:
    try:
        return ConsumerProtocolMemberMetadata.decode(metadata).subscription
    except ValueError:
        return ()  # it is no consumer
