"""The registry subjects that apps name for their topics, which say where a schema's id counts."""

from collections.abc import Mapping

from provenance_plugin.index.runs import Run
from provenance_plugin.service.indexer import Indexer


class Subjects:
    def __init__(self, indexer: Indexer) -> None:
        self._indexer = indexer
        self._known: tuple[Mapping[int, Run] | None, dict[str, str]] = (None, {})

    def __call__(self) -> Mapping[str, str]:
        """By topic. Where runs differ, the latest counts."""
        runs, (known_runs, subjects) = self._indexer.reader.runs, self._known
        if runs is not known_runs:
            subjects = {}
            for run in sorted(runs.values(), key=lambda run: run.appended_ms):
                declared = run.topology.declared.get("subjects") if run.topology else None
                subjects |= declared if isinstance(declared, dict) else {}
            self._known = runs, subjects
        return subjects
