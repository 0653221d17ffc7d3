"""Capture needs Faust's aiokafka driver. On another it is off, and says so."""


def test_the_confluent_driver_gets_one_warning_and_no_capture(rig):
    rig.topics("in", "out")
    worker = rig.worker("tests.capture.apps.confluent", wait=False)
    worker.child.wait_for("Recovery]: Starting")  # the last of the app's services
    [line] = [line for line in worker.output().splitlines() if "Provenance" in line]
    assert "[WARNING] Provenance capture is off" in line
    assert "faust.transport.drivers.confluent" in line
    assert "kafka://" in line
    assert rig.kafka.ends(rig.named("journal")) == rig.kafka.ends(rig.named("snapshots")) == {}
