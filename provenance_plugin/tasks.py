"""Ends asyncio tasks."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

_AGAIN_SECONDS = 0.2


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Until they have ended, since `wait_for` drops a cancellation that comes with its result."""
    running = set(tasks := list(tasks))
    while running:
        for task in running:
            task.cancel()
        _, running = await asyncio.wait(running, timeout=_AGAIN_SECONDS)
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_to_end(*jobs: Awaitable[object]) -> None:
    """Runs jobs until one ends, then cancels the rest and waits for them."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await cancel_all(tasks)
