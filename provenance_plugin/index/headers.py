"""Brings a run, and its app's ownership, up to date with a summary of its batches."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.journal import Watermark
from provenance_plugin.formats.keys import bounded
from provenance_plugin.formats.ops import STRAY, Shard
from provenance_plugin.index.catalog import Catalog
from provenance_plugin.index.columns import cell_ids
from provenance_plugin.index.ownership import Generations, era_of, generations_of, with_assignment
from provenance_plugin.index.rows import NEVER
from provenance_plugin.index.runs import Assignment, Position, Run, StoreSession
from provenance_plugin.index.summaries import Inputs, Summary


def advance(run: Run, summary: Summary) -> None:
    """Notes any hole before these batches, then takes in all but their events."""
    header, appended_ms = summary.header, summary.appended_ms
    if header.number > run.next_number:
        hole = replace(run.tail, before=dict(run.latest), end=header.first, until_ms=appended_ms)
        hole.kind = GapKind.SHED if header.shed > run.shed else GapKind.UNREADABLE
        hole.ended_ms = header.time_ms
        run.holes.append(hole)
    if header.generation != run.generation:
        run.latest = {}
    run.has_evidence, run.notes_failures = header.version > 1, header.version > 3
    # Format 1 does not say what had been confirmed. Unless it had a backlog, the last batch was.
    run.after_ms = header.evidence.after_ms if run.has_evidence else run.appended_ms
    run.appended_ms = appended_ms
    run.clock_lead_ms = max(run.clock_lead_ms, summary.clock_lead_ms)
    run.journal_partition, run.position = summary.partition, summary.position
    run.next_number = header.number + summary.batches
    run.next_seq = header.first + summary.count
    run.latest_ms, run.lapsed_ms = header.time_ms, header.evidence.lapsed_ms
    run.generation = header.generation
    run.shed = header.shed
    run.closed = header.closed
    run.open_steps, run.open_ports = header.open_steps, summary.open_ports
    run.topic_ids.update(header.topic_ids)
    run.shards += [shard for shard in summary.shards if shard not in run.shards]


def take_inputs(run: Run, catalog: Catalog, inputs: list[Inputs]) -> None:
    # What was taken before a rebalance says nothing of where the consumer is after it.
    since = run.assignments[-1].seq if run.assignments else 0
    for number, first, last, highest, seq in inputs:
        port = catalog.ports[number]
        if port.role in STRAY:
            run.strays[number] = seq
        if port.log < 0:
            continue
        if seq >= since:
            run.latest[number] = last
        run.highest[number] = max(run.highest.get(number, -1), highest)
        for hole in run.holes:
            if since < hole.end:
                hole.after.setdefault(number, first)


def forget_offsets(run: Run, topics: set[str]) -> None:
    """These topics were made again, so what the run knew of their offsets is of other records."""

    def kept(by_partition: dict[tuple[str, int], Any]) -> dict[tuple[str, int], Any]:
        return {name: value for name, value in by_partition.items() if name[0] not in topics}

    run.committed = kept(run.committed)
    run.assignments = tuple(
        replace(each, positions=kept(each.positions), committed=kept(each.committed))
        for each in run.assignments
    )


def take_event(
    run: Run, generations: Generations, event: dict[str, Any], time_ms: int
) -> Generations:
    """Events come again, and out of order, where their batch was shed or was about to expire."""
    before = run.assignments
    if event["kind"] == "assigned":
        _assign(run, generations, event, time_ms)
    elif event["kind"] == "positions":
        _recover(run, event)
    elif event["kind"] in ("opened", "closed"):
        _note_session(run, event)
    elif event["kind"] == "changelog_failed":
        run.changelog_failed = True
    for assignment in run.assignments if run.assignments is not before else ():
        if assignment not in before:
            generations = with_assignment(generations, assignment)
    return generations


def note_lapse(run: Run, generations: Generations) -> Generations:
    """The run's latest batch was sealed after its session had lapsed."""
    if not run.assignments or run.assignments[-1].lapsed_after_ms < NEVER:
        return generations
    lapsed = replace(run.assignments[-1], lapsed_after_ms=max(0, run.after_ms - run.lapsed_ms))
    run.assignments = (*run.assignments[:-1], lapsed)
    return with_assignment(generations, lapsed)


def note_size(run: Run, generations: Generations, watermarks: list[Watermark]) -> Generations:
    """The journal's holders do not show the partitions that only unknown workers have held."""
    if not run.assignments or run.assignments[-1].group_size:
        return generations
    topics = {topic for topic, _ in run.assignments[-1].partitions}
    sized = replace(run.assignments[-1], group_size=sum(m.topic in topics for m in watermarks))
    run.assignments = (*run.assignments[:-1], sized)
    return with_assignment(generations, sized)


