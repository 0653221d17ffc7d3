"""The counter, on a machine whose clock is TEST_SKEW seconds ahead."""

import os
import time

from tests.capture.apps.counter import app

__all__ = ["app"]

_true_time, _skew = time.time, float(os.environ["TEST_SKEW"])
time.time = lambda: _true_time() + _skew
