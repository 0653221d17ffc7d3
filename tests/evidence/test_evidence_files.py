"""Evidence files of a real app, from the command and from the keeper. The tests go in order."""

import base64
import json
import shutil
import subprocess
import urllib.request

import pytest
from confluent_kafka import TopicPartition

from provenance_plugin import Client
from provenance_plugin.formats import evidence_file
from provenance_plugin.formats.answer import addresses_in
from tests.support.metrics import OPTIONAL, in_the_manual, page_at, served_in
from tests.support.rig import run_cli
from tests.support.waiting import wait_until

LONG = "é" * 20_000  # answers cut it, and an evidence file must not


@pytest.fixture(scope="module")
def service(shop, archive):
    """The first records are there before it starts."""
    for user, amount, note in (("ann", 10, LONG), ("bob", 7, ""), ("ann", 5, "\x1b[2J")):
        shop.order(user, amount, note=note)
    shop.rig.kafka.produce(shop.numbers, [1, 2, 3])
    return shop.rig.serve("--archive", archive.url, "--keep-evidence", shop.alerts)


@pytest.fixture
def client(shop, service):
    with Client(shop.rig.broker, prefix=shop.rig.name, timeout=60) as client:
        yield client


def names(archive, address):
    """As a person would find them."""
    folder, _, offset = f"evidence/{address.replace(':', '/')}".rpartition("/")
    found = (each.name for each in archive.bucket.list(folder))
    return [name for name in found if name.startswith(f"{folder}/{offset}.") and "#" not in name]


def kept(archive, address, *, provisional=False):
    def found():
        return [name for name in names(archive, address) if ("provisional" in name) == provisional]

    name = wait_until(found, f"the evidence file of {address}")[0]
    return json.loads(archive.bucket.get(name))["evidence"]


def sources(evidence):
    return [address.offset for address in addresses_in(evidence["sources"])]


def lacks(evidence):
    return [lack["kind"] for lack in evidence["lacks"]]


def test_a_file_holds_all_of_an_answer_and_opens_with_no_broker(shop, service, tmp_path):
    file, address = tmp_path / "alert.json", f"{shop.alerts}:0:2"
    wrote = shop.rig.cli("evidence", address, "--output", file, "--strict", "--timeout", 60)
    assert wrote.status == 0, wrote.err
    assert "It lacks nothing." in wrote.out
    whole = json.loads(file.read_text("ascii"))
    summed = subprocess.check_output(f"tail -n +2 {file} | sha256sum", shell=True, text=True)
    assert summed.split()[0] == whole["sha256"]

    evidence, orders = whole["evidence"], shop.rig.kafka.read(shop.orders)
    assert (evidence["status"], sources(evidence)) == ("complete", [0, 2])
    records = {record["address"]: record for record in evidence["records"]}
    assert records.pop(address)["value"] == {"total": 45}
    assert {
        at: (r["value"], base64.b64decode(r["raw"]["value"]), r["timestamp"])
        for at, r in records.items()
    } == {str(o.address): (o.json, o.value, o.timestamp_ms) for o in orders[::2]}
    assert [(c["table"], c["key"], c["value"]) for c in evidence["cells"]] == [
        ("totals", "ann", 45)
    ]
    assert [(call["target"], call["operation"]) for call in evidence["calls"]] == [
        ("rates", "read")
    ] * 2
    for call in evidence["calls"]:
        assert "eur" in json.dumps(call["parameters"])
        assert "[3]" in json.dumps(call["reply"])
    (code,) = evidence["code"]
    pes = shop.rig.cli("topology", "--json").json["apps"][0]["pes"]
    assert (code["agent"], code["digest"]) in {(pe["name"], pe["code"]) for pe in pes if pe["code"]}
    assert code["agent"].endswith(".add")

    read = run_cli("evidence", "--read", file, env={"FAUST_PROVENANCE_BROKER": ""})
    assert (read.status, "matches" in read.err, "\x1b" in read.out) == (0, True, False)
    for words in ("2 source records", '"amount": 5', 'totals["ann"] = 45', code["digest"], "rates"):
        assert words in read.out
    again = shop.rig.cli("evidence", address, "--output", file)
    assert (again.status, "exists already" in again.err) == (1, True)


