"""Journals a run's part in its consumer group: what it holds, and where those partitions stand.

Positions and watermarks bound which records a predecessor can have taken, and which outputs it
can have written, in a tail that was lost.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from faust.types import TP

from provenance_plugin.capture import watermarks
from provenance_plugin.capture.evidence import PendingEvidence
from provenance_plugin.capture.flusher import Flusher
from provenance_plugin.capture.run import Capture, logger
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.journal import Watermark
from provenance_plugin.kafka.cluster import LATEST, Cluster
from provenance_plugin.kafka.connection import Connection

_RETRY_SECONDS = 2.0


class Membership:
    def __init__(self, capture: Capture, evidence: PendingEvidence, flusher: Flusher) -> None:
        self._capture = capture
        self._evidence = evidence
        self._flusher = flusher
        self._held: set[TP] = set()
        self._standing: list[dict[str, Any]] = []  # the latest assignment, then its positions
        self._joining_after_ms = 0
        self._recovering = False
        self._has_sought = False
        self._recovered_at: dict[tuple[str, int], int] | None = None  # until it is in `positions`
        self._owes_watermark = False
        self._marks: list[Watermark] = []
        self._marked_at = 0.0
        self._wake = asyncio.Event()

    def joining(self) -> None:
        self._joining_after_ms = self._evidence.after_ms

    def assigned(self, partitions: set[TP]) -> None:
        app, recorder, evidence = self._capture.app, self._capture.recorder, self._evidence
        if not recorder.idle or evidence.committed != evidence.journaled_committed:
            self._flusher.seal()
        held = {tp for tp in partitions if tp.topic not in app.tables.changelog_topics}
        # In a generation that this run missed, others had its partitions.
        kept = self._held if app.consumer_generation_id == recorder.generation + 1 else set()
        self._owes_watermark |= bool(held - kept)
        self._held, self._recovering, self._recovered_at = held, True, None
        self._has_sought, evidence.committed = False, {}
        recorder.generation = app.consumer_generation_id
        event = recorder.note(
            "assigned",
            generation=recorder.generation,
            partitions=sorted([*partition] for partition in held),
            after_ms=self._joining_after_ms,
        )
        self._standing = [event]
        self._flusher.seal()  # at once, so that a crash cannot hide which partitions this run had

    def renewed(self, until_ms: int) -> None:
        self._evidence.member_until_ms = until_ms

    def committed(self, offsets: Mapping[TP, int]) -> None:
        self._has_sought = True
        self._evidence.committed.update((tp, at) for tp, at in offsets.items() if tp in self._held)

    def recovered(self) -> None:
        # An earlier generation's recovery can end late, before this one has sought its offsets.
        if self._recovering and (self._has_sought or not self._held):
            self._recovering, self._recovered_at = False, self._evidence.committed.copy()
            self._wake.set()

    def republish(self) -> list[dict[str, Any]]:
        self._owes_watermark = True
        self._wake.set()
        return self._standing

    async def run(self, connection: Connection) -> None:
        """Never returns. Its client is its own, so that it never holds up the journal's."""
        while True:
            try:
                async with Cluster(connection) as cluster:
                    while True:
                        await self._until_due()
                        await self._survey(cluster)
            except Exception:
                logger.debug("Provenance could not read its partitions' ends.", exc_info=True)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _until_due(self) -> None:
        while self._recovered_at is None and (wait := self._seconds_to_watermark()) != 0:
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._wake.wait()

    def _seconds_to_watermark(self) -> float | None:
        if self._recovering:
            return None
        if self._owes_watermark:
            return 0
        period = watermarks.period(self._marks, self._inputs(), len(self._held))
        return None if period is None else max(0, self._marked_at + period - time.monotonic())

    async def _survey(self, cluster: Cluster) -> None:
        capture, standing, committed = self._capture, self._standing, self._recovered_at
        marks: list[Watermark] = []
        if self._seconds_to_watermark() == 0:
            try:
                marks = await watermarks.take(cluster, self._inputs() | self._outputs())
            except ProvenanceError:
                if committed is None:  # one output with no leader must not hold up the positions
                    raise
            else:
                self._marks, self._marked_at = marks, time.monotonic()
        held = sorted(self._held)
        ends = await cluster.offsets(held, LATEST) if committed is not None else {}
        if standing is not self._standing:
            return  # a rebalance came between
        if self._marks is marks:
            if self._owes_watermark or marks != self._evidence.journaled_watermarks:
                self._evidence.watermarks = marks
            self._owes_watermark = False
        if committed is not None:
            self._recovered_at = None
        if capture.failed or (committed is None and not self._evidence.watermarks):
            return
        with capture.guard():
            if committed is not None:
                # Where the group has no offset, 0 claims nothing.
                rows = [[*tp, committed.get(tp, 0), ends[tp]] for tp in held if tp in ends]
                generation = capture.recorder.generation
                standing.append(
                    capture.recorder.note("positions", generation=generation, partitions=rows)
                )
            self._flusher.seal()

    def _inputs(self) -> set[str]:
        return {*self._capture.recorder.topics, *(partition.topic for partition in self._held)}

    def _outputs(self) -> set[str]:
        return self._capture.outputs() | {table.changelog for table in self._capture.tables}
