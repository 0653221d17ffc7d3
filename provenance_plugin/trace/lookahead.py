"""Spares a walk one round for each turn of a long loop.

Two cells that feed each other, or a topic that feeds back, give a walk one step a round. This
reads a window of the journal at once, follows the chain through it, and hands the walk every step
that it would have come to. The walk then does as ever, so the answer is the same.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import NO_INTS, Ints, Rows, among, distinct, firsts, has
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import folders
from provenance_plugin.trace.dependence import is_always_used, is_effect, is_intake, last_used
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.history import CellHistory
from provenance_plugin.trace.lineage import Lineage

PATIENCE = 12  # narrow rounds before it first looks
_NARROW = 16
# No time limit can interrupt the reading of one window.
_FIRST_WINDOW, _LAST_WINDOW = 4096, 1 << 14
_OPERATIONS_A_ROUND = 1000  # that it can read in the time of one round
_OFFSET_BITS = 44


class Lookahead:
    def __init__(self, lineage: Lineage, *, forwards: bool, across_topics: bool) -> None:
        self._lineage, self._forwards, self._across_topics = lineage, forwards, across_topics
        self._wait, self._waited, self._window = PATIENCE, 0, _FIRST_WINDOW
        self._positions: dict[int, int] = {}  # where the walk last was in each run

    def beyond(self, frontier: Mapping[int, list[Rows]]) -> Batch:
        """Takes and gives affected intakes going forwards, and wanted effects going back."""
        if not 0 < sum(len(rows) for parts in frontier.values() for rows in parts) <= _NARROW:
            return []
        seeds = {run: Rows.join(parts).seq for run, parts in frontier.items()}
        for run, seqs in seeds.items():
            self._positions[run] = int(seqs.min() if self._forwards else seqs.max())
        self._waited += 1
        # A walk that keeps coming to new runs is in no loop, and each would cost a window.
        if self._waited < max(self._wait, 2 * len(self._positions)):
            return []
        found, read = self._follow(seeds)
        if sum(len(rows) for _, rows in found) * _OPERATIONS_A_ROUND > read:
            self._wait, self._window = PATIENCE // 2, min(4 * self._window, _LAST_WINDOW)
        else:
            self._wait *= 2
        self._waited, self._positions = 0, {}
        return found

    def _follow(self, seeds: Mapping[int, Ints]) -> tuple[Batch, int]:
        windows, count = list[_Window](), 0
        for number, at in self._positions.items():
            first = at if self._forwards else max(0, at + 1 - self._window)
            run = self._lineage.index.runs[number]
            windows.append(_Window(self._lineage, run, first, first + self._window, count))
            count += 2 * len(windows[-1].operations)
        links = [link for window in windows for link in window.links()]
        if self._across_topics:
            links.append(_through_topics(windows))
        causes, effects = (
            np.concatenate([NO_INTS, *(link[at] for link in links)]) for at in (0, 1)
        )
        ends = (causes, effects) if self._forwards else (effects, causes)
        side = _TAKEN if self._forwards else _GIVEN
        starts = [w.nodes(seeds.get(w.run.id, NO_INTS), side) for w in windows]
        self._lineage.pace()
        reached = _reachable(*ends, np.concatenate(starts), count)
        found = []
        for window in windows:
            rows = window.operations
            is_wanted = is_intake(rows.code) if self._forwards else is_effect(rows.code)
            rows = rows[is_wanted & among(window.nodes(rows.seq, side), reached)]
            found.append(
                (window.run, Rows(seq=rows.seq, step=rows.step, port=rows.port, code=rows.code))
            )
        return found, count // 2


# Each operation is two nodes: what it takes in, and what it gives out. An intake that every effect
# uses also stands for those before it.
_TAKEN, _GIVEN = 0, 1


class _Window:
    def __init__(self, lineage: Lineage, run: Run, first: int, end: int, base: int) -> None:
        lineage.pace()
        self._lineage, self.run, self._first, self._end, self._base = lineage, run, first, end, base
        self.operations: Operations = lineage.index.operations_between(run, first, end).in_order()

    def nodes(self, seqs: Ints, side: int) -> Ints:
        """Those outside the window are left out."""
        known = self.operations.seq
        nodes: Ints = self._base + 2 * np.searchsorted(known, seqs[among(seqs, known)]) + side
        return nodes

    def links(self) -> Iterator[tuple[Ints, Ints]]:
        """Pairs of nodes, from cause to effect."""
        self._lineage.pace()
        rows = self.operations[np.argsort(self.operations.step, kind="stable")]
        if not len(rows):
            return
        taken, always = self.nodes(rows.seq, _TAKEN), is_always_used(rows)
        chain, goes_on = taken[always], ~firsts(rows.step[always])[1:]
        yield chain[:-1][goes_on], chain[1:][goes_on]
        effects = np.flatnonzero(is_effect(rows.code))
        for effect, intake in last_used(rows, rows[effects]):
            yield taken[intake], taken[effects[effect]] + _GIVEN
        for shard in distinct(rows.cells.shard).tolist():
            yield from self._through_cells(shard)

    def _through_cells(self, shard: int) -> Iterator[tuple[Ints, Ints]]:
        history = CellHistory(self._lineage, self.run, shard, None, self._first, self._end)
        rows, writes = history.rows, history.writes
        previous = np.searchsorted(history.write_places, history.places) - 1
        rows, seen = rows[previous >= 0], writes[previous[previous >= 0]]
        opened = [s.first for s in folders.sessions_of(self._lineage.index, self.run, shard)]
        is_linked = (seen.cell == rows.cell) & (seen.code & ops.KIND == ops.CELL)
        is_linked &= np.searchsorted(opened, seen.seq, "right") == np.searchsorted(
            opened, rows.seq, "right"
        )
        for hole in self.run.holes:
            is_linked &= (seen.seq >= hole.end) | (rows.seq < hole.first)
        is_linked &= is_effect(seen.code) & among(seen.seq, self.operations.seq)
        updates = has(rows.code, ops.SEES) & has(rows.code, ops.WRITES)
        for which, side in ((has(rows.code, ops.FEEDS), _TAKEN), (updates, _GIVEN)):
            which &= is_linked & among(rows.seq, self.operations.seq)
            yield self.nodes(seen.seq[which], _GIVEN), self.nodes(rows.seq[which], side)

    def records(self) -> tuple[Rows, Rows]:
        """Those sent and those taken, each with an `address` and a `node`."""
        index = self._lineage.index
        sent = index.addresses(self.run, self.operations.sends.seq)
        sent, taken = sent[sent.offset >= 0], self.operations.inputs
        ports, at = np.unique(taken.port, return_inverse=True)
        logs = np.array([index.catalog.ports[port].log for port in ports.tolist()], np.int64)[at]
        return (
            Rows(address=sent.log << _OFFSET_BITS | sent.offset, node=self.nodes(sent.seq, _GIVEN)),
            Rows(address=logs << _OFFSET_BITS | taken.offset, node=self.nodes(taken.seq, _TAKEN)),
        )


def _through_topics(windows: list[_Window]) -> tuple[Ints, Ints]:
    both = [window.records() for window in windows]
    sent, taken = (Rows.join([pair[at] for pair in both]) for at in (0, 1))
    sent = sent.sorted_by("address")
    taken = taken[among(taken.address, sent.address) & (taken.address >= 0)]
    return sent.node[np.searchsorted(sent.address, taken.address)], taken.node


def _reachable(sources: Ints, targets: Ints, starts: Ints, count: int) -> Ints:
    order = np.argsort(sources, kind="stable")
    bounds = np.searchsorted(sources[order], np.arange(count + 1)).tolist()
    following, waiting = targets[order].tolist(), starts.tolist()
    reached = set(waiting)
    for node in waiting:
        for other in following[bounds[node] : bounds[node + 1]]:
            if other not in reached:
                reached.add(other)
                waiting.append(other)
    return np.sort(np.array(waiting, np.int64))
