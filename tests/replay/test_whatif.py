"""Outputs that would have appeared, and replay after a worker is killed."""

from tests.replay.support import PATIENT, QUICK, client, kinds, shown, wait_until_empty

APP = "tests.replay.apps.alarms"


def outputs(answer):
    return [
        (change["change"], change["offset"], change["after"] and change["after"]["value"])
        for change in answer["changes"]
        if not change["inner"]
    ]


def test_outputs_appear_vanish_and_change(rig):
    levels, high, alarms = rig.topics("levels", "high", "alarms")
    rig.env |= QUICK | PATIENT
    sent = rig.kafka.produce(levels, [20, 1, 2, 30, 3, 40])
    agent, worker = rig.serve("-A", APP, wait=False), rig.worker(APP)
    rig.kafka.read(alarms, 3)
    wait_until_empty(rig, high)
    agent.wait_ready()
    with client(rig) as asker:
        raised = asker.whatif(sent[2], value=500)
        assert raised["status"] == "complete", raised["gaps"]
        assert sorted(outputs(raised), key=repr) == [
            ("appeared", None, {"evacuate": 500}),
            ("appeared", None, {"number": 2, "level": 500}),
            ("changed", 1, {"number": 3, "level": 30}),
            ("changed", 2, {"number": 4, "level": 40}),
        ]
        assert outputs(asker.whatif(sent[3], value=0)) == [
            ("vanished", 1, None),
            ("changed", 2, {"number": 2, "level": 40}),
        ]
        assert outputs(asker.whatif(sent[1], drop=True)) == []
        assert "no step that took" in asker.whatif(f"{alarms}:0:0", drop=True, timeout=0)["error"]

        worker.kill()
        worker.start()
        rig.kafka.produce(levels, [50])
        last = rig.kafka.read(alarms, 4)[-1]
        wait_until_empty(rig, high)
        assert asker.verify(last.address)["verified"]
        values = shown(asker.why(last.address, values=True), high).values()
        assert [record["value"] for record in values] == [20, 30, 40, 50]
        # The change carries on into the new run, but what the old one did last is not known.
        dropped = asker.whatif(sent[0], drop=True)
        assert outputs(dropped)[-1] == ("changed", 3, {"number": 3, "level": 50})
        assert kinds(dropped) == {"lost_tail"}
