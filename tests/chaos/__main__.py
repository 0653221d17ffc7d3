"""Kills processes at random on three brokers, and checks that no answer is silently wrong.

    python -m tests.chaos [--seed 1] [--seconds 300] [--answers 10000] [--keep] [--no-archive]
    python -m tests.chaos --again FOLDER

The service's two replicas share an archive in a folder, and a journal of two partitions.
The seed fixes the readings and the order of the faults; where each lands depends on timing.
A failed run keeps its folder, with Kafka's data, every log and the wrong answers. `--again`
starts its brokers and one service, with a new index, and asks the questions of the end once more.
truth.py says what an answer may lack, and doubt.py what it may doubt.
"""

import argparse
import asyncio
import json
import logging
import random
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import KafkaException

from provenance_plugin import AsyncClient, Client
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.maven import QUICK_START
from provenance_plugin.local.process import signals_as_interrupts
from tests.chaos.doubt import Doubt
from tests.chaos.journaled import Journaled
from tests.chaos.storm import CHANGELOGS, DERIVED, Storm, is_ready
from tests.chaos.tally import Tally
from tests.chaos.truth import Truth
from tests.support.rig import Rig

_QUIET_SECONDS = 25
_SETTLE_SECONDS = 300
_ASK_SECONDS = 2400
_SETTINGS = "run.json"
_UNANSWERED = {"status": "unanswered"}


def ask_during(rig, storm, seed, over):
    """Asks about the newest records, whose history is the likeliest to be in doubt."""
    chance, asked = random.Random(seed), []
    with Client(rig.broker, prefix=rig.name, timeout=1) as client:
        while not over.wait(0.1):
            kind = chance.choice(["why", "impact"])
            topic = storm.readings if kind == "impact" else chance.choice(storm.derived)
            try:
                latest = client.find(topic, limit=200 if kind == "impact" else 20).get("records")
                for record in chance.sample(latest or [], min(3, len(latest or []))):
                    query = {"kind": kind, "record": record["address"], "graph": "none"}
                    asked.append((kind, record["address"], client.ask(query)))
            except ProvenanceError:
                asked.append((kind, None, _UNANSWERED))
    return asked


def settle(rig, storm):
    """Waits until the workers have written nothing for a while."""
    deadline, ends, changed = time.monotonic() + _SETTLE_SECONDS, None, time.monotonic()
    while time.monotonic() < changed + _QUIET_SECONDS:
        assert time.monotonic() < deadline, f"The workers were not quiet in {_SETTLE_SECONDS} s"
        storm.mend()
        try:
            now = [rig.kafka.ends(topic) for topic in storm.derived]
        except KafkaException:  # a broker is still on its way back
            now = None
        if now is None or now != ends or not all(map(is_ready, storm.workers)):
            ends, changed = now, time.monotonic()
        time.sleep(1)
    for agent in storm.agents:
        agent.child.wait_for("Ready", 600)


async def ask_after(rig, questions):
    asked, deadline = [], time.monotonic() + _ASK_SECONDS

    async def work(client):
        while questions and time.monotonic() < deadline:
            kind, record = questions.pop()
            try:
                answer = await client.ask({"kind": kind, "record": str(record), "graph": "none"})
            except ProvenanceError:
                answer = _UNANSWERED
            asked.append((kind, str(record), answer))
            if len(asked) % 1000 == 0:
                print(time.strftime("%H:%M:%S"), f"{len(asked):,} asked", flush=True)

    async with AsyncClient(rig.broker, prefix=rig.name, timeout=0) as client:
        await asyncio.gather(*(work(client) for _ in range(32)))
    return asked


def choose(truth, count, seed):
    """Each question once, with the repartition's copies last: they have the least history."""
    chance = random.Random(seed)
    questions = [("impact", address) for address in truth.readings.values()]
    questions += [("why", address) for address in truth.causes]
    chance.shuffle(questions)
    questions.sort(key=lambda question: question[1].topic.endswith("by-user"))
    return questions[:count]


def read(rig, names):
    return [record for name in names for record in rig.kafka.read(rig.named(name))]


