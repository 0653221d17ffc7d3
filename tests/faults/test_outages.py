import re
import signal
import time
import urllib.request

from provenance_plugin.local.kafka import Kafka
from provenance_plugin.local.process import free_port
from tests.capture.journals import batches_of, rows
from tests.capture.masks import addresses, gap_kinds
from tests.support.rig import Rig
from tests.support.waiting import wait_until

BUDGET_BYTES = 5000


def counter(port, name):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as page:
        return float(re.search(rf"^\w*{name}\w*(?:{{.*}})? (\S+)$", page.read().decode(), re.M)[1])


def test_a_journal_that_refuses_writes_costs_the_app_nothing_and_is_shown(rig, counting):
    app, port = counting(rig), free_port()
    env = {
        "FAUST_PROVENANCE_BUDGET_MB": str(BUDGET_BYTES / 2**20),
        "FAUST_PROVENANCE_METRICS_PORT": str(port),
    }
    worker = app.worker(env=env)
    before = app.feed(4)
    assert app.why(before[-1])["exact"]
    app.rig.refuse_journal(True)
    wait_until(lambda: "cannot write" in worker.output())
    while not counter(port, "shed"):
        app.feed(2)
        assert counter(port, "buffered") <= BUDGET_BYTES
    # That batch may have held only acknowledgements. These are steps for certain.
    app.feed(10)
    wait_until(lambda: counter(port, "shed") > 10)
    app.rig.refuse_journal(False)
    wait_until(lambda: app.runs()[0]["shed"] == counter(port, "shed"))

    # What the shed batches said of the consumer is said again.
    last = len(app.sources.sent) - 1
    wait_until(lambda: (app.source, 0, last + 1) in rows(batches_of(rig), "committed"))
    assert rows(batches_of(rig), "fetched")[-1] == (app.source, 0, 0, last)
    assert "shed" in rig.cli("topology").out
    assert len(app.outputs()) == len(app.sources.sent)
    assert gap_kinds(app.why(app.feed(1, "a")[0])) == {"shed"}
    # The shed steps' outputs bear stamps, so they are accounted for.
    impact = app.impact(app.sources.sent[0])
    assert (impact["status"], impact["exact"]) == ("complete", False)
    assert set() < addresses(impact, "doubtful") <= addresses(impact) - {o.address for o in before}
    assert app.why(before[-1])["exact"]
    assert app.why(app.feed(2, "n")[-1])["exact"]
    assert app.impact(app.sources.sent[-2])["exact"]


def test_the_broker_away_for_30_seconds(tmp_path, counting):
    with Kafka(tmp_path / "kafka") as kafka, Rig(kafka.address, tmp_path) as rig:
        app = counting(rig)
        worker = app.worker()
        assert app.why(app.feed(6)[-1])["exact"]
        kafka.kill()
        time.sleep(30)
        kafka.start()
        after = app.feed(6)
        assert "cannot write" in worker.output()
        wait_until(lambda: rig.cli("why", after[-1].address).out.startswith("Complete and exact"))
        assert all(app.why(output)["exact"] for output in app.outputs())
        assert app.impact(app.sources.sent[0])["exact"]
        assert [(run["state"], run["shed"]) for run in app.runs()] == [("live", 0)]


def test_the_service_stops_when_asked_though_the_broker_hangs(tmp_path):
    with Kafka(tmp_path / "kafka") as kafka, Rig(kafka.address, tmp_path) as rig:
        service = rig.serve()
        assert rig.cli("topology").status == 0  # so there is an offset to commit
        kafka.brokers[0].child.signal(signal.SIGSTOP)
        try:
            service.child.signal(signal.SIGTERM)
            assert service.child.wait(45) == 0
        finally:
            kafka.kill()
