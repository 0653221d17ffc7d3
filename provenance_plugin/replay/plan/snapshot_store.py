"""The service's table of snapshots.

Keys in the store begin with a letter: j how far the topic has been read, c a chunk, m a manifest,
n the same manifest's name alone, o the key that an offset of the topic wrote. A chunk's or a
manifest's value begins with the latest offset that held it, so it expires when Kafka's last copy
does, and is stored once however often it came.
"""

import json
import struct
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b

from provenance_plugin.errors import FormatError
from provenance_plugin.formats.records import Record
from provenance_plugin.index.pages import Store
from provenance_plugin.replay import snapshot
from provenance_plugin.replay.protocol import Problem, ReplayError
from provenance_plugin.replay.snapshot import Chunk, Manifest

SNAPSHOT_STORE_VERSION = 1

_NUMBER = struct.Struct(">Q")


def _owner(run: int, unit: str) -> bytes:
    return _NUMBER.pack(run) + blake2b(unit.encode(errors="replace"), digest_size=8).digest()


def _missing() -> ReplayError:
    message = "Part of a snapshot has expired, or never reached Kafka."
    return ReplayError(Problem("no_snapshot", message))


class SnapshotStore:
    """One thread writes it; any number read."""

    def __init__(self, store: Store, topic_id: str) -> None:
        self._store = store
        fresh = json.dumps([SNAPSHOT_STORE_VERSION, topic_id, 0, 0]).encode()
        try:
            version, self.topic_id, self.start, self.position = json.loads(store.get(b"j") or fresh)
        except ValueError as error:
            raise FormatError("The table of snapshots is damaged.") from error
        if (version, self.topic_id) != (SNAPSHOT_STORE_VERSION, topic_id):
            raise FormatError("The table of snapshots is of another format or another topic.")
        self._seqs: dict[bytes, list[int]] = defaultdict(list)
        for key, _ in store.items(b"n"):
            self._seqs[key[1:17]].append(_NUMBER.unpack(key[17:])[0])

    def add(self, records: Iterable[Record]) -> list[FormatError]:
        """Returns what was wrong with the records that it skipped."""
        changes: dict[bytes, bytes | None] = {}
        errors, new = [], []

        def piece(digest: str) -> bytes:
            key = b"c" + digest.encode()
            if (data := changes.get(key) or self._store.get(key)) is None:
                raise FormatError("The pieces of a large part of a snapshot have expired.")
            return data[_NUMBER.size :]

        for record in records:
            self.position = record.offset + 1
            try:
                kind, body = snapshot.unpack(record.value or b"")
                if kind == snapshot.JOIN:
                    kind, body = snapshot.joined(body, piece)
                if kind == snapshot.MANIFEST:
                    manifest = Manifest.from_bytes(body)
                    new.append((_owner(manifest.run, manifest.unit), manifest.seq))
                    key = b"m" + new[-1][0] + _NUMBER.pack(manifest.seq)
                    changes[b"n" + key[1:]] = b""
                else:
                    key = b"c" + Chunk.of(body).digest.encode()
            except FormatError as error:
                errors.append(error)
                continue
            changes[key] = _NUMBER.pack(record.offset) + body
            changes[b"o" + _NUMBER.pack(record.offset)] = key
        self._commit(changes)
        for owner, seq in new:
            if self.latest_of(owner, seq) != seq:
                insort(self._seqs[owner], seq)
        return errors

    def expire(self, start: int) -> None:
        """Drops what the topic, which now begins at this offset, no longer holds."""
        changes: dict[bytes, bytes | None] = {}
        gone: dict[bytes, set[int]] = defaultdict(set)
        for offset in range(self.start, min(start, self.position)):
            if key := self._store.get(name := b"o" + _NUMBER.pack(offset)):
                changes[name] = None
                if (self._store.get(key) or b"")[:8] == name[1:]:
                    changes[key] = None
                    if key[:1] == b"m":
                        changes[b"n" + key[1:]] = None
                        gone[key[1:17]].add(_NUMBER.unpack(key[17:])[0])
        for owner, seqs in gone.items():
            self._seqs[owner] = [seq for seq in self._seqs[owner] if seq not in seqs]
        self.start, self.position = start, max(start, self.position)
        self._commit(changes)

    def latest_of(self, owner: bytes, seq: int) -> int | None:
        seqs = self._seqs.get(owner, [])
        at = bisect_right(seqs, seq)
        return seqs[at - 1] if at else None

    def latest(self, run: int, unit: str, seq: int) -> int | None:
        """Where the last snapshot at or before an operation was taken."""
        return self.latest_of(_owner(run, unit), seq)

    def first(self, run: int, unit: str, seq: int) -> int | None:
        """Where the first snapshot at or after an operation was taken."""
        seqs = self._seqs.get(_owner(run, unit), [])
        at = bisect_left(seqs, seq)
        return seqs[at] if at < len(seqs) else None

    def chain(self, run: int, unit: str, seq: int) -> list[Manifest]:
        """A snapshot after those that it builds on, oldest first."""
        manifests: list[Manifest] = []
        at: int | None = seq
        while at is not None:
            data = self._store.get(b"m" + _owner(run, unit) + _NUMBER.pack(at))
            if data is None:
                raise _missing()
            manifests.append(manifest := Manifest.from_bytes(data[8:]))
            if manifest.problem:
                message = f"The state of {unit} could not be saved: {manifest.problem}."
                raise ReplayError(Problem("no_snapshot", message))
            at = manifest.parent
        return manifests[::-1]

    def chunk(self, digest: str) -> bytes:
        data = self._store.get(b"c" + digest.encode())
        if data is None:
            raise _missing()
        return data[8:]

    def _commit(self, changes: dict[bytes, bytes | None]) -> None:
        progress = [SNAPSHOT_STORE_VERSION, self.topic_id, self.start, self.position]
        self._store.write(changes | {b"j": json.dumps(progress).encode()})
