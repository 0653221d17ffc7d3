"""Reads topics' settings, which a user may not be allowed to do."""

from collections.abc import Iterable

from provenance_plugin.kafka import requests
from provenance_plugin.kafka.cluster import Cluster

_SIZE_LIMITS = ("max.message.bytes", "segment.bytes")


class ConfigReader(Cluster):
    async def batch_limits(self, topics: Iterable[str]) -> dict[str, int]:
        """The size of the largest batch that each topic takes, where the broker will say."""
        request = requests.describe_topic_configs(topics, _SIZE_LIMITS)
        response = await self._client.send(self._any(), request)
        limits = {}
        for code, _, _, topic, entries in response.resources:
            values = {name: int(value) for name, value, *_ in entries if name in _SIZE_LIMITS}
            if not code and _SIZE_LIMITS[0] in values:
                limits[topic] = min(values.values())
        return limits
