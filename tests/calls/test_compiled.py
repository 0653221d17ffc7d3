"""The compiled hooks journal calls exactly as the Python hooks do."""

import json
import sys

from tests.support.data import CHECKOUT
from tests.support.environments import run

SCRIPT = f"""
import asyncio, json, os, random, sys
sys.path.insert(0, {str(CHECKOUT)!r})
os.environ["FAUST_PROVENANCE_COMPILED"] = sys.argv[1]
import faust
from provenance_plugin.calls.adapter import Adapter, Request, _Listening
from provenance_plugin.capture import compiled, install, recorder
from provenance_plugin.capture.run import Capture

install.install()
sealed, rng = [], random.Random(1)
adapter = Adapter("store", "store", link="key")
capture = Capture(faust.App("unstarted", broker="kafka://127.0.0.1:1"), [], dict, sealed.append)
capture.switch_on()

async def reply(value):
    return 1 / value if value is not None else None

async def main():
    steps = [capture.enter(name) for name in "ab"]
    capture.recorder.hold(steps[0], 0, b"held")
    for n in range(3 * recorder.MAX_KEYS):
        capture.current.set(rng.choice([*steps, capture.enter("c")]))
        key = rng.choice([f"k{{n}}", f"k{{n}}", "\\u00e9", "\\ud800"])
        making = reply, (rng.choice([None, 0, 1]),), {{}}, rng.random() < 0.5
        if looking := _Listening.look_up(adapter, "server", key, making):
            await asyncio.gather(looking, return_exceptions=True)
        sides = [rng.choice([(), (), (key,), (b"raw",), [key], (key, "other")]) for _ in "rw"]
        if call := adapter.begin(Request, *sides, rng.random() < 0.5, False, "server"):
            call.end(rng.choice([None, None, OSError()]))
        if (step := capture.current.get()) not in steps:
            capture.recorder.stamped_send(step, "out")
            soles.append(step.sole)
            capture.leave(step)

soles = []
asyncio.run(main())
capture.recorder.seal()
print(json.dumps([compiled.in_use(), capture.failed, soles, [b.packed.hex() for b in sealed]]))
"""


def test_both_forms_journal_the_same_calls():
    compiled, python = (json.loads(run(sys.executable, "-c", SCRIPT, form)) for form in "10")
    assert (compiled[:2], python[:2]) == ([True, False], [False, False])
    assert len(python[3]) > 2
    assert compiled[2:] == python[2:]
