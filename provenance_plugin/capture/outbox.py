"""Sealed batches on their way to the journal, within a fixed memory budget."""

from collections import deque
from dataclasses import dataclass

from provenance_plugin.capture.recorder import Sealed

_BATCH_OVERHEAD = 1500
_ENTRY_OVERHEAD = 100


@dataclass
class Counters:
    steps: int = 0
    shed_steps: int = 0
    sent_batches: int = 0
    sent_bytes: int = 0
    send_errors: int = 0
    buffered_bytes: int = 0


def _cost(batch: Sealed) -> int:
    header = batch.header
    entries = len(header.ports) + len(header.shards) + len(header.open_steps)
    evidence = header.evidence
    entries += len(evidence.stores) + len(evidence.committed)
    entries += len(evidence.applied) + len(evidence.watermarks)
    return len(batch.packed) + _BATCH_OVERHEAD + entries * _ENTRY_OVERHEAD


class Outbox:
    def __init__(self, budget_bytes: int) -> None:
        self.counters = Counters()
        self.batches: deque[Sealed] = deque()
        self._budget = budget_bytes
        self._shed_events: list[dict[str, object]] = []

    def add(self, batch: Sealed) -> None:
        """Sheds the batch if it does not fit. The numbering then shows the hole."""
        counters = self.counters
        counters.steps += batch.steps
        # Assignments and the like are few, and later history cannot be read without them.
        batch.header.events[:0], self._shed_events = self._shed_events, []
        fits = counters.buffered_bytes + _cost(batch) <= self._budget
        if fits or batch.header.closed or not self.batches:
            batch.header.shed = counters.shed_steps
            counters.buffered_bytes += _cost(batch)
            self.batches.append(batch)
        else:
            # At least one, since a rise in the count is what tells shedding from corruption.
            counters.shed_steps += max(batch.steps, 1)
            self._shed_events = batch.header.events

    def sent(self, size: int) -> None:
        self.counters.buffered_bytes -= _cost(self.batches.popleft())
        self.counters.sent_batches += 1
        self.counters.sent_bytes += size
