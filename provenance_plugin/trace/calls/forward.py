"""From affected writes to a store on to the captured reads that may have seen them."""

from collections import defaultdict

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import ANY_TARGET, KAFKA
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.operations import Operations
from provenance_plugin.index.rows import NEVER, Mask, Rows, Seen, among, distinct, has, ints
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.affected import Affected, StoredValue
from provenance_plugin.trace.calls import naming
from provenance_plugin.trace.calls.visibility import ANY_CELL, Span, visibility
from provenance_plugin.trace.edges import Batch
from provenance_plugin.trace.lineage import Lineage


class ReadsAhead:
    """It leaves in `affected.stored` what lost steps, and later ones, could read."""

    def __init__(self, lineage: Lineage, affected: Affected) -> None:
        self._lineage, self._index, self._affected = lineage, lineage.index, affected
        self._writes: dict[str, list[Rows]] = defaultdict(list)  # by system
        self._seen: dict[int, Seen] = defaultdict(Seen)

    def __bool__(self) -> bool:
        return bool(self._writes)

    def add_writes(self, run: Run, writes: Rows, steps: Operations) -> None:
        """`steps` has all operations of the writes' steps."""
        naming.add_calls(self._lineage, run, writes, doubtful=self._affected.is_doubting)
        for number, rows in writes.groups("endpoint"):
            endpoint = self._index.catalog.endpoints[number]
            if endpoint.link:
                timed = self._index.timed_calls(run, rows, steps.returns)
                self._writes[endpoint.system].append(timed)
            elif endpoint.system == KAFKA:
                self._check_topics(run, rows)

    def reads(self) -> Batch:
        """Those that may have seen the writes that were added since the last call, and are new."""
        found: dict[int, list[Rows]] = defaultdict(list)
        while self._writes:
            system, parts = self._writes.popitem()
            writes = Rows.join(parts)
            cells = distinct(writes.cell)
            is_any = ANY_CELL in cells
            reads = self._index.call_reads(system, None if is_any else ints([*cells, ANY_CELL]))
            reads = reads[~has(reads.outcome, ops.GONE)]
            by_cell, anywhere = dict(reads.groups("cell")), reads[reads.cell == ANY_CELL]
            # Only a key can be replaced, so only then do the other writes matter.
            history = dict(self._index.replaceable_writes(system, cells).groups("cell"))
            for cell, own in writes.groups("cell"):
                self._lineage.pace()
                readers = reads if cell == ANY_CELL else by_cell.get(cell, reads[:0])
                seen = self._follow(own, history.get(cell, own), readers)
                if cell != ANY_CELL and len(anywhere):
                    seen = Rows.join([seen, self._follow(own, own, anywhere)])
                for number, rows in seen.groups("run"):
                    if len(rows := rows[self._seen[number].add(rows.seq)]):
                        found[number].append(rows)
                        naming.went_through(self._lineage, system)
                self._note_stored(system, own, history.get(cell, own))
        batch = []
        for number, parts in found.items():
            run = self._index.runs[number]
            batch.append((run, rows := self._index.with_ports(run, Rows.join(parts))))
            naming.add_calls(self._lineage, run, rows)
            self._affected.store_readers[run.app].update(
                self._index.catalog.ports[port].pe if port >= 0 else ""
                for port in distinct(rows.port).tolist()
            )
        return batch

    def _follow(self, affected: Rows, history: Rows, reads: Rows) -> Rows:
        if not len(reads := reads[reads.until_ms >= affected.after_ms.min()]):
            return reads
        is_keyed = history is not affected
        visible = visibility(self._index.catalog, history, reads, is_one_target=is_keyed)
        return reads[np.any([_sees(span, affected) for span in visible.spans], axis=0)]

    def _note_stored(self, system: str, writes: Rows, history: Rows) -> None:
        endpoint = self._index.catalog.endpoints[int(writes.endpoint[0])]
        name = system, naming.family_at(self._lineage, endpoint, writes)
        after_ms, until_ms = int(writes.after_ms.min()), _replaced_ms(writes, history)
        if known := self._affected.stored.get(name):
            after_ms, until_ms = min(after_ms, known.after_ms), max(until_ms, known.until_ms)
        self._affected.stored[name] = StoredValue(after_ms, until_ms if endpoint.server else NEVER)

    def _check_topics(self, run: Run, writes: Rows) -> None:
        """Such a record has no stamp and no journaled address, so its readers cannot be found."""
        lineage, runs = self._lineage, self._index.runs.values()
        read = {t for each in runs if each.topology for pe in each.topology.pes for t in pe.inputs}
        for seq, cell in writes.unique("cell").tuples("seq", "cell"):
            topic = naming.target_of(lineage, run, seq, cell).decode(errors="replace")
            if topic in read or topic == ANY_TARGET:
                message = (
                    f"{run.app} sent records to {topic} through a producer of its own, and they "
                    "cannot be followed to the agents that read it. Send through a Faust topic."
                )
                lineage.gap(GapKind.UNTRACED, message, app=run.app, topic=topic)


def _sees(span: Span, affected: Rows) -> Mask:
    is_affected = among(span.writes.seq, distinct(affected.seq[affected.run == span.run]))
    counts = np.concatenate([[0], np.cumsum(is_affected)])
    seen: Mask = counts[span.high] > counts[span.low]
    return seen


def _replaced_ms(affected: Rows, history: Rows) -> int:
    """An append time by which one write had replaced them all on their server, or NEVER."""
    if has(affected.outcome, ops.MAYBE).any() or len(distinct(affected.endpoint)) > 1:
        return NEVER
    later = history[~has(history.code, ops.SEES) & ~has(history.outcome, ops.MAYBE)]
    later = later[(later.endpoint == affected.endpoint[0]) & (later.cell != ANY_CELL)]
    for run, rows in affected.groups("run"):
        is_own = later.run == run
        later = later[
            np.where(is_own, later.seq > rows.end.max(), later.after_ms > rows.until_ms.max())
        ]
    return int(later.until_ms.min(initial=NEVER))
