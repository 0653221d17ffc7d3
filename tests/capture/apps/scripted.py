"""Does what each record says, so that one input fixes the order of every operation."""

import gc
import sys
from contextlib import suppress

from tests.support.app import make_app, named

NO_HEADERS = {}

app = make_app()
out, blocks = app.topic(named("out")), app.topic(named("blocks"))
cells = app.Table("cells", default=int)
lists = app.Table("lists", default=list)
strict = app.Table("strict")
windows = app.Table("windows", default=int).hopping(10, 5).relative_to_stream()
# Faust takes "rocksdb://" on a table for no choice at all, so this one names its folder.
disk = app.Table("disk", default=int, store="rocksdb:disk")


def overwrite(key):
    cells[key] = 7
    return 1


def change(action, key, number):
    match action:
        case "add":
            cells[key] += number
        case "add_other":
            cells[key, 0] += cells[key]
        case "add_overwritten":
            cells[key] += overwrite(key)
        case "store":
            strict[key] = number / 2
        case "reset":
            cells[key] = 0
        case "pop":
            cells.pop(key, None)
        case "append":
            lists[key] = [*lists[key][-2:], number]
        case "window":
            windows[key] += number
        case "disk_add":
            disk[key] += number
        case "disk_copy":
            disk[number % 3] = disk[key]
            disk[key, 0] += disk[number % 3]
        case "disk_pop":
            disk.pop(key, None)
        case "disk_unserialisable":
            disk[2j] = number
        case "unhashable":
            cells[[key]] = number
        case "unserialisable":
            cells[2j] = number
        case "many_keys":
            for other in range(number):
                cells[other] = number
        case "many_reads":
            cells[key] += 1
            for _ in range(number):
                assert cells[key] is not None


async def send(action, key, number):
    match action:
        case "send":
            await out.send(key=key, value=number)
        case "send_cell":
            await out.send(value=cells[key], headers={"a": b"1"})
        case "send_strict":
            await out.send(value=strict[key], headers=[("a", b"1"), ("a", b"2")])
        case "send_list":
            await out.send(value=lists[key])
        case "send_window":
            await out.send(value=windows[key].value())
        case "send_disk":
            await out.send(value=disk[key], headers=NO_HEADERS)
            assert not NO_HEADERS
        case "send_found":
            await out.send(value=key in cells)
        case "count_blocks":
            gc.collect()
            await blocks.send(value=sys.getallocatedblocks())


@app.agent(app.topic(named("in")))
async def obey(stream):
    async for order in stream:
        with suppress(KeyError, TypeError):
            change(*order)
            await send(*order)
