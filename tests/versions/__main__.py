"""Runs tests with the workers, the service and replay all on older versions.

    python -m tests.versions                       all the patterns and more, on every pair
    python -m tests.versions --short               the share that CI runs
    python -m tests.versions --only 0.11.3 -- -k why tests/capture

Where the pair's aiokafka is one that Kafka 4 refuses, the tests get Kafka 3.9.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.data import CHECKOUT
from tests.versions.pairs import PAIRS, python_with

PRIVATE = ("tests/faust_private", "tests/versions/test_names.py")
ALL = (
    *PRIVATE,
    "tests/capture",
    "tests/faults/test_clear.py",
    "tests/faults/test_crashes.py",
    "tests/replay/test_chain.py",
    "tests/typed/test_workers.py",
)
SHORT = {
    "0.11.3": (
        *PRIVATE,
        "tests/capture/test_patterns_memory.py",
        "tests/faults/test_clear.py",
        "tests/versions/test_unsupported.py::test_a_worker_runs_without_capture",
    ),
    "0.13.2": (*PRIVATE, "tests/capture/test_patterns_rocksdb.py"),
}


def passes(name, arguments):
    command = [python_with(*PAIRS[name]), "-m", "pytest", "-q", "-p", "tests.versions.event_loop"]
    done = subprocess.run([*command, *arguments], cwd=CHECKOUT, capture_output=True, text=True)
    print(f"With {', '.join(PAIRS[name])}:\n{done.stdout}{done.stderr}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--only", choices=PAIRS, action="append")
    parser.add_argument("pytest", nargs="*", help="what to run, in pytest's words")
    args = parser.parse_args()
    plan = SHORT if args.short else dict.fromkeys(PAIRS, ALL)
    names = args.only or plan
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda n: passes(n, args.pytest or plan.get(n, ALL)), names))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
