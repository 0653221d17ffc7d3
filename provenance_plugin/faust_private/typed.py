"""A channel's queue that can pass over records. It looks at the head of the queue's deque."""

from collections import deque
from typing import Any, NamedTuple

from faust.types import AppT, Message
from mode.utils.queues import FlowControlQueue, ThrowableQueue


class Skipped(NamedTuple):
    message: Message


class SkippingQueue(ThrowableQueue[Any]):
    """Acknowledges each `Skipped` in its turn, and never hands it out.

    Any sooner, and Faust could commit past earlier records that the agent has yet to process.
    """

    _queue: deque[Any]

    def __init__(self, app: AppT, maxsize: int) -> None:
        super().__init__(maxsize=maxsize, flow_control=app.flow_control, clear_on_resume=True)
        self._app = app
        self._skipping = False

    def empty(self) -> bool:
        # Every way of taking an item asks this first, including the one just below.
        while not self._skipping and self._queue and isinstance(self._queue[0], Skipped):
            self._skipping = True
            try:
                FlowControlQueue.get_nowait(self).message.ack(self._app.consumer)
            finally:
                self._skipping = False
            self.maybe_endorse_pressure_drop()
        return super().empty()
