"""Creates the product's own topics, with their retention. Ones that exist are left alone."""

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.cluster import Cluster
from provenance_plugin.settings import Topics, number_setting

_HOUR_MS = 3_600_000
_QUERY_PARTITIONS = 4
_ACL_BITS = {"read": 3, "write to": 4}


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


async def check_agent_rights(cluster: Cluster, topics: Topics) -> None:
    """Without one of these, an agent would say that it is ready and then answer nothing."""
    needed = {topics.journal: "read", topics.queries: "read", topics.answers: "write to"}
    for name, topic in (await cluster.topics(needed)).items():
        if not topic.rights >> _ACL_BITS[needed[name]] & 1:
            raise cluster.connection.denied(needed[name], name)
    if not await cluster.may_join(topics.group):
        raise ProvenanceError(
            f"The {cluster.connection.user} may not read the group {topics.group}. "
            "Add an ACL for it."
        )
