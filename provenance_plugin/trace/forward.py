"""The forward trace: from records to the steps that took them, and on to those steps' outputs.

It first finds all that surely follows. It then takes in what lost steps may have made of that, and
all that it finds from there on is doubtful.
"""

import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from provenance_plugin import memory
from provenance_plugin.formats import ops
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.topology import PE
from provenance_plugin.index.rows import Ints, Offsets, Seen, among, distinct, ints, union
from provenance_plugin.index.runs import Run
from provenance_plugin.trace import truncation
from provenance_plugin.trace.accounting.ledger import Ledger
from provenance_plugin.trace.affected import Affected
from provenance_plugin.trace.edges import Batch, EffectSource, shared_out
from provenance_plugin.trace.lineage import Edges, Lineage
from provenance_plugin.trace.pieces import kept
from provenance_plugin.trace.stamps import Stamps
from provenance_plugin.trace.walk_forward import WalkForward


class Forward:
    """`declared` sources explain what they can, and `observed` the rest."""

    def __init__(
        self,
        lineage: Lineage,
        stamps: Stamps,
        affected: Affected,
        observed: WalkForward,
        declared: Sequence[EffectSource],
        roots: Offsets,
        depth: int | None,
    ) -> None:
        self._lineage, self._index, self._affected = lineage, lineage.index, affected
        self.observed, self._declared = observed, declared
        self._roots, self._depth = roots, depth
        # One of several can come of another, and is then derived too.
        self._unreached = dict(roots) if sum(map(len, roots.values())) > 1 else {}
        # A cycle would keep a large trace's arrays, and its index pages, until the next collection.
        self.ledger = Ledger(lineage, stamps, affected, weakref.proxy(self), roots)
        self.began_observed = False  # whether the record itself led to any send without a rule
        self._seen: dict[int, Seen] = defaultdict(Seen)
        self._frontier: dict[int, list[Ints]] = defaultdict(list)
        # Since the accounts were last brought up to date:
        self._followed: dict[int, list[Ints]] = defaultdict(list)
        self._acked: dict[int, list[Ints]] = defaultdict(list)

    def run(self) -> None:
        for log, offsets in self._roots.items():
            self._seen[log].add(offsets)
            if len(offsets := offsets[truncation.avoiding(self._lineage, log, offsets)]):
                self._frontier[log].append(offsets)
        self._trace(0)
        self._affected.is_doubting = True
        self.observed.add_postponed()
        self._take_stock()
        # Lost steps may have taken the record itself, so doubt begins at the first level.
        self._trace(1)
        self.ledger.close()
        for log, offsets in self._roots.items():
            self._check_age(log, offsets)
        asked = {self._index.catalog.logs[log][::2] for log in self._roots}
        is_awaited = any((p.topic, p.partition) in asked for p in self._lineage.pending)
        self._lineage.behind |= is_awaited and any(account.live for account in self.ledger.accounts)

    def as_of_ms(self) -> int:
        """What live workers sent from this time on may be missing."""
        live = [run for account in self.ledger.accounts for run in account.live]
        live += self.ledger.live_readers
        return min([self._lineage.now_ms, *(run.journaled_until_ms for run in live)])

    def add_records(self, log: int, offsets: Ints) -> bool:
        if log in self._lineage.context.replaced:
            offsets = offsets[truncation.avoiding(self._lineage, log, offsets)]
        if (roots := self._unreached.get(log)) is not None:
            is_reached = among(roots, offsets)
            self._lineage.find(log, roots[is_reached], doubtful=self._affected.is_doubting)
            self._unreached[log] = roots[~is_reached]
        if len(new := offsets[self._seen[log].add(offsets)]):
            self._lineage.find(log, new, doubtful=self._affected.is_doubting)
            self._frontier[log].append(new)
        return bool(len(new))

    def is_ruled(self, run: Run, pes: Iterable[PE]) -> bool:
        return any(source.covers(run, pe.name) for pe in pes for source in self._declared)

    def _trace(self, level: int) -> None:
        while self._frontier or self.observed.has_work:
            frontier, self._frontier = self._frontier, defaultdict(list)
            is_last = self._depth is not None and level >= self._depth
            inputs = [
                found
                for log, parts in frontier.items()
                for found in self._find_steps(log, union(parts), stop=is_last)
            ]
            sources = [*self._declared, self.observed]
            for source, part in zip(sources, shared_out(sources, inputs), strict=True):
                for edges in source.effects(part):
                    self._address(edges)
                    self.began_observed |= level == 0 and source is self.observed
            if self._depth is not None or not self._frontier:
                self._take_stock()
            level += 1

    def _take_stock(self) -> None:
        records = self._affected.records
        for log, parts in self._followed.items():
            records[log] = union([*parts, *([records[log]] if log in records else [])])
        for log, parts in self._acked.items():
            self.ledger.read_near(log, union(parts))
        self._followed.clear()
        self._acked.clear()
        self.ledger.take_stock(doubting=self._affected.is_doubting)

    def _find_steps(self, log: int, offsets: Ints, *, stop: bool) -> Batch:
        self._lineage.pace()
        memory.keep(2 * offsets.nbytes)
        takers, ports = self._index.takers(log, offsets), self._index.catalog.ports
        if stop:
            topic = self._index.catalog.logs[log].topic
            runs = self._index.runs.values()
            is_read = any(topic in pe.inputs for r in runs if r.topology for pe in r.topology.pes)
            predicate = "have effects beyond the depth asked for."
            self._lineage.gap_at(
                GapKind.DEPTH, log, offsets if is_read else takers.offset, predicate
            )
            return []
        self._followed[log].append(offsets)
        refused = [
            port for port in self._index.ports_of(log) if ports[port].role == ops.UNDECODABLE
        ]
        takers = takers[~among(takers.port, ints(refused))] if refused else takers
        return [(self._index.runs[run], rows) for run, rows in takers.groups("run")]

    def _address(self, edges: Edges) -> None:
        lineage, run = self._lineage, self._index.runs[edges.run]
        sends = edges.rows.only("seq", "step", "port", "topic").sorted_by("seq")
        self._affected.sends[run.id].append(kept(sends))
        acks = self._index.addresses(run, distinct(sends.seq))
        placed = acks[acks.offset >= 0]
        # A send that has an address has also failed if an attempt left a copy with no stamp.
        failed = among(sends.seq, distinct(acks.seq[acks.offset < 0]))
        is_open = failed | ~among(sends.seq, distinct(placed.seq))
        self.ledger.add_unaddressed(run, sends.plus(failed=failed)[is_open])
        for log, rows in placed.groups("log"):
            made = sends[np.searchsorted(sends.seq, rows.seq)].only("step", "port", "seq")
            lineage.add(lineage.produced, run, made.plus(log=log, offset=rows.offset), edges.basis)
            self._acked[log].append(rows.offset)
            self.add_records(log, distinct(rows.offset))

    def _check_age(self, log: int, offsets: Ints) -> None:
        """A record that is older than the journal may have had steps that are now forgotten."""
        if (horizon_ms := self._index.horizon_ms) is not None:
            count = bisect_right(offsets.tolist(), horizon_ms, key=partial(self._written_ms, log))
            predicate = "are older than the journal, so some of their effects may have expired."
            self._lineage.gap_at(GapKind.EXPIRED, log, offsets[:count], predicate, about="journal")

    def _written_ms(self, log: int, offset: int) -> int:
        """A time before the record was written, or 0."""
        index = self._index
        floors = (index.watermarks(app).before_record(log, offset) for app in index.runs_by_app)
        times = [floor.after_ms for floor in floors if floor]
        for number, seq in index.senders(log, ints([offset])).tuples("run", "seq"):
            times.append(index.after_ms(index.runs[number], seq))
        if not all(run.has_evidence for run in index.runs.values()):
            # Format 1 has no watermarks, which leaves the record's own timestamp.
            topic, _, partition = index.catalog.logs[log]
            found = self._lineage.context.kafka.fetch(topic, partition, [offset])
            times += [record.timestamp_ms for record in found.values()]
        return max(times, default=0)
