"""Capture, the service and the commands, with TLS, SASL and only the ACLs that the manual lists."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from provenance_plugin.formats import journal
from tests.security import secured
from tests.security.secured import RIGHTS, acl, grant, signed_in
from tests.security.site import NEEDED, PATIENT, Site
from tests.support.cluster import Message
from tests.support.rig import Rig
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    kafka = secured.secured_kafka(tmp_path_factory.mktemp("secured"))
    kafka.start()
    yield kafka
    kafka.kill()


@pytest.fixture(scope="module")
def site(kafka, tmp_path_factory):
    with Rig(kafka.address, tmp_path_factory.mktemp("site")) as rig:
        yield Site(kafka, rig).start("SCRAM-SHA-512").with_doses()


@pytest.fixture(scope="module")
def discreet_site(kafka, tmp_path_factory):
    with Rig(kafka.address, tmp_path_factory.mktemp("site")) as rig:
        yield Site(kafka, rig).start("PLAIN", "--values", "*-totals").with_doses()


def test_scram_with_the_listed_acls(site):
    assert PATIENT in json.dumps(site.assert_explains(site.total))
    impact = site.cli("impact", f"{site.doses}:0:2", "--json", mechanism="SCRAM-SHA-256").json
    assert impact["status"] == "complete"
    assert [(d["topic"], d["ranges"][0][0]) for d in impact["derived"]] == [(site.totals, 2)]
    assert PATIENT in site.cli("find", site.doses, "--key", PATIENT).out
    assert "Provenance cannot" not in site.worker.output()
    assert "WARNING" not in site.agent.output()


def test_plain_with_the_listed_acls(discreet_site):
    discreet_site.assert_explains(discreet_site.total, mechanism="PLAIN")


def certificate(kafka, **changes):
    files = kafka.folder.parent
    settings = {
        "BROKER": kafka.brokers[0].address("SSL"),
        "SECURITY_PROTOCOL": "SSL",
        "SSL_CERTFILE": files / "client.crt",
        "SSL_KEYFILE": files / "client.key",
    }
    return settings | changes


def test_a_client_certificate(site, kafka):
    site.assert_explains(site.total, **certificate(kafka))


def test_each_mistake_in_signing_in_is_named(site, kafka):
    files, port = kafka.folder.parent, kafka.brokers[0].ports["SASL_SSL"]
    refused = "did not accept the Kafka user 'client'. Check the user name, the password"
    mistakes = [
        ({"SASL_PASSWORD": "wrong-s3cret"}, refused),
        ({"SASL_PASSWORD": "wrong-s3cret", "SASL_MECHANISM": "PLAIN"}, refused),
        ({"SASL_PASSWORD": ""}, "needs FAUST_PROVENANCE_SASL_PASSWORD"),
        ({"SSL_CAFILE": files / "other-ca.crt"}, "certificate of Kafka at 127.0.0.1"),
        ({"SSL_CAFILE": files / "absent.crt"}, "Cannot load the TLS files"),
        ({"BROKER": f"localhost:{port}"}, "is not trusted: Hostname mismatch"),
        ({"BROKER": f"client:s3cret,s3cret@127.0.0.1:{port}"}, "has a user or a password in it"),
        ({"SECURITY_PROTOCOL": "PLAINTEXT"}, "with the security protocol PLAINTEXT"),
        ({"SECURITY_PROTOCOL": "SSL"}, "with the security protocol SSL"),
        ({"BROKER": kafka.address}, "with the security protocol SASL_SSL"),
        (certificate(kafka, SSL_CERTFILE=""), "needs a client certificate"),
        (certificate(kafka, SSL_KEYFILE=files / "encrypted.key"), "is encrypted"),
    ]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda mistake: site.cli("topology", **mistake[0]), mistakes)
    for (settings, message), result in zip(mistakes, results, strict=True):
        assert result.status == 1 and message in result.err, (settings, result.err)


def test_serve_names_a_wrong_password(site, tmp_path):
    result = site.cli("serve", "--data-dir", tmp_path, SASL_PASSWORD="wrong-s3cret")
    assert result.status == 1 and "did not accept the Kafka user" in result.err


def needed_by(role):
    return [right for right in NEEDED if right.role == role and right.name]


@pytest.mark.parametrize("right", needed_by("client"), ids=str)
def test_a_client_names_the_acl_that_it_lacks(site, right):
    with site.without(right):
        result = site.cli("topology")
    assert result.status == 1
    assert "user 'client' may not" in result.err and site.rig.named(right.name) in result.err


@pytest.mark.parametrize("right", needed_by("agent"), ids=str)
@pytest.mark.parametrize("can_describe", [False, True], ids=["unseen", "seen"])
def test_the_agent_names_the_acl_that_it_lacks(kafka, tmp_path, right, can_describe):
    with Rig(kafka.address, tmp_path) as rig:
        for name, partitions in secured.TOPICS.items():
            rig.topics(name, partitions=partitions)
        rights = [other for other in needed_by("agent") if other != right]
        rights += [right._replace(operation="Describe")] * can_describe
        grant(rig, secured.acls_of(rig, "intern", rights, []))
        result = rig.cli("serve", "--data-dir", tmp_path, env=signed_in(kafka, "intern"))
    assert result.status == 1 and "Ready" not in result.out
    assert "user 'intern' may not" in result.err and rig.named(right.name) in result.err


def test_an_answer_names_an_app_topic_that_the_agent_may_not_read(site):
    (right,) = (right for right in NEEDED if not right.name)
    with site.without(right):
        answer = site.why(site.total).json
    assert answer["status"] == "error"
    assert "user 'agent' may not" in answer["error"] and site.totals in answer["error"]


@pytest.mark.parametrize("right", needed_by("worker"), ids=str)
def test_a_worker_that_lacks_its_acl_runs_on_and_catches_up(site, right):
    with site.without(right):
        total = site.dose(2)
        wait_until(lambda: "Provenance cannot write" in site.worker.output(), "a warning")
        warning = f"user 'worker' may not write to the topic {site.rig.named(right.name)}"
        assert warning in site.worker.output()
    site.assert_explains(total)


def test_a_group_discards_and_replays_with_the_listed_acls(kafka, tmp_path):
    with Rig(kafka.address, tmp_path) as rig:
        site, (charts,) = Site(kafka, rig), rig.topics("charts")
        (sees_groups,) = (right for right in RIGHTS if right.name == "*")
        rights = [r for r in RIGHTS if r.when.startswith("With ") and r != sees_groups]
        grant(
            rig,
            [
                acl("worker", "Read", "topic", site.totals),
                acl("worker", "Write", "topic", charts),
                acl("agent", "Read", "topic", charts),
                *(a for r in rights for a in secured.acls_of(rig, r.role, [r], [site.totals])),
            ],
        )
        rig.env["FAUST_PROVENANCE_DISCARD_SECONDS"] = "1"
        rig.env["FAUST_PROVENANCE_REPLAY_SECONDS"] = "100"
        rig.env["FAUST_PROVENANCE_QUERY_SECONDS"] = "120"
        site.start("SCRAM-SHA-256", "-A", "tests.security.grouped", app="tests.security.grouped")
        site.dose(5)
        last = rig.kafka.read(charts, 5)[-1].address
        # A worker that cannot see other consumers must not conclude that there are none.
        wait_until(lambda: "may not describe every" in site.worker.output(), "a warning")
        assert len(rig.kafka.read(site.totals)) == 5
        grant(rig, site.acls(sees_groups))
        wait_until(lambda: not rig.kafka.read(site.totals), "the totals to be discarded")
        assert site.cli("verify", last, "--json", "--timeout", 60).json["verified"] is True


def test_values_wait_for_their_acls_and_all_else_works_meanwhile(kafka, tmp_path):
    with Rig(kafka.address, tmp_path) as rig:
        rig.env["FAUST_PROVENANCE_CALLS"] = "values"
        site = Site(kafka, rig).start("PLAIN", app="tests.security.charted").with_doses()
        site.assert_explains(site.total)
        for program in (site.worker, site.agent):
            wait_until(lambda p=program: rig.named("calls") in p.output(), "a warning")
        answer = site.cli("why", "--wrote", PATIENT, "--json", "--timeout", 0).json
        (gap,) = answer["gaps"]
        assert gap["kind"] == "unreadable" and "user 'agent' may not" in gap["message"]
        grant(rig, [a for right in RIGHTS if right.name == "calls" for a in site.acls(right)])

        def explained():
            answer = site.cli("why", "--wrote", PATIENT, "--json").json
            return answer["status"] == "complete" and answer

        assert wait_until(explained, "the values")["sources"][0]["ranges"] == [[0, 2]]
        assert site.worker.output().count("Provenance cannot") == 1
        assert site.agent.output().count("Cannot keep") == 1


def test_a_replica_that_may_not_join_the_archives_group_takes_every_partition(kafka, tmp_path):
    with Rig(kafka.address, tmp_path) as rig:
        for name, partitions in (secured.TOPICS | {"journal": 2}).items():
            rig.topics(name, partitions=partitions)
        grant(rig, secured.acls_of(rig, "agent", needed_by("agent"), []))
        rig.kafka.produce(rig.named("journal"), [Message(b"junk", partition=p) for p in (0, 1)])
        agent = rig.serve(
            "--archive", (tmp_path / "archive").as_uri(), env=signed_in(kafka, "agent")
        )
        wait_until(lambda: len(list(tmp_path.glob("archive/**/*.json.gz"))) == 2, "both parts")
        assert agent.output().count(f"Cannot join the group {rig.named('archive')}") == 1
        grant(rig, secured.acls_of(rig, "agent", [r for r in RIGHTS if r.name == "archive"], []))
        agent.child.wait_for(f"partitions of {rig.named('journal')}: [0, 1]")


def test_topics_are_created_by_a_user_who_may_and_named_otherwise(kafka, tmp_path):
    with Rig(kafka.address, tmp_path) as rig:
        env = signed_in(kafka, "intern")
        grant(rig, secured.acls_of(rig, "intern", needed_by("agent"), []))
        result = rig.cli("serve", "--data-dir", tmp_path, env=env)
        assert f"refused to create the topic {rig.named('journal')}" in result.err
        grant(rig, [acl("intern", "Create", "topic", rig.named(name)) for name in secured.TOPICS])
        rig.serve(env=env)
        made = {name: len(rig.kafka.ends(rig.named(name))) for name in secured.TOPICS}
    assert made == secured.TOPICS | {"snapshots": 0, "calls": 0}


def test_a_query_cannot_reach_a_topic_outside_the_topology(site):
    rig = site.rig
    (record,) = rig.kafka.produce(site.payroll, [{"salary": "confidential"}])
    grant(rig, [acl("agent", "Read", "topic", site.payroll)])  # as a wildcard ACL would
    queries = [
        *({"kind": kind, "record": str(record), "values": True} for kind in ("why", "impact")),
        *({"kind": kind, "record": str(record)} for kind in ("verify", "infer")),
        {"kind": "whatif", "record": str(record), "drop": True},
        *({"kind": "find", "topic": t} for t in (site.payroll, *map(rig.named, secured.TOPICS))),
    ]
    ids = [f"outside-{number}" for number in range(len(queries))]
    rig.kafka.produce(
        rig.named("queries"), [{"id": i, **q} for i, q in zip(ids, queries, strict=True)]
    )

    def answers():
        found = [r.json for r in rig.kafka.read(rig.named("answers")) if r.key.decode() in ids]
        return len(found) >= len(ids) and found

    for answer in wait_until(answers, "every answer"):
        assert answer["status"] == "error", answer
        assert "confidential" not in json.dumps(answer)


def test_values_limits_what_answers_show(discreet_site):
    site = discreet_site
    full = ("--json", "--values", "--graph", "full")
    results = [
        site.cli("why", site.total, *full),
        site.cli("impact", f"{site.doses}:0:0", *full),
        site.cli("why", "--table", "given", "--key", PATIENT, *full),
        site.cli("find", site.doses, "--json"),
    ]
    for result in results:
        assert result.json["status"] == "complete"
        assert '"withheld": true' in result.out and PATIENT not in result.out
    assert '"value": {"mg": 15}' in results[0].out
    # A search by key would tell whether a patient is there.
    assert "withholds" in site.cli("find", site.doses, "--key", PATIENT).err


def test_no_secret_reaches_a_log_a_topic_or_a_data_folder(site, discreet_site):
    for one in (site, discreet_site):
        assert one.cli("topology", "--json").json["apps"][0]["pes"]
        for name in ("journal", "answers", "totals"):
            for record in one.rig.kafka.read(one.rig.named(name), 1):
                content = journal.decode(record.value)[0] if name == "journal" else record.value
                assert "s3cret" not in repr((content, record.key, record.headers))
        files = [path for path in one.rig.folder.rglob("*") if path.is_file()]
        assert one.worker.child.log in files and one.agent.child.log in files
        assert [path for path in files if b"s3cret" in path.read_bytes()] == []
