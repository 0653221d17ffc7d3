"""deploy/, with no Kubernetes: the chart is rendered, and its container runs as a process."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml

from provenance_plugin import Client
from provenance_plugin.local.process import free_port
from tests.deploy.tools import Container, dockerfile, http_status, tool
from tests.security import secured
from tests.support.data import CHECKOUT
from tests.support.rig import Rig

CHART = "deploy/faust-provenance"
LEAST = ("--set", "kafka.broker=kafka.example:9092,web.secret=web")
EVERYTHING = (
    *LEAST,
    "--set=kafka.securityProtocol=SASL_SSL,kafka.sasl.secret=a,kafka.tls.caSecret=b",
    "--set=kafka.tls.clientSecret=c,registry.url=https://registry.example,registry.secret=d",
    "--set=registry.caSecret=e,app=shop,chains.river=text,volume.persistent=false,replicas=1",
    "--set=env[0].name=FAUST_PROVENANCE_QUERY_SECONDS,podAnnotations.team=data",
    "--set-string=env[0].value=60",
    "--set=archive.url=s3://lineage/shop,archive.secret=f,serviceAccountName=g",
)
CHAIN = """source = "readings"
output = "fluctuation"
tick_ms = 1000

[[pe]]
name = "mean"
window = 5
every = 5
phase = 0
delay = { 1 = 1.0 }
"""


def rendered(*words):
    done = tool("helm", "template", *words)
    assert done.returncode == 0, done.stderr
    return {item["kind"]: item for item in yaml.safe_load_all(done.stdout) if item}


def pod_of(items):
    return items["StatefulSet"]["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [LEAST, EVERYTHING], ids=["least", "everything"])
def test_the_chart_is_well_formed(values):
    linted = tool("helm", "lint", "--strict", CHART, *values)
    assert linted.returncode == 0, linted.stdout + linted.stderr
    items = rendered("shop", CHART, *values)
    spec, pod = items["StatefulSet"]["spec"], pod_of(items)
    (container,) = pod["containers"]
    claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", ())]
    volumes = claims + [volume["name"] for volume in pod["volumes"]]
    assert sorted(volumes) == sorted(mount["name"] for mount in container["volumeMounts"])
    assert items["Service"]["spec"]["selector"] == spec["template"]["metadata"]["labels"]
    assert ("PodDisruptionBudget" in items) == (spec["replicas"] > 1)
    assert dockerfile("USER") == [["{runAsUser}:{runAsGroup}".format(**pod["securityContext"])]]

    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"] == f"faust-provenance:{version}"
    documented = (CHECKOUT / "docs" / "settings.md").read_text()
    mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
    for variable in container["env"]:
        assert f"`{variable['name']}`" in documented
        if variable["name"].endswith(("PASSWORD", "TOKEN")):
            assert "value" not in variable
        if variable["name"].endswith("FILE"):
            assert str(Path(variable["value"]).parent) in mounts


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("kafka.broker=", "Set kafka.broker"),
        ("web.secret=", "Set web.secret"),
        ("kafka.securityProtocol=SASL_SSL", "Set kafka.sasl.secret"),
        ("kafka.sasl.secret=user", "set kafka.securityProtocol"),
        ("kafka.tls.caSecret=ca", "set kafka.securityProtocol"),
        ("kafka.securityProtocol=TLS", "SASL_SSL"),
        ("volume.persistent=false,volume.size=10G", "in Mi, Gi or Ti"),
        ("archive.url=lineage", "url"),
        ("kafka.sasl.password=in-the-clear", "password"),
    ],
)
def test_a_mistake_in_the_values_is_named(setting, message):
    done = tool("helm", "template", CHART, *LEAST, "--set", setting)
    assert done.returncode != 0 and message in done.stderr


def test_a_release_can_sign_in_with_tokens():
    sasl = "--set=kafka.securityProtocol=SASL_SSL,kafka.sasl.secret=a"
    sasl += ",kafka.sasl.mechanism=OAUTHBEARER"
    assert "Set kafka.sasl.tokenUrl" in tool("helm", "template", CHART, *LEAST, sasl).stderr
    more = "--set=kafka.sasl.tokenUrl=https://login.example/token,kafka.sasl.scope=kafka"
    (container,) = pod_of(rendered("shop", CHART, *LEAST, sasl, more))["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    names = ("MECHANISM", "TOKEN_URL", "SCOPE", "PASSWORD")
    expected = ["OAUTHBEARER", "https://login.example/token", "kafka", None]
    assert [env[f"FAUST_PROVENANCE_SASL_{name}"] for name in names] == expected


def test_a_release_is_told_of_its_archive_and_of_an_empty_dirs_limit():
    (container,) = pod_of(rendered("shop", CHART, *EVERYTHING))["containers"]
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    found = [env[f"FAUST_PROVENANCE_{name}"] for name in ("ARCHIVE", "ARCHIVE_DAYS", "DISK_MB")]
    assert found == ["s3://lineage/shop", "400", "9216"]
    assert container["envFrom"] == [{"secretRef": {"name": "f"}}]


def manuals_install():
    """The words after `helm install` in docs/deployment.md."""
    text = (CHECKOUT / "docs" / "deployment.md").read_text().replace("\\\n", "")
    return shlex.split(re.search(r"^helm install (.*)", text, re.MULTILINE)[1])


def launch(items, secrets, box):
    """Does what a kubelet does with the pod's volumes and variables."""
    pod = pod_of(items)
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for volume in pod["volumes"]:
        files = items["ConfigMap"]["data"] if "configMap" in volume else {}
        files = secrets[volume["secret"]["secretName"]] if "secret" in volume else files
        for name, text in files.items():
            path = Path(box.local(f"{mounts[volume['name']]}/{name}"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    env = {}
    for variable in container["env"]:
        source = variable.get("valueFrom", {}).get("secretKeyRef")
        value = secrets[source["name"]][source["key"]] if source else variable["value"]
        env[variable["name"]] = value
    return box.run(container["command"], env)


def test_the_manuals_release_runs_against_a_secured_cluster(tmp_path):
    kafka, port = secured.secured_kafka(tmp_path), free_port()
    (tmp_path / "chain.toml").write_text(CHAIN)
    secrets = {
        "provenance-kafka": {"username": "agent", "password": secured.PASSWORDS["agent"]},
        "kafka-ca": {"ca.crt": (tmp_path / "ca.crt").read_text()},
        "provenance-web": {"token": "a-long-random-text"},
    }
    with kafka, Rig(kafka.address, tmp_path) as rig:
        for name, partitions in secured.TOPICS.items():
            rig.topics(name, partitions=partitions)
        rights = [right for right in secured.RIGHTS if right.role == "agent" and right.always]
        secured.grant(rig, secured.acls_of(rig, "agent", rights, []))
        items = rendered(
            *manuals_install(),
            f"--set=prefix={rig.name},web.port={port}",
            f"--set-file=chains.river={tmp_path / 'chain.toml'}",
        )
        address = {"kafka.example:9093": kafka.brokers[0].address("SASL_SSL")}
        with launch(items, secrets, Container(tmp_path / "pod", address)) as agent:
            agent.wait_for("Ready")
            (container,) = pod_of(items)["containers"]
            assert container["ports"] == [{"name": "web", "containerPort": port}]
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert http_status(port, container[probe]["httpGet"]["path"]) == 200
            assert http_status(port, "/metrics") == 401
            assert http_status(port, "/metrics", secrets["provenance-web"]["token"]) == 200
            with Client(kafka.address, prefix=rig.name) as client:
                assert client.topology()["status"] == "complete"
                answer = client.ask({"kind": "infer", "record": "fluctuation:0:0"})
            # It has read the chain, and gets as far as a topic that it has no ACL for.
            assert "user 'agent' may not" in answer["error"]
            assert (tmp_path / "pod" / "data" / "index").is_dir()
            assert agent.stop() == 0
