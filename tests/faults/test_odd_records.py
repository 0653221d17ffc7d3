"""Records that no agent of the app takes, or whose outputs leave by another way."""

from confluent_kafka.admin import NewPartitions

from provenance_plugin.formats.address import Address
from provenance_plugin.local.builtin import BuiltinKafka
from tests.capture.masks import addresses, gap_kinds
from tests.support.cluster import Cluster
from tests.support.waiting import wait_until


def test_each_has_its_true_reason(rig, counting):
    app = counting(rig)
    rig.topics("second", "relayed")
    with BuiltinKafka() as other:
        Cluster(other.address).produce(rig.named("far"), [0])
        # Only a transactional app passes over aborted records.
        worker = app.worker(
            app="two_apps",
            env={"TEST_OTHER_BROKER": other.address},
            processing_guarantee="exactly_once",
        )
        rig.kafka.transact(app.source, [([{"k": "o", "mask": 0}], False)])
        wait_until(lambda: rig.kafka.ends(app.source) == {0: 2})
        aborted = Address(app.source, 0, 0)
        [elsewhere] = app.sources.send(app.source, 1, "e")
        through_others = app.feed(2, "is")
        [undecodable] = rig.kafka.produce(app.source, [b"{"])
        wait_until(lambda: "ValueDecodeError" in worker.output())

        rig.kafka.admin.create_partitions([NewPartitions(app.source, 2)])[app.source].result(30)
        wait_until(lambda: len(rig.kafka.ends(app.source)) == 2)
        [unnoticed] = app.sources.send(app.source, 1, "o", partition=lambda _: 1)
        early = app.client.impact(unnoticed)
        assert (early["status"], early["gaps"]) == ("complete", [])
        worker.stop()
        worker.start()
        wait_until(lambda: app.sources.effects(unnoticed, app.outputs()))
        app.sources.send(app.source, 1, "o", partition=lambda _: 0)
        wait_until(lambda: app.sources.effects(app.sources.sent[-1], app.outputs()))

        assert app.impact(unnoticed)["exact"]
        for output in through_others:
            [cause] = app.sources.causes(output)
            assert app.why(output)["exact"]
            assert app.impact(cause)["exact"]
        far = app.client.impact(elsewhere)
        assert (far["status"], addresses(far)) == ("partial", set())
        assert "unjournaled" not in gap_kinds(far)
        for record, reason in ((undecodable, "could not be decoded"), (aborted, "aborted")):
            answer = app.client.impact(record)
            assert (answer["status"], answer["gaps"], answer["derived"]) == ("complete", [], [])
            assert any(reason in warning for warning in answer["warnings"])
    found = app.client.find(app.source)["records"]
    assert [record["address"] for record in found if record.get("aborted")] == [str(aborted)]
