"""A part's manifest, and where a part's objects are. docs/archive.md describes them.

A partition's parts form a chain: each begins where the one before it ends. Its manifest is written
last, only if there is none yet, and is named for that offset. So of two writers one wins, and a
part without all of its rows is never seen. A part that is written again, to mend it or to join
small ones, has both of its offsets in its name, and stands for all that it covers.
"""

import gzip
import json
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from provenance_plugin.archive.bucket import Bucket, MissingObjectError
from provenance_plugin.errors import ArchiveError

ARCHIVE_VERSION = 1
ROOT = f"lineage/v{ARCHIVE_VERSION}"

_NAME = re.compile(rf"{ROOT}/parts/(\w+)/(\d+)/(\d{{20}})(?:-(\d{{20}}))?\.json\.gz")
_MAX_BYTES = 1 << 30


class DamagedError(ArchiveError):
    pass


class Chain(NamedTuple):
    """One partition of one journal."""

    journal_id: str
    partition: int

    def folder(self, of: str) -> str:
        return f"{ROOT}/{of}/{self.journal_id or 'none'}/{self.partition}"

    def manifest(self, first: int, end: int | None = None) -> str:
        return f"{self.folder('parts')}/{first:020}{'' if end is None else f'-{end:020}'}.json.gz"

    def rows(self, first: int, end: int) -> str:
        return f"{self.folder('rows')}/{first:020}-{end:020}"


class Entry(NamedTuple):
    """A manifest as a listing shows it."""

    name: str
    size: int
    written_ms: int
    first: int
    end: int | None  # of a part that was written again


@dataclass
class Manifest:
    first: int
    end: int
    start: int  # the first record's offset. Those before it had expired
    written_ms: int
    rows: int  # as a chunk counts them
    names: list[list[Any]]  # the catalog's
    digest: dict[str, Any]
    cursors: dict[str, list[Any]]  # by run
    pieces: dict[str, list[list[int]]]  # by kind
    files: dict[str, list[Any]]  # likewise, each a `files.FileInfo`

    @property
    def begun_ms(self) -> int:
        return int(min(self.digest["begun_ms"].values()))

    @property
    def ended_ms(self) -> int:
        return int(self.digest["ended_ms"])

    def to_bytes(self) -> bytes:
        text = json.dumps({"version": ARCHIVE_VERSION, **vars(self)}, separators=(",", ":"))
        return gzip.compress(text.encode(), 3, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Manifest":
        return cls(**inflated(data, ARCHIVE_VERSION))


def inflated(data: bytes, version: int) -> dict[str, Any]:
    """The other fields of some gzipped JSON that must have this version."""
    inflater = zlib.decompressobj(wbits=31)  # which checks gzip's checksum
    fields: dict[str, Any] = json.loads(inflater.decompress(data, _MAX_BYTES))
    if fields.pop("version") != version or not inflater.eof:
        raise ValueError
    return fields


def read_manifest(bucket: Bucket, name: str) -> tuple[Manifest, bytes] | None:
    """With its bytes, or None if it is not there."""
    try:
        data = bucket.get(name)
    except MissingObjectError:
        return None
    try:
        manifest = Manifest.from_bytes(data)
        if f"/{manifest.first:020}" not in name or manifest.end <= manifest.first:
            raise ValueError
    except (ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
        raise DamagedError(f"{bucket.url}/{name} is damaged.") from error
    return manifest, data


def list_chains(bucket: Bucket, only: Chain | None = None) -> dict[Chain, list[Entry]]:
    """Each chain's entries by their first offsets. Of those that tie, the widest comes first."""
    chains = defaultdict(list)
    for listed in bucket.list(only.folder("parts") if only else f"{ROOT}/parts"):
        if match := _NAME.fullmatch(listed.name):
            journal_id, partition, first, end = match.groups()
            chain = Chain("" if journal_id == "none" else journal_id, int(partition))
            chains[chain].append(Entry(*listed, int(first), int(end) if end else None))
    return {
        chain: sorted(entries, key=lambda entry: (entry.first, -(entry.end or 0)))
        for chain, entries in chains.items()
    }


def with_covers(entries: list[Entry]) -> list[tuple[Entry, Entry | None]]:
    """Each entry, and any that stands for it. Of two that overlap, only the first counts."""
    found: list[tuple[Entry, Entry | None]] = []
    cover: Entry | None = None
    for entry in entries:
        if cover and cover.end and entry.first < cover.end:
            found.append((entry, cover))
        else:
            found.append((entry, None))
            cover = entry
    return found


def standing(entries: list[Entry]) -> list[Entry]:
    return [entry for entry, cover in with_covers(entries) if cover is None]
