"""Two real workers call Redis, a web service and Kafka. Masks give the true causes."""

import base64
import contextlib
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from provenance_plugin import Client
from tests.capture.masks import Sources, addresses
from tests.replay.support import PATIENT
from tests.support.http_server import HttpServer
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

SECRET = "planted-0f9a7c"
FOREIGN = ("by-aiokafka", "by-confluent", "by-kafka-python")
# Each round is sent once the one before has its outputs. An agent gets records for keys a and b.
ROUNDS = (
    {"overwrite": 4, "chain": 4, "tally": 4, "threaded": 4, "batched": 4, "deposit": 4},
    {"with_requests": 2, "with_httpx": 2, "with_aiohttp": 2, "producing": 2},
    {"lookup": 2, "gathered": 2, "collect": 2},
    {"echo": 1},
    {"report": 2},
)
AGENTS = [agent for round_ in ROUNDS for agent in round_]


@pytest.fixture(scope="module")
def world(module_rig):
    rig = module_rig
    [out, *_] = rig.topics("out", *FOREIGN, *AGENTS)
    with (
        RedisServer(rig.folder, password=SECRET) as store,
        HttpServer({"Set-Cookie": f"session={SECRET}"}) as service,
    ):
        rig.env |= {
            "TEST_REDIS": store.url,
            "TEST_SERVICE": service.url.replace("//", f"//me:{SECRET}@"),
            "TEST_SECRET": SECRET,
            "TEST_LOCKERS": str(rig.folder),
        }
        values = {"FAUST_PROVENANCE_CALLS": "values"}
        programs = [
            rig.worker("tests.calls.apps.front", env=values, wait=False),
            rig.worker("tests.calls.apps.back", wait=False),
            rig.serve("-A", "tests.calls.apps.front", env=PATIENT, wait=False),
        ]
        for program in programs:
            program.wait_ready()
        sources, inputs, count = Sources(rig), {}, 0
        with Client(rig.broker, prefix=rig.name) as client:
            for round_ in ROUNDS:
                for agent, records in round_.items():
                    inputs[agent] = sources.send(rig.named(agent), records, keys="ab")
                    count += records // 2 if agent == "batched" else records
                outputs = rig.kafka.read(out, count)
                if "echo" in round_ or "lookup" in round_:
                    client.why(outputs[-1].address)  # only their journals' batches order two apps
            wait_until(lambda: all(rig.kafka.ends(rig.named(t))[0] == 2 for t in FOREIGN))
            for worker in programs[:2]:
                worker.stop()
            with ThreadPoolExecutor(8) as threads:
                made = [output.address for output in outputs]
                why = dict(zip(made, threads.map(client.why, made), strict=True))
                sent = sources.sent
                impact = dict(zip(sent, threads.map(client.impact, sent), strict=True))
            yield SimpleNamespace(**locals())


def outputs_of(world, agent):
    return [output for output in world.outputs if output.json["by"] == agent]


def key_of(world, source):
    return "ab"[world.sources.sent.index(source) % 2]


def external(answer, agent=None):
    return {
        (each["system"], each["operation"], each["target"])
        for each in answer["external"]
        if agent is None or each["agent"].endswith(f".{agent}")
    }


def calls_of(world, agent, k):
    """What one step reads and writes, as told by the apps' source."""
    url, topics = world.service.url, [world.rig.named(topic) for topic in FOREIGN]
    return {
        "overwrite": ("redis", [], [f"latest:{k}"]),
        "chain": ("redis", [f"chain:{k}"], [f"chain:{k}"]),
        "tally": ("redis", [], [f"tally:{k}"]),
        "threaded": ("redis", [f"threaded:{k}"], [f"threaded:{k}"]),
        "batched": ("redis", [], ["batch:a", "batch:b"]),
        "lookup": ("redis", [f"latest:{k}"], []),
        "gathered": ("redis", ["latest:a", "tally:b"], []),
        "deposit": ("lockers", [], [k]),
        "collect": ("lockers", [k], []),
        "with_requests": (
            "http",
            [f"GET {url}/redirect", f"POST {url}/r/{k}"],
            [f"POST {url}/r/{k}"],
        ),
        "with_httpx": ("http", [f"GET {url}/x/{k}"], [f"PUT {url}/x"]),
        "with_aiohttp": ("http", [f"POST {url}/a/{k}"], [f"POST {url}/a/{k}"]),
        "producing": ("kafka", [], topics),
        "echo": ("", [], []),
    }[agent]


