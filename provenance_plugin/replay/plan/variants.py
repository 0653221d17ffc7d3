"""Runs the same steps in several variants, to find fields from the clock or from randomness."""

from collections.abc import Sequence

from provenance_plugin.replay.protocol import Cell, Outcome, ReplayProcess, Restore, StepToRun


class Variants:
    """A `ReplayProcess` that answers as its first one does, and keeps the others' outcomes."""

    def __init__(self, processes: Sequence[ReplayProcess]) -> None:
        self._processes = processes
        self._others: list[list[Outcome]] = []

    def restore(self, order: Restore) -> None:
        for process in self._processes:
            process.restore(order)

    def run(
        self, steps: Sequence[StepToRun], *, watch: bool = False, variant: int = 0
    ) -> list[Outcome]:
        first, *others = (
            process.run(steps, watch=watch, variant=variant + number)
            for number, process in enumerate(self._processes)
        )
        self._others += [[other[at] for other in others] for at in range(len(steps))]
        return first

    def others(self) -> list[list[Outcome]]:
        """For each step that has run since the last call."""
        others, self._others = self._others, []
        return others

    def touched(self) -> list[Cell]:
        return self._processes[0].touched()

    def read(self, cells: Sequence[Cell]) -> list[bytes | None]:
        return self._processes[0].read(cells)

    def close(self) -> None:
        for process in self._processes:
            process.close()
