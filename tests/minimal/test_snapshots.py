"""One setting, and no group, lets replay begin after a history that is gone."""

from confluent_kafka import TopicPartition

from tests.minimal.test_minimal import APP, INNER, INPUTS, changes_of
from tests.replay.support import PATIENT, client
from tests.support.cluster import Message
from tests.support.waiting import wait_until


def test_every_table_has_snapshots(rig):
    out, orders, *_ = rig.topics(
        "out", "orders", "profiles", "windowed", *INNER, *INPUTS, partitions=2
    )

    def order(*amounts):
        messages = [Message({"user": "ann", "amount": n}, partition=0) for n in amounts]
        return rig.kafka.produce(orders, messages)

    rig.env |= PATIENT
    service = rig.serve("-A", APP, wait=False)
    rig.wait_for_workers("app", worker := rig.worker(APP, capture=False))
    order(1, 2, 4)
    rig.kafka.read(out, 3)
    read = orders, rig.named("by-user"), rig.named("totals")
    wait_until(lambda: all(rig.committed(topic) == 3 for topic in read), "the worker to commit")
    worker.stop()
    [deleted] = rig.kafka.admin.delete_records([TopicPartition(orders, 0, 3)]).values()
    deleted.result(60)
    rig.wait_for_workers("app", worker := rig.worker(APP, env={"FAUST_PROVENANCE_SNAPSHOTS": "on"}))
    sent = order(8, 16)
    *_, before, last = rig.kafka.read(out, 5)
    worker.stop(), service.wait_ready()
    with client(rig) as asker:
        assert asker.verify(last.address)["verified"]
        answer = asker.whatif(sent[0], value={"user": "ann", "amount": 108})
        assert answer["status"] == "complete", answer["gaps"]
        bills = {
            at: new["value"]["totals"]
            for (t, _, at), new in changes_of(answer).items()
            if t == "out"
        }
        assert bills == {before.offset: [7, 114], last.offset: [114, 128]}
        minimal = asker.why(last.address, minimal=True)["minimal"]
        assert (minimal["reproduced"], minimal["reason"]) == (False, "unknown_state")
