"""What one attempt at a query works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import Gap
from provenance_plugin.formats.records import Extent, Record, Records
from provenance_plugin.formats.values import Presenter, present_plainly
from provenance_plugin.index.call_values import RecordedValues
from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import Ints, Rows
from provenance_plugin.index.runs import Run
from provenance_plugin.lru import LruCache

_CACHED_STAMPS = 400_000


class LimitError(ProvenanceError):
    """A trace ran past a limit. What it found until then still holds."""

    @property
    def cause(self) -> str:
        """Its first sentence, for a caller that knows a better remedy."""
        return str(self).partition(". ")[0]


class NotYetError(ProvenanceError):
    """What the query names is not there, though it may be soon."""

    def __init__(self, message: str, status: str = "not_found") -> None:
        super().__init__(message)
        self.status = status


class Replay(Records, Protocol):
    """The cluster as if no group had discarded its inner records, which are made again."""

    def is_discarded(self, topic: str) -> bool: ...

    def hand_offs(self, log: int, offsets: Ints) -> Mapping[int, Record | None]:
        """Those values of an in-memory channel that replay can look for. None where it failed."""

    def was_made(self, log: int, offsets: Ints) -> bool: ...

    def failures(self, log: int) -> Mapping[int, Gap]:
        """By offset, why records could not be made again."""

    def warnings(self) -> list[str]: ...


# By a log and its leader epoch, since only a new leader can change what an offset holds.
StampCache = LruCache[tuple[PartitionLog, int], Rows]


def new_stamp_cache() -> StampCache:
    return LruCache(_CACHED_STAMPS)


@dataclass(frozen=True)
class TraceContext:
    index: IndexReader
    kafka: Records
    now_ms: int
    # Called in every loop. It may wait, to let other queries go first, or raise LimitError.
    pace: Callable[[], None] = lambda: None
    present: Presenter = present_plainly
    shows_keys: bool = True
    shows_topic: Callable[[str], bool] = lambda topic: False  # asked where not all keys are shown
    replay: Replay | None = None
    call_values: RecordedValues = field(default_factory=RecordedValues)
    stamps: StampCache = field(default_factory=new_stamp_cache)
    # By log, offsets that are known to have held two records. A trace stops at them.
    replaced: Mapping[int, Ints] = field(default_factory=dict)

    @property
    def records(self) -> Records:
        return self.replay or self.kafka

    def shows(self, topic: str) -> bool:
        return self.shows_keys or self.shows_topic(topic)

    def shows_calls(self, run: Run, name: str) -> bool:
        """A call's target and values can hold anything that its PE took in."""
        pe = run.topology.pe(name) if run.topology else None
        return self.shows_keys or bool(pe and pe.inputs and all(map(self.shows_topic, pe.inputs)))

    def extents(self, logs: list[int], records: Records | None = None) -> dict[int, Extent]:
        """Of those logs that Kafka still has. A topic that was made again is another log."""
        names = {log: self.index.catalog.logs[log] for log in logs}
        wanted = {(name.topic, name.partition) for name in names.values()}
        found = (records or self.kafka).extents(
            sorted(tp for tp in wanted if not is_channel(tp[0]))
        )
        return {
            log: extent
            for log, (topic, topic_id, partition) in names.items()
            if (extent := found.get((topic, partition))) and extent.topic_id == topic_id
        }

    def extent(self, log: int) -> Extent | None:
        return self.extents([log]).get(log)
