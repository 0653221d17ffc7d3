"""Finds the topics on which no record of this worker's can lack room for its stamp.

On any other, a trace must allow that a record with no stamp came from a step that it lacks. With
Faust's and Kafka's defaults every topic has room. Sending never depends on this: see size_limit.py.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

import faust

from provenance_plugin.formats.address import is_channel
from provenance_plugin.kafka.configs import ConfigReader

_CHECK_SECONDS = 300
_ANSWER_SECONDS = 5
_MARGIN_BYTES = 128  # for a stamp and a batch's own header


class Headroom:
    def __init__(self, app: faust.App) -> None:
        largest = max(app.conf.producer_max_request_size, app.conf.producer_max_batch_size)
        self._needed = largest + _MARGIN_BYTES
        self._due: dict[str, float] = {}

    async def news(self, cluster: ConfigReader, topics: Iterable[str]) -> dict[str, bool]:
        """Whether each has room, of those that are new or due and that Kafka describes."""
        now = time.monotonic()
        due = [t for t in topics if not is_channel(t) and self._due.get(t, now) <= now]
        self._due.update(dict.fromkeys(due, now + _CHECK_SECONDS))
        limits: dict[str, int] = {}
        if due:
            with suppress(Exception):  # the journal must not wait for this
                async with asyncio.timeout(_ANSWER_SECONDS):
                    limits = await cluster.batch_limits(due)
        return {topic: limit >= self._needed for topic, limit in limits.items()}
