"""Reversing a selector: which later outputs can have selected one element?

The reverse misses nothing, and may admit too much. A caller checks each output that it admits by
evaluating the selector backwards, which makes the answer exact.

It rests on one fact. If `last(n)` selects the element, it also selects every newer element that
reached it. So each node follows which newer elements are *certain* to reach it whenever the
element does, whatever the output. After n of those, the element is out of reach for good.
"""

import math

from provenance_plugin.rules.elements import TIME_TOLERANCE
from provenance_plugin.rules.language.evaluate import ANY_TIME, Item, Summary
from provenance_plugin.rules.language.predicate import Undecidable
from provenance_plugin.rules.language.selectors import (
    AnyOf,
    Between,
    Chain,
    Compound,
    Last,
    Selector,
    Where,
)


class Reach:
    """Tell it of each newer element in order, and ask it about the outputs in between."""

    def __init__(self, selector: Selector, element: Item) -> None:
        self._selector, self._element = selector, element
        parts = selector.parts if isinstance(selector, Compound) else ()
        self._parts = [Reach(part, element) for part in parts]
        self._newer = 0
        self._output_times = ANY_TIME
        self.over = self._parts_over()  # no later output can select the element
        try:
            if isinstance(selector, Where):
                self.over = not selector.predicate.test(element.readable())
            elif isinstance(selector, Between):
                self._place(selector, element.time(selector.input_field))
        except Undecidable:
            pass  # the backward check will say so

    def _place(self, selector: Between, time: float | None) -> None:
        if time is None:
            self.over = True
        else:
            # Twice the tolerance, so that rounding can only admit more.
            slack = 2 * TIME_TOLERANCE * selector.hops + 4 * math.ulp(time)
            self._output_times = (time + selector.end - slack, time + selector.start + slack)

    def _parts_over(self) -> bool:
        over = [part.over for part in self._parts]
        return all(over) if isinstance(self._selector, AnyOf) else any(over)

    @property
    def counting(self) -> bool:
        """Whether newer elements can still put the element out of reach."""
        if self.over or isinstance(self._selector, Last):
            return not self.over
        for part in self._parts:
            if part.counting:
                return True
            if isinstance(self._selector, Chain) and not part.timeless():
                break
        return False

    def timeless(self) -> bool:
        return not any(isinstance(p, Between) for p in self._selector.primitives())

    def passed(self, newer: Item) -> bool:
        """Counts a newer element. True if it is selected whenever the element is."""
        selector = self._selector
        if isinstance(selector, Between | Last | Where):
            if isinstance(selector, Between):
                return False
            if selector.per_key and newer.key != self._element.key:
                return False
            if isinstance(selector, Last):
                self._newer += 1
                self.over = self._newer >= selector.count
                return True
            try:
                return selector.predicate.test(newer.readable())
            except Undecidable:
                return False
        verdicts = (part.passed(newer) for part in self._parts if not part.over)
        # A chain stops at the first part in doubt; & and | show the element to every part.
        certain = all(verdicts if isinstance(selector, Chain) else list(verdicts))
        self.over = self._parts_over()
        return certain

    def admits(self, outputs: Summary) -> bool:
        """Whether an output within these bounds can select the element.

        Times are by the output's time field, and keys are those of the triggers.
        """
        selector = self._selector
        if self.over:
            return False
        if not isinstance(selector, Between | Last | Where):
            admitted = (part.admits(outputs) for part in self._parts)
            return any(admitted) if isinstance(selector, AnyOf) else all(admitted)
        if selector.per_key and outputs.keys is not None and self._element.key not in outputs.keys:
            return False
        if isinstance(selector, Between):
            least, greatest = outputs.times.get(selector.output_time, ANY_TIME)
            return least <= self._output_times[1] and greatest >= self._output_times[0]
        return True
