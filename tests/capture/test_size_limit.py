"""A stamp never makes a record too large, and a record that goes without one is still traced."""

import json
import random
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from provenance_plugin import Client
from provenance_plugin.formats.stamp import HEADER
from tests.capture.masks import addresses, stop_all
from tests.support.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.capture.apps.large"
LIMIT = 20_000
CHANGELOG = "app-blobs-changelog"
OUTPUTS = ("forwarded", "soon", CHANGELOG, "unlimited")
# The last is short, and shows that all before it have been dealt with.
SIZES = [*range(LIMIT - 200, LIMIT + 1), 1]
MODES = {
    "threaded": {"producer_threaded": True, "producer_compression_type": "gzip"},
    "exactly_once": {"processing_guarantee": "exactly_once"},
    "no_acks": {"producer_acks": 0},
}


def sizes_for(mode):
    """Without capture too, a refused record ends a transaction, or with acks=0 the connection."""
    largest = LIMIT - (115 if mode == "threaded" else 90)  # gzip makes random bytes longer
    return [*range(largest - 40, largest, 3), 1] if mode in MODES else SIZES


def blobs(sizes):
    return [random.Random(size).randbytes(size) for size in sizes]


def start(rig, settings, *, capture=True):
    rig.topics("in", "lengths", "unlimited", "bursts", "asks", "replies")
    rig.topics("forwarded", "soon", CHANGELOG, config={"max.message.bytes": str(LIMIT)})
    rig.topics("burst", config={"max.message.bytes": "12000"})  # 100 records, or 80 with stamps
    rig.worker(APP, capture=capture, env={"TEST_SETTINGS": json.dumps(settings)}, wait=False)


def feed(rig, sizes):
    rig.wait_for_workers("app", rig.programs[0].wait_ready())
    rig.kafka.produce(rig.named("bursts"), [b"go"])
    return dict(zip(sizes, rig.kafka.produce(rig.named("in"), blobs(sizes)), strict=True))


def written(rig, name):
    def until_the_last():
        records = rig.kafka.read(rig.named(name))
        return records if records and len(records[-1].value) in (1, 10_001) else None

    return wait_until(until_the_last, f"the last record of {name}")


def is_stamped(record):
    return HEADER in dict(record.headers)


@pytest.fixture(scope="module")
def runs(module_rig):
    with ExitStack() as exits:
        rigs = {
            name: exits.enter_context(Rig(module_rig.broker, module_rig.folder))
            for name in ("off", "on", *MODES)
        }
        for name, rig in rigs.items():
            rig.env["FAUST_PROVENANCE_PREFIX"] = module_rig.name
            start(rig, MODES.get(name, {}), capture=name != "off")
        service = module_rig.serve(wait=False)
        sent = {name: feed(rig, sizes_for(name)) for name, rig in rigs.items()}
        service.wait_ready()
        client = exits.enter_context(Client(module_rig.broker, prefix=module_rig.name))
        yield SimpleNamespace(rigs=rigs, sent=sent, client=client)


def settled_impact(client, source):
    return wait_until(lambda: (answer := client.impact(source))["pending"] == [] and answer)


def assert_exact(answer, expected):
    assert (answer["status"], answer["exact"], answer["gaps"]) == ("complete", True, [])
    assert addresses(answer) == expected


@pytest.mark.parametrize("name", OUTPUTS)
def test_outputs_are_the_same_with_capture_on_and_off(runs, name):
    off, on = (written(runs.rigs[side], name) for side in ("off", "on"))
    assert [(r.key, r.value) for r in on] == [(r.key, r.value) for r in off]
    assert 100 < len(off) < len(SIZES), "the limit is not among the sizes"
    # The producer's own limit is not the broker's, so that topic has room for every stamp.
    assert sum(not is_stamped(record) for record in on) == (0 if name == "unlimited" else 34)


@pytest.mark.parametrize("mode", MODES)
def test_no_record_is_lost_in_any_mode(runs, mode):
    for name in ("forwarded", "soon", CHANGELOG):
        records = written(runs.rigs[mode], name)
        assert [record.value for record in records] == blobs(sizes_for(mode))
        assert set(map(is_stamped, records)) == {True, False}


@pytest.mark.parametrize("mode", ["off", "on", *MODES])
def test_stamps_do_not_push_a_batch_of_small_records_over(runs, mode):
    rig = runs.rigs[mode]
    records = rig.kafka.read(rig.named("burst"), 100)
    assert [int(record.value) for record in records] == list(range(100))
    if mode != "off":
        [trigger] = rig.kafka.read(rig.named("bursts"))
        assert_exact(runs.client.why(records[57].address), {trigger.address})


@pytest.mark.parametrize("mode", ["on", *MODES])
def test_a_record_with_no_stamp_is_traced_by_its_acknowledgement(runs, mode):
    rig, client = runs.rigs[mode], runs.client
    forwarded, soon, unlimited = (written(rig, name) for name in ("forwarded", "soon", "unlimited"))
    lengths = rig.kafka.read(rig.named("lengths"), len(forwarded))
    size = min(len(record.value) for record in forwarded if not is_stamped(record)) + 3
    made = [record for record in (*forwarded, *soon) if len(record.value) == size]
    assert [is_stamped(record) for record in made] == [False, False]
    made += [record for record in lengths if int(record.value) == size]
    made += [record for record in unlimited if len(record.value) == size + 10_000]
    source = runs.sent[mode][size]
    for record in made:
        assert_exact(client.why(record.address), {source})
    if mode != "no_acks":  # whose other sends have no addresses
        assert_exact(settled_impact(client, source), {record.address for record in made})


def test_a_value_that_is_recovered_from_a_record_with_no_stamp_keeps_its_causes(runs):
    rig, client = runs.rigs["on"], runs.client
    size = next(len(record.value) for record in written(rig, CHANGELOG) if not is_stamped(record))
    source = runs.sent["on"][size]
    before = addresses(settled_impact(client, source))
    stop_all(rig.programs)
    rig.wait_for_workers("app", rig.programs[0].start())
    [ask] = rig.kafka.produce(rig.named("asks"), [b"%d" % size])
    [reply] = rig.kafka.read(rig.named("replies"), 1)
    assert int(reply.value) == size
    assert_exact(client.why(reply.address), {source, ask})
    assert_exact(settled_impact(client, source), before | {reply.address})
