"""Inference on real topics, against the simulator's record of what each output read."""

import json
import random
from datetime import UTC, datetime
from typing import NamedTuple

import pytest
from confluent_kafka import TopicPartition

from provenance_plugin import Client
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.address import Address
from provenance_plugin.inference.answering import infer_record
from provenance_plugin.inference.model.chain_file import parse_chain
from provenance_plugin.inference.stores.kafka_topics import kafka_store
from provenance_plugin.kafka.connection import Connection
from tests.inference import bridge, simulator
from tests.inference.bridge import addresses
from tests.inference.simulator import CASES, with_operators
from tests.support.cluster import Message

EPOCH = 440 * 3_500_000  # a tick in 2018 at which every timer here fires
FOR_EVER = {"retention.ms": "-1"}
AVERAGES = with_operators(CASES[2], ("mean", "mean", "mean"))


class Stored(NamedTuple):
    description: dict
    run: dict
    places: dict  # each view's addresses, in the order of the run's tuples

    def truth(self, number):
        sources = simulator.sources_of(simulator.edges(self.run["p3"][number]), AVERAGES)
        return {self.places["readings"][key] for _, key in sources}


def store(rig, label, ticks, partitions=3, by_field=False, shuffle=0, description=AVERAGES):
    """Sends a run's views to topics. `shuffle` is how many ticks late a record may be sent."""
    run, rng, places = simulator.simulate(description, 0, ticks), random.Random(0), {}
    names = {view: f"{label}-{view}" for view in run}
    rig.topics(*names.values(), partitions=partitions, config=FOR_EVER)
    for view, tuples in run.items():
        order = sorted(range(len(tuples)), key=lambda n: tuples[n].stamp + rng.random() * shuffle)
        messages = []
        for number in order:
            second = EPOCH + tuples[number].stamp
            time = second if view == "p3" else datetime.fromtimestamp(second, UTC).isoformat()
            value = {"at": {"time": time}, "level": tuples[number].value}
            stamp = None if by_field else second * 1000 + 5
            messages.append(Message(value, partition=rng.randrange(partitions), timestamp_ms=stamp))
        sent = dict(zip(order, rig.kafka.produce(rig.named(names[view]), messages), strict=True))
        places[view] = [sent[number] for number in range(len(tuples))]
    top = {
        "source": rig.named(names["readings"]),
        "output": rig.named(names["p3"]),
        "value": "level",
    }
    pes = [{**pe, "topic": rig.named(names[pe["name"]])} for pe in description["pe"]]
    return Stored(
        {**top, **({"time": "at.time"} if by_field else {}), "tick_ms": 1000, "pe": pes},
        run,
        places,
    )


def infer(rig, description, address):
    chain = bridge.chain_of(description)
    with kafka_store(chain, Connection.to(rig.broker)) as topics:
        return infer_record(chain, bridge.operators_of(chain), topics, address), topics.scanned


def chain_file(rig, description, name):
    path = rig.folder / f"{name}.toml"
    path.write_text(simulator.toml(description))
    return path


@pytest.fixture(scope="module")
def stored(module_rig):
    return store(module_rig, "main", 12_000)


@pytest.mark.parametrize("by_field", [False, True], ids=["timestamps", "field"])
@pytest.mark.parametrize("shuffle", [0, 30], ids=["in order", "out of order"])
def test_topics_are_read_by_time_and_not_from_their_start(rig, by_field, shuffle):
    data = store(rig, "run", 12_000, by_field=by_field, shuffle=shuffle)
    for number in (0, 500, 501, len(data.run["p3"]) - 1):
        answer, scanned = infer(rig, data.description, data.places["p3"][number])
        assert (answer["status"], answer["warnings"]) == ("inferred", [])
        assert addresses(answer["sources"]) == data.truth(number)
        assert scanned < len(data.run["readings"]) / 4


def test_the_command_needs_no_provenance_agent(module_rig, stored):
    path = chain_file(module_rig, stored.description, "alone")
    answer = module_rig.cli("infer", stored.places["p3"][700], "--chain", path, "--json").json
    assert (answer["status"], answer["probability"]) == ("inferred", 1)
    assert addresses(answer["sources"]) == stored.truth(700)


def test_calibrate_reads_the_inner_topics(module_rig, stored):
    pes = [{k: v for k, v in pe.items() if k != "delay"} for pe in stored.description["pe"]]
    path = chain_file(module_rig, {**stored.description, "pe": pes}, "draft")
    done = module_rig.cli(
        "calibrate", "--chain", path, "--from", EPOCH + 3000, "--to", EPOCH + 9000
    )
    for stage in parse_chain(done.out, "printed").stages:
        assert (stage.phase, stage.delay.ticks) == (0, (1, 2, 3))
        assert stage.delay.probabilities == pytest.approx([3 / 8, 3 / 8, 1 / 4], abs=0.06)


