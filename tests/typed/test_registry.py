import asyncio
import base64
import json
import socket
import traceback

import pytest
import requests
from confluent_kafka.schema_registry import SchemaReference

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.local import programs
from provenance_plugin.local.process import Child, free_port, port_is_free
from provenance_plugin.typed.errors import BadRecordError, RegistryError
from provenance_plugin.typed.framing import frames
from provenance_plugin.typed.registry import Registry
from provenance_plugin.typed.schema import Schema
from tests.support.registry import Proxy, self_signed
from tests.support.rig import run_cli
from tests.support.waiting import wait_until
from tests.typed.schemas import BP, PRESSURE, VITALS, WITHOUT_BP, record, vitals

SECRET = "s3cret-word"


async def test_registering_twice_gives_one_version(registry, name):
    subject, client = f"{name} a/b?é", Registry(registry)
    assert await client.find(subject, Schema.load(VITALS)) is None
    first = await client.register(subject, Schema.load(VITALS))
    assert await client.register(subject, Schema.load(VITALS)) == first
    assert [schema.definition for schema in await Registry(registry).versions(subject)] == [VITALS]


async def test_an_incompatible_version_is_refused(registry, confluent, name):
    confluent.register(name, WITHOUT_BP)
    confluent.client.set_compatibility(name, "BACKWARD")
    with pytest.raises(ProvenanceError, match=f"subject '{name}' as incompatible"):
        await Registry(registry).register(name, Schema.load(VITALS))


async def test_references_are_followed(registry, confluent, name):
    confluent.register(f"{name}-bp", BP)
    to_bp = SchemaReference("test.Bp", f"{name}-bp", 1)
    confluent.register(f"{name}-arm", record("test.Arm", bp="test.Bp"), [to_bp])
    write = confluent.writer(
        name,
        record("test.Vitals", left="test.Arm", bp="test.Bp"),
        [SchemaReference("test.Arm", f"{name}-arm", 1), to_bp],
    )
    value = {"left": {"bp": vitals(1)["bp"]}, "bp": vitals(2)["bp"]}
    client, framed = Registry(registry), frames(write(value))
    assert await client.decode(framed) == value
    assert await client.decode(framed, Schema.load(PRESSURE)) == {"bp": value["bp"]}


async def test_a_schema_is_fetched_once(proxy, confluent, name):
    framed, client = frames(confluent.writer(name, VITALS)(vitals(0))), Registry(proxy.url)
    assert [await client.decode(framed) for _ in range(3)] == [vitals(0)] * 3
    assert len(proxy.requests) == 1


async def test_passing_faults_are_retried(proxy, name, monkeypatch):
    monkeypatch.setattr("provenance_plugin.typed.http._FIRST_PAUSE", 0.001)
    proxy.failures = [(status, b"<html>") for status in (408, 429, 500, 502, 503, 504)]
    assert await Registry(proxy.url).versions(name) == []
    assert len(proxy.requests) == 7


async def test_a_silent_registry_does_not_block_the_loop():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Registry(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.5)
        asking, turns = asyncio.ensure_future(client.schema(1)), 0
        while not asking.done():
            await asyncio.sleep(0)
            turns += 1
    assert turns > 50
    with pytest.raises(RegistryError, match="gave no answer"):
        await asking


async def test_only_the_registry_can_say_that_a_schema_is_missing(proxy):
    with pytest.raises(BadRecordError, match="lacks"):
        await Registry(proxy.url).schema(999_999)
    with pytest.raises(RegistryError, match="with its path"):
        await Registry(proxy.url.removesuffix("/apis/ccompat/v6")).schema(999_999)
    for answer in [(404, b"gone"), (200, b"<html>"), (200, b"[1]"), (302, b""), (403, b"")]:
        proxy.failures = [answer]
        with pytest.raises(RegistryError):
            await Registry(proxy.url).schema(999_999)


async def test_a_writer_that_is_not_avro_makes_its_records_bad(proxy):
    proxy.failures = [(200, json.dumps({"schema": "{}", "schemaType": "JSON"}).encode())]
    with pytest.raises(BadRecordError, match="JSON Schema, not Avro"):
        await Registry(proxy.url).schema(1)


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        (
            {"USERNAME": "ann", "PASSWORD": SECRET},
            "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode(),
        ),
        ({"TOKEN": SECRET}, f"Bearer {SECRET}"),
    ],
)
async def test_credentials_are_sent_and_never_shown(proxy, name, monkeypatch, settings, header):
    for setting, value in settings.items():
        monkeypatch.setenv(f"FAUST_PROVENANCE_REGISTRY_{setting}", value)
    proxy.authorization = header
    assert await Registry(proxy.url).register(name, Schema.load(BP)) > 0
    proxy.authorization = "another"
    for proxy.down, words in [(False, "refused access"), (True, "gave no answer")]:
        with pytest.raises(RegistryError, match=words) as refusal:
            await Registry(proxy.url, timeout=0.5 if proxy.down else 30).versions(name)
        shown = "".join(traceback.format_exception(refusal.value))
        assert SECRET not in shown and header not in shown


@pytest.mark.parametrize(
    "url", ["", "host:8081", f"http://ann:{SECRET}@host", f"http://host/?key={SECRET}", "http://["]
)
def test_a_wrong_address_is_refused_without_showing_it(url):
    with pytest.raises(RegistryError, match="FAUST_PROVENANCE_REGISTRY") as refusal:
        Registry(url)
    assert SECRET not in str(refusal.value)


async def test_tls_trusts_only_the_given_authority(registry, name, tmp_path, monkeypatch):
    with Proxy(registry, self_signed(tmp_path)) as proxy:
        with pytest.raises(RegistryError, match="REGISTRY_CAFILE"):
            await Registry(proxy.url).versions(name)
        monkeypatch.setenv("FAUST_PROVENANCE_REGISTRY_CAFILE", str(tmp_path / "cert"))
        assert await Registry(proxy.url).versions(name) == []


def test_the_command_starts_and_stops_a_registry(tmp_path):
    port = free_port()
    command = [*programs.COMMAND, "registry", "--json", "--port", str(port)]
    with Child("registry", command, tmp_path / "log") as child:
        child.wait_for('"registry"', 300)
        url = json.loads(child.output().splitlines()[-1])["registry"]
        assert url.startswith(f"http://127.0.0.1:{port}/")
        assert requests.get(f"{url}/subjects", timeout=60).json() == []
        assert "in use" in run_cli("registry", "--port", port).err
        assert child.stop() == 0
    wait_until(lambda: port_is_free(port), "the port to be free")
