"""Which run had which partition when, and so what a hole in a run could have touched.

A backward trace meets a hole or does not. A forward trace must also ask what may have happened
inside one. Runs are ordered by the consumer group's generation. A clock is only ever used to
doubt that order, since a group that is deleted counts from 1 again.
"""

from collections.abc import Iterator

from provenance_plugin.index.catalog import Hole, PartitionLog, Run
from provenance_plugin.index.rows import NEVER, Ints, Mask
from provenance_plugin.trace.lineage import Lineage

# An idle run journals a heartbeat every few seconds.
SILENCE_MS = 30_000


def partitions_of(run: Run, first: int, last: int) -> set[tuple[str, int]]:
    """The partitions that the run held in any generation from first to last."""
    assignments = run.events_of("assigned")
    earlier = [event for event in assignments if event["generation"] <= first][-1:]
    during = [event for event in assignments if first < event["generation"] <= last]
    return {(topic, number) for event in earlier + during for topic, number in event["partitions"]}


def superseded_at(lineage: Lineage, run: Run) -> int | None:
    """The first generation, after the run's last, that another run of its app was part of."""
    return min(
        (
            event["generation"]
            for other in lineage.view.runs.values()
            if other.app == run.app and other.id != run.id and other.latest_ms >= run.latest_ms
            for event in other.events_of("positions")
            if event["generation"] > run.generation
        ),
        default=None,
    )


def is_live(lineage: Lineage, run: Run) -> bool:
    """Whether more may come. A live run that lags counts as dead, which errs towards a gap."""
    if run.closed or lineage.now_ms - run.latest_ms > SILENCE_MS:
        return False
    return not run.generation or superseded_at(lineage, run) is None


def holes_of(lineage: Lineage, run: Run) -> list[Hole]:
    """The run's holes, and its tail if that is lost."""
    # A run that never joined its group had nothing to process.
    if run.closed or not run.generation or is_live(lineage, run):
        return run.holes
    over = superseded_at(lineage, run)
    tail = Hole(
        kind="lost_tail",
        first=run.next_seq,
        end=NEVER,
        open_steps=run.open_steps,
        generations=(run.generation, NEVER if over is None else over - 1),
        ended_ms=run.latest_ms,
        before=run.latest,
    )
    return [*run.holes, tail]


def holes_since(lineage: Lineage, run: Run, seq: int) -> Iterator[tuple[Run, Hole]]:
    """Holes in the app's other runs that cannot be shown to have ended before this operation."""
    generation, time_ms = run.generation_at(seq), None
    for other in lineage.view.runs.values():
        if other.app != run.app or other.id == run.id:
            continue
        for hole in holes_of(lineage, other):
            time_ms = time_ms or lineage.view.time_ms(run, seq)
            if hole.generations[1] >= generation or hole.ended_ms > time_ms:
                yield other, hole


def readers(lineage: Lineage, run: Run, log: int) -> set[str]:
    topic = lineage.view.catalog.logs[log].topic
    return {pe.name for pe in (run.topology.pes if run.topology else ()) if topic in pe.inputs}


def reading_ports(lineage: Lineage, run: Run, log: int) -> list[int]:
    """The run's ports from a log. Empty while a reader has no step: it could be anywhere."""
    ports = lineage.view.catalog.ports
    found = [number for number in run.highest if ports[number].log == log]
    return found if readers(lineage, run, log) <= {ports[n].pe for n in found} else []


def may_have_taken(lineage: Lineage, run: Run, hole: Hole, log: int, offsets: Ints) -> Mask:
    low, high = taken_during(lineage, run, hole, log)
    return (offsets >= low) & (offsets < high)


def taken_during(lineage: Lineage, run: Run, hole: Hole, log: int) -> tuple[int, int]:
    """The half-open range of offsets that the run may have taken during the hole."""
    name = lineage.view.catalog.logs[log]
    first, last = hole.generations
    held = (name.topic, name.partition) in partitions_of(run, first, last)
    # A run whose assignment is not in the journal may have had any partition that it reads.
    if not held and (run.events_of("assigned") or not readers(lineage, run, log)):
        return 0, 0
    ports = reading_ports(lineage, run, log)
    lost_tail = hole.kind == "lost_tail"
    low = position(run, name, first, column=2, default=0)
    if (lost_tail or first == last) and ports and all(i in hole.before for i in ports):
        low = min(hole.before[number] for number in ports) + 1
    high = _takeover(lineage, run.app, name, last)
    if not lost_tail and ports and all(number in hole.after for number in ports):
        resumed = max(hole.after[number] for number in ports)
        if first == last == run.generation:
            high = resumed
        elif first == last:
            high = max(resumed, high)
    return low, high


def position(run: Run, log: PartitionLog, generation: int, column: int, default: int) -> int:
    for event in run.events_of("positions"):
        if event["generation"] == generation:
            for entry in event["partitions"]:
                if entry[:2] == [log.topic, log.partition]:
                    return int(entry[column])
    return default


def _takeover(lineage: Lineage, app: str, log: PartitionLog, after: int) -> int:
    """Where the partition ended when it was next assigned. Nothing earlier can have read on."""
    return min(
        (
            position(run, log, event["generation"], column=3, default=NEVER)
            for run in lineage.view.runs.values()
            if run.app == app
            for event in run.events_of("positions")
            if event["generation"] > after
        ),
        default=NEVER,
    )
