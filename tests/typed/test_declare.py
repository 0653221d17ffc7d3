import re
import runpy
import subprocess
import sys

import faust
import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.rules.elements import Each, Row, bindings_from_json, convert
from provenance_plugin.typed import each, typed_topic
from provenance_plugin.typed.bindings import declared_bindings, declared_functions
from provenance_plugin.typed.startup import startup_of
from tests.support.data import CHECKOUT
from tests.typed.schemas import OXYGEN, PRESSURE, VITALS, WITHOUT_BP, vitals


@pytest.fixture
async def app(broker, name, registry, monkeypatch):
    monkeypatch.setenv("FAUST_PROVENANCE_REGISTRY", registry)
    return faust.App(name, broker=f"kafka://{broker}")


async def idle(stream):
    async for _ in stream:
        pass


def words(value):
    return value["text"].split()


async def test_bindings_are_published_by_agent_and_topic(app):
    app.agent(app.topic("plain"), name="plain")(idle)
    assert declared_bindings(app) == {}
    pressures = typed_topic(app, "vitals", reads=PRESSURE)
    app.agent(pressures | typed_topic(app, "ecg", elements=each("mv")), name="both")(idle)
    app.agent(typed_topic(app, "notes", fields=["text"], elements=words), name="split")(idle)

    bindings = bindings_from_json(declared_bindings(app))
    assert set(bindings) == {("both", "vitals"), ("both", "ecg"), ("split", "notes")}
    assert bindings["both", "vitals"].fields == ("bp",)
    assert bindings["both", "vitals"].reader == PRESSURE
    assert bindings["both", "ecg"].mapping == Each("mv")
    rows = [Row(0, None, 0, {"text": "a b"})]
    converted = convert(bindings["split", "notes"], rows, declared_functions(app))
    assert [element.value for element in converted.elements] == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reads": PRESSURE, "elements": each("pulse")}, "need the field 'pulse'"),
        ({"fields": ["mv", "ts"], "elements": each("mv", "tss")}, "Did you mean 'ts'"),
        ({"reads": PRESSURE, "fields": ["bp"]}, "fields= is for JSON"),
        ({"fields": "bp"}, "takes a list"),
        ({"on_error": "ignore"}, "'stop', 'skip' or a topic"),
        ({"elements": "mv"}, "Use each"),
        ({"elements": lambda value: value}, "top level of a module"),
        ({"by": "id"}, "Give one as elements="),
        ({"value_type": str}, "value_type= does not apply"),
        ({"writes": 3}, "not a schema"),
    ],
)
async def test_a_wrong_declaration_is_refused(app, arguments, message):
    with pytest.raises(ProvenanceError, match=message):
        typed_topic(app, "vitals", **arguments)


async def test_only_distinct_and_alike_typed_topics_combine(app):
    first = typed_topic(app, "a")
    for other in (app.topic("b"), typed_topic(app, "a"), typed_topic(app, "b", key_type=str)):
        with pytest.raises(ProvenanceError, match="combine"):
            first | other


async def test_only_the_latest_version_can_refuse_a_reader(app, confluent, name, caplog):
    confluent.register(name, WITHOUT_BP)
    confluent.register(name, VITALS)
    typed_topic(app, "vitals", reads=PRESSURE, subject=name)
    await startup_of(app).prepare()
    assert "needs field 'bp'" in caplog.text and "older version" in caplog.text
    assert confluent.client.get_versions(name) == [1, 2]


async def test_outside_a_worker_a_refusal_is_raised(app, confluent, name):
    confluent.register(name, WITHOUT_BP)
    typed_topic(app, "vitals", reads=PRESSURE, subject=name)
    with pytest.raises(ProvenanceError, match="needs field 'bp'"):
        await app.start()


async def test_a_send_that_cannot_be_encoded_says_why(app, name):
    with pytest.raises(ProvenanceError, match="no writer schema"):
        await typed_topic(app, name, reads=OXYGEN).send(value={"spo2": 1})
    with pytest.raises(ProvenanceError, match=f"topic {name}. Field '.*spo2' is 'high'"):
        await typed_topic(app, name, writes=OXYGEN).send(value={"spo2": "high"})


def test_a_script_sends_without_a_worker(rig, registry, confluent):
    (topic,) = rig.topics("vitals")
    script = f"""
import asyncio
from provenance_plugin.typed import typed_topic
from tests.support.app import make_app

async def main():
    app = make_app()
    await (await typed_topic(app, {topic!r}, writes={VITALS}).send(value={vitals(1)}))
    await app.producer.stop()

asyncio.run(main())
"""
    env = rig.env | {"FAUST_PROVENANCE_REGISTRY": registry}
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=90)
    assert [confluent.read(record) for record in rig.kafka.read(topic, 1)] == [vitals(1)]


async def test_the_examples_in_the_docs(app, tmp_path, monkeypatch):
    blocks = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/typed-streams.md").read_text(), re.S
    )
    (tmp_path / "example.py").write_text("\n".join(blocks))
    monkeypatch.chdir(CHECKOUT)
    names = runpy.run_path(str(tmp_path / "example.py"), {"app": app}, "example")
    await startup_of(app).prepare()
    assert names["pressures"].contract_for("vitals").binding.fields == ("ts", "bp")
    texts = [{"message_id": 1, "text": text, "last": text == "b"} for text in "ab"]
    made = convert(
        names["fragments"].contract_for("fragments").binding,
        [Row(offset, None, 0, text) for offset, text in enumerate(texts)],
        declared_functions(app),
        from_start=True,
    )
    assert [(element.value, element.earlier) for element in made.elements] == [("ab", (0,))]
