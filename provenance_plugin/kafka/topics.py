"""Creates the product's own topics, with their retention. Ones that exist are left alone."""

from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.settings import Topics, number_setting

_HOUR_MS = 3_600_000
_QUERY_PARTITIONS = 4


def retention_config(retention_ms: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(retention_ms),
        # Kafka deletes whole segments, so they must roll well within the retention.
        "segment.ms": str(max(retention_ms // 4, 1000)),
        "message.timestamp.type": "LogAppendTime",
    }


def journal_config() -> dict[str, str]:
    return retention_config(int(number_setting("RETENTION_HOURS", 168, 0.001) * _HOUR_MS))


async def create_journal(cluster: Cluster, topics: Topics) -> None:
    await cluster.create_topic(topics.journal, 1, journal_config())


async def create_query_topics(cluster: Cluster, topics: Topics) -> None:
    await cluster.create_topic(topics.answers, 1, retention_config(_HOUR_MS))
    await cluster.create_topic(topics.queries, _QUERY_PARTITIONS, retention_config(_HOUR_MS))
