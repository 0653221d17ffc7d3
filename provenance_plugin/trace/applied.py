"""The changelog records that an app's runs have applied, by the run that wrote them."""

from collections.abc import Mapping
from functools import cached_property

from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.runs import TopicPartition
from provenance_plugin.index.watermarks import Watermarks

NO_ORIGIN = 0  # the record had no stamp, or its run has expired


class AppliedChanges:
    def __init__(self, index: IndexReader, app: str) -> None:
        self._index, self._app = index, app

    @cached_property
    def offsets(self) -> dict[int, Mapping[TopicPartition, int]]:
        """By origin: the highest offset of each changelog."""
        return self._index.applied_offsets(self._app)

    def since(self, origin: int, floor: Watermarks | None) -> set[TopicPartition]:
        """The changelogs in which one of that origin may be later than `floor`."""

        def end(name: TopicPartition) -> int:
            return max(map(floor.end, self.logs.get(name, ())), default=0) if floor else 0

        return {name for name, last in self.offsets.get(origin, {}).items() if last >= end(name)}

    @cached_property
    def logs(self) -> dict[TopicPartition, list[int]]:
        found: dict[TopicPartition, list[int]] = {}
        for number, (topic, _, partition) in enumerate(list(self._index.catalog.logs.names)):
            found.setdefault((topic, partition), []).append(number)
        return found
