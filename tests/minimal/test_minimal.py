"""`why --minimal` and `--test`, and replay with no group."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tests.capture.masks import addresses
from tests.replay.support import PATIENT, client, kinds
from tests.support.cluster import Message
from tests.support.rig import CHECKOUT, Rig
from tests.support.waiting import wait_until

APP = "tests.minimal.shop"
MARKUP = "''' \"\"\" \\ {x} \n__import__('os')"
INPUTS = {
    "batched": [3, 9, 4, 1],
    "levels": [1, 1, 2, 2, 3],
    "stamped": [5, 7, 1, 5, 7],
    "noisy": [1, 2, 3],
    "items": [2, 2, 1, 2, 1],
    "asked": [4, 5],
    "ticked": [1, 2, 3, -1],
}
OUTPUTS = 1 + 4 + 3 + 5 + 3 + 5 + 2 + 1 + 1
INNER = ("by-user", "totals", "changes", "stamps", "tickets")
AMOUNTS = [1, 2, 4, 8, 16, 32, 64, 128]


@pytest.fixture(scope="module", params=["memory", "rocksdb"])
def shop(request, broker, tmp_path_factory):
    """The worker is replaced by another midway through the orders."""
    with Rig(broker, tmp_path_factory.mktemp("shop")) as rig:
        out, orders, profiles, windowed, *_ = rig.topics(
            "out", "orders", "profiles", "windowed", *INNER, *INPUTS, partitions=2
        )
        rig.env |= PATIENT | {"STORE": f"{request.param}://", "FAUST_PROVENANCE_CALLS": "values"}
        service = rig.serve("-A", APP, wait=False)
        rig.wait_for_workers("app", first := rig.worker(APP))
        sent = {
            name: rig.kafka.produce(rig.named(name), [Message(v, partition=0) for v in values])
            for name, values in INPUTS.items()
        }
        hours_ago = int(time.time() - 7200) * 1000
        numbers = [Message(n, partition=0, timestamp_ms=hours_ago) for n in (3, 8, 5)]
        sent["windowed"] = rig.kafka.produce(windowed, numbers)
        count = len(rig.kafka.read(out, OUTPUTS))

        def send(name, topic, message):
            nonlocal count
            sent.setdefault(name, []).extend(rig.kafka.produce(topic, [message]))
            count = len(rig.kafka.read(out, count + 1))

        def is_committed(topic):
            return rig.committed(topic) == sum(rig.kafka.ends(topic).values())

        read = [orders, profiles, windowed, *map(rig.named, (*INNER, *INPUTS))]
        for fields in ({"tier": "tin"}, {"tier": MARKUP}, {"city": "Oslo"}):
            send("profiles", profiles, Message(fields, b"ann"))
        for at, amount in enumerate(AMOUNTS):
            if at == 6:
                # It does not commit as it stops, and the next would repeat what is left.
                wait_until(lambda: all(map(is_committed, read)), "the first worker to commit")
                first.stop()
                rig.wait_for_workers("app", second := rig.worker(APP))
            send("orders", orders, Message({"user": "ann", "amount": amount}, partition=at % 2))
        send("others", orders, Message({"user": "bob", "amount": 1}))
        second.stop(), service.wait_ready()
        outputs = defaultdict(list)
        for record in rig.kafka.read(out):
            is_bobs = record.key == b"bill" and record.json["user"] == "bob"
            outputs["bob" if is_bobs else record.key.decode()].append(record)
        with client(rig) as asker:
            yield SimpleNamespace(rig=rig, sent=sent, outputs=outputs, asker=asker, service=service)


def minimal_of(shop, record, **options):
    answer = shop.asker.why(record.address, minimal=True, **options)
    assert addresses(answer["minimal"]) <= addresses(answer)
    return answer["minimal"]


def picked(shop, **positions):
    return {shop.sent[name][at] for name, own in positions.items() for at in own}


CASES = {
    "bill": {"orders": [4, 5, 6, 7], "profiles": [1]},
    "batched": {"batched": [1]},
    "handed": {"batched": [2, 3]},
    "timer": {"ticked": [2, 3]},
    # Without the first of two equal levels the second is a change, though it never was one.
    "count": {"levels": [1, 3, 4]},
    # The first two numbers would do as well.
    "stamped": {"stamped": [3, 4]},
    "price": {"items": [3, 4]},
}


@pytest.mark.parametrize("name", CASES)
def test_the_few_records_are_found_through_every_agent(shop, name):
    minimal = minimal_of(shop, shop.outputs[name][-1])
    assert (minimal["reproduced"], minimal["irreducible"]) == (True, True), minimal
    assert addresses(minimal) == picked(shop, **CASES[name])
    assert minimal["ignored"] == (["id"] if name == "stamped" else [])


def test_a_windows_close_needs_only_its_highest_number(shop):
    [record] = shop.outputs["window"]
    minimal = minimal_of(shop, record)
    assert addresses(minimal) == picked(shop, windowed=[(3, 8, 5).index(record.json)])
    assert minimal["irreducible"]


def test_a_reply_stands_for_all_of_its_sources(shop):
    minimal = minimal_of(shop, shop.outputs["asked"][-1])
    assert (minimal["reproduced"], minimal["irreducible"]) == (True, False)
    assert addresses(minimal) == picked(shop, asked=[0, 1])


def test_fields_from_the_clock_are_named_and_the_rest_is_compared(shop):
    record = shop.rig.kafka.read(shop.rig.named("stamps"))[-1]
    minimal = minimal_of(shop, record)
    assert (minimal["ignored"], addresses(minimal)) == (
        ["at", "id", "meta.at"],
        picked(shop, stamped=[3, 4]),
    )
    answer = shop.asker.verify(record.address)
    assert (answer["verified"], answer["identical"], answer["reproduced"]) == (False, False, True)
    assert (answer["status"], answer["ignored"]) == ("complete", minimal["ignored"])


def test_where_every_field_is_ignored_nothing_is_reproduced(shop):
    record = shop.outputs["noisy"][-1]
    minimal = minimal_of(shop, record)
    assert (minimal["reproduced"], minimal["ignored"]) == (False, ["noise"])
    assert addresses(minimal) == set(shop.sent["noisy"])
    assert shop.asker.verify(record.address)["reproduced"] is False


def test_a_source_has_no_step_to_replay(shop):
    minimal = shop.asker.why(shop.sent["orders"][0], minimal=True)["minimal"]
    assert (minimal["reproduced"], minimal["reason"]) == (False, "not_replayed")


def test_verify_needs_no_snapshot_after_a_restart(shop):
    for record in (shop.outputs["bill"][-1], shop.rig.kafka.read(shop.rig.named("totals"))[-1]):
        assert shop.asker.verify(record.address)["verified"]
    assert shop.asker.verify(shop.outputs["window"][0].address)["verified"]


def changes_of(answer):
    return {
        (change["topic"].rpartition("-")[2], change["change"], change["offset"]): change["after"]
        for change in answer["changes"]
    }


def test_whatif_goes_through_every_agent_and_past_random_fields(shop):
    answer = shop.asker.whatif(shop.sent["stamped"][3], value=100)
    assert (answer["status"], answer["ignored"]) == ("complete", ["at", "id", "meta.at"])
    after = {
        at: new["value"] for (topic, _, at), new in changes_of(answer).items() if topic == "out"
    }
    real = shop.outputs["stamped"][3:]
    assert after == {r.offset: r.json | {"sum": s} for r, s in zip(real, (101, 107), strict=True)}
    assert answer["counts"] == {"changed": 4, "vanished": 0, "appeared": 0}


def test_whatif_says_what_it_lacks_after_a_restart(shop):
    answer = shop.asker.whatif(shop.sent["orders"][-1], drop=True)
    assert kinds(answer) == {"no_snapshot"}
    assert "FAUST_PROVENANCE_SNAPSHOTS=on" in answer["gaps"][0]["message"]


def run_pytest(path, name, **settings):
    env = os.environ | {
        "TEST_NAME": name,
        "TEST_BROKER": "127.0.0.1:1",
        "PYTHONPATH": str(CHECKOUT),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path.name]
    return subprocess.run(
        command, env=env | settings, cwd=path.parent, capture_output=True, text=True, check=False
    )


def test_the_written_tests_pass_until_the_logic_changes(shop, tmp_path):
    folder = tmp_path / "written"
    folder.mkdir()
    for name in ("bill", "stamped", "price", "timer", "window", "handed", "asked"):
        path = folder / f"test_{name}.py"
        result = shop.rig.cli("why", shop.outputs[name][-1].address, "--test", path)
        assert (result.status, result.out.startswith("Minimal: ")) == (0, True), result.err
        assert ("'steps'" in path.read_text()) == (name in ("timer", "window", "asked"))
    assert repr(MARKUP) in (folder / "test_bill.py").read_text()
    assert "7 passed" in run_pytest(folder, shop.rig.name).stdout
    changed = run_pytest(folder / "test_bill.py", shop.rig.name, KEPT="2").stdout
    assert "1 failed" in changed
    assert "'totals': [96, 192]" in changed
    again = shop.rig.cli("why", shop.outputs["bill"][-1].address, "--test", folder / "test_bill.py")
    assert (again.status, "exists already" in again.err) == (1, True)


def test_a_test_obeys_the_services_values(shop, tmp_path):
    shop.service.stop()
    shown = ",".join(map(shop.rig.named, ("out", "orders", "by-user", "totals")))
    shop.rig.serve("-A", APP, "--values", shown)
    record, path = shop.outputs["bill"][-1], tmp_path / "test_bill.py"
    result = shop.rig.cli("why", record.address, "--test", path)
    assert (result.status, path.exists()) == (1, False)
    assert f"withholds those of {shop.rig.named('profiles')}" in result.err
    assert "(withheld)" in result.out
    assert "tier" not in str(minimal_of(shop, record, values=True, test=True))
