"""Says why an app that reads a record has no step for it: not yet, or not at all."""

from provenance_plugin.formats import ops
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.formats.journal import run_name
from provenance_plugin.index.rows import NEVER, Ints, Rows, among, distinct, ints, ranges_of
from provenance_plugin.trace.accounting.account import Account
from provenance_plugin.trace.lineage import Pending

_SHOWN = 3


def reads(account: Account, log: int) -> bool:
    """Whether the app reads a log, by its topology or by its steps."""
    topic = account.index.catalog.logs[log].topic
    if is_channel(topic):
        return any(run_name(run.id) in topic for run in account.runs)
    return bool(account.shape.readers(topic) or _ports(account, log))


def check(account: Account, log: int, offsets: Ints) -> None:
    lineage, index, name = account.lineage, account.index, account.index.catalog.logs[log]
    takers = index.takers(log, offsets)
    takers = takers[among(takers.run, ints(run.id for run in account.runs))]
    _check_waiting_in_memory(account, log, offsets, takers)
    if any(run.topic_ids.get(name.topic, name.topic_id) != name.topic_id for run in account.live):
        predicate = f"are on a topic that was made again while {account.app} was running."
        lineage.gap_at(GapKind.TOPIC_RECREATED, log, offsets, predicate, about=account.app)
    undecodable = ints(
        p for p in _ports(account, log) if index.catalog.ports[p].role == ops.UNDECODABLE
    )
    refused = distinct(takers.offset[among(takers.port, undecodable)])
    _warn(account, log, refused, f"could not be decoded by {account.app}, so no agent got {{it}}")
    reached = _reached(account, log)
    passed = offsets[
        (offsets <= max(reached.values(), default=-1)) & ~among(offsets, distinct(takers.offset))
    ]
    if len(passed):
        _explain(account, log, passed)
    latest = max(account.runs, key=lambda run: run.appended_ms).topology
    waiting = offsets[~among(offsets, refused)]
    for pe, highest in reached.items():
        ahead = waiting[waiting > highest] if latest and latest.pe(pe) else waiting[:0]
        # An app that reads only what is committed never comes to an aborted record.
        if len(ahead) > _SHOWN or len(ahead) > len(_aborted(account, log, ahead)):
            lineage.pending[Pending(account.app, "waiting", pe, name.topic, name.partition)] = None


def _explain(account: Account, log: int, offsets: Ints) -> None:
    """The app has read past these records."""
    lineage, (topic, _, number) = account.lineage, account.index.catalog.logs[log]
    for reach in (reach for loss in account.losses for reach in loss.reaches(log)):
        offsets = offsets[(offsets < reach.low) | (offsets >= reach.high)]
    if is_channel(topic):
        if not any(run_name(loss.run.id) in topic for loss in account.losses):
            predicate = "were put on a channel that no stream reads, and cannot be followed."
            lineage.gap_at(GapKind.UNJOURNALED, log, offsets, predicate)
        return
    offsets = offsets[~among(offsets, _aborted(account, log, offsets))]
    unseen = offsets < (0 if account.watermarks else NEVER)
    for interval in account.ownership.unowned((topic, number), lineage.now_ms):
        unseen |= (offsets >= interval.low) & (offsets < interval.committed)
    predicate = (
        f"have no step of {account.app} in the journal, though it has read on. "
        "Capture was off, or the journal has expired."
    )
    lineage.gap_at(GapKind.UNJOURNALED, log, offsets[unseen], predicate, about=account.app)
    _warn(account, log, offsets[~unseen], f"had no step: {account.app} passed over {{it}}")


def _aborted(account: Account, log: int, offsets: Ints) -> Ints:
    topic, _, partition = account.index.catalog.logs[log]
    if is_channel(topic) or not len(offsets):
        return offsets[:0]
    aborted = ints(account.lineage.context.kafka.aborted(topic, partition, offsets.tolist()))
    _warn(
        account,
        log,
        aborted,
        f"came of an aborted transaction, and {account.app} never took {{it}}",
    )
    return aborted


def _warn(account: Account, log: int, offsets: Ints, predicate: str) -> None:
    if len(offsets):
        topic, _, partition = account.index.catalog.logs[log]
        ranges = ranges_of(offsets).tolist()
        shown = ",".join(str(a) if a == z else f"{a}-{z}" for a, z in ranges[:_SHOWN])
        predicate = predicate.replace("{it}", "it" if len(offsets) == 1 else "them")
        more = ",..." if len(ranges) > _SHOWN else ""
        account.lineage.warn(f"{topic}:{partition}:{shown}{more} {predicate}.")


def _check_waiting_in_memory(account: Account, log: int, offsets: Ints, takers: Rows) -> None:
    """A value in a channel, or in the buffer of a take, goes to whatever steps come next."""
    ports, topic = account.index.catalog.ports, account.index.catalog.logs[log].topic
    collectors = ints(p for p in _ports(account, log) if ports[p].role == ops.COLLECT)
    for loss in account.losses if len(collectors) or is_channel(topic) else ():
        own = takers[takers.run == loss.run.id]
        is_collected = among(own.port, collectors)
        held = own[is_collected & (own.seq < loss.hole.first)]
        held = held[~among(held.offset, distinct(own.offset[~is_collected]))]
        pes = {ports[port].pe for port in held.port.tolist()}
        if run_name(loss.run.id) in topic and not among(offsets, distinct(own.offset)).all():
            pes.add("")
        account.affected.interrupted.update((loss.name, pe) for pe in pes)


def _reached(account: Account, log: int) -> dict[str, int]:
    """For each PE that reads the log, the highest offset that it is known to have come to.

    The empty name stands for the app's committed offset, which capture may not have seen.
    """
    ports, (topic, topic_id, number) = account.index.catalog.ports, account.index.catalog.logs[log]
    reached = dict.fromkeys(account.shape.readers(topic), -1)
    for port in _ports(account, log):
        highest = max(run.highest.get(port, -1) for run in account.runs)
        if ports[port].role != ops.UNDECODABLE:
            pe = ports[port].pe
            reached[pe] = max(
                reached.get(pe, -1), -1 if ports[port].role == ops.COLLECT else highest
            )
    if is_channel(topic):
        return reached or {"": NEVER}
    ownership, runs = account.ownership, account.index.runs
    holders = ownership.latest_holders((topic, number))
    committed = (
        ownership.committed((topic, number), h) or 0
        for h in holders
        if runs[h.run].topic_ids.get(topic) == topic_id
    )
    last = max(committed, default=0) - 1
    return {pe: max(offset, last) for pe, offset in {"": -1, **reached}.items()}


def _ports(account: Account, log: int) -> list[int]:
    ports = account.index.catalog.ports
    return [port for port in account.index.ports_of(log) if ports[port].app == account.app]
