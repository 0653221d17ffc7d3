"""Keeps on local disk the ranges of the archive's files that queries last used."""

import threading
from collections import OrderedDict
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

_BLOCK = 4096  # what a file takes at least


class DiskCache:
    """It never raises, and what it gives may be damaged. Safe across threads."""

    def __init__(self, folder: Path, capacity: int) -> None:
        self.size, self._folder, self._capacity = 0, folder, capacity
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._lock = threading.Lock()
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            found = [(file.stat(), file.name) for file in folder.iterdir()]
            for stat, name in sorted(found, key=lambda each: each[0].st_mtime):
                self._note(name, stat.st_size)

    def get(self, key: object) -> bytes | None:
        with self._lock:
            if (name := _name(key)) not in self._sizes:
                return None
            self._sizes.move_to_end(name)
        with suppress(OSError):
            return (self._folder / name).read_bytes()
        return None

    def put(self, key: object, data: bytes) -> None:
        self._note(name := _name(key), len(data))
        with suppress(OSError):
            if name in self._sizes:
                (self._folder / name).write_bytes(data)

    def drop_older_than(self, time_ms: int) -> None:
        """Those that were fetched before then, so that no copy long outlives its part."""
        with self._lock:
            for name in list(self._sizes):
                with suppress(OSError):
                    if (self._folder / name).stat().st_mtime * 1000 < time_ms:
                        self._drop(name)

    def _note(self, name: str, size: int) -> None:
        with self._lock:
            self.size += size + _BLOCK - self._sizes.pop(name, 0)
            self._sizes[name] = size + _BLOCK
            while self.size > self._capacity:
                self._drop(next(iter(self._sizes)))

    def _drop(self, name: str) -> None:
        self.size -= self._sizes.pop(name)
        with suppress(OSError):
            (self._folder / name).unlink()


def _name(key: object) -> str:
    return blake2b(repr(key).encode(), digest_size=16).hexdigest()
