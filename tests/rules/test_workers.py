"""Rules in real workers. The truth is what each agent says that it used."""

import random

import pytest

from provenance_plugin import Client
from tests.rules.world import addresses, elements
from tests.support.cluster import Message
from tests.support.registry import Confluent, shared_registry
from tests.support.waiting import wait_until

READINGS = 40
WRITER = {
    "type": "record",
    "name": "Packet",
    "fields": [
        {"name": "device", "type": "string"},
        {"name": "ts", "type": "double"},
        {"name": "mv", "type": {"type": "array", "items": "int"}},
    ],
}


@pytest.fixture(scope="module")
def client(module_rig):
    module_rig.env["FAUST_PROVENANCE_REGISTRY"] = shared_registry()
    module_rig.serve()
    with Client(module_rig.broker, prefix=module_rig.name, timeout=60) as client:
        yield client


def rule_file(folder, agent, topic, select):
    path = folder / "rules.toml"
    path.write_text(
        f'version = 1\n[[rule]]\nagent = "{agent}"\ntopic = "{topic}"\nselect = "{select}"'
    )
    return {"FAUST_PROVENANCE_RULES": str(path)}


def settled_impact(client, address):
    def settled():
        answer = client.impact(address)
        return not answer["pending"] and answer

    return wait_until(settled, "the pipeline to be quiet")


