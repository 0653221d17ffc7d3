"""Kills processes at random on three brokers, and checks that no answer is silently wrong.

    python -m tests.chaos [--seed 1] [--seconds 300] [--answers 10000]

The seed fixes the readings and the order of the faults; where each lands depends on timing.
A failed run keeps its folder, with Kafka's data, every log and the wrong answers.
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
from tests.chaos.storm import Storm, is_ready
from tests.chaos.truth import Tally, Truth
from tests.support.rig import Rig

_QUIET_SECONDS = 25
_SETTLE_SECONDS = 300
_ASK_SECONDS = 2400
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
    while time.monotonic() < min(deadline, changed + _QUIET_SECONDS):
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


def choose(truth, readings, count, seed):
    """Each question once, with the repartition's copies last: they have the least history."""
    chance = random.Random(seed)
    questions = [("impact", reading.address) for reading in readings]
    questions += [("why", address) for address in truth.causes]
    chance.shuffle(questions)
    questions.sort(key=lambda question: question[1].topic.endswith("by-user"))
    return questions[:count]


def run(args, kafka, rig):
    storm, over = Storm(kafka, rig, args.seed), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask_during, rig, storm, args.seed, over)
        try:
            storm.rage(args.seconds, args.calm)
        finally:
            over.set()
    settle(rig, storm)
    readings = rig.kafka.read(storm.readings)
    answered = sum(answer["status"] in ("complete", "partial") for *_, answer in asking.result())
    # Some are asked once all is quiet in any case, and a few more for those that are refused.
    count = max(args.answers - answered, args.answers // 2) + args.answers // 100
    questions = choose(_truth(rig, storm), readings, count, args.seed)
    print(f"Asking {len(questions):,} questions", flush=True)
    after = asyncio.run(ask_after(rig, questions))
    tally = Tally(_truth(rig, storm))
    for phase, asked in (("during", asking.result()), ("after", after)):
        for kind, record, answer in asked:
            tally.add(phase, kind, record, answer)
    print(f"\nSeed {args.seed}: {len(readings):,} readings, {len(tally.truth.causes):,} derived")
    print("\n".join(f"{count:4} {fault}" for fault, count in sorted(storm.faults.items())))
    print(tally.report())
    (rig.folder / "wrong.json").write_text(json.dumps(tally.wrong, indent=1))
    enough = tally.total("answers") >= args.answers
    if not enough:
        print(f"There were fewer than {args.answers:,} answers. Give more --seconds.")
    return enough and not tally.wrong and not storm.faults["agent ended by itself"]


def _truth(rig, storm):
    derived = [record for topic in storm.derived for record in rig.kafka.read(topic)]
    return Truth(rig.kafka.read(storm.readings), derived)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=300, help="how long the faults go on")
    parser.add_argument("--calm", type=float, default=10, help="mean seconds between faults")
    parser.add_argument("--answers", type=int, default=10_000, help="how many to check")
    args = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Data and logs are in {folder}", flush=True)
    kafka = Kafka(
        folder / "kafka",
        brokers=3,
        properties={"min.insync.replicas": "2"},
        java_options=(*QUICK_START, "-Xmx384m"),
    )
    with signals_as_interrupts(), kafka, Rig(kafka.address, folder) as rig:
        passed = run(args, kafka, rig)
    if passed:
        shutil.rmtree(folder)
    print("Passed." if passed else f"FAILED. See {folder}")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
