"""Batches, timers, window closes, replies and saved state replay as they happened."""

from types import SimpleNamespace

import pytest

from tests.replay.support import PATIENT, QUICK, client, shown, starts
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.replay.apps.moments"
NUMBERS = range(1, 61)


def return_late(rig, worker, number, after):
    """Repeats a changelog record, so that it comes back over newer writes for certain."""
    changelog = rig.named("app-highest-changelog")
    record = rig.kafka.read(changelog, after)[number - 1]
    rig.kafka.produce(changelog, [Message(record.value, record.key, record.headers)])
    wait_until(lambda: worker.output().count(f"returned {number}.") == 2, "the write to return")


@pytest.fixture(scope="module", params=["memory://", "rocksdb://"])
def moments(request, broker, tmp_path_factory):
    with Rig(broker, tmp_path_factory.mktemp("moments")) as rig:
        numbers, inner, results, _ = rig.topics("numbers", "inner", "results", "requests")
        rig.env |= {"STORE": request.param, **QUICK, **PATIENT}
        agent = rig.serve("-A", APP, wait=False)
        worker = rig.worker(APP)

        def of(kind):
            return [record for record in rig.kafka.read(results) if record.json["kind"] == kind]

        sent = []
        for part in (NUMBERS[:23], NUMBERS[23:]):
            if sent:
                return_late(rig, worker, 14, after=len(sent))
            sent += rig.kafka.produce(numbers, part)
            taken = sum(number % 7 > 0 for number in NUMBERS[: len(sent)])
            wait_until(lambda n=taken: sum(len(r.json["values"]) for r in of("batch")) == n)
        wait_until(lambda: of("window") and of("reply") and of("timer")[-1].json["sum"] == 1830)
        outputs = rig.kafka.read(results)
        wait_until(lambda: starts(rig, inner)[0] >= len(outputs), "the inner records to go")
        worker.stop(), agent.wait_ready()
        with client(rig) as asker:
            yield SimpleNamespace(**locals())


@pytest.mark.parametrize("kind", ["batch", "timer", "window", "set", "global", "saved", "reply"])
def test_each_kind_of_step_is_made_again(moments, kind):
    records = [record for record in moments.outputs if record.json["kind"] == kind]
    assert records
    for record in reversed(records[:: max(1, len(records) // 4)] + records[-1:]):
        answer = moments.asker.why(str(record.address), values=True, depth=1)
        # `publish` copies its input, so the output says what the discarded record held.
        values = [inner["value"] for inner in shown(answer, moments.inner).values()]
        assert values == [record.json], answer["gaps"]
    verdict = moments.asker.ask({"kind": "verify", "record": f"{moments.inner}:0:{record.offset}"})
    assert verdict["verified"], verdict["message"]


def test_saved_state_spares_replay_from_the_start(moments):
    last = [record for record in moments.outputs if record.json["kind"] == "saved"][-1]
    verdict = moments.asker.ask({"kind": "verify", "record": f"{moments.inner}:0:{last.offset}"})
    assert verdict["verified"]
    assert verdict["steps"] <= 41 < len(NUMBERS)


def test_whatif_reaches_batches_timers_and_saved_state(moments):
    # Batches never hold 14, which the filter drops, and would hold 1000.
    query = {"kind": "whatif", "record": str(moments.sent[13]), "value": 1000}
    answer = moments.asker.ask(query)
    outputs = [change for change in answer["changes"] if not change["inner"]]
    after = {change["after"]["value"]["kind"]: change["after"]["value"] for change in outputs}
    assert after["saved"]["total"] == after["timer"]["sum"] == sum(NUMBERS) - 14 + 1000, answer
    assert 1000 in after["batch"]["values"]
    assert answer["gaps"] == []


def test_whatif_follows_a_write_that_comes_back_through_the_changelog(moments):
    answer = moments.asker.ask({"kind": "whatif", "record": str(moments.sent[13]), "value": 1000})
    outputs = [change for change in answer["changes"] if not change["inner"]]
    after = {change["offset"]: change["after"]["value"] for change in outputs}
    # Each number is written once, so whichever step read 14 would have read its correction.
    reads = [record for record in moments.outputs if record.json["kind"] == "global"]
    assert reads[23].json["before"] == 14
    assert {offset: v["before"] for offset, v in after.items() if v["kind"] == "global"} == {
        record.offset: 1000 for record in reads if record.json["before"] == 14
    }
    assert answer["gaps"] == []
