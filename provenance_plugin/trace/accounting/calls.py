"""What lost steps may have done through calls: read an affected value, or written one.

What they read is accounted for by their outputs. What they wrote is in no log, and so is a gap.
"""

from collections.abc import Iterator

from provenance_plugin.formats.topology import PE
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import notes
from provenance_plugin.trace.accounting.account import Account
from provenance_plugin.trace.accounting.losses import Loss
from provenance_plugin.trace.affected import Affected, StoredValue
from provenance_plugin.trace.calls import callers
from provenance_plugin.trace.calls.callers import Callers, Chance, Use
from provenance_plugin.trace.lineage import Lineage


def reading_apps(known: Callers, affected: Affected) -> set[str]:
    """Those that did read an affected value from a store, or are likely to."""
    uses = (Use(system, False, family) for system, family in affected.stored)
    likely = {run.app for use in uses for run, chance in known.runs(use) if chance is Chance.LIKELY}
    return likely | affected.store_readers.keys()


def stored_for(account: Account) -> Iterator[tuple[set[str], StoredValue]]:
    """Each affected value in a store, with the app's PEs that are likely to read it."""
    for (system, family), value in account.affected.stored.items():
        use, pes = Use(system, False, family), account.shape.pes
        chances = ((pe.name, account.callers.of_pe(account.app, pe, use)) for pe in pes)
        if names := {name for name, chance in chances if chance is Chance.LIKELY}:
            yield names, value


def check_readers(lineage: Lineage, known: Callers, affected: Affected) -> Iterator[Run]:
    """Notes the readers that no account covers, and gives the live ones that can still read."""
    for (system, family), value in affected.stored.items():
        for run, chance in known.runs(use := Use(system, False, family)):
            lineage.pace()
            for hole, until_ms in callers.blind_spots(lineage, run):
                if until_ms < value.after_ms or hole.after_ms > value.until_ms:
                    continue
                if callers.is_unrecorded(run) and chance is Chance.LIKELY:
                    callers.add_gap(lineage, run, hole, use)
                elif hole.is_tail and lineage.index.is_live(run, lineage.now_ms):
                    yield run
                elif run.topology is None:
                    callers.add_gap(lineage, run, hole, use)
                elif chance is Chance.UNSEEN:
                    callers.trust_usage(lineage, run.app, system)


def check_lost_writes(account: Account, loss: Loss, pes: list[PE], *, is_likely: bool) -> None:
    """These PEs' lost steps could have seen something affected."""
    lineage, run = account.lineage, loss.run
    for system in account.callers.systems(run.app, pes):
        chance = account.callers.of_pes(run, pes, use := Use(system, True))
        if chance is Chance.LIKELY and is_likely:
            callers.add_gap(lineage, run, loss.hole, use)
        elif chance and not is_likely:
            callers.trust_ownership(lineage, run.app, system)
        elif chance:
            callers.trust_usage(lineage, run.app, system)
    for pe in pes if is_likely else ():
        notes.check_sinks(lineage, run, pe)


def check_uncaptured_writes(account: Account, pes: list[PE], *, is_shown: bool) -> None:
    """A worker that the journal lacks could have seen something affected, if there was one."""
    for system in account.callers.systems(account.app, pes):
        if any(account.callers.of_pe(account.app, pe, Use(system, True)) for pe in pes):
            note = callers.unknown_worker_gap if is_shown else callers.trust_ownership
            note(account.lineage, account.app, system)
