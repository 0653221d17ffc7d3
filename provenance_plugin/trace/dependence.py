"""What depends on what within a step. Every walk asks here."""

import numpy as np

from provenance_plugin.formats import ops
from provenance_plugin.index.rows import NEVER, Ints, Mask, has


def is_intake(code: Ints) -> Mask:
    """Inputs, scans, and reads whose value the rest of the step can use."""
    kind = code & ops.KIND
    intake: Mask = (kind <= ops.INPUT) | (kind == ops.SCAN) | has(code, ops.FEEDS)
    return intake


def is_effect(code: Ints) -> Mask:
    """Sends, and writes of a value that has causes."""
    effect: Mask = (code & ops.KIND == ops.SEND) | (code & (ops.WRITES | ops.BLANK) == ops.WRITES)
    return effect


def sees_until(seq: Ints, code: Ints) -> Ints:
    """An effect depends on its step's intakes before this. A change in place sees them all."""
    return np.where(has(code, ops.LATE), NEVER, seq)