@pytest.fixture(scope="module")
def ward(module_rig, client):
    rig, rng = module_rig, random.Random(3)
    names = ("alerts", "means", "beds", "batches", "reports")
    vitals, checks, *_ = rig.topics("vitals", "checks", *names, partitions=2)
    worker = rig.worker("tests.rules.apps.ward")
    messages = []
    for n in range(READINGS):
        patient, ts = rng.randrange(3), n - rng.choice([0, 0, 0, 9])
        value = {"n": n, "ts": ts, "systolic": rng.choice([120, 140]), "bed": f"bed{n % 4}"}
        messages.append(Message(value, key=b"p%d" % patient, partition=patient % 2))
    sources = [address[:3] for address in rig.kafka.produce(vitals, messages)]
    outputs = {name: rig.kafka.read(rig.named(name), READINGS) for name in names[:3]}
    for partition in (0, 1):
        settled_impact(client, "{}:{}:{}".format(*max(s for s in sources if s[1] == partition)))
    rig.kafka.produce(checks, [Message(0, key=b"p%d" % n, partition=n % 2) for n in range(3)])
    outputs["reports"] = rig.kafka.read(rig.named("reports"), 3)
    worker.stop()
    outputs["batches"] = rig.kafka.read(rig.named("batches"), READINGS // 4)
    return sources, outputs


@pytest.mark.parametrize("name", ["alerts", "means", "beds", "batches", "reports"])
def test_why_gives_what_the_agent_used(ward, client, name):
    sources, outputs = ward
    for output in outputs[name]:
        answer = client.why(output.address)
        found = {address for address in addresses(answer) if address[0].endswith("vitals")}
        assert found == {sources[n] for n in output.json["used"]}
        assert (answer["status"], answer["exact"], answer["warnings"]) == ("complete", True, [])


def test_impact_gives_every_output_that_used_a_reading(ward, client):
    sources, outputs = ward
    for n in range(0, READINGS, 3):
        answer = client.impact("{}:{}:{}".format(*sources[n]))
        derived = {a for a in addresses(answer, "derived") if not a[0].endswith("-repartition")}
        users = (o for made in outputs.values() for o in made if n in o.json["used"])
        assert derived == {output.address[:3] for output in users}
        assert (answer["status"], answer["exact"]) == ("complete", True)


def test_an_old_record_is_answered_by_the_rule_file_of_its_own_time(module_rig, client, tmp_path):
    rig = module_rig
    numbers, sums = rig.topics("numbers", "sums")
    for first, width in ((0, 2), (6, 4)):
        env = {"WIDTH": str(width), **rule_file(tmp_path, "add", numbers, f"last({width})")}
        worker = rig.worker("tests.rules.apps.unchanged", env=env)
        rig.kafka.produce(numbers, range(first, first + 6))
        wait_until(lambda n=first + 5: any(n in r.json["used"] for r in rig.kafka.read(sums)))
        worker.stop()
    outputs = rig.kafka.read(sums, 12)
    assert outputs[5].json["used"] == [4, 5]
    assert outputs[-5].json["used"][-1] == 7
    for output in outputs:
        answer = client.why(output.address)
        assert addresses(answer) == {(numbers, 0, n) for n in output.json["used"]}
        assert (answer["status"], answer["exact"]) == ("complete", True)
    users = {output.address[:3] for output in outputs if 4 in output.json["used"]}
    assert addresses(client.impact(f"{numbers}:0:4"), "derived") == users


def test_a_history_follows_its_partition_to_another_worker(rig, tmp_path):
    numbers, sums = rig.topics("numbers", "sums", partitions=2)
    env = {"WIDTH": "3", "PARTITIONS": "2", "FAUST_PROVENANCE_CONVERSION": "reactive"}
    rig.env |= env | rule_file(tmp_path, "add", numbers, "last(3, per_key=True)")
    rig.serve(wait=False)
    sources = []

    def workers_of_the_next_pair(*workers):
        rig.wait_for_workers("sums", *workers)  # Faust can skip a record sent during a rebalance
        pair = range(len(sources), len(sources) + 2)
        messages = [Message(n, key=b'"%d"' % (n % 2), partition=n % 2) for n in pair]
        sources.extend(address[:3] for address in rig.kafka.produce(numbers, messages))

        def handled():
            values = (record.json for record in rig.kafka.read(sums))
            found = {value["used"][-1]: value["worker"] for value in values}
            return all(n in found for n in pair) and {found[n] for n in pair}

        return wait_until(handled)

    first = rig.worker("tests.rules.apps.unchanged")
    workers_of_the_next_pair(first)
    second = rig.worker("tests.rules.apps.unchanged")
    assert len(workers_of_the_next_pair(first, second)) == 2
    first.stop()
    workers_of_the_next_pair(second)
    second.stop()
    outputs = rig.kafka.read(sums)
    with Client(rig.broker, prefix=rig.name, timeout=60) as client:
        for output in outputs:
            answer = client.why(output.address)
            assert addresses(answer) == {sources[n] for n in output.json["used"]}
            assert (answer["gaps"], answer["warnings"]) == ([], [])
        for n in (0, 1):
            users = {output.address[:3] for output in outputs if n in output.json["used"]}
            assert addresses(client.impact("{}:{}:{}".format(*sources[n])), "derived") == users


def test_samples_give_the_same_answers_packed_one_five_or_any_number(module_rig, client):
    rig, rng = module_rig, random.Random(4)
    signal, peaks = rig.topics("signal", "peaks")
    encode = Confluent(shared_registry()).writer(signal, WRITER)
    packets = []
    for patient, sizes in ((b"one", [1]), (b"five", [5]), (b"any", [1, 2, 9, 31])):
        start = 0
        while start < 150:
            samples = list(range(start, min(150, start + rng.choice(sizes))))
            packets.append((start, patient, samples))
            start += len(samples)
    packets.sort()
    values = ({"device": "secret", "ts": 1.8e9 + n / 360, "mv": mv} for n, _, mv in packets)
    sent = rig.kafka.produce(
        signal,
        [Message(encode(v), key=key) for v, (_, key, _) in zip(values, packets, strict=True)],
    )
    sample_at = {
        (*address[:3], index): (patient, n)
        for address, (_, patient, samples) in zip(sent, packets, strict=True)
        for index, n in enumerate(samples)
    }
    worker = rig.worker("tests.rules.apps.samples")
    outputs = rig.kafka.read(peaks, 12)
    worker.stop()
    for output in outputs:
        answer, peak = client.why(output.address, values=True), output.json["used"][-1]
        expected = {(output.key, n) for n in range(max(0, peak - 59), peak + 1)}
        assert {sample_at[element] for element in elements(answer)} == expected
        assert (answer["exact"], answer["sources"][0]["fields"]) == (True, ["ts", "mv"])
        assert "secret" not in str(answer)
    for element, (patient, n) in sample_at.items():
        if n in (13, 14, 36, 37):
            answer = client.impact("{}:{}:{}#{}".format(*element))
            users = (o for o in outputs if o.key == patient and n in o.json["used"])
            assert addresses(answer, "derived") == {output.address[:3] for output in users}
            assert answer["exact"]


def test_a_wrong_rule_stops_the_worker_and_points_at_the_spot(rig, tmp_path):
    env = rule_file(tmp_path, "alert", rig.named("vitals"), "where('n > 0 and sistolic > 130')")
    worker = rig.worker("tests.rules.apps.ward", env=env, wait=False)
    worker.should_run = False
    wait_until(lambda: worker.child.status is not None, "the worker to stop")
    assert worker.child.status
    assert (
        "Did you mean 'systolic'?\n    n > 0 and sistolic > 130\n              ^" in worker.output()
    )
    assert "Traceback" not in worker.output()
