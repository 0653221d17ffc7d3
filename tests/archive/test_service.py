"""The service with an archive, on a real broker, with real workers."""

import json
import shutil
import sys
import time
import urllib.request

import pytest
from confluent_kafka.admin import NewPartitions

from provenance_plugin.archive.bucket import Bucket
from provenance_plugin.archive.checkpoints import CHECKPOINT, FOLDER
from provenance_plugin.archive.manifest import list_chains, read_manifest, standing
from provenance_plugin.local import programs
from provenance_plugin.local.process import free_port
from tests.archive.s3_proxy import S3Proxy
from tests.faults.conftest import counting  # noqa: F401
from tests.support.cluster import Message
from tests.support.metrics import metric
from tests.support.s3_server import SECRET
from tests.support.waiting import wait_until

QUICK = {"FAUST_PROVENANCE_ARCHIVE_SECONDS": "1"}


def wait_until_archived(rig, bucket):
    """Until parts hold all that the journal has now, with none missing between them."""
    ends = rig.kafka.ends(rig.named("journal"))

    def reached(chain, entries):
        at = 0
        for entry in standing(entries):
            manifest, _ = read_manifest(bucket, entry.name)
            assert manifest.first == at
            at = manifest.end
        return chain.partition, at

    def is_archived():
        rig.check()
        chains = sorted(list_chains(bucket).items(), key=lambda item: item[1][0].written_ms)
        found = dict(reached(*item) for item in chains)
        return all(found.get(partition, 0) >= end for partition, end in ends.items())

    wait_until(is_archived, "the archive to have the journal")


def answers(app):
    """Each is checked against the truth."""
    found = [app.why(output, values=True) for output in app.outputs()[-3:]]
    found += [app.impact(source) for source in app.sources.sent[:3]]
    assert all(answer["exact"] for answer in found)
    return [answer | {"id": None, "as_of": None} for answer in found]


@pytest.fixture
def on_s3(rig, s3, monkeypatch):
    with S3Proxy(s3.port) as proxy:
        for variable, value in s3.env().items():
            monkeypatch.setenv(variable, value)
        rig.env |= s3.env(port=proxy.port)
        yield Bucket(f"{s3.url}/{rig.name}"), proxy


def start(rig, counting, bucket):  # noqa: F811
    port = free_port()
    rig.env |= QUICK | {
        "FAUST_PROVENANCE_ARCHIVE": bucket.url,
        "FAUST_PROVENANCE_WEB_PORT": str(port),
    }
    app = counting(rig)
    return app, app.worker(), port


def outlive_everything_local(rig, app, worker, bucket):
    worker.stop()
    wait_until_archived(rig, bucket)
    expected = answers(app)
    app.agent.stop()
    rig.kafka.delete_topic(rig.named("journal"))
    for program in rig.programs:
        shutil.rmtree(program.folder / "data", ignore_errors=True)
    app.agent.start()
    assert answers(app) == expected

    worker.start()  # its table's values come of steps that only the archive knows
    app.feed(3)
    answers(app)


def test_on_s3_through_every_fault_of_the_store(rig, counting, on_s3, monkeypatch):  # noqa: F811
    monkeypatch.setattr(programs, "COMMAND", (sys.executable, "-m", "tests.archive.small_service"))
    bucket, proxy = on_s3
    app, worker, port = start(rig, counting, bucket)
    app.feed(4)
    wait_until_archived(rig, bucket)
    answers(app)

    for fault, said in (("away", "Check that the store is up"), ("refusing", "credentials")):
        proxy.fault = fault
        assert app.why(app.feed(2, fault[0] * 2 + "xy")[-1])["status"] in ("complete", "error")
        wait_until(lambda said=said: said in app.agent.output())
        assert app.why(app.feed(1, "z" if fault == "away" else "w")[-1])["status"] != "partial"
        wait_until(lambda: metric(port, "archive_lag_records"))
        proxy.fault = "slow"
        wait_until_archived(rig, bucket)
    assert metric(port, "archive_errors_total")

    proxy.fault = "holding"
    app.feed(2)
    assert proxy.held.wait(90)
    app.agent.kill()
    proxy.fault = None
    app.agent.start()
    wait_until(lambda: CHECKPOINT in [each.name for each in bucket.list(FOLDER)])
    outlive_everything_local(rig, app, worker, bucket)
    assert "Starting from the archive's checkpoint" in app.agent.output()

    expected = answers(app)
    app.agent.stop()
    for name in {each.name for each in bucket.list(FOLDER)} - {CHECKPOINT}:
        bucket.delete(name)
    shutil.rmtree(app.agent.folder / "data")
    app.agent.start()
    wait_until(lambda: all(app.why(o).get("exact") for o in app.outputs()), "a new index")
    assert ".directory is missing or damaged. Building it again" in app.agent.output()
    assert answers(app) == expected
    assert SECRET not in app.agent.child.log.read_text()


