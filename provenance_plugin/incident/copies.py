"""For `erasure`: what this product itself holds of a subject, and when each copy expires."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from provenance_plugin.formats import ops
from provenance_plugin.formats.calls import VALUES
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.lineage import Edges, merged
from provenance_plugin.trace.result import TraceResult

_AGAIN = " A live cell's is written again whenever the cell is used or recovered."


class Archive(NamedTuple):
    url: str
    evidence_url: str
    lifetime_ms: int


def copies(
    result: TraceResult,
    topics: Mapping[str, str],
    lifetimes_ms: dict[str, int],
    has_snapshots: Callable[[Run], bool],
    archive: Archive | None = None,
) -> Iterator[dict[str, Any]]:
    """`topics` is by kind. `expires` is null if a live cell renews a copy, or it is not known."""
    lineage, index = result.lineage, result.lineage.index
    if archive:
        topics = {**topics, "archive": archive.url, "evidence": archive.evidence_url}
        lifetimes_ms = lifetimes_ms | {archive.url: archive.lifetime_ms}
    is_live = result.effects is not None and any(cell.is_live for cell in result.effects.cells)

    def latest_ms(*lists: list[Edges], holds: Callable[[Run], bool] = bool) -> int:
        found = ((index.runs[run], rows) for edges in lists for run, rows, _ in merged(edges))
        batches = (index.batch_of(run, int(rows.seq.max())) for run, rows in found if holds(run))
        return max((int(batch.appended_ms.max(initial=0)) for batch in batches), default=0)

    def copy(kind: str, last_ms: int, message: str, *, is_renewed: bool = False) -> Any:
        topic = topics[kind]
        is_known = topic in lifetimes_ms and not is_renewed
        expires = last_ms + lifetimes_ms[topic] if is_known else None
        return {"kind": kind, "topic": topic, "expires": expires, "message": message}

    shards = index.catalog.shards
    tables = {shards[n].table for _, rows, _ in lineage.wrote for n in set(rows.shard.tolist())}
    if last_ms := latest_ms(lineage.wrote if tables - {ops.VARIABLES} else [], lineage.called):
        message = (
            "The keys of these cells and the targets of these calls, also in each service's index."
        )
        yield copy("journal", last_ms, message + _AGAIN * is_live, is_renewed=is_live)
        if archive:
            message = "The keys of these cells and the targets of these calls, in the archive."
            yield copy("archive", last_ms, message + _AGAIN * is_live, is_renewed=is_live)
    if latest_ms(lineage.wrote, lineage.read, holds=has_snapshots):
        # A value is in every snapshot until it is replaced, and the journal does not say when.
        message = "The values of these cells, also in each service that has the app's code."
        now_ms = lineage.now_ms
        yield copy("snapshots", now_ms, message + _AGAIN * is_live, is_renewed=is_live)
    steps = [Edges(run, rows.plus(seq=rows.step)) for run, rows, _ in lineage.consumed]
    if last_ms := latest_ms(steps, lineage.read, lineage.called, holds=_records_values):
        message = "The parameters and replies of these steps' calls, also in each service."
        yield copy("calls", last_ms, message)
    if archive:
        message = (
            "The keys and values in any evidence file of the subject's records or the derived "
            "ones, named TOPIC/PARTITION/OFFSET.*. They stay until someone removes them."
        )
        yield copy("evidence", 0, message)
    message = (
        "Any answer that has shown these keys or values, this one too. "
        "An evidence file that a command wrote from one stays until someone removes it."
    )
    yield copy("answers", lineage.now_ms, message)
    yield copy("queries", lineage.now_ms, "Any query that has named the subject.")


def _records_values(run: Run) -> bool:
    topology = run.topology
    return (
        topology is not None and topology.calls == VALUES and any(pe.calls for pe in topology.pes)
    )
