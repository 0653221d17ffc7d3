"""Inference against capture, on a Faust pipeline with real timers and the real river data.

A busy machine makes timers late and records miss their windows, and the chain then does not
describe what happened. The inner topics show which outputs were made as the chain says. For
those, whatever the timing, inference must offer what capture recorded.
"""

import time
from collections import Counter

from provenance_plugin import Client
from provenance_plugin.demo import river_infer, sensors
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.chains import load_operators
from provenance_plugin.inference.stores.kafka_topics import kafka_store
from provenance_plugin.kafka.connection import Connection
from tests.inference.bridge import addresses
from tests.support.data import shared_data

TOPICS = ("readings", "means", "ranges", "fluctuation")
PERIODS = (5, 8, 11)
TICK_MS = 50
ENOUGH = 12


def regular_outputs(views):
    """The outputs near which every timer fired on time, with all of its window's records."""
    faults = set()
    for inputs, outputs, period in zip(views, views[1:], PERIODS, strict=False):
        due = Counter((r.timestamp_ms // TICK_MS // period + 1) * period for r in inputs)
        for record in outputs:
            window, delay = (
                record.json["window"],
                record.timestamp_ms // TICK_MS - record.json["window"],
            )
            if due.pop(window, 0) != record.json["count"] or delay not in (1, 2):
                faults.update(range(window, window + max(delay, 0) + 1))
        faults.update(due)
    return [
        record
        for record in views[-1]
        if faults.isdisjoint(range(record.json["window"] - 30, record.json["window"] + 1))
    ]


def test_inference_offers_what_capture_recorded(rig):
    readings = river_infer.merged(sensors.load([shared_data("logan-river")]))
    topics, connection = rig.topics(*TOPICS), Connection.to(rig.broker)
    agent = rig.serve(wait=False)
    worker = rig.worker(river_infer.APP, env={"RIVER_PREFIX": rig.named("")})
    agent.wait_ready()
    outputs, deadline = [], time.monotonic() + 270
    while len(outputs) < ENOUGH:
        assert time.monotonic() < deadline, f"Only {len(outputs)} outputs were made on time"
        river_infer.feed(connection, topics[0], readings, 4, rig.check)
        # Read from the end, so that the inputs of whatever was read are there too.
        outputs = regular_outputs([rig.kafka.read(topic) for topic in topics[::-1]][::-1])
    worker.stop()

    with Client(rig.broker, prefix=rig.name, timeout=120) as client:
        captured = [client.why(output.address) for output in outputs]
    for inner in topics[1:3]:
        rig.kafka.delete_topic(inner)
    chain = river_infer.chain_under(rig.named(""))
    operators = load_operators(chain, river_infer.CHAIN_FILE)
    with kafka_store(chain, connection) as store:
        store.read = alone(store.read, chain.output)
        for output, why in zip(outputs, captured, strict=True):
            assert (why["status"], why["exact"]) == ("complete", True), why
            true = addresses(why["sources"])
            for used in ({}, operators):
                answer = infer_record(chain, used, store, output.address)
                assert answer["status"] == "inferred", answer
                assert true in [addresses(each["sources"]) for each in answer["source_sets"]]
                certain = addresses(answer["certain"])
                assert certain <= true <= certain | addresses(answer["possible"])
                assert len(answer["source_sets"]) <= 4


def alone(read, output):
    """Hides the neighbouring outputs from replay, since they may not have been regular."""
    return lambda topic, since, before, values: read(
        topic, since, since if topic == output else before, values=values
    )
