"""Where a trace gets its edges from: what capture observed, or what a rule declares."""

from collections.abc import Sequence
from typing import Protocol

from provenance_plugin.index.rows import Rows
from provenance_plugin.index.runs import Run
from provenance_plugin.trace.lineage import Edges

Batch = list[tuple[Run, Rows]]


class CauseSource(Protocol):
    def explains(self, run: Run, port: int) -> bool:
        """Whether it gives the causes of what steps with this trigger send."""

    def causes(self, sends: Batch) -> None:
        """Adds the records behind these sends to the lineage's `consumed`.

        The columns are seq, step, port and code, and the record's log and offset.
        """


class EffectSource(Protocol):
    def explains(self, run: Run, port: int) -> bool:
        """Whether it gives the effects of what comes in through this port."""

    def covers(self, run: Run, pe: str) -> bool:
        """Whether it, and no stamp, decides what any of a PE's outputs depend on."""

    def effects(self, inputs: Batch) -> list[Edges]:
        """The sends that follow from these inputs, which have seq, step, port and offset.

        Each has seq, step, port and topic.
        """


def shared_out(sources: Sequence[CauseSource | EffectSource], batch: Batch) -> list[Batch]:
    """Each source's part of a batch. A port goes to the first source that explains it."""
    parts: list[Batch] = [[] for _ in sources]
    for run, rows in batch:
        for port, part in rows.groups("port") if len(sources) > 1 else [(-1, rows)]:
            at = next(at for at, source in enumerate(sources) if source.explains(run, port))
            parts[at].append((run, part))
    return parts
