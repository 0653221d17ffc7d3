"""The compiled hooks journal calls exactly as the Python hooks do."""

import json
import sys

import pytest
import redis

from tests.support.data import CHECKOUT
from tests.support.environments import run
from tests.support.redis_server import RedisServer

SCRIPT = f"""
import asyncio, json, os, random, sys
sys.path.insert(0, {str(CHECKOUT)!r})
os.environ["FAUST_PROVENANCE_COMPILED"] = sys.argv[1]
import faust, redis, redis.asyncio
from provenance_plugin.calls.adapter import Adapter, Request
from provenance_plugin.capture import call_values, calls, compiled, install, recorder
from provenance_plugin.capture.run import Capture
from provenance_plugin.formats.call_values import unpack

install.install()
sealed, rng = [], random.Random(1)
adapter = Adapter("store", "store", link="key")
capture = Capture(faust.App("unstarted", broker="kafka://127.0.0.1:1"), [], dict, sealed.append)
capture.switch_on()

values = call_values.ValueLog(capture, "key", 1 << 30)
capture.call_values = values if sys.argv[2] == "values" else None
blocking, cache = (kind.from_url(sys.argv[3]) for kind in (redis.Redis, redis.asyncio.Redis))
begin, long_ways, replies, soles = calls.CallListener.begin, [], [], []

def counted(listener, adapter, request):
    long_ways.append(adapter.system)
    return begin(listener, adapter, request)

calls.CallListener.begin = counted

async def look_up(key):
    command, *more = rng.choice([["get"], ["get"], ["strlen"], ["hget", "f"], ["hgetall"]])
    try:
        reply = getattr(rng.choice([blocking, cache]), command)(key, *more)
        capture.current.set(rng.choice([None, capture.current.get(), capture.current.get()]))
        replies.append(repr(await reply if asyncio.iscoroutine(reply) else reply)[:50])
    except redis.ResponseError as error:
        replies.append(str(error))

async def main():
    steps = [capture.enter(name) for name in "ab"]
    capture.recorder.hold(steps[0], 0, b"held")
    for n in range(3 * recorder.MAX_KEYS):
        capture.current.set(rng.choice([*steps, capture.enter("c")]))
        key = rng.choice([f"k{{n}}", f"k{{n}}", "\\u00e9", "\\ud800"])
        if n % 8 == 0:
            step = capture.current.get()
            await look_up(rng.choice([f"k{{n}}", "text", "long", "hash", "\\u00e9", b"text", 7]))
            capture.current.set(step)
        sides = [rng.choice([(), (), (key,), (b"raw",), [key], (key, "other")]) for _ in "rw"]
        if call := adapter.begin(Request, *sides, rng.random() < 0.5, False, "server"):
            call.end(rng.choice([None, None, OSError()]))
        if (step := capture.current.get()) not in steps:
            capture.recorder.stamped_send(step, "out")
            soles.append(step.sole)
            capture.leave(step)

asyncio.run(main())
capture.recorder.seal()
values.flush()
batches = [unpack(batch) for batch in values.batches]
kept = [[row for b in batches for row in getattr(b, rows)] for rows in ("requests", "replies")]
print(json.dumps({{
    "form": [compiled.in_use(), capture.failed],
    "long ways": long_ways.count("redis"),
    "journal": [b.packed.hex() for b in sealed],
    "rest": [soles, replies, kept],
}}))
"""


@pytest.mark.parametrize("mode", ["names", "values"])
def test_both_forms_journal_the_same_calls(tmp_path, mode):
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url) as client:
        client.mset({"text": "v", "long": "v" * 5000})
        client.hset("hash", "f", "v")
        compiled, python = (
            json.loads(run(sys.executable, "-c", SCRIPT, form, mode, server.url)) for form in "10"
        )
    assert (compiled["form"], python["form"]) == ([True, False], [False, False])
    assert compiled["long ways"] < python["long ways"] * 0.7
    assert len(python["journal"]) > 2
    assert all(python["rest"][2]) == (mode == "values")
    assert (compiled["journal"], compiled["rest"]) == (python["journal"], python["rest"])
