"""Follows a what-if's changed writes as far as the first read that may have seen one.

Replay has only the reply that the read really got, so it cannot go further.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from provenance_plugin.formats.calls import ANY_TARGET
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.keys import bounded
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.rows import distinct
from provenance_plugin.index.runs import Run
from provenance_plugin.replay.plan.steps import Logged
from provenance_plugin.replay.protocol import (
    CallMade,
    Problem,
    RecordedCall,
    Recording,
    ReplayError,
)
from provenance_plugin.trace.lineage import Lineage

_ANY = ANY_TARGET.encode()


class ChangedWrites:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        # By system and target: the run and the step of the first change.
        self._changed: dict[str, dict[bytes, tuple[Run, int]]] = {}

    def compare(
        self, run: Run, step: Logged, was: Sequence[CallMade], would: Sequence[CallMade]
    ) -> None:
        """Takes steps in order. Raises at one that reads what the change may have altered."""
        for call in would:
            changed = self._changed.get(call.system, {})
            if changed and call.reads and _meet(call.reads, changed):
                raise _stale(step.pe, call.system)
        if was == would:
            return
        for call, _ in set(_histories(would)) - set(_histories(was)):
            if any(call.digest == real.digest for real in was):
                raise _stale(step.pe, call.system)
        old, new = (
            Counter(call._replace(reads=()) for call in side if call.writes)
            for side in (was, would)
        )
        for call in (old - new) + (new - old):
            self._lineage.warn(
                f"With the change, what {step.pe} writes to {call.system} differs. Those writes "
                "are not listed, and are taken to succeed."
            )
            for target in call.writes if call.is_store else ():
                self._changed.setdefault(call.system, {}).setdefault(target, (run, step.id))

    def compare_recorded(
        self, run: Run, step: Logged, recording: Recording, would: Sequence[CallMade]
    ) -> None:
        """As `compare`, where only its recording says what the step really did."""
        recorded = list(map(RecordedCall._make, recording.calls))
        real, made = {call.digest for call in recorded}, {call.digest for call in would}
        stores = {each.system for each in self._lineage.index.catalog.endpoints.names if each.link}
        was = [call for call in would if call.digest in real or recording.lack]
        for call in (call for call in recorded if call.writes and call.digest not in made):
            writes = tuple(target.encode(errors="backslashreplace") for target in call.writes)
            was.append(CallMade(call.system, call.system in stores, call.digest, (), writes))
        try:
            self.compare(run, step, was, list(would))
        except ReplayError as error:
            self._lineage.gap(error.problem.kind, str(error), about=step.pe)

    def check_later_reads(self) -> None:
        """Replay stops when tables agree again, and never runs other units. The journal has all."""
        index = self._lineage.index
        for system, changed in self._changed.items():
            for target, (run, step) in changed.items():
                self._lineage.pace()
                cells = distinct(cell_ids([bounded(target), _ANY])[:, 0])
                reads = index.call_reads(system, None if target == _ANY else cells)
                is_own = reads.run == run.id
                is_later = is_own & (reads.seq > step) & (reads.step != step)
                is_later |= ~is_own & (reads.until_ms >= index.after_ms(run, step))
                if len(later := reads[is_later][:1]):
                    port = int(index.with_ports(index.runs[int(later.run[0])], later).port[0])
                    raise _stale(index.catalog.ports[port].pe if port >= 0 else "A step", system)


def _meet(reads: Sequence[bytes], writes: Container[bytes]) -> bool:
    return _ANY in reads or any(target in writes for target in (_ANY, *reads))


def _histories(calls: Sequence[CallMade]) -> Iterator[tuple[CallMade, tuple[str, ...]]]:
    """Each read of a store, with the step's own earlier writes that it may have seen."""
    for at, read in enumerate(calls):
        if read.is_store and read.reads:
            earlier = (call for call in calls[:at] if call.system == read.system and call.writes)
            yield read, tuple(call.digest for call in earlier if _meet(read.reads, call.writes))


def _stale(pe: str, system: str) -> ReplayError:
    message = (
        f"{pe} reads from {system} what a changed write may have altered, so the reply that it "
        "really had may not hold."
    )
    return ReplayError(Problem(GapKind.UNRECORDED, message))
