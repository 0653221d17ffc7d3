"""A scan costs what the items that it took cost. benchmarks/first_item.py has the times."""

from collections import Counter
from types import SimpleNamespace

import pytest

from provenance_plugin import Client
from provenance_plugin.capture.views import LentItems, LentValues
from provenance_plugin.formats import ops
from provenance_plugin.replay.tracked_dict import TrackedDict
from tests.capture.journals import batches_of
from tests.capture.masks import addresses, mask_of
from tests.support.rig import Rig

FEW, MANY = 3, 300


@pytest.fixture(scope="module", params=["memory://", "rocksdb://"])
def run(request, module_rig):
    with Rig(module_rig.broker, module_rig.folder) as rig:
        rig.env |= {"TEST_STORE": request.param}
        rig.topics("fill", "peek", "mark", "ask", "out")
        service = rig.serve(wait=False)
        rig.wait_for_workers("app", worker := rig.worker("tests.capture.apps.scans"))
        sent = []

        def order(topic, **fields):
            sent.extend(rig.kafka.produce(rig.named(topic), [{"mask": 1 << len(sent), **fields}]))
            return rig.kafka.read(rig.named("out"), len(sent))[-1]

        order("fill", numbers=[0, FEW]), order("peek")
        order("fill", numbers=[FEW, MANY]), order("peek")
        order("mark")
        replies = [order("ask", key=key) for key in ("k00000", "k00200")]
        worker.stop(), service.wait_ready()
        with Client(rig.broker, prefix=rig.name) as client:
            yield SimpleNamespace(rig=rig, sent=sent, replies=replies, client=client)


def test_the_first_item_takes_as_many_operations_of_a_large_table_as_of_a_small_one(run):
    counts, until_the_send = Counter(), []
    for batch in batches_of(run.rig):
        for code, step, a, _ in batch.columns.ops.T.tolist():
            is_begin = code & ops.KIND == ops.BEGIN
            if step in counts or (is_begin and batch.header.ports[a].pe.endswith("peek")):
                counts[step] += 1
                until_the_send += [counts[step]] * (code & ops.KIND == ops.SEND)
    of_few, of_many = until_the_send
    assert 12 < of_few == of_many < 30


def test_only_a_value_that_was_taken_can_have_been_changed(run):
    def causes(reply):
        return {source for n, source in enumerate(run.sent) if mask_of(reply) >> n & 1}

    first, other = (run.client.why(reply.address) for reply in run.replies)
    assert first["status"] == other["status"] == "complete"
    assert addresses(first) >= causes(run.replies[0])
    assert addresses(other) == causes(run.replies[1])


def test_a_snapshot_takes_only_the_values_that_were_handed_out():
    table = TrackedDict({number: [number] for number in range(MANY)})
    next(iter(table.items())), next(reversed(table.values())), len(table.values())
    assert list(table.changed) == [0, MANY - 1]


@pytest.mark.parametrize(("name", "lent"), [("items", LentItems), ("values", LentValues)])
def test_a_view_does_all_that_a_dicts_own_does(name, lent):
    table = {"a": 1, "b": 2}
    own, ours = getattr(table, name)(), lent(table.items(), lambda *_: None)
    table["c"] = 3
    uses = [list, len, bool, repr, lambda v: [*reversed(v)], lambda v: dict(v.mapping)]
    uses += [lambda v: (2 in v, ("b", 2) in v, ("b", 3) in v)]
    if name == "items":
        uses += [dict, lambda v: v - {("a", 1)}, lambda v: {("a", 1)} & v]
        uses += [lambda v: (v == table.items(), table.items() == v)]
    assert [use(ours) for use in uses] == [use(own) for use in uses]
    begun = iter(ours)
    table["d"] = 4
    with pytest.raises(RuntimeError, match="changed size"):
        next(begun)
