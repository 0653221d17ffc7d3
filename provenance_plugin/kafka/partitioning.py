"""Where a producer would put a record."""

from collections.abc import Callable
from functools import cache

from aiokafka.partitioner import murmur2


def partitioner(count_of: Callable[[str], int]) -> Callable[[str, bytes | None, int], int]:
    """From a topic and a key. A record with no key could go anywhere, and goes where preferred."""
    count_of = cache(count_of)

    def partition_of(topic: str, key: bytes | None, preferred: int) -> int:
        return int(preferred if key is None else murmur2(key) & 0x7FFFFFFF) % (count_of(topic) or 1)

    return partition_of