def test_in_a_folder_that_goes_away_and_is_damaged(rig, counting, tmp_path):  # noqa: F811
    bucket = Bucket((folder := tmp_path / "archive").as_uri())
    app, worker, port = start(rig, counting, bucket)
    app.feed(4)
    wait_until(lambda: metric(port, "index_parts"))  # so it can start without the store

    app.agent.stop()
    (folder / "lineage").rename(tmp_path / "away")
    (folder / "lineage").write_text("in the way")
    app.agent.start()
    app.feed(2)
    wait_until(lambda: "Cannot archive" in app.agent.output())
    app.agent.stop()
    (folder / "lineage").unlink()
    (tmp_path / "away").rename(folder / "lineage")

    app.agent.start()
    wait_until_archived(rig, bucket)
    app.agent.stop()
    for cells in folder.glob("**/cells.parquet"):
        cells.write_bytes(cells.read_bytes()[::-1])
    min(folder.glob("**/*.json.gz")).unlink()
    shutil.rmtree(app.agent.folder / "data")
    app.agent.start()
    wait_until(lambda: all(app.why(o).get("exact") for o in app.outputs()), "mended parts")
    assert " again." in app.agent.output()
    wait_until(lambda: metric(port, "archive_damaged_parts") == 0)
    outlive_everything_local(rig, app, worker, bucket)


def test_moving_over_to_two_replicas_that_share_the_partitions(rig, counting, tmp_path):  # noqa: F811
    bucket, journal = Bucket((tmp_path / "archive").as_uri()), rig.named("journal")
    app, worker, port = start(rig, counting, bucket)
    other = rig.serve(env={"FAUST_PROVENANCE_WEB_PORT": str(other_port := free_port())})
    app.feed(4)
    rig.kafka.admin.create_partitions([NewPartitions(journal, 12)])[journal].result(30)
    app.feed(2)
    wait_until(lambda: [metric(p, "archive_partitions") for p in (port, other_port)] == [6, 6])
    assert not any(end for partition, end in rig.kafka.ends(journal).items() if partition)

    while not any(end for partition, end in rig.kafka.ends(journal).items() if partition):
        worker.stop()
        worker.start()
        app.feed(2)
    expected = answers(app)
    wait_until_archived(rig, bucket)
    for each in (port, other_port):
        query = json.dumps(
            {"id": "q", "kind": "why", "record": str(app.outputs()[-1].address)}
        ).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{each}/query", query, headers)
        with urllib.request.urlopen(request, timeout=60) as reply:
            assert json.load(reply)["sources"] == expected[2]["sources"]

    other.kill()
    app.feed(2)
    wait_until(lambda: metric(port, "archive_partitions") == 12)
    wait_until_archived(rig, bucket)
    answers(app)


def test_a_batch_of_a_later_format_waits_for_an_upgrade_unless_it_is_old(rig, tmp_path):
    bucket, (journal,) = Bucket((tmp_path / "archive").as_uri()), rig.topics("journal")
    later, now_ms = b"FPJ\x63" + bytes(20), int(time.time() * 1000)
    old = Message(later, timestamp_ms=now_ms - 2 * 86_400_000)
    rig.kafka.produce(journal, [old, Message(b"junk"), Message(later), Message(b"junk")])
    service = rig.serve("--archive", bucket.url, env=QUICK)
    service.child.wait_for("has a batch of a later format. Upgrade the service.")
    (entries,) = list_chains(bucket).values()
    assert read_manifest(bucket, entries[-1].name)[0].end == 2
