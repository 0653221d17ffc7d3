"""True time, and what happens in it. A process is a generator that yields milliseconds to wait."""

import heapq
import itertools

START_MS = 1_700_000_000_000


class KilledError(Exception):
    """Ends a process at the point where its worker died."""


class Scheduler:
    def __init__(self):
        self.now_ms = START_MS
        self.events = []  # (time, text), for people to read
        self._queue = []
        self._order = itertools.count()

    def log(self, text):
        self.events.append((self.now_ms, text))

    def spawn(self, process, after_ms=0, worker=None):
        """A worker's processes pause while it is frozen, and end with it."""
        heapq.heappush(self._queue, (self.now_ms + after_ms, next(self._order), process, worker))

    def call(self, after_ms, function, *args):
        self.spawn(as_process(function, *args), after_ms)

    def run(self, milliseconds):
        end, queue = self.now_ms + milliseconds, self._queue
        while queue and queue[0][0] <= end:
            self.now_ms, _, process, worker = heapq.heappop(queue)
            if worker and not worker.is_alive:
                continue
            if worker and worker.frozen_until > self.now_ms:
                self.spawn(process, worker.frozen_until - self.now_ms, worker)
                continue
            try:
                wait = next(process, None)
            except KilledError:
                continue
            if wait is not None:
                self.spawn(process, wait, worker)
        self.now_ms = end


def as_process(function, *args):
    function(*args)
    yield from ()
