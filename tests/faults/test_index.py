"""Faults of the service, of the journal, and of the topics that answers name."""

import shutil

from provenance_plugin.formats.journal import decode
from tests.capture.masks import Sources, addresses, gap_kinds
from tests.support.cluster import Message
from tests.support.waiting import wait_until


def test_the_agent_rebuilds_and_gives_the_same_answers(rig, counting):
    app = counting(rig)
    worker = app.worker()
    outputs = app.feed(12)
    worker.stop()
    wait_until(lambda: app.runs()[0]["state"] == "closed")

    def answers():
        found = [app.why(outputs[-1], values=True), app.impact(app.sources.sent[0])]
        return [{**answer, "id": None, "as_of": None} for answer in found]

    def corrupt():
        for file in index.iterdir():
            if file.suffix == ".sst" or file.name.startswith("MANIFEST"):
                file.write_bytes(b"\xff" * file.stat().st_size)

    def change_pages():
        for file in index.glob("*.part"):
            file.write_bytes(file.read_bytes()[::-1])

    expected, index = answers(), app.agent.folder / "data" / "index"
    assert all(answer["exact"] for answer in expected)
    app.agent.kill()
    app.agent.start()
    assert answers() == expected
    for damage in (corrupt, lambda: shutil.rmtree(app.agent.folder / "data")):
        assert app.agent.stop() == 0
        damage()
        app.agent.start()
        assert "100%" in app.agent.output()
        assert ("Building it again" in app.agent.output()) == (damage is corrupt)
        assert answers() == expected

    assert app.agent.stop() == 0
    change_pages()
    app.agent.start()
    assert answers() == expected
    assert "fails its checksum. Building it again" in app.agent.output()

    second = rig.cli("serve", "--data-dir", app.agent.folder / "data")
    assert (second.status, "Another copy of the service" in second.err) == (1, True)


def test_corrupt_duplicated_and_later_journal_records(rig, counting):
    """A real journal is copied to a second prefix, with harm done on the way."""
    app = counting(rig)
    worker = app.worker()
    outputs = []
    for key in "aabbac":
        outputs += app.feed(1, key)
        app.why(outputs[-1])  # so that each step is in a batch of its own
    worker.stop()
    batches = rig.kafka.read(rig.named("journal"))
    from_b = [n for n, batch in enumerate(batches) if b'"b"' in decode(batch.value)[1].keys]
    harmed = [Message(b"junk", b"junk"), Message(None)]
    for number, batch in enumerate(batches):
        value = batch.value
        if number == from_b[0]:
            value = value[:-1] + bytes([value[-1] ^ 1])
        elif number == from_b[1]:
            value = value[:3] + b"\x63" + value[4:]
        harmed += [Message(value, batch.key)] * (2 if number == 0 else 1)
    rig.kafka.produce(rig.topics("copy-journal")[0], harmed)
    copy = {"FAUST_PROVENANCE_PREFIX": rig.named("copy")}
    agent = rig.serve(env=copy)

    def why(number):
        return rig.cli("why", outputs[number].address, "--json", env=copy).json

    journal = rig.cli("topology", "--json", env=copy).json["journal"]
    assert (journal["skipped"], journal["duplicates"]) == (4, 1)
    assert "Skipped a journal record" in agent.output()
    assert [gap_kinds(why(n)) for n in (1, 3, 4, 5)] == [
        set(),
        {"unreadable"},
        {"unreadable"},
        set(),
    ]


def test_expiry_and_a_topic_made_again(rig, counting):
    app = counting(rig)
    worker = app.worker()
    old = app.feed(4)
    app.why(old[-1])
    app.expire(app.source, 1)
    answer = app.why(old[2], values=True)
    assert [(gap["kind"], gap["ranges"]) for gap in answer["gaps"]] == [("expired", [[0, 0]])]
    assert app.why(old[3], values=True)["exact"]

    worker.stop()
    journal = rig.named("journal")
    first_run_ends = rig.kafka.ends(journal)[0]
    worker.start()
    crossing, fresh = app.feed(1, "b")[0], app.feed(2, "n")[-1]
    assert app.why(crossing)["exact"]
    app.expire(journal, first_run_ends)
    wait_until(lambda: len(app.runs()) == 1)
    assert gap_kinds(app.why(old[3])) == gap_kinds(app.why(crossing)) == {"expired"}
    assert "expired" in gap_kinds(app.impact(app.sources.sent[1]))
    assert app.why(fresh)["exact"]

    worker.stop()
    rig.kafka.delete_topic(app.source)
    rig.topics("in")
    Sources(rig).send(app.source, 10, "z")
    answer = app.why(fresh, values=True)
    assert ("topic_recreated" in gap_kinds(answer), addresses(answer)) == (True, set())
    assert '"z"' not in str(answer) and "'z'" not in str(answer)


def test_a_compacted_source_never_shows_another_records_value(rig, counting):
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    app = counting(rig)
    rig.kafka.delete_topic(app.source)
    rig.topics("in", config=eager)
    app.worker()
    last = app.feed(3, "a")[-1]

    def compacted():
        app.feed(1, "z")  # the cleaner leaves the newest segment alone
        return rig.kafka.read(app.source)[0].offset > 0

    wait_until(compacted)
    answer = app.why(last, values=True)
    (node,) = [node for node in answer["nodes"] if node.get("topic") == app.source]
    assert [(record["offset"], record["value"]["n"]) for record in node["records"]] == [(2, 2)]
    assert [(gap["kind"], gap["ranges"]) for gap in answer["gaps"]] == [("expired", [[0, 1]])]
