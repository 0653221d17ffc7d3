"""Reads a partition as elements, a block at a time, through the cache."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.records import Extent, Record
from provenance_plugin.index.rows import ints
from provenance_plugin.rules.apply.cache import (
    BLOCK,
    Block,
    BlockCache,
    Clocks,
    Digest,
    ElementAddress,
    Keys,
)
from provenance_plugin.rules.elements import Binding, Converted, Function, Functions, Row, convert
from provenance_plugin.rules.language.evaluate import SCAN_LIMIT, UNKNOWN, Item, Summary, Unreadable
from provenance_plugin.rules.language.predicate import Undecidable, parse_field
from provenance_plugin.trace.context import LimitError
from provenance_plugin.trace.lineage import Lineage

# How far before a block the first record of a many-to-one element is sought.
GATHER_REACH = 64 * BLOCK
_BLOCKS_IN_HAND = 4
# Discarded records cost a replay each, so fewer are read around the one that is wanted.
_REPLAYED_BLOCK = 16

_clock_field = lru_cache(maxsize=256)(parse_field)


@dataclass
class Conversion:
    """How records become elements. One serves every query.

    `decode` gives a row whose value is `Unreadable` for a record that can never be read, and
    raises ProvenanceError for one that cannot be read just now.
    """

    decode: Callable[[Record, Binding | None], Row]
    functions: Functions = field(default_factory=dict)
    limit: int = SCAN_LIMIT  # of records read for one query, and of elements scanned for one output
    shows: Callable[[str], bool] = lambda topic: True  # whether answers may quote a topic's values
    cache: BlockCache = field(default_factory=BlockCache)


class RecordReaders:
    """One query's access to records."""

    def __init__(self, conversion: Conversion, lineage: Lineage) -> None:
        self.conversion = conversion
        self.lineage = lineage
        self.records = lineage.context.records
        self.passing = BlockCache()  # what must not outlive the query
        self.records_read = 0
        self._readers: dict[tuple[int, int, Clocks], Reader] = {}

    def reader(self, log: int, binding: Binding | None = None, clocks: Clocks = ()) -> "Reader":
        name = (log, id(binding), clocks)
        if name not in self._readers:
            self._readers[name] = Reader(self, log, binding, clocks)
        return self._readers[name]

    def name_failures(self) -> None:
        """Gives a gap for each record of these logs that replay failed to make."""
        if replay := self.lineage.context.replay:
            for log in {log for log, _, _ in self._readers}:
                self.lineage.not_replayed(log, ints(replay.failures(log)))


