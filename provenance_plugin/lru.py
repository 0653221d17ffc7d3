"""The one cache: least recently used entries go first, within a bound on their total size."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """Safe across threads. It always keeps the newest entry, however large."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Key) -> Value | None:
        if (entry := self._entries.get(key)) is None:
            return None
        # To wait here would make busy threads take turns at every read, for a better order.
        if self._lock.acquire(blocking=False):
            try:
                if key in self._entries:
                    self._entries.move_to_end(key)
            finally:
                self._lock.release()
        return entry[0]

    def put(self, key: Key, value: Value, size: int = 1) -> None:
        with self._lock:
            if (old := self._entries.pop(key, None)) is not None:
                self._room += old[1]
            self._entries[key] = value, size
            self._room -= size
            while self._room < 0 and len(self._entries) > 1:
                self._room += self._entries.popitem(last=False)[1][1]
