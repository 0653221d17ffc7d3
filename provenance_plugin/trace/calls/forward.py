"""From affected writes to a store on to the captured reads that may have seen them."""

from collections import defaultdict
from collections.abc import Iterator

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
        self._targets = naming.Targets(lineage)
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
            for seen in self._through(system, Rows.join(parts)):
                for number, rows in seen.groups("run"):
                    if len(rows := rows[self._seen[number].add(rows.seq)]):
                        found[number].append(rows)
                        naming.went_through(self._lineage, system)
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

    def _through(self, system: str, writes: Rows) -> Iterator[Rows]:
        cells = distinct(writes.cell)
        wanted = None if ANY_CELL in cells else ints([*cells.tolist(), ANY_CELL])
        reads = self._index.call_reads(system, wanted)
        reads = reads[~has(reads.outcome, ops.GONE)]
        yield self._seeing(writes, None, reads[reads.cell == ANY_CELL])
        yield self._seeing(writes[writes.cell == ANY_CELL], None, reads)
        # Only a key can be replaced, so only then do its other writes matter.
        history = self._index.replaceable_writes(system, cells[cells != ANY_CELL])
        replaced = distinct(history.cell[~has(history.code, ops.SEES)])
        by_cell = dict(history[among(history.cell, replaced)].groups("cell"))
        readers = dict(reads[reads.cell != ANY_CELL].groups("cell"))
        is_plain = ~among(writes.cell, ints([*by_cell, *readers]))
        held = [writes[is_plain].plus(held_ms=NEVER)]
        for cell, own in writes[~is_plain].groups("cell"):
            self._lineage.pace()
            if cell in readers:
                yield self._seeing(own, by_cell.get(cell), readers[cell])
            held.append(own.plus(held_ms=self._replaced_ms(own, by_cell.get(cell))))
        for family, rows in self._targets.by_family(Rows.join(held)):
            known = self._affected.stored.get((system, family), StoredValue(NEVER, 0))
            self._affected.stored[system, family] = StoredValue(
                int(rows.after_ms.min(initial=known.after_ms)),
                int(rows.held_ms.max(initial=known.until_ms)),
            )

    def _seeing(self, affected: Rows, history: Rows | None, reads: Rows) -> Rows:
        """`history` has all writes to the one target, if some of them replace it."""
        if not len(reads := reads[reads.until_ms >= affected.after_ms.min(initial=NEVER)]):
            return reads
        writes, catalog = history or affected, self._index.catalog
        spans = visibility(catalog, writes, reads, is_one_target=bool(history)).spans
        return (
            reads[np.any([_sees(span, affected) for span in spans], axis=0)] if spans else reads[:0]
        )

    def _replaced_ms(self, affected: Rows, history: Rows | None) -> int:
        """An append time by which one write had replaced them all on their server, or NEVER."""
        server, *others = distinct(affected.endpoint).tolist()
        is_named = self._index.catalog.endpoints[server].server
        if not history or others or not is_named or has(affected.outcome, ops.MAYBE).any():
            return NEVER
        later = history[~has(history.code, ops.SEES) & ~has(history.outcome, ops.MAYBE)]
        later = later[later.endpoint == server]
        for run, rows in affected.groups("run"):
            is_later = later.after_ms > rows.until_ms.max()
            later = later[np.where(later.run == run, later.seq > rows.end.max(), is_later)]
        return int(later.until_ms.min(initial=NEVER))

    def _check_topics(self, run: Run, writes: Rows) -> None:
        """Such a record has no stamp and no journaled address, so its readers cannot be found."""
        lineage, runs = self._lineage, self._index.runs.values()
        read = {t for each in runs if each.topology for pe in each.topology.pes for t in pe.inputs}
        for seq, cell in writes.unique("cell").tuples("seq", "cell"):
            topic = self._targets.text(run.id, seq, cell)
            if topic in (*read, ANY_TARGET) or topic.endswith("…"):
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