def ask_and_judge(rig, count, seed, during=()):
    quiet = Truth(read(rig, ["readings"]), read(rig, DERIVED))
    questions = choose(quiet, count, seed)
    print(f"Asking {len(questions):,} questions", flush=True)
    after = asyncio.run(ask_after(rig, questions))
    truth = Truth(read(rig, ["readings"]), read(rig, DERIVED))
    doubt = Doubt(truth, read(rig, CHANGELOGS), Journaled(read(rig, ["journal"])))
    tally = Tally(truth, doubt, set(quiet.causes))
    for phase, asked in (("during", during), ("after", after)):
        for kind, record, answer in asked:
            tally.add(phase, kind, record, answer)
    print(f"\nSeed {seed}: {len(truth.readings):,} readings, {len(truth.causes):,} derived")
    if late := len(truth.causes) - len(quiet.causes):
        print(f"{late:,} of those were sent after the quiet, so no answer was held to them.")
    print(tally.report())
    (rig.folder / "wrong.json").write_text(json.dumps(tally.wrong, indent=1))
    return tally


def run(args, kafka, rig):
    if not args.no_archive:
        rig.env["FAUST_PROVENANCE_ARCHIVE"] = (rig.folder / "archive").as_uri()
        rig.env["FAUST_PROVENANCE_ARCHIVE_SECONDS"] = "10"
        rig.env["FAUST_PROVENANCE_JOURNAL_PARTITIONS"] = "2"
    storm, over = Storm(kafka, rig, args.seed), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask_during, rig, storm, args.seed, over)
        try:
            storm.rage(args.seconds, args.calm)
        finally:
            over.set()
    answered = sum(answer["status"] in ("complete", "partial") for *_, answer in asking.result())
    # Some are asked once all is quiet in any case, and a few more for those that are refused.
    count = max(args.answers - answered, args.answers // 2) + args.answers // 100
    settings = {"name": rig.name, "seed": args.seed, "count": count}
    (rig.folder / _SETTINGS).write_text(json.dumps(settings))
    settle(rig, storm)
    tally = ask_and_judge(rig, count, args.seed, asking.result())
    print("\n".join(f"{count:4} {fault}" for fault, count in sorted(storm.faults.items())))
    for worker in storm.workers:
        worker.child.stop(60)  # or else --again would meet four more crashes
    enough = tally.total("answers") >= args.answers
    if not enough:
        print(f"There were fewer than {args.answers:,} answers. Give more --seconds.")
    return enough and not tally.wrong and not storm.faults["agent ended by itself"]


def run_again(args, kafka, rig):
    settings = json.loads((args.again / _SETTINGS).read_text())
    rig.name = rig.env["FAUST_PROVENANCE_PREFIX"] = settings["name"]
    rig.serve(wait=False).child.wait_for("Ready", 600)
    tally = ask_and_judge(rig, min(settings["count"], args.answers), settings["seed"])
    return not tally.wrong and not tally.total("refused")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=300, help="how long the faults go on")
    parser.add_argument("--calm", type=float, default=10, help="mean seconds between faults")
    parser.add_argument("--answers", type=int, default=10_000, help="how many to check")
    parser.add_argument("--keep", action="store_true", help="keep the folder of a run that passes")
    parser.add_argument("--no-archive", action="store_true", help="and one journal partition")
    parser.add_argument("--again", type=Path, metavar="FOLDER", help="ask again about a kept run")
    args = parser.parse_args()
    if args.again and not (args.again / _SETTINGS).is_file():
        parser.error(
            f"{args.again} has no {_SETTINGS}. Give the folder of a run whose faults ended"
        )
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    prefix = "again-" if args.again else "chaos-"
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=args.again)).absolute()
    print(f"Data and logs are in {folder}", flush=True)
    kafka = Kafka(
        (args.again or folder) / "kafka",
        brokers=3,
        properties={"min.insync.replicas": "2"},
        java_options=(*QUICK_START, "-Xmx384m"),
    )
    with signals_as_interrupts(), kafka, Rig(kafka.address, folder) as rig:
        passed = (run_again if args.again else run)(args, kafka, rig)
    if passed and not args.keep:
        shutil.rmtree(folder)
    print("Passed." if passed else f"FAILED. See {folder}")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
