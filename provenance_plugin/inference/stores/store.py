"""Where a chain's stored views come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.inference.model.views import Output, TopicView


class NoSuchRecordError(ProvenanceError):
    pass


class UnreadableError(ProvenanceError):
    """A record lacks its time or value. The message may quote what it holds."""


class TimedRow(NamedTuple):
    time_ms: int
    partition: int
    offset: int
    value: Any


@dataclass
class TopicExcerpt:
    view: TopicView
    lost_until: int | None = None  # records up to this tick may have been deleted
    covers: range | None = None  # the ticks of a file, which may have been cut at either end
    empty_file: Path | None = None  # its file, if that has no records at all
    unreadable: list[str] = field(default_factory=list)  # why each skipped record has no time
    warnings: list[str] = field(default_factory=list)


class ViewStore(Protocol):
    def output(self, address: Address, *, values: bool) -> Output:
        """Raises NoSuchRecordError."""

    def read(self, topic: str, since: int, before: int, *, values: bool) -> TopicExcerpt:
        """The records of the ticks [since, before)."""

    def latest(self, topic: str) -> int | None:
        """The tick of the topic's last record."""


def empty_file_message(path: Path) -> str:
    return f"{path} is empty: it has a header, and no records. Export its topic again."


def view_of(
    topic: str, rows: Sequence[TimedRow], tick_ms: int, since: int | None, position: int
) -> TopicView:
    """Records of the same millisecond are ordered by partition, and then by offset."""
    times, partitions, offsets = (np.array([row[n] for row in rows], np.int64) for n in range(3))
    order = np.lexsort((offsets, partitions, times))
    values = [rows[place].value for place in order.tolist()]
    ticks = times[order] // tick_ms
    return TopicView(topic, ticks, partitions[order], offsets[order], values, since, position)
