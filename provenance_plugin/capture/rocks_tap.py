"""What an access means for a table on RocksDB."""

from collections.abc import Hashable, Iterator
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import Any

from faust import current_event
from faust.types import EventT

from provenance_plugin.capture import sites, write_ahead_log
from provenance_plugin.capture.run import Capture
from provenance_plugin.capture.taps import Tap
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats.ops import Shard

# For the keys that all of a worker's folders list, since one batch may have all of their openings.
_LOGGED_BYTES = 384 * 1024


class RocksTap(Tap):
    """RocksDB: a database for each partition, which outlives the run and gives out copies."""

    # The compiled hooks read these.
    __slots__ = ("_by_event", "_databases", "_shards", "_text_is_json")

    shares_objects = False

    def __init__(self, capture: Capture, table: Any) -> None:
        super().__init__(capture, table)
        self._store = table.data
        self._encode = hooks.key_encoder(self._store)
        self._text_is_json = table.key_serializer == "json" and self._encode('a"') == b'"a\\""'
        self._by_event = not (table.is_global or table.use_partitioner)
        self._shards: dict[int, int] = {}
        self.opened: dict[int, dict[str, Any]] = {}
        self._tail: list[write_ahead_log.Piece] = []  # of the folder that is being opened
        self._keeping: set[int] = set()  # partitions that may still have an earlier log
        hooks.before_opening(self._store, self._read_log)
        self._databases = hooks.watch_databases(self._store, self._observe)

    def spell(self, key: Any) -> bytes:
        if self._text_is_json and type(key) is str and key.isascii() and key.isprintable():
            return encode_basestring_ascii(key).encode()
        try:
            return b"%d" % key if self._text_is_json and type(key) is int else self._encode(key)
        except Exception:
            return b""  # Faust is about to raise the same

    def shard_read(self, key: Any) -> int:
        if self._by_event and (event := current_event()) is not None:
            return self._shard_of(event.message.partition)
        partition = hooks.partition_holding(self._store, self._encode(key))
        return self._shard_of(-1 if partition is None else partition)

    def shard_written(self) -> int | None:
        event = current_event()
        if event is None:
            return None
        hooks.ensure_open(self._store, event.message.partition)
        return self._shard_of(event.message.partition)

    def got(self, key: Any, value: Any, site: int) -> None:
        if self._by_event or site != sites.UPDATE or self.shard_read(key) == self.shard_written():
            super().got(key, value, site)
            return
        # This update takes its value from one partition and leaves it in another.
        super().got(key, value, sites.PLAIN)
        self.updating[self.spell(key)] = False

    def scanned(self) -> None:
        if (step := self.capture.reading_step()) is not None:
            for partition in hooks.open_partitions(self._store):
                self.scan_shard(step, self._shard_of(partition), -1)

    def applied_cell(self, event: EventT[Any]) -> tuple[int, Hashable]:
        hooks.ensure_open(self._store, event.message.partition)
        return self._shard_of(event.message.partition), event.message.key or b""

    def sequences(self) -> Iterator[tuple[tuple[str, int, str], int]]:
        """Each open folder, as its table, partition and identity, with its sequence number."""
        for partition, db in hooks.databases(self._store):
            if opened := self.opened.get(partition):
                sequence = db.latest_sequence_number()
                if partition in self._keeping and sequence != opened["sequence"]:
                    self._keeping.remove(partition)
                    write_ahead_log.forget_tail(self._folder(partition))
                yield (self.table.name, partition, opened["identity"]), sequence

    def close(self) -> None:
        for partition, db in hooks.databases(self._store):
            self._observe("closed", partition, db)

    def _shard_of(self, partition: int) -> int:
        if (shard := self._shards.get(partition)) is None:
            shard = self._shards[partition] = self.recorder.shard(Shard(self.table.name, partition))
        return shard

    def _folder(self, partition: int) -> Path:
        return Path(self._store.partition_path(partition))

    def _read_log(self, partition: int) -> None:
        self._tail = []
        with self.capture.guard():
            self._tail = write_ahead_log.keep_tail(self._folder(partition))
            self._keeping.add(partition)

    def _logged(self, partition: int, sequence: int) -> dict[str, Any]:
        tail, self._tail = self._tail, []
        if not tail:
            return {}
        folders = sum(1 for _ in self._folder(partition).parent.glob("*.db"))
        room = _LOGGED_BYTES // max(folders, 1)
        return write_ahead_log.logged(tail, sequence, self._store.offset_key, room)

    def _observe(self, kind: str, partition: int, db: Any) -> None:
        with self.capture.guard():
            if kind == "opened":
                identity = (self._folder(partition) / "IDENTITY").read_text().strip()
            elif partition in self.opened:
                identity = self.opened.pop(partition)["identity"]
            else:
                return
            sequence = db.latest_sequence_number()
            logged = self._logged(partition, sequence) if kind == "opened" else {}
            event = self.recorder.note(
                kind,
                table=self.table.name,
                partition=partition,
                identity=identity,
                sequence=sequence,
                **logged,
            )
            if kind == "opened":
                # This is repeated at each republish, so it goes without the keys.
                self.opened[partition] = {name: event[name] for name in event if name not in logged}
