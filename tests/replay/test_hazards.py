"""What replay cannot reproduce is named, and what it must not do is stopped."""

import socket
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tests.replay.support import PATIENT, QUICK, client, kinds, shown, wait_until_empty
from tests.support.rig import Rig

APP = "tests.replay.apps.hazards"
FAULTS = {
    "wait": "waits for something",
    "crash": "crashed",
    "eat": "limit of 200 MB",
    "raise": "raised ValueError (hazards.py:",
}


@pytest.fixture(scope="module")
def hazards(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hazards")
    with Rig(broker, folder) as rig, socket.create_server(("127.0.0.1", 0)) as listener:
        diary = folder / "diary"
        inputs = {name: [5] for name in ("clock", "calendar", "dice", "loaded", "scaled", "noted")}
        inputs |= {"sleeper": [1], "local": range(1, 9), "alone": ["a", "b", "a"]}
        inputs["fault"] = [*FAULTS, "spin"]
        port = listener.getsockname()[1]
        inputs["effect"] = [["connect", port], ["write", str(diary)]]
        inputs["native"] = [0]
        inner, results, plain, *_ = rig.topics("inner", "results", "plain", "race", *inputs)
        rig.env |= {**QUICK, **PATIENT, "FAUST_PROVENANCE_REPLAY_MEMORY_MB": "200"}
        sent = {name: rig.kafka.produce(rig.named(name), values) for name, values in inputs.items()}
        # The service has later code than the worker, for `scaled` and `noted`.
        agent = rig.serve("-A", APP, env={"FACTOR": "3", "NOTE": "x"}, wait=False)
        worker = rig.worker(APP)
        outputs, kept = defaultdict(list), defaultdict(list)
        count = len(rig.kafka.read(results, sum(map(len, inputs.values())) - 3))
        # Among other steps, each of these could get a snapshot of its own, and then replay truly.
        count += len(rig.kafka.produce(rig.named("race"), [1, 2, 4, 8]))
        for record in rig.kafka.read(results, count):
            outputs[record.json["from"]].append(record)
        for record in rig.kafka.read(plain, 4):
            kept[record.json["from"]].append(record)
        wait_until_empty(rig, inner)
        worker.stop(), agent.wait_ready()
        with client(rig) as asker:
            yield SimpleNamespace(**locals())


def why(hazards, name):
    return hazards.asker.why(str(hazards.outputs[name][-1].address), values=True, depth=1)


def failure(hazards, name):
    answer = why(hazards, name)
    assert (answer["status"], shown(answer, hazards.inner)) == ("partial", {})
    [gap] = (gap for gap in answer["gaps"] if gap["kind"] != "depth")
    return gap


def verify(hazards, name):
    address = f"{hazards.inner}:0:{hazards.outputs[name][-1].offset}"
    return hazards.asker.ask({"kind": "verify", "record": address})


@pytest.mark.parametrize(
    ("name", "reason", "identical"),
    [
        ("clock", "clock", False),
        ("calendar", "clock", True),
        ("dice", "randomness", False),
        ("loaded", "randomness", True),
        ("scaled", "changed_code", False),
        ("noted", "changed_code", True),
    ],
)
def test_the_clock_randomness_and_changed_code_are_never_verified(hazards, name, reason, identical):
    answer = verify(hazards, name)
    assert (answer["verified"], answer["reason"], answer["identical"]) == (False, reason, identical)
    assert answer["code_changed"] == (reason == "changed_code")
    assert reason == "changed_code" or "hazards.py:" in answer["message"]
    if not identical:
        assert failure(hazards, name)["kind"] == reason


def test_changed_code_that_makes_the_same_bytes_is_shown_with_a_warning(hazards):
    answer = why(hazards, "noted")
    assert [r["value"] for r in shown(answer, hazards.inner).values()] == [
        {"from": "noted", "short": True}
    ]
    assert "code has changed" in answer["warnings"][0]


def test_verify_says_where_a_record_first_differs(hazards):
    [record] = hazards.kept["scaled"]
    result = hazards.rig.cli("verify", record.address, "--json").json
    assert result["difference"] == {
        "part": "value",
        "byte": record.value.index(b"10") + 1,
        "field": "amounts[1]",
        "recorded": {"key": None, "value": record.json},
        "replayed": {"key": None, "value": {"from": "scaled", "amounts": [5, 15]}},
    }
    text = hazards.rig.cli("verify", record.address).out
    assert "NOT verified" in text
    assert "in amounts[1]" in text


@pytest.mark.parametrize("how", FAULTS)
def test_a_replay_that_fails_is_a_gap_and_the_next_one_works(hazards, how):
    gap = failure(hazards, how)
    assert gap["kind"] == "replay_failed"
    assert FAULTS[how] in gap["message"]
    assert verify(hazards, "sleeper")["verified"]


def test_replay_reaches_neither_the_network_nor_files_nor_kafka(hazards):
    assert "tried to reach the network" in failure(hazards, "connect")["message"]
    assert "tried to change a file" in failure(hazards, "write")["message"]
    assert verify(hazards, "native")["difference"]["replayed"]["value"]["allowed"] is False
    hazards.listener.setblocking(False)
    hazards.listener.accept()[0].close()  # the worker's
    with pytest.raises(BlockingIOError):
        hazards.listener.accept()
    assert hazards.diary.read_text() == "once\n"
    assert hazards.rig.kafka.read(hazards.inner) == []
    assert len(hazards.rig.kafka.read(hazards.plain)) == 4


def test_overlapping_steps_are_named(hazards):
    assert hazards.outputs["race"][-1].json["balance"] < 15  # an update was lost
    found = set()
    for record in hazards.outputs["race"]:
        answer = hazards.asker.why(str(record.address), values=True, depth=1)
        assert all(r["value"] == record.json for r in shown(answer, hazards.inner).values())
        found |= kinds(answer)
    assert found == {"depth", "overlap"}


def test_a_local_variable_replays_from_the_start_of_the_run(hazards):
    [record] = shown(why(hazards, "local"), hazards.inner).values()
    assert record["value"]["total"] == 36
    assert "has no save and restore" in hazards.worker.output()


def test_an_agent_in_no_group_can_be_verified_and_asked_what_if(hazards):
    last = hazards.kept["alone"][-1]
    assert hazards.asker.ask({"kind": "verify", "record": str(last.address)})["verified"]
    result = hazards.rig.cli("whatif", hazards.sent["alone"][0], "--drop")
    assert result.out.startswith("1 output would change, 1 vanish and 0 appear.")
    assert f"{last.address}  changed" in result.out
    assert "No captured agent sent" in hazards.rig.cli("verify", hazards.sent["alone"][0]).err


def test_whatif_does_not_trust_an_agent_that_is_not_reproducible(hazards):
    query = {"kind": "whatif", "record": str(hazards.sent["dice"][0]), "value": 1}
    answer = hazards.asker.ask(query)
    assert (answer["status"], answer["changes"]) == ("partial", [])


def test_the_time_limit_and_withheld_values(hazards):
    hazards.agent.stop()
    env = {"FACTOR": "3", "FAUST_PROVENANCE_REPLAY_SECONDS": "3"}
    hazards.rig.serve("-A", APP, "--values", "none", env=env)
    assert "limit of 3 seconds" in verify(hazards, "spin")["message"]
    [record] = hazards.kept["scaled"]
    difference = hazards.asker.ask({"kind": "verify", "record": str(record.address)})["difference"]
    hidden = {"withheld": True}
    assert list(difference.values()) == ["value", None, None, hidden, hidden]
    query = {"kind": "whatif", "record": str(hazards.sent["alone"][0]), "drop": True}
    assert "withholds" in hazards.asker.ask(query)["error"]
    assert kinds(why(hazards, "sleeper")) == {"depth"}
