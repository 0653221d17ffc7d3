"""Gives each replayed step the time at which it really ran, and random numbers of its own.

So two replays of a step agree. The journal knows the time only to a second or so, and nothing of
the numbers. Each *variant* is another guess at both, so what differs between two came of them.
"""

import os
import random
import sys
import zlib

import time_machine

from provenance_plugin.replay.protocol import StepToRun

_SHIFTS = (0.0, -1.3, 1.1, -0.6, 0.7, -0.3, 0.2)  # in seconds, by variant

_entropy = random.Random()


def urandom(size: int) -> bytes:
    return _entropy.randbytes(size)


class Pins:
    """For good, in this process."""

    def __init__(self) -> None:
        self._clock = time_machine.travel(None, tick=False).start()
        os.urandom = vars(random)["_urandom"] = urandom

    def begin(self, step: StepToRun, variant: int) -> None:
        name = variant, step.pe, step.recording.reference or [each[:3] for each in step.inputs]
        seed = zlib.crc32(repr(name).encode())
        # Steps move by unequal amounts, so that the time between two of them varies too.
        self._clock.move_to(step.time_ms / 1000 + _SHIFTS[variant] * (1 - seed % 256 / 1024))
        random.seed(seed)
        _entropy.seed(seed + 1 << 32)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(seed)

    def sleep(self, seconds: float) -> None:
        self._clock.shift(float(seconds))