class Reader:
    def __init__(
        self, readers: RecordReaders, log: int, binding: Binding | None, clocks: Clocks
    ) -> None:
        self._readers, self._index = readers, readers.lineage.index
        self._log, self._binding, self._clocks = log, binding, clocks
        self.name = self._index.catalog.logs[log]
        # Only a new leader can change what an offset holds, so nothing is kept from an earlier one.
        form = binding and [binding.fields, binding.reader, repr(binding.mapping)]
        self._form = json.dumps([form, self.extent.leader_epoch])
        self._digests = readers.conversion.cache.digests(self.name, self._form, clocks)
        self._passing_digests: dict[int, Digest] = {}
        self._in_hand: dict[tuple[int, int], Block] = {}
        replay = readers.lineage.context.replay
        self._is_discarded = replay is not None and replay.is_discarded(self.name.topic)
        self._size = _REPLAYED_BLOCK if self._is_discarded else BLOCK
        self._bytes_read = 0

    @cached_property
    def extent(self) -> Extent:
        """Empty where the topic is gone, or is another topic of the same name."""
        topic, topic_id, partition = self.name
        partitions = [] if is_channel(topic) else [(topic, partition)]
        extent = self._readers.records.extents(partitions).get((topic, partition))
        return extent if extent and extent.topic_id == topic_id else Extent(topic_id, 0, 0)

    def items(self, offset: int) -> list[Item] | None:
        """A record's elements in order, or None if it is gone."""
        return self._block(offset, self._size).items.get(offset)

    def key(self, offset: int) -> bytes | None:
        keys = self._block(offset, self._size).keys
        if offset not in keys:
            raise Undecidable("its trigger is no longer in Kafka")
        return keys[offset]

    def summary(self, offset: int) -> Summary:
        """Bounds on the block that holds an offset."""
        number = offset // BLOCK
        digest = self._passing_digests.get(number) or self._digests.blocks.get(number)
        if digest is None or digest.end <= offset:
            if self._is_discarded and not self._clocks:
                return UNKNOWN  # a block's keys are not worth its replay
            block = self._block(offset, BLOCK)
            digest = Digest(self._summarised(number, block), block.end)
            (self._digests.blocks if block.lasting else self._passing_digests)[number] = digest
        return digest.summary if offset < digest.end else UNKNOWN

    def summary_up_to(self, offset: int) -> Summary | None:
        """Bounds on every journaled input up to an offset, if they are known without reading."""
        return self._digests.up_to(min(self.inputs.start, offset), offset)

    def summary_of(self, item: Item) -> Summary:
        return Summary(self._times([item]), (item.key,))

    @cached_property
    def inputs(self) -> range:
        return self._index.taken_range(self._log)

    def digest_next(self, offsets: range) -> bool:
        """Digests the next full block of these offsets. False if there is none, or it must wait."""
        number = max(self._digests.ahead, offsets.start // BLOCK)
        if number >= offsets.stop // BLOCK or not self.extent.end:
            return False
        self.summary((number + 1) * BLOCK - 1)
        if number in self._passing_digests:
            return False
        self._digests.ahead = number + 1
        return True

    def _block(self, offset: int, size: int) -> Block:
        number = offset // size
        block = self._in_hand.get((number, size))
        if block is not None and offset < block.end:
            return block
        form = self._form if size == BLOCK else f"{self._form}/{size}"
        readers, name = self._readers, (self.name, form, number)
        block = readers.passing.blocks.get(name) or readers.conversion.cache.blocks.get(name)
        if block is None or block.end <= offset:
            block = self._converted(number * size, (number + 1) * size)
            # What stands for a discarded record in one query may not do for the next.
            is_shared = block.lasting and not self._is_discarded
            (readers.conversion.cache if is_shared else readers.passing).blocks.put(
                name, block, block.size
            )
        if len(self._in_hand) >= _BLOCKS_IN_HAND:
            del self._in_hand[next(iter(self._in_hand))]
        self._in_hand[number, size] = block
        return block

    def _converted(self, first: int, end: int) -> Block:
        # A block past the end is one of a topic that is gone: all its records are missing.
        is_gone = first >= self.extent.end
        end = end if is_gone else min(end, self.extent.end)
        rows, lasting = self._rows(first, end)
        # What is missing of a discarded topic may yet be made again.
        lasting &= not self._is_discarded or len(rows) == end - first
        converted = self._elements(rows, first)
        by_offset = {row.offset: row for row in rows}
        faults = {row.offset: row.value for row in rows if isinstance(row.value, Unreadable)}
        faults |= {offset: Unreadable(reason) for offset, reason in converted.failed.items()}
        if not self._readers.conversion.shows(self.name.topic):
            faults = dict.fromkeys(faults, Unreadable("The reason is withheld, as the value is."))
        far = Unreadable(f"Its element may begin more than {GATHER_REACH:,} records before it.")
        faults |= dict.fromkeys(converted.undecided, far)
        items: dict[int, list[Item]] = {offset: [] for offset in by_offset}
        for element in converted.elements:
            if (row := by_offset.get(element.offset)) and row.offset not in faults:
                origin = ElementAddress(self.name, row.offset, element.position, element.earlier)
                items[row.offset].append(Item(row.key, row.timestamp, element.value, origin))
        for offset in faults.keys() & by_offset.keys():
            row = by_offset[offset]
            items[offset] = [
                Item(row.key, row.timestamp, faults[offset], ElementAddress(self.name, offset))
            ]
        # Large values count for more, so that the cache's bound is one on memory too.
        size = 1 + sum(map(len, items.values())) + self._bytes_read // 500
        keys = {row.offset: row.key for row in rows}
        return Block(items, keys, end, size, lasting and not is_gone)

    def _rows(self, first: int, end: int) -> tuple[list[Row], bool]:
        readers = self._readers
        offsets = range(max(first, self.extent.start), min(end, self.extent.end))
        readers.records_read += len(offsets)
        if readers.records_read > readers.conversion.limit:
            raise LimitError(
                f"Rules read {readers.conversion.limit:,} records for this query, which is the "
                f"limit, and had reached {self.name.topic}:{self.name.partition}:{first}. Bound "
                "the rule with last() or lateness=, or use proactive conversion."
            )
        readers.lineage.pace()
        topic, _, partition = self.name
        fetched = readers.records.fetch(topic, partition, offsets) if offsets else {}
        self._bytes_read = sum(len(record.value or b"") for record in fetched.values())
        rows, lasting = [], True
        for _, record in sorted(fetched.items()):
            try:
                rows.append(readers.conversion.decode(record, self._binding))
            except ProvenanceError as error:
                value, lasting = Unreadable(str(error)), False
                rows.append(Row(record.offset, record.key, record.timestamp_ms / 1000, value))
        return rows, lasting

    def _elements(self, rows: list[Row], first: int) -> Converted:
        mapping = self._binding.mapping if self._binding else None
        gathers = isinstance(mapping, Function) and mapping.by is not None
        start, reach = first, BLOCK
        while True:
            readable = (row for row in rows if not isinstance(row.value, Unreadable))
            functions = self._readers.conversion.functions
            converted = convert(self._binding, readable, functions, from_start=not start)
            decided = max(converted.undecided, default=-1) < first
            if not gathers or decided or reach > GATHER_REACH or start <= self.extent.start:
                return converted
            earlier = max(0, first - reach)
            rows = self._rows(earlier, start)[0] + rows
            start, reach = earlier, 2 * reach

    def _summarised(self, number: int, block: Block) -> Summary:
        first = number * BLOCK
        items = [item for elements in block.items.values() for item in elements]
        keys = Keys.of({item.key for item in items})
        faulty = [item.origin.offset for item in items if isinstance(item.value, Unreadable)]
        if faulty or len(block.items) < block.end - first:
            # Transaction markers, and bad records that the app passed over, are in no history.
            used = set(self._index.used_between(self._log, first, block.end - 1).tolist())
            if not used <= block.items.keys() or (first < self.extent.start and not used):
                return UNKNOWN
            if block.lasting:
                passed_over = {offset for offset in faulty if offset < self.inputs.stop} - used
                items = [item for item in items if item.origin.offset not in passed_over]
        return Summary(self._times(items), keys)

    def _times(self, items: list[Item]) -> dict[str | None, tuple[float, float]]:
        bounds = {}
        for clock in self._clocks:
            named = None if clock is None else _clock_field(clock)
            try:
                times = [time for item in items if (time := item.time(named)) is not None]
            except Undecidable:
                continue
            # Items with no time must be looked at, or a misspelt field would go unnoticed.
            if times or not items:
                bounds[clock] = (min(times, default=math.inf), max(times, default=-math.inf))
        return bounds