@pytest.mark.parametrize("agent", AGENTS[:-1])
def test_why_gives_the_true_causes_and_names_the_reads(world, agent):
    for output in outputs_of(world, agent):
        answer, causes = world.why[output.address], world.sources.causes(output)
        assert answer["status"] == "complete", answer["gaps"]
        assert addresses(answer) == causes
        latest = max(causes, key=world.sources.sent.index)
        system, reads, _ = calls_of(world, agent, key_of(world, latest))
        assert external(answer) == {(system, "read", target) for target in reads}


@pytest.mark.parametrize("agent", AGENTS[:-1])
def test_impact_gives_the_true_effects_and_names_the_writes(world, agent):
    reports = {output.address for output in outputs_of(world, "report")}
    for source in world.inputs[agent]:
        answer, effects = world.impact[source], world.sources.effects(source, world.outputs)
        assert answer["status"] == "complete", answer["gaps"]
        assert addresses(answer) == effects
        system, _, writes = calls_of(world, agent, key_of(world, source))
        expected = {(system, "write", target) for target in writes}
        if effects & reports:
            expected.add(("http", "write", f"POST {world.service.url}/report"))
        assert external(answer) == expected


def test_why_goes_through_redis_into_another_app(world):
    for output, source in zip(outputs_of(world, "report"), world.inputs["report"], strict=True):
        answer, k = world.why[output.address], key_of(world, source)
        # Its own record, the last SET, both of the chain's and both of the tally's.
        assert len(causes := world.sources.causes(output)) == 6
        assert (answer["status"], addresses(answer)) == ("complete", causes)
        reads = {("redis", "read", f"{kind}:{k}") for kind in ("latest", "chain", "tally")}
        assert external(answer, "report") == reads


def test_the_targets_are_those_that_the_service_was_asked_for(world):
    asked = {f"{each.method} {world.service.url}{each.path}" for each in world.service.asked}
    answers = [*world.why.values(), *world.impact.values()]
    named = {target for answer in answers for kind, _, target in external(answer) if kind == "http"}
    assert named == asked - {f"GET {world.service.url}/moved"}


def test_replay_gives_each_agent_its_replies_with_the_servers_stopped(world):
    world.store.stop()
    world.service.stop()
    ends = [world.rig.kafka.ends(world.rig.named(topic)) for topic in FOREIGN]
    for agent in AGENTS[:-2]:
        answer = world.client.verify(outputs_of(world, agent)[-1].address)
        assert answer["verified"], answer
    assert [world.rig.kafka.ends(world.rig.named(topic)) for topic in FOREIGN] == ends


def _inflated(data):
    """The bytes themselves, and every zlib stream in them."""
    yield data
    for start in range(len(data)):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj().decompress(data[start:])


def test_no_planted_secret_is_anywhere(world):
    rig = world.rig
    assert all(SECRET in str(asked) for asked in world.service.asked if "/r/" not in asked.path)
    found = {}
    for topic in ("journal", "calls", "answers"):
        records = rig.kafka.read(rig.named(topic))
        found[topic] = b"".join(part for each in records for part in _inflated(each.value or b""))
    # Not compressed out of this test's sight.
    assert b"latest:a" in found["journal"] and b"/report" in found["journal"]
    assert b"latest:a" in found["calls"] and b"application/json" in found["calls"]
    found["why"] = json.dumps([*world.why.values(), *world.impact.values()]).encode()
    # httpx logs each URL itself, with or without capture.
    lines = (line for program in world.programs for line in program.output().splitlines())
    found["logs"] = "".join(line for line in lines if "HTTP Request: " not in line).encode()
    basic = base64.b64encode(f"me:{SECRET}".encode())
    for place, data in found.items():
        assert SECRET.encode() not in data and basic not in data, place
