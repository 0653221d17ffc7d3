"""What an access to one table means, for each kind of store."""

from collections import deque
from collections.abc import Iterable
from json.encoder import encode_basestring_ascii
from pathlib import Path
from types import FrameType
from typing import Any

from faust import current_event
from faust.types import EventT

from provenance_plugin.capture import shapes, sites
from provenance_plugin.capture.run import Capture
from provenance_plugin.capture.shapes import SCALARS
from provenance_plugin.capture.sites import site_of
from provenance_plugin.core import ops, stamp
from provenance_plugin.core.keys import bounded, memory_key
from provenance_plugin.core.ops import Shard
from provenance_plugin.core.recorder import Step
from provenance_plugin.faust_private import hooks


class Tap:
    """The memory store, which hands out the very objects that it holds."""

    shares_objects = True

    def __init__(self, capture: Capture, table: Any) -> None:
        self.capture = capture
        self.table = table
        self.recorder = capture.recorder
        # Stamps for the changelog records that the writes just journaled are about to send.
        self.stamps: deque[bytes] = deque()
        # Cells between the two halves of a `+=`, and whether they had a value.
        self.updating: dict[bytes, bool] = {}
        self.closing: Step | None = None
        self._changelog = self.recorder.outlet(table.changelog_topic_name, -1)
        self._shard = self.recorder.shard(Shard(table.name))
        self._default = shapes.default_of(table.default)
        self._holds_mutables = False
        self._changelog_failed = False
        self._last_spelled: tuple[Any, bytes] = (None, memory_key(None))

    def spell(self, key: Any) -> bytes:
        last, spelled = self._last_spelled
        if key is not last:
            spelled = memory_key(key)
            self._last_spelled = key, spelled  # a `+=` asks twice, and a read often follows
        return spelled

    def shard_read(self, key: Any) -> int:
        return self._shard

    def shard_written(self) -> int | None:
        return self._shard

    def got(self, key: Any, value: Any, frame: FrameType | None) -> None:
        site = site_of(frame)
        if site == sites.UPDATE:
            self.updating[self.spell(key)] = True
            return
        step = self.capture.reading_step()
        if type(value) in SCALARS or shapes.is_scalar(value):
            if step is not None and site != sites.BOOKKEEPING:
                self.recorder.access(step, ops.READ, self.shard_read(key), self.spell(key))
            return
        shared = self.shares_objects and not shapes.is_frozen(value)
        changes = shared and not (site == sites.UNCHANGED and shapes.is_flat(value))
        if step is None and not changes:
            return
        step = step or self.capture.stray_step()
        shard, spelled = self.shard_read(key), self.spell(key)
        self.recorder.access(step, ops.BORROW if changes else ops.READ | ops.LOOSE, shard, spelled)
        if shared:
            self.recorder.hold(step, shard, spelled)

    def missed(self, key: Any, frame: FrameType | None) -> None:
        """A cell with no value has no causes, so only an update needs to know."""
        if site_of(frame) == sites.UPDATE:
            self.updating[self.spell(key)] = False

    def found(self, key: Any, frame: FrameType | None) -> None:
        step = self.capture.reading_step()
        if step is not None and site_of(frame) != sites.BOOKKEEPING:
            self.recorder.access(step, ops.READ, self.shard_read(key), self.spell(key))

    def setting(self, key: Any, value: Any, frame: FrameType | None) -> None:
        if (shard := self.shard_written()) is None:
            return
        site, spelled = site_of(frame), self.spell(key)
        step = self.capture.live_step() or self.capture.stray_step()
        had_value = self.updating.pop(spelled, None) if self.updating else None
        code = ops.WRITE
        if site == sites.UPDATE:
            if had_value is None:
                # The right-hand side wrote this very cell, so what the update read is not known.
                step = self.capture.stray_step(ops.UNSEEN)
            elif had_value:
                code = ops.UPDATE
        elif site == sites.LITERAL and self._is_default(value):
            code = ops.RESET
        if type(value) not in SCALARS and not shapes.is_scalar(value):
            code |= self._container(step, site, shard, spelled, value)
        seq = self.recorder.access(step, code, shard, spelled)
        self.stamps.append(self.recorder.write_stamp(seq, self._changelog))

    def set_failed(self, key: Any) -> None:
        """The write is journaled, but the store may have kept the old value."""
        self.stamps.clear()
        if (shard := self.shard_written()) is not None:
            self.recorder.apply(shard, self.spell(key), None)

    def deleted(self, key: Any) -> None:
        if (shard := self.shard_written()) is not None:
            spelled = self.spell(key)
            self.updating.pop(spelled, None)
            step = self.capture.live_step() or self.capture.stray_step()
            self.recorder.access(step, ops.DELETE, shard, spelled)

    def scanned(self, frame: FrameType | None, *, values: bool) -> None:
        step = self.capture.reading_step()
        if step is not None:
            self.recorder.scan(step, self._shard, self.size())
            self.recorder.hold(step, self._shard, None)
        if values and self._holds_mutables:
            only_read = site_of(frame) == sites.UNCHANGED
            for key, value in self.table.data.items():
                if not (
                    shapes.is_scalar(value)
                    or shapes.is_frozen(value)
                    or (only_read and shapes.is_flat(value))
                ):
                    step = step or self.capture.stray_step()
                    self.recorder.access(step, ops.BORROW, self._shard, self.spell(key))

    def size(self) -> int:
        return len(self.table.data)

    def applying(self, batch: Iterable[EventT[Any]]) -> None:
        """Each changelog record's stamp names the write that made it."""
        for event in batch:
            message = event.message
            flags = ops.BLANK | ops.GONE if message.value is None else 0
            self._holds_mutables |= type(event.value) not in SCALARS
            self.recorder.apply(*self.applied_cell(event), _origin(event), flags)

    def applied_cell(self, event: EventT[Any]) -> tuple[int, bytes]:
        return self._shard, self.spell(hooks.recovered_key(self.table, event.key))

    def expiring(self, key: Any) -> None:
        """Begins the step of a window's close, which reads the cell and ends its history."""
        self.capture.leave(self.closing)
        pe = f"{self.table.name}.on_window_close"
        step = self.closing = self.capture.enter(pe)
        if watcher := self.capture.watchers.get(pe):
            watcher.began(step, [], key)
        if key in self.table.data:
            shard, spelled = self.shard_read(key), self.spell(key)
            loose = 0 if shapes.is_scalar(self.table.data[key]) else ops.LOOSE
            self.recorder.access(step, ops.READ | loose, shard, spelled)
            self.recorder.access(step, ops.DELETE, shard, spelled)

    def changelog_failed(self) -> None:
        if not self._changelog_failed:
            self._changelog_failed = True
            self.recorder.note("changelog_failed")

    def close(self) -> None:
        """Called when the run ends."""

    def _is_default(self, literal: Any) -> bool:
        return self._default is not shapes.NO_DEFAULT and bool(literal == self._default)

    def _container(self, step: Step, site: int, shard: int, key: bytes, value: Any) -> int:
        if not self.shares_objects or shapes.is_frozen(value):
            return ops.LOOSE
        self._holds_mutables = True
        if site in (sites.LITERAL, sites.UPDATE) or (
            site == sites.UNCHANGED and shapes.is_flat(value)
        ):
            return ops.LOOSE
        self.recorder.hold(step, shard, key)
        return ops.LOOSE | ops.LATE


