"""The probes, the metrics and the guards, on a real service."""

import base64
import json
import re
import socket
from types import SimpleNamespace

import pytest

from provenance_plugin.local.process import free_port
from provenance_plugin.service.web.guard import is_loopback
from tests.support.cluster import Message
from tests.support.metrics import OPTIONAL, in_the_manual, served_in
from tests.support.waiting import wait_until
from tests.web.history import write_shedding
from tests.web.plain_http import ask, fetch, port_of, scrape

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def site(module_rig):
    rig = module_rig
    amounts, sums, audits = rig.topics("amounts", "sums", "audits")
    metrics_port = free_port()
    agent = rig.serve(wait=False)
    locked = rig.serve("--values", "none", env={"FAUST_PROVENANCE_WEB_TOKEN": TOKEN}, wait=False)
    env = {"FAUST_PROVENANCE_METRICS_PORT": str(metrics_port)}
    rig.worker("tests.web.apps.tally", env=env, wait=False)
    agent.child.wait_for("Web page: ")
    wait_until(lambda: fetch(port_of(agent), "/readyz").status == 200, "readiness")
    output_when_ready = agent.output()
    rig.kafka.produce(amounts, [Message({"amount": n}, key="patient") for n in (1, 2, 3)])
    rig.kafka.read(audits, 3)
    return SimpleNamespace(
        rig=rig,
        output_when_ready=output_when_ready,
        agent=agent.wait_ready(),
        locked=locked.wait_ready(),
        port=port_of(agent),
        locked_port=port_of(locked),
        metrics_port=metrics_port,
        sums=sums,
        audits=audits,
    )


def test_it_is_not_ready_before_it_answers_queries(site):
    assert re.search(r"Web page: .*\nReady", site.output_when_ready, re.DOTALL)


def test_probes_need_neither_a_token_nor_a_known_host(site):
    for port in (site.port, site.locked_port):
        for path in ("/healthz", "/readyz"):
            reply = fetch(port, path, headers={"Host": "pod.test"})
            assert (reply.status, reply.text) == (200, "ok\n")


def test_the_agents_metrics_count_what_happened(site):
    app = site.rig.named("app")
    wait_until(lambda: scrape(site.port)("journal_steps_total") == 6, "six steps")
    before = scrape(site.port)
    for record in (f"{site.sums}:0:2", f"{site.audits}:0:2", f"{site.audits}:0:1"):
        ask(site.port, kind="why", record=record)
    after = scrape(site.port)

    def rise(name, **labels):
        return after(name, **labels) - before(name, **labels)

    assert rise("queries_total", kind="why", status="complete") == 1
    assert rise("queries_total", kind="why", status="partial") == 2
    assert rise("answer_gaps_total", kind="opaque_state") == 2
    assert rise("query_seconds_count", kind="why") == 3
    assert rise("query_seconds_bucket", kind="why", le="60.0") == 3
    assert rise("query_seconds_bucket", kind="why", le="+Inf") == 3
    assert rise("query_seconds_sum", kind="why") > 0
    assert after("ready") == 1
    assert after("index_bytes") > 0
    assert [after("runs", app=app, state=state) for state in ("live", "closed", "lost")] == [
        1,
        0,
        0,
    ]


def test_shed_steps_and_unreadable_records_are_counted(site):
    write_shedding(site.rig, "hasty", shed_steps=7)
    site.rig.kafka.produce(site.rig.named("journal"), [b"not a batch"])
    wait_until(lambda: scrape(site.port)("runs", app="hasty", state="closed"), "the run")
    wait_until(lambda: scrape(site.port)("journal_skipped_records_total") == 1, "the bad record")
    value = scrape(site.port)
    assert value("shed_steps", app="hasty") == 7
    assert value("journal_gaps", app="hasty", kind="shed") == 1


def test_the_manual_lists_every_metric(site):
    text = fetch(site.port, "/metrics").text + fetch(site.metrics_port, "/metrics").text
    assert served_in(text) == {n for n in in_the_manual() if not n.startswith(OPTIONAL)}


