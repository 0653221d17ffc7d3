"""The index's store: each part's pages in a file of its own, and all else in RocksDB.

RocksDB would write pages twice, copy them in each compaction, and give their space back late.
"""

import os
import struct
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from provenance_plugin.errors import FormatError
from provenance_plugin.index.parts import PAGE, part_of
from provenance_plugin.service.store import RocksStore, translated

SUFFIX = ".part"

_POINTER = struct.Struct("<QII")  # a page's place in its file, its size and its checksum


class IndexStore(RocksStore):
    """A part's pages must be written together, and deleted together."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        named = {part_of(key) for letter in (b"d", b"x") for key, _ in self.items(letter)}
        for file in set(folder.glob(f"*{SUFFIX}")) - set(map(self._file, named)):
            file.unlink()  # a crash came between the two writes

    def get(self, key: bytes) -> bytes | None:
        if (value := super().get(key)) is None or not key.startswith(PAGE):
            return value
        start, size, checksum = _POINTER.unpack(value)
        try:
            with self._file(part_of(key)).open("rb", buffering=0) as file:
                data = os.pread(file.fileno(), size, start)
        except FileNotFoundError:
            return None
        if zlib.crc32(data) != checksum:
            raise FormatError(f"The index in {self.folder} is damaged: a page fails its checksum.")
        return data

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        rest, written, deleted = dict(changes), defaultdict[int, dict[bytes, bytes]](dict), set()
        for key, value in changes.items():
            if key.startswith(PAGE) and value is None:
                deleted.add(part_of(key))
            elif key.startswith(PAGE) and value is not None:
                written[part_of(key)][key] = value
        for part, pages in written.items():
            with translated(self.folder), self._file(part).open("wb") as file:
                for key, page in pages.items():
                    rest[key] = _POINTER.pack(file.tell(), len(page), zlib.crc32(page))
                    file.write(page)
                file.flush()
                os.fsync(file.fileno())
        super().write(rest)
        for part in deleted:
            self._file(part).unlink(missing_ok=True)

    def _file(self, part: int) -> Path:
        return self.folder / f"{part:012}{SUFFIX}"
