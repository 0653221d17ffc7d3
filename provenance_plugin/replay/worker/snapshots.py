"""Decides when a unit's state is saved, and what each snapshot holds."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from provenance_plugin.capture.recorder import Step
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.faust_private import replay
from provenance_plugin.formats.objects import UnsupportedError
from provenance_plugin.replay import snapshot
from provenance_plugin.replay.groups import Unit
from provenance_plugin.replay.snapshot import Chunk, LayerWriter, Manifest
from provenance_plugin.replay.worker.publisher import Publisher
from provenance_plugin.replay.worker.tracking import track

# A chain of changes ends when it weighs as much as the whole state, or this much.
_MAX_CHAIN_BYTES = 64 << 20
_LINK_BYTES = 4096
_MAX_WAITING = 8


@dataclass
class Odometer:
    """Counts a group's steps. A slow unit's few steps may need many of a fast one's replayed."""

    every: int
    steps: int = 0


@dataclass
class _SnapshotChain:
    epoch: int
    whole_bytes: int | None = None  # known once it is published
    change_bytes: int = _LINK_BYTES
    broken: bool = False

    def goes_on(self, epoch: int) -> bool:
        room = _MAX_CHAIN_BYTES if self.whole_bytes is None else self.whole_bytes
        fits = self.change_bytes < min(room, _MAX_CHAIN_BYTES)
        return fits and epoch == self.epoch and not self.broken


class Snapshots:
    def __init__(
        self,
        capture: Capture,
        unit: Unit,
        odometer: Odometer,
        publisher: Publisher,
        save: Callable[[], bytes] | None,
    ) -> None:
        self.problem = ""  # the first one met
        self._capture, self._unit, self._odometer = capture, unit, odometer
        self._publisher, self._save = publisher, save
        self._tables: dict[str, Any] = {name: capture.app.tables[name] for name in unit.tables}
        self._trackers = {name: track(table) for name, table in self._tables.items()}
        self._chain: _SnapshotChain | None = None
        self._latest: int | None = None
        self._generation: int | None = None
        self._due_step, self._due_time = 0, 0.0
        self._waiting = 0
        self._open: list[Step] = []
        for name, table in self._tables.items():
            self._watch_recovery(name, table)

    def before(self, step: Step, *, has_event: bool, counts_as_open: bool) -> None:
        odometer, generation = self._odometer, self._capture.recorder.generation
        self._open = [s for s in self._open if s.owner.current_event is s.token]
        if generation != self._generation:
            # A timer can fire while tables are still being recovered.
            if has_event or not self._capture.app.rebalancing:
                self._generation, self._chain = generation, None
                self._take(step)
        elif odometer.steps >= self._due_step or time.monotonic() > self._due_time:
            # Steps that always overlap leave no clean moment, and a doubtful snapshot beats none.
            overdue = odometer.steps >= self._due_step + odometer.every
            if (overdue or not self._open) and self._waiting < _MAX_WAITING:
                self._take(step)
        if counts_as_open:
            self._open.append(step)

    def _watch_recovery(self, name: str, table: Any) -> None:
        apply, recovered = table.apply_changelog_batch, table.on_recovery_completed

        def apply_changelog_batch(batch: Any) -> None:
            batch = list(batch)
            with self._capture.guard():
                if (tracker := self._trackers[name]) is not None:
                    tracker.applying(batch)
                if table.is_global:
                    self._due_time = 0
            apply(batch)

        async def on_recovery_completed(*args: Any, **named: Any) -> None:
            await recovered(*args, **named)
            self._generation = None

        table.apply_changelog_batch = apply_changelog_batch
        table.on_recovery_completed = on_recovery_completed

    def _take(self, step: Step) -> None:
        trackers = {
            name: tracker for name, tracker in self._trackers.items() if tracker is not None
        }
        chain, epoch = self._chain, self._publisher.epoch()
        overflowed = any(tracker.overflowed for tracker in trackers.values())
        if chain is None or overflowed or not chain.goes_on(epoch):
            chain = self._chain = _SnapshotChain(epoch)
            self._latest = None
        writers = [
            LayerWriter(name, partition, entries)
            for name, tracker in trackers.items()
            for partition, entries in tracker.freeze(whole=self._latest is None).items()
        ]
        saved, problem = self._saved()
        for name in self._trackers.keys() - trackers.keys():
            problem = f"table {name} is in a store that cannot be snapshotted"
        manifest = Manifest(
            run=self._capture.recorder.run,
            unit=self._unit.name,
            seq=step.id,
            parent=self._latest,
            generation=self._capture.recorder.generation,
            time_ms=int(time.time() * 1000),
            code={pe.name: pe.code for pe in self._unit.pes},
            clocks=tuple(
                (name, partition, clock)
                for name, table in self._tables.items()
                for partition, clock in replay.window_clocks(table).items()
            ),
            problem=problem,
        )
        self._latest = step.id
        self._due_step = self._odometer.steps + self._odometer.every
        self._due_time = time.monotonic() + self._publisher.max_age
        self._waiting += 1
        self._publisher.add(self._parts(manifest, chain, writers, saved))

    def _saved(self) -> tuple[bytes | None, str]:
        if self._save is None:
            return None, ""
        try:
            saved = self._save()
        except Exception as error:
            return None, f"the group's save raised {type(error).__name__}"
        if not isinstance(saved, bytes):
            return None, f"the group's save returned {type(saved).__name__}, not bytes"
        return saved, ""

    def _parts(
        self,
        manifest: Manifest,
        chain: _SnapshotChain,
        writers: list[LayerWriter],
        saved: bytes | None,
    ) -> Iterator[Chunk | Manifest]:
        for writer in writers:
            try:
                yield from writer.chunks()
            except Exception as error:  # rocksdict raises nothing narrower
                cause = error if isinstance(error, UnsupportedError) else f"a fault: {error!r}"
                manifest = replace(manifest, problem=f"table {writer.layer.table} has {cause}")
        if saved is not None:
            chunks = snapshot.opaque_chunks(saved)
            yield from chunks
            manifest = replace(manifest, saved=tuple(chunk.digest for chunk in chunks))
        size = sum(writer.size for writer in writers)
        if manifest.parent is None:
            chain.whole_bytes = size
        else:
            chain.change_bytes += size + _LINK_BYTES
        if manifest.problem:
            chain.broken = True
            if not self.problem:
                self.problem = f"The state of {self._unit.name} is not saved: {manifest.problem}."
                logger.warning("%s Its steps cannot be replayed.", self.problem)
        self._waiting -= 1
        yield replace(manifest, layers=tuple(writer.layer for writer in writers))
