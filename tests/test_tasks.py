import asyncio
from contextlib import suppress

from provenance_plugin.tasks import cancel_all


async def test_a_task_that_drops_a_cancellation_is_cancelled_again():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await cancel_all([task])
    assert task.cancelled()
