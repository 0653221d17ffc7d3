"""Tests whether outputs' stamps still fit the last PE's phase and delays."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from provenance_plugin.errors import quoted
from provenance_plugin.inference.model.chain import Stage

# A calibrated distribution is itself a sample, so a small difference is not drift.
_LEAST_DIFFERENCE = 0.1
_Z = 3.72  # luck alone passes this once in 10,000 tests


def drift(last: Stage, stamps: Sequence[int]) -> str | None:
    """A warning, if they do not fit. A count trigger's stamps say nothing by themselves."""
    if last.counted or not stamps:
        return None
    expected: dict[int, float] = defaultdict(float)
    for ticks, probability in zip(last.delay.ticks, last.delay.probabilities, strict=True):
        expected[((last.phase or 0) + ticks) % last.every] += probability
    seen = Counter(stamp % last.every for stamp in stamps)
    remedy = "The chain no longer fits the pipeline: calibrate it again."
    strays = sum(count for place, count in seen.items() if place not in expected)
    if strays > max(0.02 * len(stamps), 1):
        return (
            f"{strays} of {len(stamps)} outputs have stamps that PE {quoted(last.name)} cannot "
            f"give. {remedy}"
        )
    total = len(stamps) - strays
    if len(expected) < 2 or not total:
        return None
    difference = (
        sum(abs(seen[place] / total - probability) for place, probability in expected.items()) / 2
    )
    g = 2 * sum(seen[p] * math.log(seen[p] / total / c) for p, c in expected.items() if seen[p])
    if difference > _LEAST_DIFFERENCE and g > _chi_square_bound(len(expected) - 1):
        return (
            f"The delays of {total} outputs differ from those of PE {quoted(last.name)} in "
            f"{difference:.0%} of their distribution. {remedy}"
        )
    return None


def _chi_square_bound(freedom: int) -> float:
    """Wilson and Hilferty's approximation."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread + _Z * math.sqrt(spread)) ** 3
