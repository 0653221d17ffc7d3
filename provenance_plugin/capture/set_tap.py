"""What an access means for a SetTable."""

from collections.abc import Iterable
from typing import Any

from provenance_plugin.capture import sites
from provenance_plugin.capture.taps import Tap
from provenance_plugin.faust_private import hooks
from provenance_plugin.formats import ops


class SetTap(Tap):
    """A SetTable. Its sets live in memory on any store, and its changelog holds their changes."""

    def got(self, key: Any, value: Any, site: int) -> None:
        step = self.capture.reading_step()
        if step is not None and site != sites.SET_CHANGE:
            placed, spelled = self.capture.placement(step), self.spell(key)
            if value:
                self.recorder.access(step, ops.READ | ops.LOOSE | placed.read, self._shard, spelled)
            self.recorder.hold(step, self._shard, spelled, placed.held)

    def found(self, key: Any, site: int) -> None:
        # Merely looking a key up creates its set, so one may exist that nothing has written.
        if (step := self.capture.reading_step()) is not None:
            code = ops.READ | ops.LOOSE | (0 if self.table.data[key] else ops.MAYBE)
            code |= self.capture.placement(step).read
            self.recorder.access(step, code, self._shard, self.spell(key))

    def changing(self, key: Any) -> None:
        step = self.capture.live_step() or self.capture.stray_step()
        code = (ops.UPDATE if self.table.data[key] else ops.WRITE) | ops.LOOSE
        code |= self.capture.effect_bits(step)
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
            self.apply(self._shard, self.spell(key), event, flags)

    def loading(self, keys: Iterable[Any]) -> None:
        """Sets that come from local disk replace what the changelog gave."""
        for key in keys:
            self.recorder.apply(self._shard, self.spell(key), None, ops.LOOSE)
