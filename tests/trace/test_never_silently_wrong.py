"""Random apps, inputs and crash points, against the simulation's own account of causes."""

import os
import random
from collections import Counter

import pytest

from provenance_plugin.index.index import Index
from tests.support.memory import MemoryStore, addresses, ask
from tests.trace.simulation import SOURCES, World

SEEDS = range(int(os.environ.get("SEEDS", "40")))
SAMPLE = 12
# Seeds of turns too rare for the range above.
RARE = {
    "a worker without capture finishes a record that only some agents had taken": (144, 893),
    "all that one agent did was shed": (147,),
    "a worker without capture follows one that shed a batch": (577, 1229),
    "a store is opened twice with no operation between": (1781,),
    "a worker dies before it writes to a store, and the next ones use it": (2301, 4069),
    "a worker without capture recovers a store, and leaves it to the next": (5042,),
}


def indexed(world, rng):
    """Fed in groups of any size, and opened again from its store on the way."""
    store = MemoryStore()
    index, waiting = Index(store), list(world.records.logs["journal", 0])
    while waiting:
        count = rng.randint(1, 12)
        assert index.add(waiting[:count]) == []
        del waiting[:count]
        if rng.random() < 0.1:
            index = Index(store)
    return index


def check(world, view, rng, tally):
    def answer(kind, address):
        found = ask(
            view, world.records, world.now_ms, kind, address, graph=rng.choice(("summary", "full"))
        )
        tally[kind, "exact" if found["exact"] else found["status"]] += 1
        return found

    read = {source for source, _, _ in world.pes.values()} & set(SOURCES) & view.topics()
    inputs = [r[:3] for (t, _), log in list(world.records.logs.items()) if t in read for r in log]
    outputs = [address for address in world.taints if address[0] in view.topics()]
    whys, impacts = {}, {}
    for output in rng.sample(outputs, min(SAMPLE, len(outputs))):
        why = answer("why", output)
        truth = {cause for cause in world.taints[output] if cause[0] in SOURCES}
        if why["status"] == "complete":
            whys[output] = addresses(why)
            assert whys[output] == truth if why["exact"] else whys[output] >= truth, output
    for source in rng.sample(inputs, min(SAMPLE, len(inputs))):
        impact = answer("impact", source)
        truth = {output for output, causes in world.taints.items() if source in causes}
        if impact["status"] == "complete":
            impacts[source] = addresses(impact)
            assert not impact["pending"]
            assert impacts[source] == truth if impact["exact"] else impacts[source] >= truth, source
    for output, causes in whys.items():
        for source, derived in impacts.items():
            assert (source in causes) == (output in derived), (source, output)


def explore(faulty, expire=False, seeds=SEEDS):
    tally = Counter()
    for seed in seeds:
        world, rng = World(seed, faulty).run(250), random.Random(seed)
        index = indexed(world, rng)
        if expire:
            index.expire({0: rng.randrange(1, len(world.records.logs["journal", 0]) // 2)})
        try:
            check(world, index.view, rng, tally)
        except Exception as error:
            error.add_note(f"seed {seed}: {world.pes}, RocksDB: {world.rocks}")
            raise
    shares = {}
    for kind in ("why", "impact"):
        total = sum(count for (asked, _), count in tally.items() if asked == kind)
        shares[kind] = {s: tally[kind, s] / total for s in ("exact", "complete", "partial")}
        print(kind, total, {status: f"{share:.0%}" for status, share in shares[kind].items()})
    return shares


def test_restarts_and_rebalances_leave_every_answer_complete():
    for shares in explore(faulty=False).values():
        assert shares["partial"] == 0
        assert shares["exact"] > 0.7


def test_crashes_and_lost_batches_never_hide_a_cause():
    shares = explore(faulty=True)
    assert shares["why"]["exact"] > 0.5
    assert shares["impact"]["exact"] > 0.2
    assert min(shares["why"]["partial"], shares["impact"]["partial"]) > 0


@pytest.mark.parametrize("turn", RARE)
def test_rare_turns_never_hide_a_cause(turn):
    assert explore(faulty=True, seeds=RARE[turn])["why"]["exact"] > 0


def test_an_expired_journal_never_hides_a_cause():
    for shares in explore(faulty=False, expire=True).values():
        assert min(shares["exact"], shares["partial"]) > 0.1
