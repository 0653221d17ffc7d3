"""A group that cannot work is refused before the app starts, with the remedy."""

import re

import faust
import pytest

from provenance_plugin import Provenance, analysis
from provenance_plugin.errors import ProvenanceError
from provenance_plugin.replay.worker.extension import check_groups
from tests.support.data import CHECKOUT


@pytest.fixture
def app(monkeypatch, tmp_path):
    monkeypatch.setenv("FAUST_PROVENANCE", "0")
    return faust.App("never-started", broker="kafka://127.0.0.1:1", datadir=tmp_path)


def wire(app):
    source, inner, handed = app.topic("source"), app.topic("inner"), app.channel()

    @app.agent(source)
    async def first(stream):
        async for value in stream:
            await inner.send(value=value)

    @app.agent(inner)
    async def second(stream):
        async for value in stream:
            await handed.send(value=value)

    @app.agent(handed)
    async def third(stream):
        async for _ in stream:
            pass

    return locals()


@pytest.mark.parametrize(
    ("members", "discard", "complaint"),
    [
        ("first", "inner", "second reads it, and is outside it"),
        ("second", "inner", "first writes it, and is outside it"),
        ("first second", "source", "none of its agents writes it"),
        ("first second", "handed", "third is outside the group"),
    ],
)
def test_a_stream_that_crosses_the_boundary_is_not_discarded(app, members, discard, complaint):
    parts = wire(app)
    Provenance(app).group("g", *(parts[name] for name in members.split()), discard=[parts[discard]])
    with pytest.raises(ProvenanceError, match=complaint):
        check_groups(app, analysis.describe(app))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"snapshot_every": 0}, "at least 1"),
        ({"snapshot_evry": 5}, "Did you mean 'snapshot_every'"),
        ({"save": bytes}, "both save"),
        ({"discard": [7]}, "cannot discard 7"),
    ],
)
def test_wrong_options(app, options, complaint):
    with pytest.raises(ProvenanceError, match=complaint):
        Provenance(app).group("g", wire(app)["first"], **options)


def test_wrong_members(app):
    parts, prov = wire(app), Provenance(app)
    prov.group("g", parts["first"])
    for arguments, complaint in [
        ((parts["second"],), "needs a name"),
        (("h",), "has no agents"),
        (("h", parts["inner"]), "go in discard"),
        (("g", parts["second"]), "already"),
        (("h", parts["first"]), "Make them one group"),
    ]:
        with pytest.raises(ProvenanceError, match=complaint):
            prov.group(*arguments)


def test_the_manuals_example_is_the_one_that_the_demo_runs():
    manual = (CHECKOUT / "docs" / "replay.md").read_text()
    [example] = re.findall(r"^```python\n(.*?)^```", manual, re.S | re.M)
    assert (CHECKOUT / "agents" / "river_grouped.py").read_text().endswith(example)
