"""What taking a table's first item costs under capture, at 100 keys and at 1,000,000.

    python -m benchmarks.first_item [--keys N] [--without-capture] [KIND ...]

A real worker holds both tables, whose values are dicts, and times them by turns. Each figure is the
median of 40 rounds of 200 calls, in CPU time of the worker's thread, sealing of journal batches
included. It exits with status 1 if the two sizes differ by more than 20%.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from provenance_plugin.local.kafka import Kafka
from tests.support.rig import Rig

KINDS = ("memory", "group", "windowed", "set", "rocksdb")
FEW = 100


def measure(broker, folder, kind, keys, capture):
    with Rig(broker, folder) as rig:
        source, out = rig.topics("in", "out")
        env = {"KIND": kind, "FAUST_PROVENANCE": str(int(capture))}
        worker = rig.worker("benchmarks.first_item_app", env=env)
        rig.wait_for_workers("app", worker)
        rig.kafka.produce(source, [[FEW, keys]])
        times = rig.kafka.read(out, 1, timeout=1800)[0].json
        log = worker.output()
        assert ("capture is on" in log) == capture and "capture has failed" not in log, log
        return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--without-capture", dest="capture", action="store_false")
    options, ratios = parser.parse_args(), []
    print(f"| Table | First of | {FEW} keys, µs | {options.keys:,} keys, µs | Ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, Kafka(Path(name, "kafka")) as kafka:
        for kind in options.kinds:
            times = measure(kafka.address, Path(name), kind, options.keys, options.capture)
            for way, (few, many) in times.items():
                ratios.append(many / few)
                print(f"| {kind} | {way} | {few:.2f} | {many:.2f} | {ratios[-1]:.2f} |", flush=True)
    return not all(1 / 1.2 <= ratio <= 1.2 for ratio in ratios)


if __name__ == "__main__":
    sys.exit(main())
