"""Runs tests with the workers, the service and replay all on older Faust, or the newest Python.

    python -m tests.versions                       all the patterns and more, on every pair
    python -m tests.versions --short               the share that CI runs, beside the whole suite
    python -m tests.versions --only 0.11.3 -- -k why tests/capture

Where the pair's aiokafka is one that Kafka 4 refuses, the tests get Kafka 3.9.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.data import CHECKOUT
from tests.versions import newest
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
    newest.NAME: newest.SHORT,
}
FULL = {newest.NAME: newest.ALL} | dict.fromkeys(PAIRS, ALL)


def passes(name, arguments, *, short):
    if name in PAIRS:
        python, plugins = python_with(*PAIRS[name]), ["-p", "tests.versions.event_loop"]
    else:
        python, plugins = newest.newest_python(short=short), []
    command = [python, "-m", "pytest", "-q", *plugins]
    done = subprocess.run([*command, *arguments], cwd=CHECKOUT, capture_output=True, text=True)
    print(f"With {', '.join(PAIRS.get(name, [name]))}:\n{done.stdout}{done.stderr}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--only", choices=FULL, action="append")
    parser.add_argument("pytest", nargs="*", help="what to run, in pytest's words")
    args = parser.parse_args()
    plan = SHORT if args.short else FULL

    def run(name):
        return passes(name, args.pytest or plan.get(name, ALL), short=args.short)

    with ThreadPoolExecutor(1 if args.short else 2) as threads:
        results = list(threads.map(run, args.only or plan))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
