"""Which runs can have used a target in steps that the journal lacks.

No record in Kafka accounts for a call. So what a PE's lost steps did is judged by its code, which
shows the systems that it calls, and by its journaled steps, which show the tables and key prefixes.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from provenance_plugin.formats.calls import ANY_TARGET, OFF
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.catalog import Usage
from provenance_plugin.index.reader import IndexReader
from provenance_plugin.index.rows import NEVER
from provenance_plugin.index.runs import Hole, Run
from provenance_plugin.trace import notes
from provenance_plugin.trace.lineage import Lineage


class Use(NamedTuple):
    system: str
    is_write: bool
    family: str = ANY_TARGET


class Chance(IntEnum):
    NONE = 0
    UNSEEN = 1  # it calls the system, and has never been seen to do this
    LIKELY = 2


class Callers:
    def __init__(self, index: IndexReader) -> None:
        self._index = index
        self._usages: dict[tuple[str, str], list[Usage]] = {}
        for usage in list(index.catalog.usages.names):
            self._usages.setdefault((usage.app, usage.system), []).append(usage)
        self._chances: dict[tuple[str, str, bool, Use], Chance] = {}

    def apps(self, use: Use) -> list[str]:
        """Those that have been seen to do it."""
        usages = (usage for usages in self._usages.values() for usage in usages)
        return sorted({usage.app for usage in usages if _matches(usage, use)})

    def systems(self, app: str, pes: Iterable[PE]) -> list[str]:
        listed = {site.name for pe in pes for site in pe.calls}
        return sorted(listed.union(system for owner, system in self._usages if owner == app))

    def makes_calls(self, app: str, pe: PE) -> bool:
        """A library can make calls that the PE's code does not show."""
        usages = (u for (owner, _), found in self._usages.items() if owner == app for u in found)
        return bool(pe.calls) or any(usage.pe == pe.name for usage in usages)

    def of_pe(self, app: str, pe: PE, use: Use) -> Chance:
        is_listed = any(site.name == use.system for site in pe.calls)
        if (key := (app, pe.name, is_listed, use)) not in self._chances:
            usages = self._usages.get((app, use.system), ())
            # A call outside any step has no PE.
            own = [u for u in usages if u.pe == pe.name or (not u.pe and is_listed)]
            if any(_matches(usage, use) for usage in own):
                self._chances[key] = Chance.LIKELY
            elif any(usage.pe for usage in own):
                self._chances[key] = Chance.UNSEEN
            else:
                self._chances[key] = Chance.LIKELY if is_listed else Chance.NONE
        return self._chances[key]

    def of_pes(self, run: Run, pes: Iterable[PE], use: Use) -> Chance:
        if run.topology is None:
            return Chance.LIKELY if run.app in self.apps(use) else Chance.NONE
        return max((self.of_pe(run.app, pe, use) for pe in pes), default=Chance.NONE)

    def runs(self, use: Use) -> Iterator[tuple[Run, Chance]]:
        for run in self._index.runs.values():
            if chance := self.of_pes(run, run.topology.pes if run.topology else (), use):
                yield run, chance


def _matches(usage: Usage, use: Use) -> bool:
    is_same = usage.family == use.family or ANY_TARGET in (usage.family, use.family)
    return is_same and (usage.system, usage.is_write) == use[:2]


def is_unrecorded(run: Run) -> bool:
    return run.topology is not None and run.topology.calls == OFF


def blind_spots(lineage: Lineage, run: Run) -> Iterator[tuple[Hole, int]]:
    """The times when a run's calls were not journaled, each with an append time after it."""
    index = lineage.index
    successor = index.ownership(run.app).successor(run)
    end_ms = run.appended_ms if run.closed else successor.recovered_ms if successor else NEVER
    end_ms = max(end_ms, run.appended_ms)
    if is_unrecorded(run):
        after_ms = run.assignments[0].after_ms if run.assignments else 0
        yield Hole(GapKind.UNTRACED, 0, NEVER, after_ms=after_ms), end_ms
        return
    yield from ((hole, hole.until_ms) for hole in run.holes if hole.first < hole.end)
    if not run.closed:
        yield run.tail, end_ms


def add_gap(lineage: Lineage, run: Run, hole: Hole, use: Use) -> None:
    """Names the store and no target, which may be withheld."""
    did = f"{'written to' if use.is_write else 'read from'} {use.system}"
    where = {"app": run.app, "system": use.system}
    if is_unrecorded(run):
        message = f"{run.app} may have {did} while its calls were not recorded."
        lineage.gap(GapKind.UNTRACED, f"{message} Unset FAUST_PROVENANCE_CALLS.", None, **where)
    elif hole.is_tail and lineage.index.is_live(run, lineage.now_ms):
        notes.late_gap(lineage, run, f"It may have {did} since.")
    else:
        message = f"{notes.hole_text(run, hole)} Those steps may have {did}."
        lineage.gap(hole.kind, message, (run.id, hole.first), **where)


def trust_usage(lineage: Lineage, app: str, system: str) -> None:
    message = (
        f"Steps of {app} that the journal lacks used {system} as its journaled steps do: they "
        "wrote, and read, no other table and no key with another prefix."
    )
    lineage.assume("store", message, app=app, system=system)


def trust_ownership(lineage: Lineage, app: str, system: str) -> None:
    message = (
        f"No worker of {app} called {system} at a time when the journal shows no sign of it: "
        "not one that had been replaced, and not one that the journal lacks altogether."
    )
    lineage.assume("ownership", message, app=app, system=system)


def unknown_worker_gap(lineage: Lineage, app: str, system: str) -> None:
    message = (
        f"For a while {app} had a worker that is not in the journal, "
        f"and it may have written to {system}. Was capture off?"
    )
    lineage.gap(GapKind.UNJOURNALED, message, app=app, system=system)
