"""Seals a run's batches on time, and as heartbeats while the run is idle."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from provenance_plugin.capture.evidence import PendingEvidence, Sequences
from provenance_plugin.capture.outbox import Outbox
from provenance_plugin.capture.recorder import Recorder
from provenance_plugin.capture.rocks_tap import RocksTap
from provenance_plugin.capture.run import Capture
from provenance_plugin.capture.taps import Tap

_FLUSH_SECONDS = 0.3


def heartbeat_seconds(recorder: Recorder) -> float:
    """Append times are all that orders two runs' calls to a store, so such runs keep them close."""
    return 0.5 if any(endpoint.link for endpoint in recorder.endpoints) else 2.0


class Flusher:
    def __init__(
        self,
        capture: Capture,
        outbox: Outbox,
        evidence: PendingEvidence,
        taps: list[Tap],
        wake_sender: Callable[[], None],
    ) -> None:
        self._capture = capture
        self._outbox = outbox
        self._evidence = evidence
        self._taps = taps
        self._stores = [tap for tap in taps if isinstance(tap, RocksTap)]
        self._wake_sender = wake_sender
        self._sealed_at = 0.0
        self._revision = -1

    def seal(self) -> None:
        """Seals and sends at once. Call it only between the app's operations, on its loop.

        A batch that fills up midway has no sequence numbers, because the store takes a deletion
        before the recorder does.
        """
        self._evidence.stores = self._sequences()
        self._capture.recorder.seal()
        self._sealed_at, self._revision = time.monotonic(), self._capture.revision
        self._wake_sender()

    def close(self) -> None:
        """Seals the run's last batch."""
        self._evidence.say_all_again()
        self._evidence.stores = self._sequences()
        for tap in self._taps:
            tap.close()
        self._capture.recorder.seal(closed=True)

    async def run(
        self, republish_seconds: float, republish: Callable[[], list[dict[str, Any]]]
    ) -> None:
        """Until capture fails. `republish` is told of each, and gives the events to repeat."""
        capture, repeated_at = self._capture, time.monotonic()
        with capture.guard():
            while not capture.failed:
                if time.monotonic() > repeated_at + republish_seconds:
                    opened = [event for tap in self._stores for event in tap.opened.values()]
                    capture.recorder.repeat([*republish(), *opened])
                    self._evidence.say_all_again()
                    repeated_at = time.monotonic()
                for tap in self._taps:
                    tap.updating.clear()  # left by a `+=` whose right-hand side raised
                if not capture.recorder.seen_idle() or self._heartbeat_is_due():
                    self.seal()
                elif self._outbox.batches:
                    self._wake_sender()
                await asyncio.sleep(_FLUSH_SECONDS)

    def _heartbeat_is_due(self) -> bool:
        return not self._outbox.batches and (
            time.monotonic() > self._sealed_at + heartbeat_seconds(self._capture.recorder)
            or self._revision != self._capture.revision
            or self._sequences() != self._evidence.journaled_stores
        )

    def _sequences(self) -> Sequences:
        return {folder: number for tap in self._stores for folder, number in tap.sequences()}
