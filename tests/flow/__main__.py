"""Runs generated agents under capture, and exits with 1 if any answer misses a cause."""

import argparse
import multiprocessing
import sys

from tests.flow.explore import TOGETHER, Tally, play


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.flow", description=__doc__)
    parser.add_argument("--seeds", default="0:400", metavar="A:B", help="from A, and below B")
    parser.add_argument("--jobs", type=int, default=1, metavar="N")
    options = parser.parse_args()
    tally = Tally()
    # The analysis looks at every class in the process, so old apps must not pile up.
    with multiprocessing.Pool(options.jobs, maxtasksperchild=20) as pool:
        for played in pool.imap(play, range(*map(int, options.seeds.split(":")), TOGETHER)):
            for seed, report in played.wrong.items():
                print(f"Seed {seed}:\n{report}\n", flush=True)
            tally.merge(played)
    print(tally)
    return bool(tally.wrong)


if __name__ == "__main__":
    sys.exit(main())
