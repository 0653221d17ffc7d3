"""How an operation's code says which of its step's reads it depends on.

The reads of a PE fall into groups, by where they are in its code. A read's code has its group. An
effect's code has two bits for each group, which give its use of that group's reads. A code with
none of these bits, as in a journal before version 4, depends on every earlier read.
"""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Codes = TypeVar("_Codes", int, NDArray[np.int64])

GROUPS = 16
# Every effect uses the first group. The second has the reads that the analysis did not foresee.
ALWAYS, UNPLACED, VARIABLES, FIRST_FREE = range(4)

USES = 0
IGNORES = 1
USES_LATEST = 2  # as in a loop, where each turn uses the value that it has read itself
MAY_USE = 3  # the analysis is unsure, so the answer is not exact

# The label of a MARK that stands for a read that found no value. It ends the group's latest read.
MISSED = 4

_GROUP_SHIFT, _USE_SHIFT = 15, 19


def read_bits(group: int) -> int:
    return group << _GROUP_SHIFT


def effect_bits(uses: Mapping[int, int]) -> int:
    return sum(use << _USE_SHIFT + 2 * group for group, use in uses.items())


def group_of(code: _Codes) -> _Codes:
    return code >> _GROUP_SHIFT & GROUPS - 1


def use_of(code: _Codes, group: _Codes | int) -> _Codes:
    return code >> _USE_SHIFT + 2 * group & 3
