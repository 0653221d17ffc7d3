"""The outputs that would have differed, as `whatif` and `backtest` list them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from provenance_plugin.formats.gaps import GapKind
from provenance_plugin.index.rows import ints
from provenance_plugin.replay.plan.comparison import Ignored
from provenance_plugin.replay.plan.steps import Logged, Place
from provenance_plugin.replay.plan.verify import ignored_names, shown
from provenance_plugin.replay.protocol import InputRecord, Outcome, Sent
from provenance_plugin.trace.lineage import Lineage

MAX_CHANGES = 1000


class Change(NamedTuple):
    run: int
    pe: str
    seq: int  # of the send, or of the step where there was none
    place: Place | None
    before: Sent | None
    after: Sent | None
    trigger: InputRecord | None
    is_doubtful: bool = False  # its step was given a reply to another request

    @property
    def kind(self) -> str:
        return "appeared" if self.before is None else "changed" if self.after else "vanished"


def listing(
    lineage: Lineage,
    changes: Sequence[Change],
    ignored: Ignored,
    topic_of: Callable[[Change], str],
    is_inner: Callable[[Change], bool],
) -> dict[str, Any]:
    listed = sorted(((is_inner(change), change) for change in changes), key=lambda pair: pair[0])
    counts = Counter(change.kind for inner, change in listed if not inner)

    def entry(change: Change, inner: bool) -> dict[str, Any]:
        topic, place, present = topic_of(change), change.place, lineage.context.present
        return {
            "change": change.kind,
            "topic": topic,
            "partition": lineage.index.catalog.logs[place[0]].partition if place else None,
            "offset": place[1] if place else None,
            "pe": change.pe,
            "inner": inner,
            "before": shown(present, topic, change.before),
            "after": shown(present, topic, change.after),
        } | ({"doubtful": True} if change.is_doubtful else {})

    # What vanishes or appears is what people act on, so it is the last to be cut.
    kept = sorted(
        range(len(listed)), key=lambda at: (listed[at][0], listed[at][1].kind == "changed")
    )
    return {
        "counts": {kind: counts[kind] for kind in ("changed", "vanished", "appeared")},
        "changes": [entry(listed[at][1], listed[at][0]) for at in sorted(kept[:MAX_CHANGES])],
        "ignored": ignored_names(ignored, lineage.context),
        "truncated": len(listed) > MAX_CHANGES,
    }


def note_guesses(lineage: Lineage, step: Logged, outcomes: Sequence[Outcome]) -> bool:
    """Says whether there was any, and names the step's records in a gap."""
    offsets = defaultdict(list)
    for log, offset in step.inputs:
        offsets[log].append(offset)
    systems = {outcome.guessed for outcome in outcomes} - {""}
    for system in systems:
        predicate = (
            f"made {step.pe} send {system} a request that it never really sent. It was given the "
            "reply to the real one, so these steps' outputs, and later ones, may differ otherwise."
        )
        for log, own in offsets.items():
            lineage.gap_at(GapKind.UNRECORDED, log, ints(own), predicate, about=(step.pe, system))
        if not offsets:
            lineage.gap(GapKind.UNRECORDED, f"A change {predicate}", about=(step.pe, system))
    return bool(systems)
