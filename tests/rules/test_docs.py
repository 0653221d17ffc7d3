import re

import faust

from provenance_plugin import analysis
from provenance_plugin.capture.rules import checked_rules
from provenance_plugin.rules.language.predicate import parse_predicate
from tests.support.data import CHECKOUT

PAGE = (CHECKOUT / "docs/rules.md").read_text()


def example(language):
    [text] = re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)
    return text


def test_the_rule_file_in_the_docs_says_what_their_first_rule_does(monkeypatch, tmp_path):
    monkeypatch.setenv("FAUST_PROVENANCE", "0")
    app = faust.App("docs", broker="kafka://unused.invalid:1")

    async def idle(stream):
        async for _ in stream:
            pass

    names = {"app": app}
    for agent, topic in (("alert", "vitals"), ("smooth", "readings")):
        names[topic] = app.topic(topic)
        names[agent] = app.agent(names[topic], name=f"ward.{agent}")(idle)
    pes = analysis.describe(app)
    (tmp_path / "rules.toml").write_text(example("toml"))
    with monkeypatch.context() as patched:
        patched.setenv("FAUST_PROVENANCE_RULES", str(tmp_path / "rules.toml"))
        from_file = checked_rules(app, pes)
    exec(example("python"), names)
    first, second = checked_rules(app, pes)
    assert from_file == [first]
    assert str(second) == 'readings -> ward.smooth: between(10, 2, time="ts") | last(1)'


def test_the_predicates_in_the_docs_parse():
    table = PAGE.partition("| Form | Example |")[2].partition("\n\n")[0]
    examples = [long or short for long, short in re.findall(r"`` (.+?) ``|`(.+?)`", table)]
    assert len(examples) == 11
    assert all(parse_predicate(text).fields for text in examples)