def test_it_holds_the_rule_and_the_page_gives_the_file(shop, service):
    page = service.output().partition("Web page: ")[2].split()[0]
    query = {"id": "q", "kind": "evidence", "record": f"{shop.pairs}:0:2", "timeout": 60}
    shop.rig.kafka.read(shop.pairs, 3)
    request = urllib.request.Request(
        f"{page}evidence", json.dumps(query).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        evidence = evidence_file.decode(response.read(), "it")
    assert [record["value"] for record in evidence["records"]] == [[2, 3], 3, 2]
    (rule,) = evidence["rules"][0]["declared"]["rules"]["rules"]
    assert (rule["select"], evidence["assumptions"][0]["kind"]) == ("last(2)", "rule")


def test_the_manual_lists_its_metrics_and_the_archives(service):
    served = served_in(page_at(int(service.output().partition("127.0.0.1:")[2].split("/")[0])))
    assert {name for name in in_the_manual() if name.startswith(OPTIONAL)} <= served
    assert served <= in_the_manual()


def test_the_archive_gets_the_records_from_before_it_began(shop, service, archive):
    assert [sources(kept(archive, f"{shop.alerts}:0:{n}")) for n in range(3)] == [[0], [1], [0, 2]]
    name = min(names(archive, f"{shop.alerts}:0:1"), key=len)
    read = shop.rig.cli("evidence", "--read", f"{archive.url}/{name}", "--json")
    assert read.json["records"][0]["value"] == {"total": 21}


def test_erasure_lists_the_archive_and_the_evidence_files(shop, client, archive):
    answer = client.erasure(select={"topic": shop.orders, "key": "bob"})
    copies = {copy["kind"]: (copy["topic"], copy["expires"]) for copy in answer["copies"]}
    assert copies["evidence"] == (f"{archive.url}/evidence", None)
    assert copies["archive"] == (archive.url, None)  # since the cell is live


def test_it_says_what_is_too_large_and_what_is_gone(shop, client, archive):
    first = shop.rig.kafka.ends(shop.orders)[0]
    shop.order("cat", 1)
    address = shop.order("cat", 1, note="x" * 300_000)
    (lack,) = (evidence := kept(archive, address))["lacks"]
    assert (lack["kind"], lack["ranges"]) == ("limit", [[first + 1, first + 1]])
    assert "value" not in evidence["records"][1]
    cut = TopicPartition(shop.orders, 0, first + 1)
    next(iter(shop.rig.kafka.admin.delete_records([cut]).values())).result(60)
    later = client.evidence(address)
    assert (lacks(later), later["lacks"][0]["ranges"]) == (["expired", "limit"], [[first, first]])
    assert (later["status"], later["provisional"]) == ("partial", False)


def test_no_record_is_missed_while_the_store_or_the_service_is_away(shop, service, archive):
    first = shop.rig.kafka.ends(shop.orders)[0]
    with archive.away():
        addresses = [shop.order("dan", 1)]
        service.child.wait_for("Cannot keep evidence files")
        addresses.append(shop.order("dan", 1))
    kept(archive, addresses[0])
    addresses.append(shop.order("dan", 1))
    service.kill()
    shutil.rmtree(service.folder / "data")
    addresses += [shop.order("dan", 1), shop.order("dan", 1)]
    # Kafka no longer has one of them by its turn, though the journal does.
    cut = TopicPartition(shop.alerts, 0, int(addresses[-1].rpartition(":")[2]))
    next(iter(shop.rig.kafka.admin.delete_records([cut]).values())).result(60)
    service.start()
    for count, address in enumerate(addresses, 1):
        assert sources(kept(archive, address)) == list(range(first, first + count))
    assert "expired" in lacks(kept(archive, addresses[3]))


def test_two_replicas_keep_one_file_once_a_late_journal_has_come(shop, service, archive):
    before = {each.name: each for each in archive.bucket.list("evidence")}
    second = shop.rig.serve("--archive", archive.url, "--keep-evidence", shop.alerts)
    first = shop.rig.kafka.ends(shop.orders)[0]
    shop.rig.refuse_journal(True)
    wait_until(lambda: "journal" in shop.worker.output().rpartition("Worker ready")[2].lower())
    address = shop.order("eve", 1)
    early = kept(archive, address, provisional=True)
    assert (early["status"], early["provisional"]) == ("partial", True)
    shop.rig.refuse_journal(False)
    final = kept(archive, address)
    assert (final["status"], sources(final), final["lacks"]) == ("complete", [first], [])
    second.kill()
    assert len(names(archive, address)) == 2
    after = {each.name: each for each in archive.bucket.list("evidence")}
    assert [
        n for n in before if after.get(n) != before[n] and "position" not in n and "#" not in n
    ] == []


def test_a_topic_that_is_made_again_has_files_of_its_own(shop, service, archive):
    (old,) = (name for name in names(archive, f"{shop.alerts}:0:0") if "provisional" not in name)
    shop.worker.kill()
    shop.rig.kafka.delete_topic(shop.alerts)
    shop.rig.topics("alerts")
    (address,) = shop.rig.kafka.produce(shop.alerts, ["by hand"])
    new, *_ = wait_until(lambda: [n for n in names(archive, str(address)) if old[:-5] not in n])
    values = [
        json.loads(archive.bucket.get(n))["evidence"]["records"][0]["value"] for n in (old, new)
    ]
    assert values == [{"total": 30}, "by hand"]


def test_it_obeys_values(shop, service, archive):
    service.stop()
    hidden = shop.rig.serve("--values", shop.pairs)
    with Client(shop.rig.broker, prefix=shop.rig.name) as client:
        pair = client.evidence(f"{shop.pairs}:0:2")
        step = kept(archive, f"{shop.alerts}:0:2")["calls"][0]["step"]
        total = client.evidence(step)
    assert [record.get("value") for record in pair["records"]] == [[2, 3], None, None]
    assert ["raw" in record for record in pair["records"]] == [True, False, False]
    assert lacks(pair) == ["withheld"]
    assert (len(total["cells"]), len(total["calls"]), lacks(total).count("withheld")) == (1, 2, 2)
    assert not {"ann", "eur", "rates"} & set(evidence_file.encode(total).decode().split('"'))
    hidden.kill()


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["serve", "--keep-evidence", "alerts"], "Give --archive too"),
        (["serve", "--keep-evidence", "alerts-*", "--archive", "{url}"], "not a topic's name"),
        (["evidence", "alerts:0:1"], "--output FILE"),
        (["evidence", "--read", "{url}/evidence/none.json"], "none.json"),
    ],
)
def test_a_mistake_gets_a_remedy(shop, archive, words, remedy):
    result = shop.rig.cli(*(word.format(url=archive.url) for word in words), cwd=shop.rig.folder)
    assert (result.status, remedy in result.err) == (1, True), result.err
