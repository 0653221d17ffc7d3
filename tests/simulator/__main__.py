"""Plays a range of seeds, and exits with 1 if any answer is wrong."""

import argparse
import multiprocessing
import sys
import time
from functools import partial

from tests.simulator.explore import Tally, play_noting_seed
from tests.simulator.history import FAULTS, NAMED_FAULTS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--seeds", default="0:200", metavar="A:B", help="from A, and below B")
    parser.add_argument("--jobs", type=int, default=1, metavar="N")
    parser.add_argument(
        "--faults", nargs="*", choices=FAULTS + NAMED_FAULTS, help="in place of each seed's own"
    )
    parser.add_argument("--calls", action="store_true", help="agents also call shared stores")
    parser.add_argument("--resets", action="store_true", help="many resets and late journals")
    parser.add_argument("--show", type=int, default=1, metavar="N", help="failures to print whole")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="print every history and answer"
    )
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    one = partial(
        play_noting_seed,
        faults=options.faults,
        has_calls=options.calls,
        has_resets=options.resets,
        reports_all=options.verbose,
    )
    tally, began = Tally(), time.monotonic()
    with multiprocessing.Pool(options.jobs) as pool:
        for played in pool.imap(one, seeds, chunksize=10):
            for seed, report in played.reports.items():
                if options.verbose or len(tally.failed) < options.show:
                    print(report, end="\n\n", flush=True)
                else:
                    print(f"Seed {seed} fails: {sorted(played.failed[seed])}", flush=True)
            played.reports.clear()
            tally.merge(played)
    print(f"{tally}\nThat took {time.monotonic() - began:.0f} s.")
    return bool(tally.wrong)


if __name__ == "__main__":
    sys.exit(main())
