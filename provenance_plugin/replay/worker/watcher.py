"""Journals what replay needs to know of one PE's steps, beyond their inputs."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from provenance_plugin.capture.recorder import Step
from provenance_plugin.capture.run import Capture
from provenance_plugin.formats import objects, ops, stamp
from provenance_plugin.formats.address import is_channel
from provenance_plugin.formats.objects import UnsupportedError
from provenance_plugin.replay import marks
from provenance_plugin.replay.worker.snapshots import Odometer, Snapshots
from provenance_plugin.rules.language.algebra import Carries
from provenance_plugin.rules.language.predicate import Field, Undecidable


class Habits:
    """What has held of all of a member's steps so far, which lets its rule compose more tightly.

    The topology is sent again before any batch that has a step for which it no longer holds.
    """

    def __init__(self, capture: Capture, time_fields: Sequence[Field]) -> None:
        self.carries: Carries | None = Carries.ONE_TO_ONE  # None once a step is not one event
        self._capture, self._time_fields = capture, time_fields
        self._step: Step | None = None
        self._trigger: Any = None
        self._sends = 1

    def began(self, step: Step, trigger: Any) -> None:
        if trigger is None:
            self._lower(None)
        elif self._sends != 1:
            self._lower(Carries.TIME)
        self._step, self._trigger, self._sends = step, trigger, 0

    def sending(self, step: Step, key: Any, value: Any) -> None:
        if not self.carries:
            return
        self._sends += 1
        if step is not self._step or key != self._trigger.key:
            self._lower(Carries.NOTHING)
        elif self._time_fields and self.carries > Carries.KEY and not self._keeps_time(value):
            self._lower(Carries.KEY)
        elif self._sends > 1:
            self._lower(Carries.TIME)

    def _keeps_time(self, value: Any) -> bool:
        try:
            before, after = json.loads(self._trigger.value), json.loads(value)
            return all(field.get(before) == field.get(after) for field in self._time_fields)
        except (ValueError, TypeError, RecursionError, Undecidable):
            return False

    def _lower(self, level: Carries | None) -> None:
        if self.carries is not None and (level is None or level < self.carries):
            self.carries = level
            self._capture.revision += 1


class GroupWatcher:
    def __init__(
        self,
        capture: Capture,
        discarded: frozenset[str],
        odometer: Odometer,
        snapshots: Snapshots | None,
        habits: Habits,
        on_foreign: Callable[[str, int, int], None],
    ) -> None:
        self._recorder, self._discarded, self._odometer = capture.recorder, discarded, odometer
        self._snapshots, self._habits, self._on_foreign = snapshots, habits, on_foreign
        self._closing: Step | None = None

    def began(self, step: Step, events: list[Any], window_key: Any = None) -> None:
        port = self._recorder.ports[step.port]
        is_one_event = bool(events) and step.token is events[0]
        message = events[0].message if is_one_event else None
        if self._snapshots is not None and port.role != ops.RELAY:
            self._snapshots.before(step, has_event=bool(events), counts_as_open=not port.role)
        self._odometer.steps += 1
        mark = self._recorder.mark
        if not events:
            mark(step, marks.TIMESTAMP, int(time.time() * 1000))
            if window_key is not None:
                self._mark_window(step, window_key)
        elif message is not None and port.topic in self._discarded:
            mark(step, marks.TIMESTAMP, round(message.timestamp * 1000))
            if not stamp.find_stamp(message.headers, port.topic):
                self._on_foreign(port.topic, message.partition, message.offset)
        elif message is not None and is_channel(port.topic):
            mark(step, marks.TIMESTAMP, round(message.timestamp * 1000))
            if message.partition:
                mark(step, marks.PARTITION, message.partition)
        if not port.role:
            self._habits.began(step, message)

    def sending(self, step: Step, topic: str, key: Any, value: Any) -> int:
        try:
            if is_channel(topic):
                self._habits.sending(step, self, None)  # no rule reaches through a channel
                return marks.checksum(objects.encode(key), objects.encode(value))
            self._habits.sending(step, key, value)
            return marks.checksum(key, value)
        except (UnsupportedError, TypeError):
            return 0

    def calling_back(self) -> None:
        """Faust expires some windows without telling the app."""
        if self._closing is not None:
            self._recorder.mark(self._closing, marks.CALLED, 1)

    def _mark_window(self, step: Step, key: Any) -> None:
        self._closing = step
        try:
            pieces = marks.pieces_of(objects.encode(key))
        except UnsupportedError:
            return
        for piece in pieces:
            self._recorder.mark(step, marks.WINDOW, piece)
