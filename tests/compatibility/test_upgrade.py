"""The first release makes a history on the real broker, and today's code takes over from it.

The fixtures are the stages of one upgrade, so each needs the one before.
"""

import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from provenance_plugin import Client
from tests.compatibility import release as released
from tests.compatibility.comparison import (
    addresses,
    all_regressions,
    changes,
    records_of,
    untruths,
)
from tests.compatibility.history import History, live_through, trace_cases
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not released.is_in_history(),
    reason=f"This checkout's history lacks {released.COMMIT}, the release whose code these tests "
    "run. `git fetch --unshallow` gets it. test_sample.py still opens what it stored.",
)


def ask(rig, queries):
    with Client(rig.broker, prefix=rig.name, timeout=60) as client:
        return [client.ask(query) for query in queries]


def identities(folder):
    """RocksDB gives each database an identity when it makes it."""
    return [(folder / name / "IDENTITY").read_text() for name in ("index", "snapshots")]


@pytest.fixture(scope="module")
def release(module_rig, tmp_path_factory):
    return released.Release(tmp_path_factory.mktemp("release"), module_rig)


@pytest.fixture(scope="module")
def history(module_rig):
    return History(module_rig)


@pytest.fixture(scope="module")
def cases(history, release):
    return live_through(history, release)


@pytest.fixture(scope="module")
def from_fresh_folder(history, cases):
    service = history.serve(history.rig.folder / "fresh-data")
    answers = ask(history.rig, [case["query"] for case in cases])
    service.stop()
    return answers


@pytest.fixture(scope="module")
def from_old_folder(history, cases, from_fresh_folder):
    """The answers, the stores' identities before, and the service, which is left running."""
    before = identities(history.service_data)
    service = history.serve(history.service_data)
    return ask(history.rig, [case["query"] for case in cases]), before, service


@pytest.fixture(scope="module")
def carried_on(history, from_old_folder):
    """Today's worker takes the folder over, and crashes too. Gives what it first took."""
    history.start_worker()
    sent = history.feed("fay", "gus")
    history.crash_after("gus")
    history.start_worker()
    history.stop_worker()

    def states():
        [app] = ask(history.rig, [{"kind": "topology"}])[0]["apps"]
        return [run["state"] for run in app["runs"]]

    wait_until(lambda: states()[3:] == ["lost", "closed"], "the whole journal")
    return sent


def test_the_release_left_a_history_worth_comparing(history, cases):
    rig = history.rig
    assert {record.value[:4] for record in rig.kafka.read(rig.named("journal"))} == {b"FPJ\1"}
    assert len(rig.kafka.read(rig.named("snapshots"))) > 3
    answers = [case["answer"] for case in cases]
    assert sum(answer["status"] == "complete" for answer in answers) > len(answers) / 2
    assert "lost_tail" in {gap["kind"] for answer in answers for gap in answer["gaps"]}
    bases = {edge["basis"] for answer in answers for edge in answer["edges"]}
    assert bases == {"observed", "declared", "replayed"}
    assert sum(answer.get("verified", False) for answer in answers) >= 3
    assert sum(bool(answer.get("changes")) for answer in answers) == 2


def test_its_journal_and_snapshots_give_the_same_answers(cases, from_fresh_folder):
    assert all_regressions(cases, from_fresh_folder) == []


def test_its_data_folder_opens_as_it_is_and_gives_the_same_answers(history, cases, from_old_folder):
    answers, before, service = from_old_folder
    assert identities(history.service_data) == before
    assert "Building it again" not in service.output()
    assert all_regressions(cases, answers) == []


def test_todays_worker_carries_on_from_its_state(history, carried_on):
    rig, cases = history.rig, list(trace_cases(history))
    answers = ask(rig, [case["query"] for case in cases])
    for case, answer in zip(cases, answers, strict=True):
        assert list(untruths(answer, case["true"])) == [], case["query"]
        assert answer["status"] in ("complete", "partial")

    # Fay's cell began after the release's crash, and today's worker added to it.
    order = str(carried_on["orders"][0])
    [(total, true)] = [item for item in history.causes().items() if order in item[1]]
    report = str(rig.kafka.read(rig.named("reports"))[-2].address)
    why, verify = ask(rig, [{"kind": "why", "record": total}, {"kind": "verify", "record": report}])
    assert len(true) == 3
    assert records_of(why) == set(true)
    assert verify["verified"]


def test_its_client_gets_what_todays_does(history, release, cases, carried_on):
    queries = [case["query"] for case in cases if "true" not in case]
    queries += [{"kind": "impact", "record": str(sent[-1])} for sent in carried_on.values()]
    queries += [{"kind": "why", "table": "basket", "key": "gus"}]
    for old, new in zip(release.ask(queries), ask(history.rig, queries), strict=True):
        assert new["status"] in ("complete", "partial")
        assert list(changes(new, old)) == []


def test_its_command_shows_an_answer_that_a_crash_put_in_doubt(history, release, carried_on):
    order = str(carried_on["orders"][1])
    journaled, orphan = (total for total, true in history.causes().items() if order in true)
    forms = [("--json",), (), *(("--format", f) for f in ("csv", "dot", "mermaid", "prov-json"))]
    with ThreadPoolExecutor(2) as pool:
        as_json, text, as_csv, *graphs = pool.map(
            lambda form: release.command("impact", order, *form), forms
        )

    answer = json.loads(as_json)
    assert (answer["gaps"], addresses(answer["doubtful"])) == ([], {orphan})
    assert journaled in records_of(answer)
    assert answer["status"] in text.lower()
    rows = list(csv.DictReader(as_csv.splitlines()))
    assert {"{topic}:{partition}:{offset}".format(**row) for row in rows} == records_of(answer)
    for shown in (text, *graphs):
        assert history.rig.named("totals") in shown


def test_its_other_commands_work(history, release, cases, carried_on):
    rig = history.rig
    report = str(rig.kafka.read(rig.named("reports"))[2].address)
    sale = carried_on["sales"][0]
    expected = {
        ("why", report): rig.named("sales"),
        ("why", "--table", "recent", "--key", "fay"): rig.named("readings"),
        ("find", rig.named("reports"), "--limit", 100): report,
        ("topology",): "takings",
        ("verify", report): "verified",
        ("whatif", sale, "--drop"): "changed",
    }
    with ThreadPoolExecutor(2) as pool:
        printed = list(pool.map(lambda words: release.command(*words), expected))
    for text, word in zip(printed, expected.values(), strict=True):
        assert word in text.lower()
