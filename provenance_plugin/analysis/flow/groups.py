"""Turns a reading into what capture adds to the code of each operation (formats/flow.py)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import NamedTuple

from provenance_plugin.analysis.app_code import AppCode
from provenance_plugin.analysis.flow import values
from provenance_plugin.analysis.flow.reading import CALL_RANK, Access, Reading, Span
from provenance_plugin.analysis.flow.values import NOTHING, Root, aged, doubted, has
from provenance_plugin.formats import flow
from provenance_plugin.formats.flow import IGNORES, MAY_USE, USES, USES_LATEST

_MOST_REASONS = 3
_WIDEST_FIRST = (MAY_USE, USES, USES_LATEST, IGNORES)


class Placement(NamedTuple):
    """Bits for the operations of one place. compiled/flow.c reads the first three."""

    read: int
    effect: int
    missed: int  # for the mark of a read that finds nothing, or 0 if that needs none
    late: int  # for a value that may be changed in place until the step ends
    held: int  # for reading the value again, after other steps have run


class Flow:
    """Which of a PE's reads can reach which of its effects."""

    def __init__(self, at: Reading, code: CodeType | None, own: AppCode) -> None:
        self.code, self.own = code, own
        self._at, self._inside = at, defaultdict[tuple[Access | None, Span], list[Access]](list)
        accesses = list(at.accesses.values())
        for access in accesses:
            for span in access.spans:
                self._inside[access.caller, span].append(access)
        self._effects = [a for a in (*accesses, at.yielded) if a.is_effect or a.holders]
        self._late = {access: self._late_taint(access) for access in self._effects}
        self._unread = [access.label for access in accesses if access.is_unread]
        self._group_of: dict[Access, int] = {}
        self._labels: dict[int, list[Access]] = defaultdict(list)
        self._repeating: set[int] = set()
        self._sort([access for access in accesses if access.label])
        self.unknown = self._placement([], is_inside=True)
        self.overwrite = self._overwrite()
        self._judge(accesses)

    def placement(self, path: Sequence[Span], *, is_cut: bool = False) -> Placement:
        """`path` goes inward from the PE's function. If it `is_cut`, a library ran the rest."""
        found: list[Access] = []
        for span in path:
            if any(access.is_unread or access.is_trigger for access in found):
                return self._placement(found, is_inside=True)
            callers: Iterable[Access | None] = found or [None]
            if not (found := [a for c in callers for a in self._inside.get((c, span), ())]):
                return self.unknown
        return self._placement(found, is_inside=is_cut or any(a.is_unread for a in found))

    def yielded(self, *, is_in_sink: bool) -> Placement:
        return self._placement([self._at.yielded], is_inside=is_in_sink)

    def _sort(self, reads: list[Access]) -> None:
        """Reads that every effect uses alike share a group, and the likeliest get theirs first."""
        groups: dict[object, int] = {}
        for read in sorted(reads, key=lambda access: -access.rank):
            uses = [_use(effect.uses, effect.seen, read, effect) for effect in self._effects]
            late = [has(taint, read.label) for taint in self._late.values()]
            key = read if USES_LATEST in uses else (*uses, *late)
            if key in groups or flow.FIRST_FREE + len(groups) < flow.GROUPS:
                group = groups.setdefault(key, flow.FIRST_FREE + len(groups))
                self._group_of[read] = group
                self._labels[group].append(read)
                self._repeating |= {group} if key is read else set()

    def _late_taint(self, access: Access) -> int:
        at, taint = self._at, access.uses
        waiting, seen = list(access.holders), set[Root]()
        while waiting:
            root = waiting.pop()
            if (root := root.newer or root) not in seen:
                seen.add(root)
                change = at.changes.get(root, NOTHING)
                taint |= change.taint | values.VARIABLES * (root is at.shared)
                waiting += [
                    *change.roots,
                    *([root.detail] if isinstance(root.detail, Root) else []),
                ]
        return aged(taint)

    def _uses(self, taint: int, seen: int, effect: Access | None = None) -> dict[int, int]:
        uses = {
            group: _widest(_use(taint, seen, read, effect) for read in reads)
            for group, reads in self._labels.items()
        }
        if self._at.has_variables:
            uses[flow.VARIABLES] = _use_of_label(taint, values.VARIABLES)
        # A task or a thread that any of that code started may have made a read of this group.
        met = [label for label in self._unread if has(seen, label)]
        is_sure = bool(met) and all(taint & label for label in met)
        return uses | {flow.UNPLACED: USES if is_sure else MAY_USE}

    def _placement(self, found: list[Access], *, is_inside: bool) -> Placement:
        everything = -1
        uses, late = [], []
        for access in found or [Access(set(), None)]:
            if is_inside or not access.is_effect:
                uses.append(self._uses(aged(access.uses) | doubted(values.EVERY_LABEL), everything))
            else:
                uses.append(self._uses(access.uses, access.seen, access))
            is_known = access in self._late and not (is_inside or self._at.has_given_up)
            taint = (
                self._late[access] if is_known else aged(access.uses) | doubted(values.EVERY_LABEL)
            )
            late.append(self._uses(taint, everything))
        # The label of code that was not read stands for all that is read within it.
        known = self._group_of if all(a.is_unread or not is_inside for a in found) else {}
        groups = {known.get(access, flow.UNPLACED) for access in found}
        group = groups.pop() if len(groups) == 1 else flow.UNPLACED
        if found and all(access.is_trigger for access in found):
            group = flow.ALWAYS
        read, repeats = flow.read_bits(group), group in self._repeating
        return Placement(read, _bits(uses), read * repeats, _bits(late), 0 if repeats else read)

    def _overwrite(self) -> int | None:
        """For the write of the PE's variables, if every step replaces them all with new values."""
        at, kept = self._at, self._at.overwritten
        if kept is None or not at.private or not at.is_plain_loop or len(at.step_loops) > 1:
            return None
        is_shared = any(not root.is_of_step or root.detail for root in kept.roots)
        if at.has_given_up or at.changes_lasting or is_shared or has(kept.taint, values.VARIABLES):
            return None
        return _bits([self._uses(aged(kept.taint), -1)])

    def _judge(self, accesses: list[Access]) -> None:
        """Only likely reads and effects count here, so no cut may rest on it."""
        at = self._at
        reads = [access for access in accesses if access.label and access.rank >= CALL_RANK]
        effects = [a for a in self._effects if a.effect_rank >= CALL_RANK or a.is_unread]
        uses: list[tuple[int, int]] = []  # labels, each with one effect's use of it
        for effect in effects:
            taint = effect.uses | doubted(effect.seen) * effect.is_unread
            earlier = [
                read for read in reads if has(effect.seen, read.label) and read is not effect
            ]
            uses += [(read.label, _use(taint, effect.seen, read, effect)) for read in earlier]
            uses += [(values.VARIABLES, _use_of_label(taint, values.VARIABLES))] * at.has_variables
        narrows_late = any(
            read is not access and not has(taint, read.label)
            for access, taint in self._late.items()
            for read in reads
            # Placing costs little beside a call, so then it is worth it for any stored object.
            if any(root in at.changed_tables or read.rank == CALL_RANK for root in access.holders)
        )
        is_plain = not (at.has_given_up or self._unread or narrows_late) and self.overwrite is None
        # Otherwise capture need not place its operations.
        self.narrows = not is_plain or any(use != USES for _, use in uses)
        of_variables = {use for label, use in uses if label == values.VARIABLES}
        self.ignores_variables = of_variables == {IGNORES} and not at.has_given_up
        unsure = sum({label * 7 for label, use in uses if use == MAY_USE}) if at.entry else -1
        self.unsure = tuple(site for site, taint in at.unsure.items() if taint & unsure)[
            :_MOST_REASONS
        ]


def _use_of_label(taint: int, label: int) -> int:
    return USES if taint & label else MAY_USE if has(taint, label) else IGNORES


def _use(taint: int, seen: int, read: Access, effect: Access | None) -> int:
    if read is effect and read.feeds_itself:
        return USES
    if not has(seen, read.label):
        return MAY_USE  # it was not thought to come first
    is_one = read.reads_one_cell and not read.is_unread
    is_latest = is_one and seen & read.label << 2 and not taint & read.label << 2
    use = _use_of_label(taint, read.label)
    return USES_LATEST if use == USES and is_latest else use


def _widest(uses: Iterable[int]) -> int:
    return min(uses, key=_WIDEST_FIRST.index)


def _bits(uses: list[dict[int, int]]) -> int:
    return flow.effect_bits({group: _widest(each[group] for each in uses) for group in uses[0]})
