import shutil
import time

import pytest

from tests.capture.journals import batches_of, events, rows
from tests.capture.masks import addresses, gap_kinds
from tests.support.waiting import wait_until


def complete_impact(app, source):
    """`Counting.impact` has checked that it lacks nothing."""
    answer = app.impact(source)
    assert (answer["status"], answer["gaps"]) == ("complete", [])
    return answer


@pytest.mark.parametrize(
    ("store", "keep_folder"), [("memory", True), ("rocksdb", True), ("rocksdb", False)]
)
def test_kill_9_loses_only_what_crosses_the_tail(rig, counting, store, keep_folder):
    app = counting(rig)
    worker = app.worker(store)
    before = app.feed(6, "abz")
    assert app.why(before[-1])["exact"]
    in_tail = app.lose_a_tail(worker, 2, "a")
    if not keep_folder:
        shutil.rmtree(worker.folder / "data")
    worker.start()
    app.wait_for_takeover("lost", "live")

    sent, tail = app.sources.sent, {output.address for output in in_tail}
    assert all(app.why(output)["exact"] for output in before)
    stamp_only = app.why(in_tail[0])
    assert (gap_kinds(stamp_only), addresses(stamp_only)) == ({"lost_tail"}, {sent[6]})
    assert gap_kinds(app.why(app.feed(1, "a")[0])) == {"lost_tail"}

    through_the_cell = complete_impact(app, sent[0])
    assert tail <= addresses(through_the_cell, "doubtful") <= addresses(through_the_cell)
    assert not {output.address for output in before} & addresses(through_the_cell, "doubtful")
    assert not through_the_cell["exact"]
    # The first lost step's stamp names its trigger. The second only may have read what that wrote.
    trigger = complete_impact(app, sent[6])
    assert addresses(trigger) & {output.address for output in before} == set()
    assert tail <= addresses(trigger)
    assert tail & addresses(trigger, "doubtful") == {in_tail[1].address}

    # The changelog shows that the tail did not write this key, as a kept RocksDB's log does.
    untouched = app.why(app.feed(1, "b")[0])
    assert untouched["exact"]
    assert app.why(app.feed(2, "n")[-1])["exact"]
    assert app.impact(sent[-2])["exact"]


def test_kill_9_of_an_idle_rocksdb_worker_loses_nothing(rig, counting):
    app = counting(rig)
    worker = app.worker("rocksdb")
    app.feed(4)
    wait_until(lambda: sum(row.offset == 4 for row in rows(batches_of(rig), "committed")))
    # Faust writes to the store as it commits, so the worker is idle from the next batch on.
    seen = len(batches_of(rig))
    wait_until(lambda: len(batches_of(rig)) > seen)
    worker.kill()
    worker.start()
    app.wait_for_takeover("lost", "live")

    assert all(app.why(output)["exact"] for output in app.feed(2))
    assert all(complete_impact(app, source)["exact"] for source in app.sources.sent)


def test_no_workers_clock_decides_an_answer(rig, counting):
    app = counting(rig, partitions=2)
    ahead, behind = (
        app.worker(app="skewed", env={"TEST_SKEW": skew}, wait=False) for skew in ("300", "-60")
    )
    rig.wait_for_workers("app", ahead.wait_ready(), behind.wait_ready())
    app.feed(10, "abcde")
    skews = {round((b.header.time_ms - b.appended_ms) / 30_000) for b in batches_of(rig)}
    assert skews == {10, -2}
    assert {source.partition for source in app.sources.sent} == {0, 1}
    assert all(complete_impact(app, source)["exact"] for source in app.sources.sent)

    app.lose_a_tail(ahead, 10, "abcde")
    app.wait_for_takeover("lost", "live")
    app.feed(5, "abcde")
    for source in app.sources.sent:
        complete_impact(app, source)
    app.feed(2, "n")
    assert complete_impact(app, app.sources.sent[-2])["exact"]


def test_a_consumer_group_that_is_deleted_counts_from_one_again(rig, counting):
    app = counting(rig)
    worker = app.worker()
    app.feed(1, "a")
    # This leaves the first group in a later generation than the second will reach.
    for _ in range(2):
        worker.stop()
        worker.start()
        rig.wait_for_workers("app", worker)
    app.feed(1, "a")
    between = time.time()
    worker.stop()
    group = rig.named("app")
    rig.kafka.admin.delete_consumer_groups([group])[group].result(30)
    worker.start()
    app.why(app.feed(1, "a")[-1])
    generations = [event["generation"] for _, event in events(batches_of(rig), "assigned")]
    assert generations[-1] < max(generations)

    sent = app.sources.sent
    cell = app.client.why(table="masks", key="a")
    assert (cell["status"], cell["exact"], addresses(cell)) == ("complete", True, set(sent))
    earlier = app.client.why(table="masks", key="a", time=between)
    assert (earlier["status"], addresses(earlier)) == ("complete", set(sent[:2]))

    [lost] = app.lose_a_tail(worker, 1, "a")
    worker.start()
    app.wait_for_takeover(*["closed"] * 3, "lost", "live")
    for source in sent:
        assert lost.address in addresses(complete_impact(app, source))
