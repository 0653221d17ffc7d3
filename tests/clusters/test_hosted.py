"""A worker, the service and clients, where tokens expire and topics and requests are limited."""

import json
import time
from base64 import b64encode
from urllib.parse import quote_plus

import pytest

from provenance_plugin import Client
from provenance_plugin.replay import snapshot
from tests.clusters.hosted import REQUEST_BYTES
from tests.clusters.issuer import SECRET, Issuer
from tests.replay.support import PATIENT, QUICK, wait_until_empty
from tests.support.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.clusters.app"
LETTERS = [f"{number:900}" for number in range(1200)]


class Site:
    def __init__(self, hosted, rig, issuer):
        self.hosted, self.rig, self.issuer, self.sent = hosted, rig, issuer, 0
        self.notes, self.sizes, self.totals = rig.topics("notes", "sizes", "totals")
        (self.letters,) = rig.topics("letters")
        for start in range(0, len(LETTERS), 100):  # so that a batch fits in a quota's window
            rig.kafka.produce(self.letters, LETTERS[start : start + 100])
        pair = b64encode(f"worker:{quote_plus(SECRET)}".encode()).decode()
        rig.env |= {"APP_TOKEN_URL": issuer.url, "APP_AUTHORIZATION": f"Basic {pair}"}
        env = issuer.settings(hosted, rig.named("service")) | PATIENT
        self.service = rig.serve("-A", APP, env=env, wait=False)
        self.worker = rig.worker(APP, env={"TEST_BROKER": hosted.token_address, **QUICK})
        self.service.wait_ready()

    def note(self, *notes):
        """Gives the address of the last total."""
        self.rig.kafka.produce(self.notes, notes)
        self.sent += len(notes)
        return self.rig.kafka.read(self.totals, self.sent)[-1].address

    def client(self, monkeypatch, user="client"):
        for name, value in self.issuer.settings(self.hosted, user).items():
            monkeypatch.setenv(name, value)
        return Client(prefix=self.rig.name, timeout=60)


@pytest.fixture(scope="module")
def site(hosted, tmp_path_factory):
    with Issuer(seconds=8) as issuer, Rig(hosted.address, tmp_path_factory.mktemp("site")) as rig:
        yield (site := Site(hosted, rig, issuer))
        site.service.stop()
        # So that its group leaves the shared broker at once. Faust may then hang: docs/limits.md.
        site.worker.child.stop(10)


def test_a_table_value_that_is_larger_than_a_request_is_replayed(site, monkeypatch):
    total = site.note(*"abcdefgh")
    wait_until_empty(site.rig, site.sizes)
    with site.client(monkeypatch) as client:
        assert client.verify(total)["verified"] is True
    records = site.rig.kafka.read(site.rig.named("snapshots"))
    assert snapshot.JOIN in {snapshot.unpack(record.value)[0] for record in records}
    assert "without segment.ms, since Kafka said: segment.ms is not for tenants" in (
        site.service.output() + site.worker.output()
    )


def test_an_answer_that_is_larger_than_a_request_comes_whole(site, monkeypatch):
    with site.client(monkeypatch) as client:
        answer = client.find(site.letters, limit=len(LETTERS))
    assert len(json.dumps(answer)) > REQUEST_BYTES
    assert [record["value"] for record in answer["records"]] == LETTERS


def test_everything_goes_on_when_its_tokens_expire(site, monkeypatch):
    with site.client(monkeypatch, "patient") as client:
        client.topology()
        last_end = max(end for *_, end in site.issuer.issued)
        wait_until(lambda: time.time() > last_end, "every token so far to expire")
        total = site.note("i")
        answer = client.why(total)
    assert (answer["status"], answer["sources"][0]["ranges"]) == ("complete", [[0, total.offset]])
    assert len(site.issuer.tokens("patient")) > 1
    assert "Provenance cannot" not in site.worker.output()


def test_a_command_signs_in_and_no_secret_is_written_anywhere(site):
    result = site.rig.cli("topology", env=site.issuer.settings(site.hosted, "command"))
    assert "measure" in result.out
    assert len(site.issuer.tokens("command")) >= 1
    written = [path.read_bytes() for path in site.rig.folder.rglob("*") if path.is_file()]
    everything = b"".join([*written, result.out.encode(), result.err.encode()])
    secrets = ["s3cret", *(token for _, token, _ in site.issuer.issued)]
    assert [secret for secret in secrets if secret.encode() in everything] == []


def test_the_service_and_a_client_wait_out_their_quotas(site, monkeypatch):
    for user in (site.rig.named("service"), site.rig.named("thrifty")):
        site.hosted.set_quota(user, consumer_byte_rate=100_000)
    with site.client(monkeypatch, site.rig.named("thrifty")) as client:
        for first in range(0, 400, 100):
            answer = client.find(site.letters, partition=0, ranges=[[first, first + 99]], limit=100)
            assert [record["value"] for record in answer["records"]] == LETTERS[first : first + 100]
    site.rig.check()
