"""The service near its cap on disk, and on a volume that is full."""

import subprocess

import pytest

from benchmarks.scale.traffic import Topics, Traffic
from provenance_plugin import Client
from provenance_plugin.local import programs
from provenance_plugin.local.process import Child, free_port
from tests.capture.masks import gap_kinds
from tests.support.cluster import Message
from tests.support.metrics import metric

HOUR_MS = 3_600_000


def write_hours(rig, hours):
    """A journal in which each hour has 10,000 steps, and so a part of about 450 KB."""
    (journal,) = rig.topics("journal", config={"retention.ms": "-1"})
    topics = Topics(*rig.topics("in", "out", "log"))
    traffic = Traffic(topics, dict.fromkeys(topics, ""), 1_700_000_000_000, 1, 1, rate=33_334)
    batches = traffic.start()
    for _ in range(hours):
        traffic.now_ms += HOUR_MS
        batches += traffic.tick()
    batches += traffic.stop()
    rig.kafka.produce(journal, (Message(b.value, b.key, timestamp_ms=b.time_ms) for b in batches))
    return traffic


def check_that_only_old_history_went(rig, traffic, service, port):
    assert "so it drops the history from before" in service.output()
    assert metric(port, "dropped_parts_total") > 0
    assert metric(port, "journal_steps_total") == traffic.steps
    hours = {k: [s.source[1] // 10_000 for s in steps] for k, steps in traffic.histories.items()}
    halved = next(key for key, own in hours.items() if own[0] < 5 and own[-1] > 20)
    dropped = next(key for key, own in hours.items() if own[-1] < 10)
    with Client(rig.broker, prefix=rig.name) as client:
        answers = [
            client.ask({"kind": "why", "table": "counts", "key": f"user-{key}"})
            for key in (halved, dropped)
        ]
    assert "expired" in gap_kinds(answers[0])
    assert answers[1]["status"] == "not_found"
    assert "have expired" in answers[1]["error"]


def test_near_its_cap_the_service_drops_the_oldest_history_and_goes_on(rig):
    traffic, port = write_hours(rig, 24), free_port()
    service = rig.serve("--web-port", port, env={"FAUST_PROVENANCE_DISK_MB": "5"})
    check_that_only_old_history_went(rig, traffic, service, port)
    assert metric(port, "disk_used_bytes") <= metric(port, "disk_cap_bytes") == 5 << 20


def test_a_small_volume_needs_no_setting(rig, tmp_path):
    mount = f"mount -t tmpfs -o size=8m none {tmp_path / 'small'}"
    (tmp_path / "small").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("This machine lets no process have a volume of its own")
    traffic, port = write_hours(rig, 24), free_port()
    serve = [*programs.COMMAND, "serve", "--data-dir", tmp_path / "small", "--web-port", str(port)]
    command = [*private, f'{mount} && exec "$@"', "sh", *serve]
    with Child("The service", command, tmp_path / "serve.log", env=rig.env) as service:
        service.wait_for("Ready")
        check_that_only_old_history_went(rig, traffic, service, port)
