"""How long `why --minimal` takes, on a real broker, worker and service.

python benchmarks/minimal.py [--history 200]
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from provenance_plugin.demo.discard_scales import count_kept
from provenance_plugin.demo.stage import staged
from provenance_plugin.demo.traffic import Keyed
from provenance_plugin.formats.answer import addresses_in
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import signals_as_interrupts

APP = "benchmarks.minimal_app"
ANSWERS = 15


def feed(stage, source, output, key, count):
    """Gives the offset of the last output."""
    draw, connection = random.Random(count), stage.traffic.connection
    end = count_kept(connection, [output]) + count
    stage.traffic.send({source: [Keyed(key, draw.randrange(1, 10**6)) for _ in range(count)]})
    while count_kept(connection, [output]) < end:
        stage.check()
        time.sleep(0.2)
    return end - 1


def timed(stage, address, **options):
    began = time.monotonic()
    answer = stage.why(address, values=False, packed=True, **options)
    return time.monotonic() - began, answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", type=int, default=200)
    history = parser.parse_args().history
    with signals_as_interrupts(), tempfile.TemporaryDirectory() as folder:
        kafka = Kafka(Path(folder))
        try:
            kafka.start()
            with staged(kafka.address) as stage:
                measure(stage, history)
        finally:
            kafka.kill()


def measure(stage, history):
    stage.settings["BENCHMARK_PREFIX"] = stage.prefix
    readings, lists, amounts, sums = (
        stage.prefix + name for name in ("readings", "lists", "amounts", "sums")
    )
    stage.traffic.create_topics([readings, lists, amounts, sums])
    stage.worker(APP)
    stage.serve("-A", APP)
    stage.wait_ready()
    sizes = (history, 100 * history, 1000 * history)
    lasts = {size: feed(stage, readings, lists, b"%d" % size, size) for size in sizes}
    total = feed(stage, amounts, sums, b"sum", 203)
    timed(stage, f"{sums}:0:{total}")
    timed(stage, f"{lists}:0:0", minimal=True)
    times = {size: ([], []) for size in sizes}
    for back in range(ANSWERS):  # in turn, so that a change in the machine's speed hits all alike
        for size, (whole, few) in times.items():
            whole.append(timed(stage, f"{lists}:0:{lasts[size] - back}")[0])
            seconds, answer = timed(stage, f"{lists}:0:{lasts[size] - back}", minimal=True)
            assert len(addresses_in(answer["minimal"]["sources"])) == 5, answer["minimal"]
            few.append(seconds)
    for size, (whole, few) in times.items():
        ratio = statistics.median(few) / statistics.median(times[history][1])
        print(
            f"Last five of {size:,}: {statistics.median(few):.3f} s, slowest {max(few):.3f} s, "
            f"{ratio:.2f} times the first. why alone {statistics.median(whole):.3f} s"
        )
    seconds, answer = timed(stage, f"{sums}:0:{total}", minimal=True)
    count, minimal = len(addresses_in(answer["minimal"]["sources"])), answer["minimal"]
    print(f"A sum of 203: {count} records in {seconds:.1f} s, irreducible {minimal['irreducible']}")
    print(f"Load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
