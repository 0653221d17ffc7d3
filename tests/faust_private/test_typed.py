import asyncio

import faust
from faust.types import Message

from provenance_plugin.faust_private.typed import Skipped, SkippingQueue


def message(offset):
    made = Message("topic", 0, offset, 0.0, 0, None, None, b"", None)
    made.incref()
    return made


async def test_a_skipped_record_is_acknowledged_in_its_turn(broker, name):
    queue = SkippingQueue(faust.App(name, broker=f"kafka://{broker}"), 10)
    second, third, fifth = message(1), message(2), message(4)
    for item in ("first", Skipped(second), Skipped(third), "fourth"):
        queue.put_nowait(item)
    assert await queue.get() == "first"
    assert second.refcount == 1
    assert queue.get_nowait() == "fourth"
    assert second.refcount == third.refcount == 0

    waiting = asyncio.ensure_future(queue.get())
    await asyncio.sleep(0)
    queue.put_nowait(Skipped(fifth))
    await asyncio.sleep(0)
    assert fifth.refcount == 0 and not waiting.done()
    queue.put_nowait("sixth")
    assert await waiting == "sixth"
