"""Times queries on generated histories, and checks each answer against the generator's truth.

    python -m benchmarks.fleet [deploys] [chains] [limit]

deploys  small queries, after daily rolling deploys of a large app
chains   queries through two cells that feed each other by turns, and round a feedback topic
limit    how soon queries through far longer chains stop, once their time is up

The recorder, the encoder, the index on disk and the tracer are real. Kafka and Faust are not, so
no time is spent on fetching records. The exit status is 1 if an answer is wrong.
"""

import argparse
import cProfile
import pickle
import pstats
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.cost import machine
from benchmarks.fleet import histories
from provenance_plugin.index.index import Index
from provenance_plugin.service.index_store import IndexStore
from provenance_plugin.service.pacing import Pace
from tests.support.memory import addresses, ask

_PARTS = ("deploys", "chains", "limit")


@contextmanager
def indexed(folder, make, *settings):
    """The history and its index, taken from the folder if they are there."""
    folder = folder / "-".join(map(str, (make.__name__, *settings)))
    saved, done = folder / "history.pickle", folder / "index" / "indexed"
    if saved.exists():
        history = pickle.loads(saved.read_bytes())
    else:
        history = make(*settings)
        folder.mkdir(parents=True, exist_ok=True)
        saved.write_bytes(pickle.dumps(history))
    batches = history.cluster.journal
    runs, megabytes = len({b.key for b in batches}), sum(len(b.value) for b in batches) / 1e6
    print(f"  journal: {runs:,} runs, {len(batches):,} batches, {megabytes:.1f} MB", flush=True)
    with closing(IndexStore(folder / "index")) as store:
        started = time.process_time()
        index = Index(store)
        if not done.exists():
            ingest(index, batches)
        verb = "opening the index" if done.exists() else "ingest"
        print(f"  {verb}: {time.process_time() - started:.2f} s of CPU", flush=True)
        done.touch()
        yield history, index


def ingest(index, batches):
    if errors := index.add(batches):
        raise errors[0]
    index.commit()


def answer_to(question, history, index, **more):
    cluster, fields = history.cluster, question.fields | more
    return ask(index.reader, cluster, cluster.now_ms, question.kind, question.address, **fields)


def verdict(question, answer):
    """Whether the answer keeps its promises, and a few words on it."""
    given = addresses(answer)
    missing, extra = question.true - given, given - question.true
    is_wrong = (answer["status"] == "complete" and missing) or (answer["exact"] and extra)
    words = [f"{len(given):,} of {len(question.true):,} true", answer["status"]]
    words += ["exact"] * answer["exact"] + ["pending"] * bool(answer.get("pending"))
    words += sorted({gap["kind"] for gap in answer["gaps"]})
    if doubtful := addresses({"derived": answer.get("doubtful", [])}):
        words.append(f"{len(doubtful):,} doubtful")
    if is_wrong:
        words.append(f"WRONG: lacks {sorted(missing)[:3]}, adds {sorted(extra)[:3]}")
    return not is_wrong, ", ".join(words)


def time_questions(args, history, index):
    print(f"  {'ms of CPU':34}{'first':>9}{'again':>9}")
    for question in history.questions:
        if args.only not in question.title:
            continue
        times = []
        for _ in range(1 + args.repeats):
            started = time.process_time()
            answer = answer_to(question, history, index)
            times.append((time.process_time() - started) * 1000)
        is_right, words = verdict(question, answer)
        again = f"{statistics.median(times[1:]):9.1f}" if args.repeats else " " * 9
        print(f"  {question.title:34}{times[0]:9.1f}{again}   {words}", flush=True)
        if args.profile:
            with cProfile.Profile() as profile:
                answer_to(question, history, index)
            pstats.Stats(profile).sort_stats("cumulative").print_stats(args.profile)
        yield is_right


def time_limits(args, history, index):
    print(f"  {'ms':34}{'limit':>9}{'ended':>9}")
    for question in history.questions:
        started = time.monotonic()
        with Pace(threading.Semaphore(), args.limit, threading.Event()) as pace:
            answer = answer_to(question, history, index, pace=pace)
        took = (time.monotonic() - started) * 1000
        is_right, words = verdict(question, answer)
        print(f"  {question.title:34}{args.limit * 1000:9.0f}{took:9.0f}   {words}", flush=True)
        yield is_right


def chains(args, steps):
    yield f"Two cells by turns, {steps:,} steps", histories.two_cells, steps, args.store
    yield f"A feedback topic on one worker, {steps:,} steps", histories.feedback, steps, 1
    yield f"A feedback topic between two workers, {steps:,} steps", histories.feedback, steps, 2


def cases(args):
    if "deploys" in args.parts:
        title = (
            f"{args.workers} workers, {args.partitions} partitions, {args.days} daily deploys, "
            f"{args.crashes} crashes a day, {args.store}"
        )
        size = args.workers, args.partitions, args.days, args.crashes
        yield time_questions, title, histories.deploys, *size, args.store
    if "chains" in args.parts:
        yield from ((time_questions, *case) for case in chains(args, args.steps))
    if "limit" in args.parts:
        yield from ((time_limits, *case) for case in chains(args, args.huge))


def arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.fleet",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", default=_PARTS, help="all three, if none is named")
    add("--workers", type=int, default=30)
    add("--partitions", type=int, default=128)
    add("--days", type=int, default=7, help="each has one rolling deploy")
    add("--crashes", type=int, default=0, help="a day; each leaves outputs that the journal lacks")
    add("--store", choices=("memory", "rocksdb"), default="memory")
    add("--format", type=int, choices=(1, 2), default=2, help="of the journal")
    add("--steps", type=int, default=10_000, help="in each chain")
    add("--huge", type=int, default=200_000, help="steps in each chain that meets the limit")
    add("--limit", type=float, default=0.2, help="the time limit, in seconds")
    add("--repeats", type=int, default=3, help="how often to ask again, with warm caches")
    add("--only", default="", metavar="TEXT", help="time only the questions whose title has this")
    add("--profile", type=int, metavar="LINES", help="print a profile of each timed question")
    add(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="keep histories and indexes here, and use them again; delete */index to ingest anew",
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(_PARTS)}")
    if not 2 <= args.workers <= args.partitions:
        parser.error("give at least two workers, and at least as many partitions")
    return args


def main():
    args, rights = arguments(), []
    print(machine.describe())
    with tempfile.TemporaryDirectory(prefix="fleet-") as scratch:
        for measure, title, *recipe in cases(args):
            print(f"\n{title}, format {args.format}", flush=True)
            with indexed(args.keep or Path(scratch), *recipe, args.format) as (history, index):
                rights += measure(args, history, index)
    return not all(rights)


if __name__ == "__main__":
    sys.exit(main())