def test_a_count_trigger_counts_from_offset_zero(rig):
    description = with_operators(CASES[1], ("mean", "mean", "mean"))
    counting = {"window": 40, "window_unit": "records", "every": 7, "every_unit": "records"}
    description["pe"][0] |= {**counting, "phase": 3}
    data = store(rig, "run", 3000, partitions=1, description=description)
    for number in (0, 100, 200):
        answer, _ = infer(rig, data.description, data.places["p3"][number])
        assert addresses(answer["sources"]) == data.truth(number)


def test_what_is_missing_or_unreadable_is_named(rig):
    data = store(rig, "run", 600, partitions=1, by_field=True)
    source, outputs = data.description["source"], data.places["p3"]
    cut = sorted(data.truth(20))[3].offset
    for deletion in rig.kafka.admin.delete_records([TopicPartition(source, 0, cut)]).values():
        deletion.result(60)
    answers = [infer(rig, data.description, outputs[number])[0] for number in (5, 20, 24)]
    assert [(a["status"], [gap["kind"] for gap in a["gaps"]]) for a in answers] == [
        ("not_found", ["expired"]),
        ("partial", ["expired"]),
        ("inferred", []),
    ]
    rig.kafka.produce(source, [b"\xff not JSON"])
    answer, _ = infer(rig, data.description, outputs[-1])
    assert (answer["status"], answer["gaps"][0]["kind"]) == ("partial", "unreadable")
    assert addresses(answer["sources"]) == data.truth(len(outputs) - 1)


def test_a_time_field_that_is_far_out_of_order_is_refused(rig):
    data = store(rig, "run", 600, partitions=1, by_field=True)
    rig.kafka.produce(data.description["source"], [{"at": {"time": EPOCH + n}} for n in range(600)])
    with pytest.raises(ProvenanceError, match=r"not in order of its time field.*'disorder_ms'"):
        infer(rig, data.description, data.places["p3"][20])
    pes = [{k: v for k, v in pe.items() if k != "operator"} for pe in data.description["pe"]]
    widened = {**data.description, "pe": pes, "disorder_ms": 700_000}
    answer, _ = infer(rig, widened, data.places["p3"][20])
    assert max(addresses(answer["certain"])).offset > len(data.run["readings"])


def test_wrong_names_are_reported(module_rig, stored):
    output = stored.places["p3"][9]
    for address, message in (
        (output._replace(offset=10**6), "holds offsets 0 to"),
        (output._replace(partition=7), "has no partition 7"),
    ):
        answer, _ = infer(module_rig, stored.description, address)
        assert answer["status"] == "not_found"
        assert message in answer["error"]
    absent, source = module_rig.named("absent"), stored.description["source"]
    for change, message in (
        ({"source": absent}, "has no topic"),
        ({"value": "levle"}, "no field 'levle'.*Did you mean 'level'"),
        ({"time": {source: "when"}}, "no field 'when'"),
    ):
        with pytest.raises(ProvenanceError, match=message):
            infer(module_rig, {**stored.description, **change}, output)
    assert module_rig.kafka.ends(absent) == {}


def test_infer_is_a_query_that_can_name_only_a_configured_chain(module_rig, stored):
    rig, description = module_rig, stored.description
    wrong = {**description, "pe": [{**pe, "operator": "sum"} for pe in description["pe"]]}
    other = {**description, "output": description["pe"][1]["topic"], "pe": description["pe"][:2]}
    paths = [
        chain_file(rig, d, n) for n, d in (("right", description), ("wrong", wrong), ("two", other))
    ]
    agent = rig.serve("--values", "none", *(word for path in paths for word in ("--chain", path)))
    record = str(stored.places["p3"][300])
    with Client(rig.broker, prefix=rig.name, timeout=120) as client:

        def ask(**fields):
            return client.ask({"kind": "infer", "record": record, **fields})

        answer = ask(chain="right")
        assert (answer["status"], answer["chain"]) == ("inferred", "right")
        assert addresses(answer["sources"]) == stored.truth(300)
        assert ask(record=str(stored.places["p2"][300]))["chain"] == "two"
        assert "Several chains" in ask()["error"]
        assert "There is no chain" in ask(chain=str(paths[0]))["error"]
        assert (
            "No chain has the output"
            in ask(record=str(Address(description["source"], 0, 0)))["error"]
        )
        assert "not a record of the chain's output" in ask(chain="two")["error"]
        refused = ask(chain="wrong")
        assert refused["replay"]["outcome"] == "none"
        assert repr(stored.run["p3"][300].value)[:8] not in json.dumps(refused)
    agent.stop()
