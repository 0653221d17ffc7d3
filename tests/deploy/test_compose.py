"""docker/, with no Docker engine: its files are checked, and its commands run as processes."""

import contextlib
import itertools
import json
import tomllib
from pathlib import Path

import pytest

from provenance_plugin.local.kafka import VERSION, Kafka
from provenance_plugin.local.process import free_port
from provenance_plugin.local.programs import WORKER_READY
from provenance_plugin.local.registry import LocalRegistry
from tests.deploy.tools import Container, dockerfile, http_status, tool
from tests.support.cluster import Cluster
from tests.support.data import CHECKOUT

TOKEN = "a-long-random-text"
CONFIG = ("docker-compose", "--file", "docker/compose.yaml", "config", "--format", "json")


@pytest.fixture(scope="module")
def services():
    done = tool(*CONFIG, env={"FAUST_PROVENANCE_WEB_TOKEN": TOKEN})
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_has_no_default_token():
    done = tool(*CONFIG)
    assert done.returncode != 0 and "the web page's password" in done.stderr


def test_only_the_web_page_is_published_and_on_loopback(services):
    ports = [
        (name, port["host_ip"], str(port["target"]))
        for name, service in services.items()
        for port in service.get("ports", ())
    ]
    web_port = services["agent"]["environment"]["FAUST_PROVENANCE_WEB_PORT"]
    assert ports == [("agent", "127.0.0.1", web_port)]


def test_the_image_is_not_root_and_has_what_its_build_needs():
    assert dockerfile("USER") == [["10001:10001"]]
    copies = [words[:-1] for words in dockerfile("COPY") if not words[0].startswith("--from")]
    sources = {source for words in copies for source in words}
    ignore = (CHECKOUT / ".dockerignore").read_text().splitlines()
    assert sources == {line[1:] for line in ignore if line.startswith("!")}
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    for needed in (*wheel["packages"], *wheel["force-include"], project["project"]["readme"]):
        assert any(Path(needed).is_relative_to(source) for source in sources), needed
    (extras,) = (words[-1] for words in dockerfile("RUN") if "install" in words)
    assert set(extras.strip(".[]").split(",")) <= project["project"]["optional-dependencies"].keys()


def test_the_services_run_and_explain_both_examples(services, tmp_path):
    assert services["kafka"]["image"].endswith(f":{VERSION}")
    properties = {"node.id": "1"}  # the rest is added once the ports are known
    kafka, registry = Kafka(tmp_path / "kafka", properties=properties), LocalRegistry(tmp_path)
    port = free_port()
    addresses = {
        "kafka:9092": kafka.address,
        "kafka:9093": kafka.brokers[0].address("CONTROLLER"),
        "http://registry:8080/apis/ccompat/v7": registry.url,
    }
    ours = {name: service for name, service in services.items() if "build" in service}
    boxes = {name: Container(tmp_path / name, {"8470": str(port), **addresses}) for name in ours}
    # As Kafka's image turns its variables into properties.
    for name, value in services["kafka"]["environment"].items():
        name = name.removeprefix("KAFKA_").lower().replace("_", ".")
        properties[name] = boxes["agent"].local(value)
    logs = itertools.count()
    default_command = [word.strip("[],") for word in dockerfile("CMD")[0]]

    with contextlib.ExitStack() as stack:

        def run(name, *command):
            command = command or ours[name]["command"] or default_command
            child = boxes[name].run(command, ours[name]["environment"], f"{next(logs)}.log")
            stack.callback(child.kill)
            return child

        def output_of(name, *command):
            child = run(name, *command)
            assert child.wait(300) == 0, child.tail(40)
            return child.output()

        stack.callback(registry.stop)
        stack.callback(kafka.kill)
        registry.launch()
        kafka.start()
        assert all("topics" in ours[name]["depends_on"] for name in ours.keys() - {"topics"})
        output_of("topics")
        agent, river, ecg = run("agent"), run("river"), run("ecg")
        output_of("feed")
        for child, ready in ((agent, "Ready"), (river, WORKER_READY), (ecg, WORKER_READY)):
            child.wait_for(ready)

        output_of("agent", *services["agent"]["healthcheck"]["test"][1:])
        assert (http_status(port, "/"), http_status(port, "/", TOKEN)) == (401, 200)
        for output, source in (("fluctuation", "sensor-upstream"), ("alerts", "ecg")):
            why = ("faust-provenance", "why", f"{output}:0:0", "--json", "--timeout", "60")
            answer = json.loads(output_of("agent", *why))
            assert answer["status"] == "complete"
            assert source in {entry["topic"] for entry in answer["sources"]}

        cluster = Cluster(kafka.address)
        before = cluster.ends("sensor-upstream"), cluster.ends("ecg")
        output_of("feed")
        assert (cluster.ends("sensor-upstream"), cluster.ends("ecg")) == before
