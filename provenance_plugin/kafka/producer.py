"""The producer through which a worker writes the product's own topics."""

import asyncio
import inspect
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer


class UninstrumentedProducer(AIOKafkaProducer):  # type: ignore[misc]
    """Tracing libraries wrap aiokafka's `send`, and would report these sends as the app's."""

    send = inspect.unwrap(AIOKafkaProducer.send)


async def abandon(producer: Any) -> None:
    """Stopping a producer waits for its sends, which a broker that is away never answers."""
    with suppress(Exception):
        async with asyncio.timeout(2):
            await producer.stop()
    await producer.client.close()
