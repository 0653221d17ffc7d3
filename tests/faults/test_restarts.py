import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from tests.capture.masks import addresses, gap_kinds


@pytest.mark.parametrize("store", ["memory", "rocksdb"])
def test_restarts_and_rebalances_stay_complete_and_show_repeats(rig, counting, store):
    app = counting(rig, partitions=2)
    first = app.worker(store)
    app.feed(5, "abcde")
    ends = {address.partition: address.offset + 1 for address in sorted(app.sources.sent)}
    assert ends.keys() == {0, 1}
    app.feed(10, "abcde")
    first.stop()
    # Rewinding the group repeats steps for certain, as an untimely rebalance does by chance. Not to
    # offset 0: Faust can drop what it fetches while it recovers, and aiokafka does not seek to 0.
    rewound = ConsumerGroupTopicPartitions(
        rig.named("app"), [TopicPartition(app.source, p, end) for p, end in ends.items()]
    )
    rig.kafka.admin.alter_consumer_group_offsets([rewound])[rig.named("app")].result(30)
    first.start()
    rig.kafka.read(app.out, 25)
    second = app.worker(store)
    rig.wait_for_workers("app", first, second)
    app.feed(10, "abcde")
    first.stop()
    last = app.feed(5, "abcde")
    second.stop()

    assert all(app.why(output)["exact"] for output in app.outputs())
    assert all(app.impact(source)["exact"] for source in app.sources.sent[::3])
    (steps,) = [node for node in app.why(last[0])["nodes"] if node["kind"] == "steps"]
    assert steps["repeated"] >= 2
    assert steps["count"] == 6 + steps["repeated"]
    assert "of them repeats" in rig.cli("why", last[0].address).out
    cell = app.client.why(table="masks", key=last[0].key.decode())
    assert (cell["exact"], addresses(cell)) == (True, app.sources.causes(last[0]))


@pytest.mark.parametrize("store", ["memory", "rocksdb"])
def test_state_from_before_capture_or_from_a_spell_without_it_is_a_gap(rig, counting, store):
    app = counting(rig)
    worker = app.worker(store)
    captured = app.feed(1, "a")
    worker.stop()
    plain = app.worker(store, capture=False, env={"APP_DATADIR": str(worker.folder / "data")})
    unstamped = app.feed(2, "ab")
    plain.stop()
    worker.start()

    assert app.why(captured[0])["exact"]
    assert gap_kinds(app.why(unstamped[0])) == {"unstamped"}
    for key in "ab":
        assert gap_kinds(app.why(app.feed(1, key)[0])) == {"unknown_state"}
    assert app.why(app.feed(2, "n")[-1])["exact"]
    assert gap_kinds(app.impact(app.sources.sent[1])) == {"unjournaled"}
    assert gap_kinds(app.impact(app.sources.sent[0])) == {"unjournaled"}
