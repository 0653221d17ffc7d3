"""Today's code opens what the first release stored. This needs neither its code nor a broker."""

import pytest

from provenance_plugin.index.index import Index
from provenance_plugin.replay import snapshot
from provenance_plugin.replay.plan.snapshot_store import SnapshotStore
from tests.compatibility.comparison import all_regressions, regressions
from tests.compatibility.sample import Sample
from tests.support.memory import MemoryStore, ask


@pytest.fixture(scope="module")
def sample():
    return Sample()


def plain_traces(sample):
    """Those that the index alone decides, with no rule and no replay."""
    names = ("orders", "totals", "notes", "copies")
    topics = tuple(f"{sample.name}-{name}:" for name in names)
    return [
        case
        for case in sample.cases
        if "true" in case and case["query"].get("record", topics[0]).startswith(topics)
    ]


def answer_to(query, index, sample):
    fields = {name: value for name, value in query.items() if name != "record"}
    address = query["record"].split(":") if "record" in query else None
    return ask(index.reader, sample, sample.now_ms, address=address, **fields)


@pytest.mark.parametrize("source", ["journal", "index"])
def test_it_gives_the_same_answers(sample, source):
    journal_id, batches = sample.topic("journal")
    assert {batch.value[:4] for batch in batches} == {b"FPJ\1"}
    if source == "journal":
        index = Index(MemoryStore(), journal_id)
        assert index.add(batches) == []
    else:
        index = Index(MemoryStore(sample.stores["index"]), journal_id)
    cases = [case for case in plain_traces(sample) if case["answer"]["status"] != "not_found"]
    assert len(cases) > 60
    assert all_regressions(cases, [answer_to(c["query"], index, sample) for c in cases]) == []


@pytest.mark.parametrize("source", ["topic", "store"])
def test_its_snapshots_hold_values_that_the_app_sent(sample, source):
    topic_id, records = sample.topic("snapshots")
    store = SnapshotStore(
        MemoryStore(sample.stores["snapshots"] if source == "store" else {}), topic_id
    )
    if source == "topic":
        assert store.add(records) == []
    takings = set()
    for kind, body in (snapshot.unpack(record.value) for record in records):
        if kind == snapshot.MANIFEST:
            taken = snapshot.Manifest.from_bytes(body)
            assert store.latest(taken.run, taken.unit, taken.seq) == taken.seq
            takings |= {
                value
                for manifest in store.chain(taken.run, taken.unit, taken.seq)
                for layer in manifest.layers
                for key, value in snapshot.layer_entries(layer, store.chunk)
                if key == b'"shop"'
            }
    assert len(takings) >= 2
    assert {b'{"ids":%b}' % value for value in takings} <= {
        report.value for report in sample.topic("reports")[1]
    }


def test_the_comparison_tells_a_correction_from_a_regression(sample):
    cases = [case for case in plain_traces(sample) if case["answer"]["sources"]]
    exact = next(case for case in cases if case["answer"]["exact"])
    partial = next(case for case in cases if case["answer"]["status"] == "partial")
    whole = [
        {"topic": topic, "partition": int(partition), "ranges": [[int(offset)] * 2]}
        for topic, partition, offset in (address.split(":") for address in partial["true"])
    ]

    def objects(case, **changed):
        return any(regressions(case, case["answer"] | changed))

    assert not objects(exact, assumptions=[])
    assert not objects(partial, status="complete", exact=True, gaps=[], sources=whole)
    assert objects(exact, exact=False)
    assert objects(exact, edges=[])
    assert objects(partial, sources=[])
    assert objects(partial, gaps=[{"kind": "unjournaled"}])
    assert objects(partial, status="error")
