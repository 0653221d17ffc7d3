"""What start-up can know to be wrong with a rule. No app here is started."""

import faust
import pytest

from provenance_plugin import Provenance, ProvenanceError, analysis, between, last, where
from provenance_plugin.capture.rules import checked_rules
from provenance_plugin.typed import each, typed_topic

PRESSURE = {"type": "record", "name": "BP", "fields": [{"name": "systolic", "type": "int"}]}
READER = {
    "type": "record",
    "name": "Vitals",
    "fields": [{"name": "ts", "type": "double"}, {"name": "bp", "type": ["null", PRESSURE]}],
}


class Place(faust.Record):
    ward: str


class Reading(faust.Record):
    ts: float
    place: Place | None = None


class Calibrated(Reading):
    gain: float = 1


class Alert(faust.Record):
    ts: float
    level: int


class Note(faust.Record):
    text: str


@pytest.fixture
def declared(monkeypatch):
    monkeypatch.setenv("FAUST_PROVENANCE", "0")
    app = faust.App("declared", broker="kafka://unused.invalid:1")
    readings, alerts = (
        app.topic("readings", value_type=Reading),
        app.topic("alerts", value_type=Alert),
    )
    notes = app.topic("notes", value_type=Note)
    vitals = typed_topic(app, "vitals", reads=READER)
    packets = typed_topic(app, "packets", fields=["mv"], elements=each("mv"))
    latest, everywhere = app.Table("latest"), app.GlobalTable("everywhere")

    @app.agent(readings, name="ward.judge")
    async def judge(stream):
        async for key, reading in stream.items():
            await alerts.send(value=Alert(reading.ts, latest[key] + everywhere[key]))
            await notes.send(value=Note(""))

    @app.agent(vitals, name="ward.keep")
    async def keep(stream):
        async for key, value in stream.items():
            latest[key] = value["ts"]

    @app.agent(packets, name="ward.spread")
    async def spread(stream):
        async for key, value in stream.items():
            everywhere[key] = value["mv"][0]

    @app.agent(app.topic(pattern="logs-.*"), name="other.keep")
    async def logs(stream):
        async for _ in stream:
            pass

    @app.agent(app.topic("unsorted", value_type=Reading), name="ward.regroup")
    async def regroup(stream):
        async for reading in stream.group_by(lambda reading: reading.place.ward, name="ward"):
            await alerts.send(value=Alert(reading.ts, 1))

    def check(*arguments, **options):
        if arguments:
            Provenance(app).rule(*arguments, **options)
        return [str(rule) for rule in checked_rules(app, analysis.describe(app))]

    check.judge, check.readings, check.channel = judge, readings, app.channel()
    return check


def test_a_rule_is_published_under_full_names(declared):
    selector = between(5, time="ts").where("place.ward == 'a' and gain > 1")
    assert declared(declared.judge, declared.readings, selector, output="alerts") == [
        f"readings -> ward.judge -> alerts: {selector}"
    ]


@pytest.mark.parametrize(
    ("agent", "topic", "selector", "options"),
    [
        ("judge", "vitals", where("bp.systolic > 130"), {}),
        ("judge", "readings", between(5, time="ts"), {"when": "level == 1"}),
        ("regroup", "unsorted", last(1), {"when": "level == 1"}),
        ("other.keep", "logs-7", where("anything > 1"), {}),
        ("spread", "packets", where("mv > 1"), {}),
    ],
)
def test_right_rules_are_accepted(declared, agent, topic, selector, options):
    [rule] = declared(agent, topic, selector, **options)
    assert rule.startswith(f"{topic} -> ")


@pytest.mark.parametrize(
    ("agent", "topic", "selector", "options", "message"),
    [
        ("judje", "readings", last(1), {}, "not an agent. Did you mean 'judge'"),
        ("keep", "vitals", last(1), {}, "ward.keep or other.keep"),
        (5, "readings", last(1), {}, "5 is not an agent"),
        ("judge", "reading", last(1), {}, "reads that topic. Did you mean 'readings'"),
        ("judge", "packets", last(1), {}, "reads that topic"),
        ("other.keep", "readings", last(1), {}, "reads that topic"),
        ("judge", "readings", "last(1)", {}, "is not a selector"),
        ("judge", "readings", where("place.word == 'a'"), {}, r"'ward'\?\n    place.*\n {10}\^"),
        ("judge", "readings", between(5, time="t"), {}, "field t, .* from topic readings"),
        ("judge", "vitals", where("bp.diastolic > 1"), {}, "bp.diastolic, .* ward.keep reads"),
        ("spread", "packets", where("hz > 1"), {}, "field hz"),
        ("judge", "readings", last(1), {"when": "lvl == 1"}, "field lvl, .* sends to"),
        ("regroup", "unsorted", last(1), {"when": "lvl == 1"}, "field lvl, .* sends to alerts"),
        ("judge", "readings", last(1), {"when": "level = 1"}, "Compare with"),
        ("judge", "readings", between(5, time="ts"), {}, "(?s)sends to notes.*output="),
        ("judge", "readings", last(1), {"output": "alert"}, "Did you mean 'alerts'"),
    ],
)
def test_wrong_rules_are_refused(declared, agent, topic, selector, options, message):
    with pytest.raises(ProvenanceError, match=message):
        declared(agent, topic, selector, **options)


def test_a_channel_in_memory_takes_no_rule(declared):
    with pytest.raises(ProvenanceError, match="is not a topic"):
        declared("judge", declared.channel, last(1))


def test_a_mistake_in_the_rule_file_names_the_file_and_the_rule(declared, monkeypatch, tmp_path):
    path = tmp_path / "rules.toml"
    monkeypatch.setenv("FAUST_PROVENANCE_RULES", str(path))
    with pytest.raises(ProvenanceError, match="cannot be read: No such file"):
        declared()
    rule = '[[rule]]\nagent = "judge"\ntopic = "{}"\nselect = "last(2)"\n'
    path.write_text("version = 1\n" + rule.format("readings") + rule.format("nothing"))
    with pytest.raises(ProvenanceError, match=r"rules\.toml, rule 2: .*'nothing'"):
        declared()
