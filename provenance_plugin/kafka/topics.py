"""Creates the product's own topics, with their retention. Ones that exist are left alone."""

import logging
from collections.abc import Mapping

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.kafka.cluster import Cluster, TopicRefusedError
from provenance_plugin.settings import Topics, number_setting

logger = logging.getLogger("faust_provenance")

_HOUR_MS = 3_600_000
_QUERY_PARTITIONS = 4
_ACL_BITS = {"read": 3, "write to": 4}
# What to do without, in turn, on a cluster that refuses a topic's settings.
_OPTIONAL = (
    ("segment.ms",),
    ("message.timestamp.type",),
    ("segment.ms", "message.timestamp.type"),
)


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


async def create_topic(
    cluster: Cluster, name: str, partitions: int, config: Mapping[str, str]
) -> None:
    """Hosted services and administrators' policies each refuse some settings."""
    refusals: list[TopicRefusedError] = []
    for left_out in ((), *_OPTIONAL):
        kept = {setting: config[setting] for setting in config if setting not in left_out}
        try:
            await cluster.create_topic(name, partitions, kept)
        except TopicRefusedError as refusal:
            if not refusal.is_about_settings:
                raise
            refusals.append(refusal)
            continue
        if left_out:
            without, reason = " and ".join(left_out), refusals[0].reason
            logger.info("Created %s without %s, since Kafka said: %s.", name, without, reason)
        return
    raise refusals[-1]


async def create_journal(cluster: Cluster, topics: Topics) -> None:
    partitions = int(number_setting("JOURNAL_PARTITIONS", 1, 1))
    await create_topic(cluster, topics.journal, partitions, journal_config())


async def create_query_topics(cluster: Cluster, topics: Topics) -> None:
    await create_topic(cluster, topics.answers, 1, retention_config(_HOUR_MS))
    await create_topic(cluster, topics.queries, _QUERY_PARTITIONS, retention_config(_HOUR_MS))


async def check_agent_rights(cluster: Cluster, topics: Topics) -> None:
    """Without one of these, the service would say that it is ready and then answer nothing."""
    needed = {topics.journal: "read", topics.queries: "read", topics.answers: "write to"}
    for name, topic in (await cluster.topics(needed)).items():
        if not topic.rights >> _ACL_BITS[needed[name]] & 1:
            raise cluster.connection.denied(needed[name], name)
    if not await cluster.may_join(topics.group):
        raise ProvenanceError(
            f"The {cluster.connection.user} may not read the group {topics.group}. "
            "Add an ACL for it."
        )
