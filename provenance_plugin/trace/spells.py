"""Times when a partition was read by a worker that the journal knows nothing of.

Capture was off in it, as during a rollout, or none of its batches arrived. Two things give it
away: a generation of the group in which no known run had the partition, and a committed offset
that moved past records with no steps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from provenance_plugin.index.catalog import PartitionLog, Run
from provenance_plugin.index.rows import NEVER, Ints, distinct
from provenance_plugin.trace import tenure
from provenance_plugin.trace.lineage import Lineage


class _Takeover(NamedTuple):
    generation: int
    committed: int
    end: int
    run: Run


class Spell(NamedTuple):
    until: int  # the generation in which a known run had the partition again
    low: int  # the half-open range of offsets that may have been read
    high: int


def check_records(lineage: Lineage, runs: list[Run], log: int, offsets: Ints) -> None:
    for spell in _spells(lineage, runs, log):
        if ((offsets >= spell.low) & (offsets < spell.high)).any():
            add_gap(lineage, runs[0].app)


def check_since(lineage: Lineage, run: Run, seq: int) -> None:
    """Adds a gap if such a worker may have run after this operation, and so seen its write."""
    generation = run.generation_at(seq)
    runs = [other for other in lineage.view.runs.values() if other.app == run.app]
    logs = {
        PartitionLog(topic, other.topic_ids.get(topic, ""), partition)
        for other in runs
        for event in other.events_of("positions")
        for topic, partition, *_ in event["partitions"]
    }
    if any(event["generation"] > generation for r in runs for event in r.events_of("positions")):
        for log in map(lineage.view.catalog.logs.id, logs):
            if any(spell.until > generation for spell in _spells(lineage, runs, log)):
                add_gap(lineage, run.app)
                return


def add_gap(lineage: Lineage, app: str) -> None:
    message = f"For a while {app} had a worker that is not in the journal. Was capture off?"
    lineage.gap("unjournaled", message, app=app)


def _spells(lineage: Lineage, runs: list[Run], log: int) -> Iterator[Spell]:
    name = lineage.view.catalog.logs[log]
    runs = [run for run in runs if run.topic_ids.get(name.topic, name.topic_id) == name.topic_id]
    settled = [(run, event) for run in runs for event in run.events_of("positions")]
    takeovers = [
        _Takeover(event["generation"], committed, end, run)
        for run, event in settled
        for topic, partition, committed, end in event["partitions"]
        if (topic, partition) == (name.topic, name.partition)
    ]
    takeovers.sort(key=lambda takeover: takeover.generation)
    owned = {
        event["generation"]
        for run in runs
        for event in run.events_of("assigned")
        if [name.topic, name.partition] in event["partitions"]
    }
    unowned = {
        event["generation"] for run, event in settled if tenure.readers(lineage, run, log)
    } - owned
    journaled = _journaled(lineage, runs, log, [t.committed - 1 for t in takeovers])
    for earlier, later in zip([None, *takeovers], [*takeovers, None], strict=True):
        first, until = earlier.generation if earlier else 0, later.generation if later else NEVER
        low = earlier.committed if earlier else 0
        if any(first < generation < until for generation in unowned):
            yield Spell(until, low, later.end if later else NEVER)
        elif later and later.committed > low and later.committed - 1 not in journaled:
            if earlier and earlier.run.closed and earlier.run.generation == first:
                low = _after_last_step(lineage, earlier.run, log, low)
            yield Spell(until, low, later.end)


def _journaled(lineage: Lineage, runs: list[Run], log: int, offsets: list[int]) -> set[int]:
    """Those of these records that every reader took, or may have taken in a run's hole."""
    view, sought = lineage.view, distinct(np.array(offsets, np.int64))
    inputs = view.series("inputs", log).select(sought)
    found = set()
    for offset, steps in inputs[np.isin(inputs.run, [run.id for run in runs])].groups("offset"):
        takers = {view.catalog.ports[number].pe for number in steps.port.tolist()}
        took = (view.runs[number] for number in steps.run.tolist())
        if any(tenure.readers(lineage, run, log) <= takers for run in took):
            found.add(offset)
    for run in runs if len(found) < len(sought) else ():
        for hole in tenure.holes_of(lineage, run):
            taken = tenure.may_have_taken(lineage, run, hole, log, sought)
            if hole.kind != "lost_tail":
                # Beyond the run's last steps, another worker explains the commit just as well.
                taken &= sought < _after_last_step(lineage, run, log, 0)
            found.update(sought[taken].tolist())
    return found


def _after_last_step(lineage: Lineage, run: Run, log: int, default: int) -> int:
    """The offset up to which every reader had come. A clean stop commits that."""
    ports = tenure.reading_ports(lineage, run, log)
    if ports and all(number in run.latest for number in ports):
        return min(run.latest[number] for number in ports) + 1
    return default
