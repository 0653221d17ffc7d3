"""`demo river --infer`: how much of what capture records can timing alone recover?"""

import argparse
import asyncio
import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import mean
from typing import NamedTuple

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from provenance_plugin.bundled import bundle_root
from provenance_plugin.demo import sensors
from provenance_plugin.demo.stage import DemoRunner, say, staged, step
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.formats.answer import Answer, addresses_in
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.calibrating import Period, calibrate, kept_topics
from provenance_plugin.inference.chains import load_chain, load_operators
from provenance_plugin.inference.model.chain import TimedChain
from provenance_plugin.inference.model.chain_file import format_chain
from provenance_plugin.inference.model.operators import Operator
from provenance_plugin.inference.model.prediction import predict
from provenance_plugin.inference.stores.kafka_topics import kafka_store
from provenance_plugin.kafka.connection import Connection
from provenance_plugin.render.inference import percent, render_inference

APP = "agents.timed_river"
CHAIN_FILE = bundle_root() / "agents" / "timed_river.toml"
CALIBRATION_SECONDS = 20
SCORING_SECONDS = 40
_READINGS_PER_SECOND = 27


class Score(NamedTuple):
    stated: float  # the mean probability that inference gave its answers
    right: float  # the share of source sets that equal the captured one
    precision: float
    recall: float
    refused: int  # outputs that the chain could not have made, which count as wrong


def run(args: argparse.Namespace) -> None:
    stations = sensors.load(args.data, args.date_order) if args.data else sensors.synthetic()
    with staged(args.broker) as stage:
        draft, connection = chain_under(stage.prefix), stage.traffic.connection
        operators, readings = load_operators(draft, CHAIN_FILE), merged(stations)
        with step("Started the timer-driven river app with capture, and the service"):
            stage.traffic.create_topics(kept_topics(draft).values())
            stage.serve()
            stage.worker(APP, {"RIVER_PREFIX": stage.prefix})
            stage.wait_ready()
        seconds = CALIBRATION_SECONDS + SCORING_SECONDS
        say(f"Streaming readings for {seconds} s, since the windows go by the clock")
        began_ms = int(time.time() * 1000)
        feed(connection, draft.sources[0], readings, seconds, stage.check)
        split_ms = began_ms + 1000 * CALIBRATION_SECONDS
        chain = _calibrated(connection, draft, operators, Period(began_ms, split_ms))
        output = _compare(stage, chain, operators, split_ms)
        if args.keep:
            path = stage.folder / "chain.toml"
            path.write_text(format_chain(chain), encoding="utf-8")
            stage.keep(
                [f"infer {output} --chain {path}", f"why {output}", f"predict --chain {path}"]
            )


def chain_under(prefix: str) -> TimedChain:
    chain = load_chain(CHAIN_FILE)
    return replace(
        chain,
        sources=tuple(prefix + topic for topic in chain.sources),
        output=prefix + chain.output,
        value_fields={prefix + topic: name for topic, name in chain.value_fields.items()},
        stages=tuple(
            replace(
                stage,
                topic=stage.topic and prefix + stage.topic,
                inputs=tuple(
                    replace(each, view=prefix + each.view) if each.view in chain.sources else each
                    for each in stage.inputs
                ),
            )
            for stage in chain.stages
        ),
    )


def merged(stations: sensors.Stations) -> Iterator[dict[str, object]]:
    """Every station's readings in order of time, starting again if they run out."""
    readings = sorted((*reading, name) for name, own in stations.items() for reading in own)
    for moment, conductivity, name in itertools.cycle(readings):
        yield {"station": name, "time": moment.isoformat(" "), "conductivity": conductivity}


def feed(
    connection: Connection,
    topic: str,
    readings: Iterator[dict[str, object]],
    seconds: float,
    check: Callable[[], None],
) -> None:
    async def send() -> None:
        async with AIOKafkaProducer(**connection.options) as producer:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                check()
                await producer.send_and_wait(topic, json.dumps(next(readings)).encode())
                await asyncio.sleep(1 / _READINGS_PER_SECOND)

    try:
        asyncio.run(send())
    except KafkaError as error:
        raise connection.unreachable() from error


def score(answers: Sequence[Answer], captured: Sequence[set[Address]]) -> Score:
    pairs = [
        (set(addresses_in(a["sources"])), true) for a, true in zip(answers, captured, strict=True)
    ]
    return Score(
        stated=mean(answer.get("probability", 0) for answer in answers),
        right=mean(inferred == true for inferred, true in pairs),
        precision=mean(len(inferred & true) / (len(inferred) or 1) for inferred, true in pairs),
        recall=mean(len(inferred & true) / (len(true) or 1) for inferred, true in pairs),
        refused=sum(answer["status"] == "error" for answer in answers),
    )


def _calibrated(
    connection: Connection, draft: TimedChain, operators: Mapping[str, Operator], period: Period
) -> TimedChain:
    with kafka_store(draft, connection) as store:
        chain, measurements = calibrate(draft, operators, store, period)
    say(f"\nCalibrated on the first {CALIBRATION_SECONDS} s, with the inner topics:")
    for found in measurements:
        stage = found.stage
        delays = zip(stage.delay.ticks, stage.delay.probabilities, strict=True)
        shares = ", ".join(f"{ticks} in {percent(probability)}" for ticks, probability in delays)
        say(f"  {stage.name:9} phase {stage.phase}, delay in ticks: {shares}")
        for note in found.notes:
            say(f"    {note}")
    return chain


def _compare(
    stage: DemoRunner, chain: TimedChain, operators: Mapping[str, Operator], since_ms: int
) -> Address:
    """Scores the outputs after calibration. Gives the one that it shows in full."""
    with kafka_store(chain, stage.traffic.connection) as store:
        before = store.latest(chain.sources[0]) or 0
        view = store.read(chain.output, since_ms // chain.tick_ms, before, values=False).view
        outputs = [Address(chain.output, 0, offset) for offset in view.offsets.tolist()]
        if not outputs:
            raise ProvenanceError(
                "The app made no output. Try again on a machine that is less busy."
            )
        methods = {
            title: [infer_record(chain, used, store, output) for output in outputs]
            for title, used in (("timing alone", {}), ("with replay", operators))
        }
    captured = [set(addresses_in(stage.why(output)["sources"])) for output in outputs]
    timed = zip(outputs, methods["timing alone"], captured, strict=True)
    output, answer, true = min(timed, key=lambda each: each[1].get("probability", 2))
    if true and not answer["error"]:
        offsets = sorted(address.offset for address in true)
        say(f"\nThe least certain answer from timing alone:\n\n{render_inference(answer)}")
        say(f"Capture recorded {len(offsets)} sources: offsets {offsets[0]} to {offsets[-1]}.")
    say(
        f"\n{len(outputs)} later outputs, inferred from {chain.sources[0]} and {chain.output} "
        f"only, against capture:\n\n{'':14}" + "".join(f"{name:>11}" for name in Score._fields)
    )
    for title, answers in methods.items():
        *shares, refused = score(answers, captured)
        say(f"  {title:12}" + "".join(f"{percent(s):>11}" for s in shares) + f"{refused:11}")
    expected = percent(predict(chain).source_accuracy)
    say(f"\n`predict` expects timing alone to get {expected} of source sets exactly right.")
    return output
