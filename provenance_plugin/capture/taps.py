"""What an access to one table means. Subclasses say where other stores differ from memory."""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any

from faust.types import EventT

from provenance_plugin.analysis.flow import holds_scalars
from provenance_plugin.capture import shapes, sites
from provenance_plugin.capture.recorder import Step
from provenance_plugin.capture.run import Capture
from provenance_plugin.capture.shapes import SCALARS
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats import flow, ops, stamp
from provenance_plugin.formats.ops import Shard


class Tap:
    """The memory store, which hands out the very objects that it holds."""

    # The compiled hooks read these.
    __slots__ = ("__dict__", "_changelog", "_shard", "capture", "stamps", "updating")

    shares_objects = True

    def __init__(self, capture: Capture, table: Any) -> None:
        self.capture = capture
        self.table = table
        self.recorder = capture.recorder
        # Stamps for the changelog records that the writes just journaled are about to send.
        self.stamps: deque[bytes] = deque()
        # Cells between the two halves of a `+=`, and whether they had a value.
        self.updating: dict[Hashable, bool] = {}
        self.closing: Step | None = None
        self._changelog = self.recorder.outlet(table.changelog_topic_name, -1)
        self._shard = self.recorder.shard(Shard(table.name))
        self._default = shapes.default_of(table.default)
        self.holds_mutables = False
        self._is_taken_for_scalars = holds_scalars(table)  # by the analysis of flow
        self._is_memory = hooks.store_kind(table) == "memory"
        self._changelog_failed_in = -1

    def spell(self, key: Any) -> Hashable:
        """What tells this key's cell from others. In a dict, that is the key itself."""
        hashable: Hashable = key
        return hashable

    def accepts(self, key: Any) -> bool:
        """An unhashable key is the app's mistake, which Faust raises, and no fault of capture's."""
        try:
            hash(self.spell(key))
        except TypeError:
            return False
        return True

    def shard_read(self, key: Any) -> int:
        return self._shard

    def shard_written(self) -> int | None:
        return self._shard

    def got(self, key: Any, value: Any, site: int) -> None:
        if site == sites.UPDATE:
            self.updating[self.spell(key)] = True
            return
        if type(value) in SCALARS or shapes.is_scalar(value):
            self.found(key, site)
            return
        step = self.capture.reading_step()
        shared = self._is_shared(value)
        changes = shared and not (site == sites.UNCHANGED and shapes.is_flat(value))
        if step is None and not changes:
            return
        step = step or self.capture.stray_step()
        shard, spelled, placed = self.shard_read(key), self.spell(key), self.capture.placement(step)
        read = ops.READ if not changes and shapes.is_flat_model(value) else ops.READ | ops.LOOSE
        code = ops.BORROW | placed.late if changes else read
        self.recorder.access(step, code | placed.read, shard, spelled)
        if shared:
            self.recorder.hold(step, shard, spelled, placed.held)

    def missed(self, key: Any, site: int) -> None:
        """A cell with no value has no causes. In a loop, it ends the last turn's read."""
        if site == sites.UPDATE:
            self.updating[self.spell(key)] = False
        elif (step := self.capture.live_step()) and (bits := self.capture.placement(step).missed):
            self.recorder.mark(step, flow.MISSED, 0, bits)

    def found(self, key: Any, site: int) -> None:
        step = self.capture.reading_step()
        if step is not None and site != sites.BOOKKEEPING:
            code = ops.READ | self.capture.placement(step).read
            self.recorder.access(step, code, self.shard_read(key), self.spell(key))

    def setting(self, key: Any, value: Any, site: int) -> None:
        if (shard := self.shard_written()) is None:
            return
        spelled = self.spell(key)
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
        code |= (
            self.capture.placement(step).late if code & ops.LATE else self.capture.effect_bits(step)
        )
        seq = self.recorder.access(step, code, shard, spelled)
        self.stamps.append(self.recorder.write_stamp(seq, self._changelog))

    def adding(self, key: Any, had_value: bool) -> None:
        """`setting` for the commonest case, a scalar's `+=` on the memory store, done briskly."""
        recorder, step = self.recorder, self.capture.current.get()
        if step is None or step.owner.current_event is not step.token:
            step = self.capture.stray_step()
        code = (ops.UPDATE if had_value else ops.WRITE) | self.capture.effect_bits(step)
        seq = recorder.access(step, code, self._shard, key)
        self.stamps.append(recorder.write_stamp(seq, self._changelog))

    def set_failed(self, key: Any) -> None:
        """The write is journaled, but the store may have kept the old value."""
        self.stamps.clear()
        if (shard := self.shard_written()) is not None and self.accepts(key):
            self.recorder.apply(shard, self.spell(key), None)

    def deleted(self, key: Any) -> None:
        if (shard := self.shard_written()) is not None:
            spelled = self.spell(key)
            self.updating.pop(spelled, None)
            step = self.capture.live_step() or self.capture.stray_step()
            self.recorder.access(step, ops.DELETE, shard, spelled)

    def scanned(self) -> None:
        step = self.capture.reading_step()
        if step is not None:
            self.scan_shard(step, self._shard, self.size())

    def scan_shard(self, step: Step, shard: int, size: int) -> None:
        placed = self.capture.placement(step)
        self.recorder.scan(step, shard, size, placed.read)
        self.recorder.hold(step, shard, None, placed.held)

    def lend(self, site: int, key: Any, value: Any) -> None:
        """A scan is handing the app this value, which the app may then change in place."""
        try:
            if self.table.provenance_tap is self and not (
                shapes.is_scalar(value)
                or not self._is_shared(value)
                or (site == sites.UNCHANGED and shapes.is_flat(value))
            ):
                step = self.capture.reading_step() or self.capture.stray_step()
                placed = self.capture.placement(step)
                code = ops.BORROW | placed.read | placed.late
                self.recorder.access(step, code, self._shard, self.spell(key))
                self.recorder.hold(step, self._shard, None, placed.held)
        except Exception:
            self.capture.fail()

    def size(self) -> int:
        """Any store but memory may have to go through its keys to count them."""
        return len(self.table.data) if self._is_memory else -1

    def applying(self, batch: Iterable[EventT[Any]]) -> None:
        """Each changelog record's stamp names the write that made it."""
        for event in batch:
            message = event.message
            flags = ops.BLANK | ops.GONE if message.value is None else 0
            self.holds_mutables |= self.shares_objects and type(event.value) not in SCALARS
            self.apply(*self.applied_cell(event), event, flags)

    def apply(self, shard: int, key: Hashable, event: EventT[Any], flags: int) -> None:
        message = event.message
        record = message.topic, message.partition, message.offset
        self.recorder.apply(shard, key, _origin_of(event), flags, record)

    def applied_cell(self, event: EventT[Any]) -> tuple[int, Hashable]:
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
        """A change did not reach the changelog. Each batch says so, since batches expire."""
        if self._changelog_failed_in != self.recorder.number:
            self._changelog_failed_in = self.recorder.number
            self.recorder.note("changelog_failed")

    def close(self) -> None:
        """Called when the run ends."""

    def _is_shared(self, container: Any) -> bool:
        """Whether the app and the table have the same object, which can be changed."""
        if not self.shares_objects or shapes.is_frozen(container):
            return False
        if self._is_taken_for_scalars:
            self._is_taken_for_scalars = False
            for placer in self.recorder.placer_of.values():
                placer.distrust()
        return True

    def _is_default(self, literal: Any) -> bool:
        return self._default is not shapes.NO_DEFAULT and bool(literal == self._default)

    def _container(self, step: Step, site: int, shard: int, key: Hashable, value: Any) -> int:
        # A model that the trigger alone has made keeps nothing of the cell's past.
        loose = (
            0 if step.sole and site != sites.UPDATE and shapes.is_flat_model(value) else ops.LOOSE
        )
        if not self._is_shared(value):
            return loose
        self.holds_mutables = True
        if site in (sites.LITERAL, sites.UPDATE) or (
            site == sites.UNCHANGED and shapes.is_flat(value)
        ):
            return loose
        self.recorder.hold(step, shard, key, self.capture.placement(step).held)
        return ops.LOOSE | ops.LATE


def _origin_of(event: EventT[Any]) -> stamp.Stamp | None:
    headers = event.message.headers
    pairs = headers.items() if isinstance(headers, dict) else headers
    value = stamp.find_stamp(pairs, event.message.topic)  # type: ignore[arg-type]
    return stamp.parse_stamp(value) if value else None
