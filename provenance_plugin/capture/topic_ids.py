"""Which incarnation of each topic a batch's addresses belong to.

A topic that is deleted and made again reuses addresses. Calling a new record old only makes a
gap, while calling an old record new would name the wrong cause. So a new id applies only to
batches sealed after it was seen, and, for a topic that the app reads, only once a rebalance has
emptied the app's buffers.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.journal import Header
from provenance_plugin.kafka.cluster import Cluster

_CHECK_SECONDS = 2.0
_DELETED = "deleted"


class _Incarnation(NamedTuple):
    id: str
    from_batch: int
    from_generation: int


class TopicIds:
    def __init__(self) -> None:
        self._seen: dict[str, list[_Incarnation]] = {}
        self._checked_at = 0.0

    async def refresh(
        self, cluster: Cluster, names: Iterable[str], inputs: list[str], batch: int, generation: int
    ) -> set[str]:
        """Looks topics up if any is new or it is time, and returns those that were made again."""
        names = {name for name in names if not is_channel(name)}
        if time.monotonic() < self._checked_at + _CHECK_SECONDS and names <= self._seen.keys():
            return set()
        remade = set()
        for name, topic in (
            await cluster.topics(names | self._seen.keys(), denied_ok=True)
        ).items():
            history = self._seen.setdefault(name, [_Incarnation(topic.id, 0, 0)])
            if history[-1].id != topic.id:
                since = generation + 1 if name in inputs else 0
                history.append(_Incarnation(topic.id, batch, since))
                remade.add(name)
        self._checked_at = time.monotonic()
        return remade

    def of(self, header: Header, names: Iterable[str], used: set[str]) -> dict[str, str]:
        ids = {name: _DELETED for name in used if not is_channel(name)}
        for name in names:
            for seen in self._seen.get(name, ()):
                if header.number >= seen.from_batch and header.generation >= seen.from_generation:
                    ids[name] = seen.id
        return ids
