"""Sends through a second app of the process, and a record that cannot be decoded."""

import pytest

from provenance_plugin.formats import ops, stamp
from provenance_plugin.local.builtin import BuiltinKafka
from tests.capture.journals import batches_of
from tests.capture.masks import Sources
from tests.support.cluster import Cluster
from tests.support.waiting import wait_until


def stamp_of(record):
    return stamp.parse_stamp(stamp.find_stamp(record.headers, record.topic) or b"")


@pytest.mark.parametrize("compiled", ["1", "0"])
def test_a_send_belongs_to_the_step_that_is_live(rig, compiled):
    source, out, second, relayed = rig.topics("in", "out", "second", "relayed")
    sources = Sources(rig)
    with BuiltinKafka() as other:
        Cluster(other.address).produce(rig.named("far"), [0])
        env = {"TEST_OTHER_BROKER": other.address, "FAUST_PROVENANCE_COMPILED": compiled}
        worker = rig.worker("tests.capture.apps.two_apps", env=env)
        sources.send(second, 1)
        [inner] = rig.kafka.read(relayed, 1)
        sources.send(source, 8, "oise")
        outputs = rig.kafka.read(out, 6)
        far = Cluster(other.address).read(rig.named("far"), 3)
        [junk] = rig.kafka.produce(source, [b"{"])
        wait_until(lambda: "ValueDecodeError" in worker.output())
        worker.stop()
    batches = [batch for batch in batches_of(rig) if batch.header.app == rig.named("app")]
    run = batches[0].header.run
    acks = {
        seq: (*batch.header.ports[port][1:3], offset)
        for batch in batches
        for seq, port, offset in batch.columns.acks.T.tolist()
    }

    for output in outputs:
        found, [cause] = stamp_of(output), sources.causes(output)
        assert (found.run, found.sole, found.trigger.offset) == (run, True, cause.offset)
        assert acks.pop(found.seq) == output.address[:3]
    assert list(acks.values()) == [(rig.named("far"), -1, -1)] * 2
    assert [stamp_of(record) for record in far] == [None] * 3
    assert stamp_of(inner).run != run
    assert [
        (*batch.header.ports[port], offset)
        for batch in batches
        for code, _, port, offset in batch.columns.ops.T.tolist()
        if code == ops.BEGIN and batch.header.ports[port].role
    ] == [("", source, 0, ops.UNDECODABLE, junk.offset)]
    assert batches[-1].header.closed
