"""Takes watermarks, and says how often. formats/journal.py says what one proves."""

from collections.abc import Collection, Iterable

from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.journal import Watermark
from provenance_plugin.kafka.cluster import LATEST, Cluster

_MIN_SECONDS = 2.0
_PARTITIONS_A_SECOND = 20


async def take(cluster: Cluster, names: Iterable[str]) -> list[Watermark]:
    """Leaves out a topic that does not exist, or that this user may not describe."""
    topics = await cluster.topics((name for name in names if not is_channel(name)), denied_ok=True)
    partitions = sorted((name, number) for name in topics for number in topics[name].leaders)
    first = await cluster.offsets(partitions, LATEST)
    second = await cluster.offsets(partitions, LATEST)
    # A topic that was made again meanwhile would have its new ends under its old id.
    after = await cluster.topics(topics, denied_ok=True)
    same = {name for name, topic in after.items() if topic.id == topics[name].id}
    return [
        Watermark(t, topics[t].id, p, topics[t].leader_epochs[p], first[t, p], second[t, p])
        for t, p in partitions
        if t in same and (t, p) in first and (t, p) in second
    ]


def period(last: Collection[Watermark], inputs: Collection[str], held: int) -> float | None:
    """The seconds between one run's watermarks. Runs share the work as they share the inputs."""
    if not held:
        return None
    share = held / max(held, sum(mark.topic in inputs for mark in last))
    return max(_MIN_SECONDS, len(last) / _PARTITIONS_A_SECOND) / share