def order_eras(runs: list[Run], since_ms: int) -> None:
    """Works the eras of an app's later assignments out again, in the order of their append times.

    That is the order of one journal partition. Several may have been read in another.
    """
    later = [
        (each.until_ms, run.id, at, run)
        for run in runs
        for at, each in enumerate(run.assignments)
        if each.until_ms >= since_ms
    ]
    waiting = {(run.id, at) for _, _, at, run in later}
    settled = [
        replace(run, assignments=tuple(a for a in run.assignments if a.until_ms < since_ms))
        for run in runs
    ]
    generations = next(iter(generations_of(settled).values()), ())
    for _, _, at, run in sorted(later, key=lambda entry: entry[:3]):
        known = [(n, a) for n, a in enumerate(run.assignments) if (run.id, n) not in waiting]
        earlier, following = [a for n, a in known if n < at], [a for n, a in known if n > at]
        assignment = _in_era(run, generations, run.assignments[at], earlier, following)
        run.assignments = (*run.assignments[:at], assignment, *run.assignments[at + 1 :])
        generations = with_assignment(generations, assignment)
        waiting.remove((run.id, at))


def drop_expired(run: Run) -> None:
    """Of what lies below the floor, only the latest about each thing still matters."""
    run.holes = [hole for hole in run.holes if hole.end >= run.floor]
    older = sum(assignment.seq < run.floor for assignment in run.assignments)
    run.assignments = run.assignments[max(0, older - 1) :]
    run.sessions = {
        shard: found[max(0, sum(session.first < run.floor for session in found) - 1) :]
        for shard, found in run.sessions.items()
    }


def _assign(run: Run, generations: Generations, event: dict[str, Any], time_ms: int) -> None:
    place = event["seq"], event.get("ordinal", 0)
    earlier = [each for each in run.assignments if (each.seq, each.ordinal) <= place]
    later = run.assignments[len(earlier) :]
    last = earlier[-1] if earlier else None
    if last and (last.seq, last.ordinal, last.generation) == (*place, event["generation"]):
        return
    assignment = Assignment(
        run=run.id,
        seq=place[0],
        ordinal=place[1],
        era=0,
        generation=event["generation"],
        partitions=frozenset(map(tuple, event["partitions"])),
        time_ms=time_ms,
        after_ms=event.get("after_ms", 0 if run.has_evidence else run.after_ms),
        until_ms=run.appended_ms,
    )
    assignment = _in_era(run, generations, assignment, earlier, later)
    if last and not later:
        earlier[-1], run.committed = replace(last, committed=run.committed), {}
    run.assignments = (*earlier, assignment, *later)


def _in_era(
    run: Run,
    generations: Generations,
    assignment: Assignment,
    earlier: Sequence[Assignment],
    later: Sequence[Assignment],
) -> Assignment:
    """`earlier` and `later` are the run's other assignments."""
    era = earlier[-1].era if earlier else generations[0].order[0] if generations else 0
    if later:
        return replace(assignment, era=min(era, later[0].era))
    era = era_of(generations, replace(assignment, era=era), run.has_evidence)
    return replace(assignment, era=era)


def _recover(run: Run, event: dict[str, Any]) -> None:
    place = event["seq"], event.get("ordinal", 0)
    for at, each in reversed(list(enumerate(run.assignments))):
        if each.generation == event["generation"] and (each.seq, each.ordinal) <= place:
            if not each.is_recovered:
                positions = {(t, p): Position(*rest) for t, p, *rest in event["partitions"]}
                recovered = replace(
                    each, recovered_at=place[0], recovered_ms=run.appended_ms, positions=positions
                )
                run.assignments = (*run.assignments[:at], recovered, *run.assignments[at + 1 :])
            return


def _note_session(run: Run, event: dict[str, Any]) -> None:
    shard, place = (
        Shard(event["table"], event["partition"]),
        (event["seq"], event.get("ordinal", 0)),
    )
    known = run.sessions.get(shard, ())
    earlier = [session for session in known if (session.first, session.ordinal) <= place]
    later = known[len(earlier) :]
    last = earlier[-1] if earlier and earlier[-1].identity == event["identity"] else None
    if event["kind"] == "closed":
        if last is None or last.end is not None:
            return
        earlier[-1] = last._replace(end=place[0], closed_at=event["sequence"])
    elif last and (last.first, last.ordinal) == place:
        return
    else:
        earlier.append(_opened(run, event))
        if not later:
            run.sequences.pop(shard, None)
    run.sessions = run.sessions | {shard: (*earlier, *later)}


def _opened(run: Run, event: dict[str, Any]) -> StoreSession:
    logged = event.get("logged", ())
    cells = cell_ids([bounded(b64decode(key)) for _, key in logged])[:, 0].tolist()
    return StoreSession(
        run=run.id,
        first=event["seq"],
        identity=event["identity"],
        opened_at=event["sequence"],
        opened_ms=run.appended_ms,
        ordinal=event.get("ordinal", 0),
        logged_after=event.get("logged_after", NEVER),
        logged=tuple((cell, entry[0]) for cell, entry in zip(cells, logged, strict=True)),
    )
