"""Reads topics' settings, which a user may not be allowed to do."""

from collections.abc import Iterable

from provenance_plugin.kafka import requests
from provenance_plugin.kafka.cluster import Cluster

_SIZE_LIMITS = ("max.message.bytes", "segment.bytes")
_LIFETIMES = ("retention.ms", "segment.ms")


class ConfigReader(Cluster):
    async def batch_limits(self, topics: Iterable[str]) -> dict[str, int]:
        """The size of the largest batch that each topic takes, where the broker will say."""
        found = await self._numbers(topics, _SIZE_LIMITS)
        return {topic: min(own.values()) for topic, own in found.items() if _SIZE_LIMITS[0] in own}

    async def lifetimes_ms(self, topics: Iterable[str]) -> dict[str, int]:
        """For how long each topic may keep a record. Kafka deletes only whole segments."""
        found = await self._retrying(lambda: self._numbers(list(topics), _LIFETIMES))
        known = {topic: [*own.values()] for topic, own in found.items() if len(own) == 2}
        return {topic: sum(times) for topic, times in known.items() if min(times) >= 0}

    async def _numbers(
        self, topics: Iterable[str], names: tuple[str, ...]
    ) -> dict[str, dict[str, int]]:
        response = await self._client.send(
            self._any(), requests.describe_topic_configs(topics, names)
        )
        return {
            topic: {name: int(value) for name, value, *_ in entries if name in names}
            for code, _, _, topic, entries in response.resources
            if not code
        }
