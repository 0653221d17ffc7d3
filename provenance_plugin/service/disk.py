"""How much local disk the service may use, and what the index gives up to stay within that."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from provenance_plugin.archive.cache import DiskCache
from provenance_plugin.index.parts import Part
from provenance_plugin.service.store import size_of
from provenance_plugin.settings import number_setting

# Shares of the cap. The rest is for the next part, and for RocksDB.
_FULL, _AFTER_DROPPING = 0.8, 0.7


class Disk:
    def __init__(self, folder: Path) -> None:
        self.cache: DiskCache | None = None
        self._folder = folder
        self._setting = int(number_setting("DISK_MB", 0) * 2**20)

    def used(self) -> int:
        return self._beside_the_index() + size_of(self._folder / "index")

    def cap(self) -> int:
        """The setting, but never more than the volume has room for, whoever else has filled it."""
        room = shutil.disk_usage(self._folder).free + self.used()
        return min(self._setting or room, room * 9 // 10)

    def surplus(self, sizes: Mapping[Part, int]) -> list[Part]:
        """Of the index's parts, which are given oldest first, those that must go."""
        beside, size, cap = self._beside_the_index(), sum(sizes.values()), self.cap()
        found = []
        for part, freed in sizes.items() if beside + size > _FULL * cap else ():
            if beside + size <= _AFTER_DROPPING * cap:
                break
            found.append(part)
            size -= freed
        return found

    def _beside_the_index(self) -> int:
        stores = sum(size_of(self._folder / name) for name in ("snapshots", "calls"))
        return stores + (self.cache.size if self.cache else 0)
