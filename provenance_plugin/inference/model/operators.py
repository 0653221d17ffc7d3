"""What PEs compute. An operator takes one list of values for each of its PE's inputs."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

Operator = Callable[..., Any]

FUNCTION_NAME = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


def _pooled(summary: Callable[[list[float]], Any]) -> Operator:
    return lambda *inputs: summary(list(_flat(inputs)))


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flat(value)
        elif value is not None:
            yield value


BUILT_IN: dict[str, Operator] = {
    "mean": _pooled(lambda numbers: math.fsum(numbers) / len(numbers)),
    "sum": _pooled(math.fsum),
    "min": _pooled(min),
    "max": _pooled(max),
    "extremes": _pooled(lambda numbers: (min(numbers), max(numbers))),
    "range": _pooled(lambda numbers: max(numbers) - min(numbers)),
    "count": lambda *inputs: sum(map(len, inputs)),
}


def rounding_error(inputs: Iterable[Iterable[Any]]) -> float:
    """How far the order of adding these can move even a result that is close to 0."""
    sizes = (abs(value) for value in _flat(map(tuple, inputs)) if isinstance(value, int | float))
    return 1e-12 * float(max((size for size in sizes if size < 1e300), default=0))


def same_value(made: Any, stored: Any, tolerance: float) -> bool:
    """Equality, allowing for the order in which floats were added."""
    if isinstance(made, np.ndarray):
        made = made.tolist()
    if isinstance(made, Real) and isinstance(stored, Real):
        with contextlib.suppress(OverflowError):  # JSON has integers that no float can hold
            return math.isclose(made, stored, rel_tol=1e-9, abs_tol=tolerance)
    if isinstance(made, list | tuple) and isinstance(stored, list | tuple):
        return len(made) == len(stored) and all(
            same_value(one, other, tolerance) for one, other in zip(made, stored, strict=True)
        )
    if isinstance(made, Mapping) and isinstance(stored, Mapping):
        return all(key in stored and same_value(made[key], stored[key], tolerance) for key in made)
    return bool(made == stored)