def test_a_worker_serves_captures_counters(site):
    app = site.rig.named("app")
    wait_until(lambda: scrape(site.metrics_port)("capture_steps_total", app=app) == 6, "six steps")
    wait_until(lambda: scrape(site.metrics_port)("capture_sent_batches_total", app=app) > 0)
    assert scrape(site.metrics_port)("capture_up", app=app) == 1


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1234", 200),
        ("[::1]:80", 200),
        ("127.0.0.1", 200),
        ("rebound.test", 403),
        ("127.0.0.1.rebound.test:80", 403),
        ("localhost.rebound.test", 403),
        ("", 403),
    ],
)
def test_without_a_token_only_loopback_names_are_served(site, host, status):
    headers = {"Host": host}
    replies = [fetch(site.port, path, headers=headers) for path in ("/", "/metrics")]
    replies.append(ask(site.port, headers, kind="topology"))
    assert [reply.status for reply in replies] == [status] * 3


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_other_sites_cannot_post(site, headers, status):
    assert ask(site.port, headers, kind="topology").status == status


def test_a_token_guards_all_but_the_probes(site):
    def basic(password):
        return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()

    def statuses(authorization):
        headers = {"Authorization": authorization, "Host": "provenance.test"}
        paths = ("/", "/static/index.html", "/metrics")
        replies = [fetch(site.locked_port, path, headers=headers) for path in paths]
        return {r.status for r in (*replies, ask(site.locked_port, headers, kind="topology"))}

    for wrong in ("", "Bearer ", f"Bearer {TOKEN}x", basic(""), basic("é"), "Basic é", TOKEN):
        assert statuses(wrong) == {401}, wrong
    assert statuses(f"Bearer {TOKEN}") == statuses(basic(TOKEN)) == {200}


def test_a_malformed_request_does_not_put_the_token_in_the_log(site):
    with socket.create_connection(("127.0.0.1", site.locked_port), 60) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert TOKEN not in site.locked.output()


def test_withheld_values_stay_withheld(site):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    reply = ask(site.locked_port, headers, kind="why", record=f"{site.sums}:0:2", values=True)
    assert json.loads(reply.text)["sources"][0]["ranges"] == [[0, 2]]
    assert '"withheld":true' in reply.text
    assert '"amount"' not in reply.text
    assert "patient" not in reply.text


def test_bad_queries_get_a_reason(site):
    headers = {"Content-Type": "application/json"}
    for body, status, reason in [
        (b"", 400, "empty"),
        (b"{", 400, "not JSON"),
        (b'{"id": "q", "kind": "whyy"}', 400, "Did you mean 'why'"),
        (b"[" * 50_000, 400, "nested"),
        (b" " * 70_000, 413, "limit"),
    ]:
        reply = fetch(site.port, "/query", body, headers)
        assert reply.status == status
        assert reason in json.loads(reply.text)["error"]


def test_only_the_pages_own_files_are_served(site):
    assert fetch(site.port, "/static/..%2Fguard.py").status == 404
    for path in ("/", "/nothing"):
        assert "default-src 'none'" in fetch(site.port, path).headers["Content-Security-Policy"]


def test_serve_refuses_an_open_address_without_a_token_and_a_busy_port(site, tmp_path):
    refused = site.rig.cli("serve", "--data-dir", tmp_path, "--web-host", "0.0.0.0")
    assert (refused.status, refused.out) == (1, "")
    assert "FAUST_PROVENANCE_WEB_TOKEN" in refused.err
    busy = site.rig.cli("serve", "--data-dir", tmp_path, "--web-port", site.port)
    assert busy.status == 1
    assert "--web-port" in busy.err


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ("127.0.0.1", "127.8.8.8", "::1", "LocalHost")))
    assert not any(map(is_loopback, ("", "0.0.0.0", "::", "0", "127.0.0.1.test", "192.0.2.1")))
