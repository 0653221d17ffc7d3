"""Keeps a client within a broker's quota.

A broker answers a client that is over its quota at once, says for how long it is throttled, and
reads nothing more from that connection meanwhile. aiokafka sends regardless, times out, and takes
the broker for dead.
"""

import asyncio
import time
from typing import Any


def throttle_seconds(response: Any) -> float:
    return int(getattr(response, "throttle_time_ms", 0)) / 1000


class Throttle:
    """Makes an aiokafka client, such as a producer's, wait out each broker's throttle."""

    def __init__(self, client: Any) -> None:
        self._until: dict[int, float] = {}
        self._send, client.send = client.send, self._send_when_due

    @property
    def until(self) -> float:
        """When the latest throttle ends or ended, by the monotonic clock."""
        return max(self._until.values(), default=0.0)

    async def _send_when_due(self, node: int, *args: Any, **options: Any) -> Any:
        while (wait := self._until.get(node, 0.0) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        response = await self._send(node, *args, **options)
        if seconds := throttle_seconds(response):
            self._until[node] = time.monotonic() + seconds
        return response
