"""Converted records, kept between queries. All of it can be made again from Kafka.

A partition is converted in blocks of consecutive offsets. The elements of the latest few blocks
are kept, and a small digest of every block: the span of its times, and which keys it may hold.
"""

import threading
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from provenance_plugin.index.catalog import PartitionLog
from provenance_plugin.lru import LruCache
from provenance_plugin.rules.language.evaluate import Item, Summary

BLOCK = 256
CACHED_ELEMENTS = 100_000
_KEY_BITS = 1024

Clocks = tuple[str | None, ...]  # time fields; None is Kafka's timestamp
BlockName = tuple[PartitionLog, str, int]  # the text identifies the binding


class ElementAddress(NamedTuple):
    """Which element an `Item` is."""

    log: PartitionLog
    offset: int
    position: int | None = None
    earlier: tuple[int, ...] = ()


class Block(NamedTuple):
    items: dict[int, list[Item]]  # by offset; a record that is gone has no entry
    keys: dict[int, bytes | None]
    end: int  # one past the last offset that the partition had
    size: int
    lasting: bool  # false where a fault may pass, as an outage of the registry does


@dataclass(frozen=True, slots=True)
class Keys:
    """A set that may claim keys that it lacks, and never denies one that it has."""

    bits: int

    @classmethod
    def of(cls, keys: Iterable[bytes | None]) -> "Keys":
        return cls(sum({1 << zlib.crc32(key or b"") % _KEY_BITS for key in keys}))

    def __contains__(self, key: object) -> bool:
        return bool(self.bits >> zlib.crc32(key if isinstance(key, bytes) else b"") % _KEY_BITS & 1)


class Digest(NamedTuple):
    summary: Summary
    end: int


def merged(left: Summary, right: Summary) -> Summary:
    times = {
        clock: (min(least, right.times[clock][0]), max(greatest, right.times[clock][1]))
        for clock, (least, greatest) in left.times.items()
        if clock in right.times
    }
    if isinstance(left.keys, Keys) and isinstance(right.keys, Keys):
        return Summary(times, Keys(left.keys.bits | right.keys.bits))
    return Summary(times)


@dataclass
class Digests:
    """Those of one partition, by block."""

    blocks: dict[int, Digest] = field(default_factory=dict)
    ahead: int = 0  # the block that proactive conversion does next
    _base: int = 0
    _running: list[Summary] = field(default_factory=list)  # of all blocks from the base to each
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def up_to(self, first: int, last: int) -> Summary | None:
        """Bounds on a span of offsets that begins where the journal does, if all are digested."""
        base, top = first // BLOCK, last // BLOCK
        with self._lock:
            if base != self._base:
                self._base, self._running = base, []
                for expired in [number for number in list(self.blocks) if number < base]:
                    del self.blocks[expired]
            running = self._running
            while (number := base + len(running)) < top:
                digest = self.blocks.get(number)
                if digest is None or digest.end < (number + 1) * BLOCK:
                    return None
                running.append(merged(running[-1], digest.summary) if running else digest.summary)
            digest = self.blocks.get(top)
            if digest is None or digest.end <= last:
                return None
            return merged(running[top - base - 1], digest.summary) if top > base else digest.summary


class BlockCache:
    """Safe across threads."""

    def __init__(self, elements: int = CACHED_ELEMENTS) -> None:
        self.blocks: LruCache[BlockName, Block] = LruCache(elements)
        self._digests: dict[tuple[PartitionLog, str, Clocks], Digests] = {}
        self._lock = threading.Lock()

    def digests(self, log: PartitionLog, binding: str, clocks: Clocks) -> Digests:
        with self._lock:
            return self._digests.setdefault((log, binding, clocks), Digests())
