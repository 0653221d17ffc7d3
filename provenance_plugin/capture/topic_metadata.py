"""Which incarnation of each topic a batch's addresses belong to, and which leader epochs.

A topic that is deleted and made again reuses addresses. Calling a new record old only makes a
gap, while calling an old record new would name the wrong cause. So a new id applies only to
batches sealed after it was seen, and, for a topic that the app reads, only once a rebalance has
emptied the app's buffers. A log that is cut reuses addresses too, so a leader epoch applies only
to sends that were made after it was seen: an earlier one's acknowledgement can come late.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.journal import Header
from provenance_plugin.kafka.cluster import Cluster

_CHECK_SECONDS = 2.0
_DELETED = "deleted"


class _Incarnation(NamedTuple):
    id: str
    from_batch: int
    from_generation: int


class _LeaderEpochs(NamedTuple):
    topic_id: str
    by_partition: dict[int, int]
    from_seq: int


class TopicMetadata:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen: dict[str, list[_Incarnation]] = {}
        self._epochs: dict[str, list[_LeaderEpochs]] = {}
        self._checked_at = 0.0

    async def refresh(
        self, cluster: Cluster, needed: Iterable[str], expected: Iterable[str]
    ) -> set[str]:
        """Looks topics up if a needed one is new or it is time. Gives those that were made again.

        Those that are only `expected` come along, so that their epochs are known before their use.
        """
        names = {name for name in needed if not is_channel(name)}
        if time.monotonic() < self._checked_at + _CHECK_SECONDS and names <= self._seen.keys():
            return set()
        names |= self._seen.keys() | {name for name in expected if not is_channel(name)}
        recorder, remade = self._recorder, set()
        batch, generation = recorder.number, recorder.generation
        topics = await cluster.topics(names, denied_ok=True)
        unsent = recorder.first_unsent()
        for name, topic in topics.items():
            history = self._seen.setdefault(name, [_Incarnation(topic.id, 0, 0)])
            if history[-1].id != topic.id:
                since = generation + 1 if name in recorder.topics else 0
                history.append(_Incarnation(topic.id, batch, since))
                remade.add(name)
            epochs = self._epochs.setdefault(name, [])
            if not epochs or epochs[-1][:2] != (topic.id, topic.leader_epochs):
                epochs.append(_LeaderEpochs(topic.id, topic.leader_epochs, unsent))
        self._checked_at = time.monotonic()
        return remade

    def existing(self, names: set[str]) -> set[str]:
        return names & self._seen.keys()

    def ids(self, header: Header, names: Iterable[str], used: set[str]) -> dict[str, str]:
        ids = {name: _DELETED for name in used if not is_channel(name)}
        for name in names:
            for seen in self._seen.get(name, ()):
                if header.number >= seen.from_batch and header.generation >= seen.from_generation:
                    ids[name] = seen.id
        return ids

    def leader_epochs(self, header: Header, oldest_send: int) -> dict[int, int]:
        """By acked port. Batches must come in order, and have their `topic_ids`."""
        found = {}
        for number, port in header.ports.items():
            if port.pe or port.role or not (history := self._epochs.get(port.topic)):
                continue
            while len(history) > 1 and history[1].from_seq <= oldest_send:
                del history[0]
            topic_id, epochs, from_seq = history[0]
            applies = from_seq <= oldest_send and topic_id == header.topic_ids.get(port.topic)
            if applies and (epoch := epochs.get(port.partition)):
                found[number] = epoch
        return found
