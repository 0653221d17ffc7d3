import struct

from provenance_plugin.local.kafka import Kafka
from tests.capture.journals import batches_of, rows
from tests.capture.masks import addresses, gap_kinds
from tests.support.rig import Rig
from tests.support.waiting import wait_until


def cut(folder, offset):
    """What a broker that lost its unflushed writes has left of a partition."""
    [segment] = folder.glob("*.log")
    data, at = segment.read_bytes(), 0
    while (batch := struct.unpack_from(">qi", data, at))[0] < offset:
        at += 12 + batch[1]
    assert batch[0] == offset
    segment.write_bytes(data[:at])
    for derived in ("*index", "*.snapshot"):
        for path in folder.glob(derived):
            path.unlink()


def test_offsets_that_a_cut_log_gave_to_other_records_are_a_gap(tmp_path, counting):
    with Kafka(tmp_path / "kafka") as kafka, Rig(kafka.address, tmp_path) as rig:
        app = counting(rig)
        worker = app.worker()
        kept = app.feed(2, "ab")
        orphaned = app.feed(2, "cd")
        assert app.why(orphaned[-1])["exact"]
        worker.stop()
        kafka.stop()
        cut(kafka.brokers[0].folder / "data" / f"{app.source}-0", 2)
        kafka.start()
        wait_until(lambda: rig.kafka.ends(app.source) == {0: 2})
        old = app.sources.sent[2:]
        assert app.sources.send(app.source, 2, "xy") == old

        for output in orphaned:
            answer = app.client.why(output.address)
            assert (answer["status"], gap_kinds(answer)) == ("partial", {"truncated"})
        assert all(app.why(output)["exact"] for output in kept)
        newcomer = app.client.impact(old[0])
        assert gap_kinds(newcomer) == {"truncated"} or (
            newcomer["status"] == "complete" and not addresses(newcomer)
        )

        earlier = len(batches_of(rig))
        worker.start()
        [fresh] = app.feed(1, "n")
        assert app.why(fresh)["exact"]
        worker.stop()
        later = batches_of(rig)[earlier:]
        acked = {
            batch.header.ports[port].topic: epoch
            for batch in later
            for port, epoch in batch.header.evidence.leader_epochs.items()
        }
        marked = {mark.topic: mark.leader_epoch for mark in rows(later, "watermarks")}
        epochs = {topic: leader_epoch(kafka, topic) for topic in (app.source, app.out)}
        assert min(epochs.values()) > 0
        assert acked == {app.out: epochs[app.out]}
        assert epochs.items() <= marked.items()
        fetched = (app.source, 0, epochs[app.source], 4)
        assert set(rows(later[:-1], "fetched")) == {fetched}
        assert rows(later[-1:], "fetched") == [fetched]  # again, with the closing topology


def leader_epoch(kafka, topic):
    """The latest, by the broker's own file."""
    path = kafka.brokers[0].folder / "data" / f"{topic}-0" / "leader-epoch-checkpoint"
    return int(path.read_text().split()[-2])
