"""The key-value store of the index, the snapshots and calls' values, on RocksDB."""

import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rocksdict import BlockBasedOptions, Cache, DBCompressionType, Options, Rdict, WriteBatch

from provenance_plugin.errors import FormatError, ProvenanceError


class DiskFullError(ProvenanceError):
    pass


def _options() -> Options:
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_write_buffer_size(16 << 20)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    table = BlockBasedOptions()
    table.set_block_cache(Cache(8 << 20))  # the index keeps decoded pages itself
    options.set_block_based_table_factory(table)
    return options


class RocksStore:
    """Damage raises FormatError, which the caller answers by building the index anew."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()  # rocksdict cannot close a handle that is in use
        with self._guarded():
            folder.mkdir(parents=True, exist_ok=True)
            self._db = Rdict(str(folder), _options())

    def get(self, key: bytes) -> bytes | None:
        with self._guarded():
            value: bytes | None = self._db.get(key)
            return value

    def items(self, prefix: bytes) -> list[tuple[bytes, bytes]]:
        found = []
        with self._guarded():
            cursor = self._db.iter()
            cursor.seek(prefix)
            while cursor.valid() and cursor.key().startswith(prefix):
                found.append((cursor.key(), cursor.value()))
                cursor.next()
            cursor.status()
        return found

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        with self._guarded():
            self._db.write(batch)

    def size(self) -> int:
        return size_of(self.folder)

    def close(self) -> None:
        with self._lock, suppress(Exception):
            self._db.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock, translated(self.folder):
            yield


@contextmanager
def translated(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises nothing narrower
        text = str(error)
        if "lock" in text.lower().replace("block", "").replace(str(folder).lower(), ""):
            raise ProvenanceError(
                f"Another copy of the service is using {folder}. Give each its own --data-dir."
            ) from error
        if isinstance(error, OSError) or "No space" in text or "Permission denied" in text:
            raise (DiskFullError if "No space" in text else ProvenanceError)(
                f"Cannot write the index in {folder}: {text}. "
                "Free space or choose another --data-dir."
            ) from error
        raise FormatError(f"The index in {folder} is damaged: {text[:300]}") from error


def remove_store(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        raise ProvenanceError(f"Cannot remove {folder}. Remove it, or choose another --data-dir.")


def size_of(folder: Path, pattern: str = "*") -> int:
    total = 0
    for file in folder.glob(pattern):
        with suppress(OSError):
            total += file.stat().st_size
    return total
