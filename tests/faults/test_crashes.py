import shutil

import pytest

from tests.capture.masks import addresses, gap_kinds
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("store", "keep_folder"), [("memory", True), ("rocksdb", True), ("rocksdb", False)]
)
def test_kill_9_loses_only_what_crosses_the_tail(rig, counting, store, keep_folder):
    app = counting(rig)
    worker = app.worker(store)
    before = app.feed(6, "abz")
    assert app.why(before[-1])["exact"]
    # With the journal refusing writes, what follows is certain to be in the lost tail.
    app.refuse_journal(True)
    wait_until(lambda: "cannot write" in worker.output())
    in_tail = app.feed(2, "a")
    rig.kafka.read(rig.named("app-masks-changelog"), 8)
    wait_until(lambda: app.rig.committed(app.source) == 8)
    worker.kill()
    app.refuse_journal(False)
    if not keep_folder:
        shutil.rmtree(worker.folder / "data")
    worker.start()
    wait_until(lambda: [run["state"] for run in app.runs()] == ["lost", "live"])

    assert all(app.why(output)["exact"] for output in before)
    stamp_only = app.why(in_tail[0])
    assert (gap_kinds(stamp_only), addresses(stamp_only)) == ({"lost_tail"}, {app.sources.sent[6]})
    assert gap_kinds(app.why(app.feed(1, "a")[0])) == {"lost_tail"}
    assert gap_kinds(app.impact(app.sources.sent[0])) == {"lost_tail"}
    assert gap_kinds(app.impact(app.sources.sent[6])) == {"lost_tail"}

    # The changelog shows that the tail did not write this key. A surviving RocksDB cannot.
    untouched = app.why(app.feed(1, "b")[0])
    if store == "rocksdb" and keep_folder:
        assert gap_kinds(untouched) == {"lost_tail"}
        assert {app.sources.sent[1], app.sources.sent[4]} < addresses(untouched)
    else:
        assert untouched["exact"]
    assert app.why(app.feed(2, "n")[-1])["exact"]
    assert app.impact(app.sources.sent[-2])["exact"]
