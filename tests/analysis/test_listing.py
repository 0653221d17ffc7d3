"""What the analysis claims of a PE's topics and tables, which the tracer takes as proof."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from provenance_plugin.analysis import describe, world
from provenance_plugin.formats.topology import Site

SETUP = """
import vendor
other, memory = app.topic("other"), app.channel()
TOPICS, NAMES, NAME = {"a": out, "b": other}, {"a": "out", "b": "other"}, "out"
second = faust.App("second", broker="kafka://127.0.0.1:1")
class Order(faust.Record):
    shop: str
@app.agent(other)
async def helper(stream): ...
@app.agent(memory)
async def local(stream): ...
async def emit(topic, v):
    await topic.send(value=v)
async def emit_to(name="out"):
    await app.send(name)
"""
VENDOR = """
import functools
def scale(v): ...
def retried(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper
"""
ROOT = Path(__file__).parents[2]
BOTH = ("other", "out")


def write(write_app, body, before="", stream="stream", options=""):
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    agent = f"@app.agent(source{options})\nasync def main(stream):\n    async for v in {stream}:\n"
    return write_app(f"{SETUP}{before}\n{agent}{lines}", "site-packages", vendor=VENDOR)


def main(sample, *constants):
    pes = describe(sample.app, [getattr(sample, name) for name in constants])
    (pe,) = (pe for pe in pes if pe.name == "sample.main")
    assert pe.code, pe.opaque  # or the analysis failed, which lists nothing
    return pe


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("logging.info('%s', ', '.join(v.names))", ()),
        ("await out.send(value=table[v.key])", ("out",)),
        ("out.send_soon(value=app.conf.id)", ("out",)),
        ("await helper.send(value=v)", ("other",)),
        ("await helper.ask(v)", ("other",)),
        ("await emit(out, v)\nawait emit(other, v)", BOTH),
        ("await emit_to()\nawait emit_to('other')", BOTH),
        ("await TOPICS[v.kind].send(value=v)", BOTH),
        ("await TOPICS.get(v.kind, out).send(value=v)", BOTH),
        ("for name, topic in TOPICS.items(): await topic.send(key=name)", BOTH),
        ("await asyncio.gather(*(topic.send() for topic in TOPICS.values()))", BOTH),
        ("await app.send(NAMES[v.kind])", BOTH),
        ("await app.send(NAME if v else other)", BOTH),
        ("await app.topic(NAME).send()", ("out",)),
        ("await v.forward(out)", ("out",)),
        ("await v.send(out)", ("out",)),
        ("topic = TOPICS[v.key]\nawait v.forward(topic)", BOTH),
        ("for topic in (out, 'other'): await v.forward(topic)", BOTH),
        ("await stream.current_event.forward(out)", ("out",)),
        ("await faust.current_event().forward('out')", ("out",)),
        ("await functools.partial(out.send, key=1)()", ("out",)),
        ("await out.send(value=sqlite3.connect('').execute(v).fetchone())", ("out",)),
    ],
)
def test_an_ordinary_send_is_listed(write_app, body, outputs):
    pe = main(write(write_app, body))
    assert (pe.outputs, pe.is_fully_listed, pe.hands_off) == (outputs, True, False)


@pytest.mark.parametrize(
    ("stream", "options", "outputs"),
    [
        ("stream", ", sink=[out, helper, print]", BOTH),
        ("stream.through(out).echo('other')", "", BOTH),
        ("stream.through(app.topic('out')).take(2, within=1)", "", ("out",)),
        ("stream.group_by(lambda v: v.key, name='key', topic=out)", "", ("out",)),
    ],
)
def test_sinks_and_stream_operators_are_listed(write_app, stream, options, outputs):
    pe = main(write(write_app, "yield v", stream=stream, options=options))
    assert (pe.outputs, pe.is_fully_listed, pe.hands_off) == (outputs, True, False)


@pytest.mark.parametrize("channel", ["source", "'named'", ""])
@pytest.mark.parametrize("key", ["Order.shop", "len, name='size'"])
async def test_a_repartition_topic_has_the_name_that_faust_gives_it(write_app, channel, key):
    agent = f"async def main(stream):\n    async for v in stream.group_by({key}): ..."
    text = f"{SETUP}@app.agent({channel})\n{agent}\ndef group(s):\n    return s.group_by({key})"
    sample = write_app(text, "site-packages", vendor=VENDOR)
    pe = main(sample)
    grouped = sample.group(sample.main.stream())
    assert (pe.outputs, pe.is_fully_listed) == (tuple(grouped.channel.topics), True)


OWN_TOPIC = "class Routed(faust.Topic):\n    def get_topic_name(self): return os.getenv('T')\n"
SENDER = "class Sender:\n    def emit(self): out.send_soon()\nsender = Sender()"
RENAME = "@app.timer(1)\nasync def rename():\n    global NAME\n    NAME = f'{time.time()}'"


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("await app.send(f'out-{v}')", ""),
        ("await app.send(v.reply_to)", ""),
        ("await app.send('out' if v else 'out-' + str(v))", ""),
        ("name = 'out'\nname += '-2'\nawait app.send(name)", ""),
        ("names = ['out']\nnames.append(f'{v}')\nawait app.send(names[-1])", ""),
        ("await emit_to('out')\nawait emit_to(f'{v}')", ""),
        ("await emit_to(**{'name': f'{v}'})", ""),
        ("await app.send(NAME)", RENAME),
        ("NAMES[v] = f'{v}'\nawait app.send(NAMES['a'])", ""),
        ("await app.topic(f'out-{v}').send()", ""),
        ("await app.topic(NAME if v else f'{v}').send()", ""),
        ("await v.forward(app.topic(f'{v}'))", ""),
        ("await out.derive(suffix='-2').send()", ""),
        ("await v.forward(v.key)", ""),
        ("await v.send(f'{v}')", ""),
        ("await stream.current_event.forward(f'{v}')", ""),
        ("await stream.channel.send()", ""),
        ("await faust.current_agent().send()", ""),
        ("await faust.Topic(app, topics=['x']).send()", ""),
        ("await copy.copy(out).send()", ""),
        ("await table.changelog_topic.send()", ""),
        ("for topic in [out, *app.topics]: await topic.send()", ""),
        ("await (out if v else next(turns)).send()", "turns = itertools.cycle([other])"),
        ("await app.producer.send('x', b'', b'')", ""),
        ("await out.publish_message(v)", ""),
        ("app.loop.call_soon(app.send, 'x')", ""),
        ("await foreign.send()", "foreign = second.topic('x')"),
        ("await second.send('x')", ""),
        ("print(foreign[v])", "foreign = second.Table('table')"),
        ("await routed.send()", f"{OWN_TOPIC}routed = Routed(app, topics=['x'])"),
        ("await sets.manager.add(1, 2)", "sets = app.SetTable('sets', start_manager=True)"),
        ("await publish(v)", "publish = out.publish_message"),
        ("out.topics = [v.name]\nawait out.send()", ""),
        ("await To.A.value.map([v])", "class To(enum.Enum):\n    A = helper"),
        ("vendor.scale(out)", ""),
        ("vendor.scale([table])", ""),
        ("vendor.scale([emit_to])", ""),
        ("vendor.scale(sender)", SENDER),
        ("db.get(v)", "db = shelve.Shelf({})"),
        ("db.update(v)", "db = shelve.Shelf({})"),
    ],
)
def test_what_may_hide_a_send_or_a_table_is_not_listed(write_app, monkeypatch, body, before):
    sample = write(write_app, body, before)
    for limit in (world.FINE_LIMIT, 0):
        monkeypatch.setattr(world, "FINE_LIMIT", limit)
        pe = main(sample)
        assert (pe.is_fully_listed, pe.hands_off) == (False, True)


@pytest.mark.parametrize(
    "stream",
    [
        "stream.through(f'{NAME}-2')",
        "stream.echo(*NAMES.values())",
        "stream.group_by(len, name=os.getenv('KEY'))",
        "stream.through(out).group_by(Order.shop)",
    ],
)
def test_an_operator_with_a_computed_topic_is_not_listed(write_app, stream):
    assert not main(write(write_app, "yield v", stream=stream)).is_fully_listed


def test_an_analysis_that_gives_up_claims_nothing(write_app, monkeypatch):
    for limit in ("FINE_LIMIT", "WORK_LIMIT"):
        monkeypatch.setattr(world, limit, 1)
    pes = describe(write(write_app, "yield v").app)
    assert {(pe.is_fully_listed, pe.hands_off) for pe in pes} == {(False, True)}


@pytest.mark.parametrize(
    ("body", "stream"),
    [
        ("await memory.send(value=v)", "stream"),
        ("await local.cast(v)", "stream"),
        ("await v.forward(memory)", "stream"),
        ("await app.channel().send()", "stream"),
        ("yield v", "stream.through(memory)"),
    ],
)
def test_a_send_to_a_channel_in_memory_is_a_hand_off(write_app, body, stream):
    pe = main(write(write_app, body, stream=stream))
    assert (pe.outputs, pe.is_fully_listed, pe.hands_off) == ((), True, True)


def test_a_table_with_a_computed_name_may_be_any(write_app):
    pe = main(write(write_app, "app.tables[v.name][1] = 1", "app.Table('more')"))
    assert (pe.tables, pe.is_fully_listed) == (("more", "table"), True)


@pytest.mark.parametrize(
    ("before", "is_listed"),
    [
        ("thing = {'a': [1]}", True),
        ("thing = sqlite3.connect(':memory:')", True),
        ("thing = {'a': [out]}", False),
        ("thing = {'a': emit_to}", False),
        (f"{SENDER}\nthing = sender", False),
    ],
)
def test_a_declared_constant_is_not_read_so_it_must_hold_no_sender(write_app, before, is_listed):
    pe = main(write(write_app, "thing.emit()", before), "thing")
    assert (pe.opaque, pe.is_fully_listed) == ((), is_listed)


def test_sites_say_where_the_code_names_things(write_app, tmp_path):
    before = "RATES, UNUSED = {}, {}\n@vendor.retried\ndef count(v):\n    table[v] += RATES[v]"
    body = "count(len(v))\nvendor.scale(np.mean(v))\nvendor.scale(math.sqrt(table[faust.uuid()]))"
    sample = write(write_app, body, before)
    lines = (tmp_path / "site-packages" / "sample.py").read_text().split("\n")

    def site(name, text):
        return Site(name, "sample.py", next(n for n, s in enumerate(lines, 1) if text in s))

    pe = main(sample, "RATES", "UNUSED")
    assert Site("", pe.file, pe.line) == site("", "@app.agent(source)")
    assert pe.table_sites == (site("table", "table[v] +="),)
    assert pe.constants == (site("RATES", "RATES[v]"),)
    assert pe.pure_calls == (
        site("numpy.mean", "np.mean"),
        site("vendor", "count(len"),
        site("vendor.scale", "np.mean"),
    )


@pytest.mark.parametrize(
    "module",
    [
        "tests.chaos.app",
        "tests.capture.apps.counter",
        *(f"agents.{name}" for name in ("ecg", "ecg_grouped", "river", "river_grouped")),
        "agents.timed_river",
    ],
)
def test_the_projects_apps_are_fully_listed(module):
    script = (
        f"import {module} as m; from provenance_plugin.capture.service import describe_app\n"
        "print([pe.name for pe in describe_app(m.app) if not pe.is_fully_listed or pe.hands_off])"
    )
    settings = {"TEST_NAME": "t", "TEST_BROKER": "127.0.0.1:1", "CHAOS_STORE": "memory"}
    settings["FAUST_PROVENANCE_BROKER"] = settings["TEST_BROKER"]
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | settings, cwd=ROOT, text=True
    )
    assert printed == "[]\n"