class RocksTap(Tap):
    """RocksDB: a database for each partition, which outlives the run and gives out copies."""

    shares_objects = False

    def __init__(self, capture: Capture, table: Any) -> None:
        super().__init__(capture, table)
        self._store = table.data
        self._encode = hooks.key_encoder(self._store)
        self._text_is_json = table.key_serializer == "json" and self._encode('a"') == b'"a\\""'
        self._by_event = not (table.is_global or table.use_partitioner)
        self._shards: dict[int, int] = {}
        self.opened: dict[int, dict[str, Any]] = {}
        hooks.watch_databases(self._store, self._observe)

    def spell(self, key: Any) -> bytes:
        if self._text_is_json and type(key) is str and key.isascii() and key.isprintable():
            return bounded(encode_basestring_ascii(key).encode())
        try:
            return bounded(self._encode(key))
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

    def got(self, key: Any, value: Any, frame: FrameType | None) -> None:
        if (
            self._by_event
            or site_of(frame) != sites.UPDATE
            or self.shard_read(key) == self.shard_written()
        ):
            super().got(key, value, frame)
            return
        # This update takes its value from one partition and leaves it in another.
        super().got(key, value, None)
        self.updating[self.spell(key)] = False

    def scanned(self, frame: FrameType | None, *, values: bool) -> None:
        if (step := self.capture.reading_step()) is not None:
            for partition in hooks.open_partitions(self._store):
                self.recorder.scan(step, self._shard_of(partition), -1)
                self.recorder.hold(step, self._shard_of(partition), None)

    def applied_cell(self, event: EventT[Any]) -> tuple[int, bytes]:
        hooks.ensure_open(self._store, event.message.partition)
        return self._shard_of(event.message.partition), bounded(event.message.key or b"")

    def close(self) -> None:
        for partition, db in hooks.databases(self._store):
            self._observe("closed", partition, db)

    def _shard_of(self, partition: int) -> int:
        if (shard := self._shards.get(partition)) is None:
            shard = self._shards[partition] = self.recorder.shard(Shard(self.table.name, partition))
        return shard

    def _observe(self, kind: str, partition: int, db: Any) -> None:
        with self.capture.guard():
            if kind == "opened":
                identity = (
                    (Path(self._store.partition_path(partition)) / "IDENTITY").read_text().strip()
                )
            elif partition in self.opened:
                identity = self.opened.pop(partition)["identity"]
            else:
                return
            event = self.recorder.note(
                kind,
                table=self.table.name,
                partition=partition,
                identity=identity,
                sequence=db.latest_sequence_number(),
            )
            if kind == "opened":
                self.opened[partition] = event


