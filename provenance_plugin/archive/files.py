"""A part's tables as Parquet files. A row group is a few pages, and can be read by itself."""

import io
import zlib
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from provenance_plugin.archive.manifest import DamagedError
from provenance_plugin.index.catalog import Catalog
from provenance_plugin.index.columns import COLUMNS, OF_A_RUN
from provenance_plugin.index.pages import PAGE_ROWS, Page
from provenance_plugin.index.sorting import Table

GROUP_PAGES = 4

_GROUP_ROWS = GROUP_PAGES * PAGE_ROWS
# The columns that say which series a row is of.
_OWNERS = dict.fromkeys(OF_A_RUN, ("run",)) | {
    "cells": ("run", "shard"),
    "scans": ("run", "shard"),
    "taken": ("run", "log"),
    "applied": ("origin_run",),
    "inputs": ("log",),
    "outputs": ("log",),
    "unstamped_copies": ("log",),
    "call_reads": ("system",),
    "call_writes": ("system",),
    "watermarks": ("app",),
}
_FEW_VALUES = frozenset(
    ("run", "origin_run", "shard", "log", "system", "app", "port", "a", "code", "endpoint", "error")
)
_UNORDERED = frozenset(("cell", "check", "b", "key"))
_OPTIONS = {"compression": "zstd", "store_schema": False}
_NAME_FIELDS = ("name", "app", "pe", "role", "topic", "topic_id", "table", "system", "file")


class FileInfo(NamedTuple):
    size: int
    footer: int  # its size
    footer_checksum: int
    checksums: str  # of each row group's values, in eight hexadecimal digits


def table_file(kind: str, table: Table) -> tuple[bytes, FileInfo]:
    names = [*_OWNERS[kind], *COLUMNS[kind]]
    fields = [(name, pa.int64(), False) for name in names]
    schema = pa.schema(fields + [("key", pa.binary(), False)] * (kind == "keys"))
    sink, checksums = pa.BufferOutputStream(), ""
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[name for name in names if name in _FEW_VALUES],
        column_encoding=dict.fromkeys({*names} - _FEW_VALUES - _UNORDERED, "DELTA_BINARY_PACKED"),
        write_statistics=names[: len(_OWNERS[kind]) + 1],
        write_batch_size=_GROUP_ROWS,
        **_OPTIONS,
    ) as writer:
        owners, ends = table.owners[: len(_OWNERS[kind])], np.append(table.starts, len(table.order))
        for at, group in zip(count(0, _GROUP_ROWS), table.pages(GROUP_PAGES)):
            sizes = np.diff(ends.clip(at, at + _GROUP_ROWS))
            arrays = [*map(_array, [*np.repeat(owners, sizes, axis=1), *group.table])]
            arrays += [pa.array(group.keys, pa.binary())] if group.keys else []
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))
            checksums += _checksum(*group)
    data = sink.getvalue().to_pybytes()
    footer = int.from_bytes(data[-8:-4], "little") + 8
    return data, FileInfo(len(data), footer, zlib.crc32(data[-footer:]), checksums)


def names_file(catalog: Catalog) -> bytes:
    """For other programs. The service takes the names from the manifest."""
    rows = []
    for kind in ("logs", "ports", "shards", "topics", "apps", "endpoints", "systems", "errors"):
        for name, number in getattr(catalog, kind).ids.items():
            fields = {"name": name} if isinstance(name, str) else name._asdict()
            fields["name"] = fields.get("name") or fields.get("error")
            texts = {n: _text(value) for n, value in fields.items() if isinstance(value, str)}
            rows.append(fields | texts | {"id": number, "kind": kind[:-1]})
    fields = [("id", pa.int64()), *((name, pa.string()) for name in ("kind", *_NAME_FIELDS))]
    fields += [(name, pa.int64()) for name in ("partition", "log", "line")]
    table = pa.Table.from_pylist(sorted(rows, key=lambda row: row["id"]), pa.schema(fields))
    pq.write_table(table, sink := pa.BufferOutputStream(), **_OPTIONS)
    return bytes(sink.getvalue())


def read_footer(data: bytes, info: FileInfo) -> Any:
    if zlib.crc32(data) != info.footer_checksum:
        raise DamagedError("Its footer fails its checksum.")
    return pq.read_metadata(pa.BufferReader(b"PAR1" + data))


def group_range(footer: Any, group: int) -> tuple[int, int]:
    chunks = footer.row_group(group)
    first, last = chunks.column(0), chunks.column(chunks.num_columns - 1)
    return _start(first), _start(last) + last.total_compressed_size


def read_group(kind: str, info: FileInfo, footer: Any, group: int, data: bytes) -> list[Page]:
    """`data` is that range of the file."""
    source = _Range(info.size, group_range(footer, group)[0], data)
    names = [*COLUMNS[kind], *(["key"] if kind == "keys" else [])]
    try:
        file = pq.ParquetFile(source, metadata=footer, pre_buffer=False)
        rows = file.read_row_group(group, names, use_threads=False)
        table = np.stack([rows[name].to_numpy() for name in COLUMNS[kind]])
        keys = rows["key"].to_pylist() if kind == "keys" else None
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedError("Its rows cannot be read.") from error
    if _checksum(table, keys) != info.checksums[8 * group : 8 * group + 8]:
        raise DamagedError("Its rows fail their checksum.")
    cuts = (slice(at, at + PAGE_ROWS) for at in range(0, table.shape[1], PAGE_ROWS))
    return [Page(table[:, cut], keys and keys[cut]) for cut in cuts]


def _array(values: Any) -> Any:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])


def _start(chunk: Any) -> int:
    return int(chunk.dictionary_page_offset or chunk.data_page_offset)


def _checksum(table: Any, keys: list[bytes] | None) -> str:
    checksum = zlib.crc32(b"\0".join(keys or ()))
    for column in table:
        checksum = zlib.crc32(column.astype("<i8", copy=False), checksum)
    return f"{checksum:08x}"


def _text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


class _Range(io.RawIOBase):
    """A file of which only one range is at hand."""

    def __init__(self, size: int, start: int, data: bytes) -> None:
        self._size, self._start, self._data, self._at = size, start, data, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: int = -1) -> bytes:
        at, self._at = self._at - self._start, self._at + size
        return self._data[at : at + size] if at >= 0 else b""