class SetTap(Tap):
    """A SetTable. Its sets live in memory on any store, and its changelog holds their changes."""

    def got(self, key: Any, value: Any, frame: FrameType | None) -> None:
        step = self.capture.reading_step()
        if step is not None and site_of(frame) != sites.SET_CHANGE:
            if value:
                self.recorder.access(step, ops.READ | ops.LOOSE, self._shard, self.spell(key))
            self.recorder.hold(step, self._shard, self.spell(key))

    def found(self, key: Any, frame: FrameType | None) -> None:
        # Merely looking a key up creates its set, so one may exist that nothing has written.
        if (step := self.capture.reading_step()) is not None:
            code = ops.READ | ops.LOOSE | (0 if self.table.data[key] else ops.MAYBE)
            self.recorder.access(step, code, self._shard, self.spell(key))

    def changing(self, key: Any) -> None:
        step = self.capture.live_step() or self.capture.stray_step()
        code = (ops.UPDATE if self.table.data[key] else ops.WRITE) | ops.LOOSE
        seq = self.recorder.access(step, code, self._shard, self.spell(key))
        self.stamps.clear()
        self.stamps.append(self.recorder.write_stamp(seq, self._changelog))

    def size(self) -> int:
        return -1

    def applying(self, batch: Iterable[Any]) -> None:
        changed = set()
        for event in batch:
            key = hooks.recovered_key(self.table, event.key[1])
            had_value = key in changed or bool(self.table.data.data.get(key))
            changed.add(key)
            flags = ops.LOOSE | (ops.SEES if had_value else 0)
            self.recorder.apply(self._shard, self.spell(key), _origin(event), flags)

    def loading(self, keys: Iterable[Any]) -> None:
        """Sets that come from local disk replace what the changelog gave."""
        for key in keys:
            self.recorder.apply(self._shard, self.spell(key), None, ops.LOOSE)


def _origin(event: EventT[Any]) -> stamp.Stamp | None:
    headers = event.message.headers
    pairs = headers.items() if isinstance(headers, dict) else headers
    value = stamp.find_stamp(pairs, event.message.topic)  # type: ignore[arg-type]
    return stamp.parse_stamp(value) if value else None
