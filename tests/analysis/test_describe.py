import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from provenance_plugin.analysis import describe, outsiders, world
from provenance_plugin.faust_private.inventory import activations

MAIN = "@app.agent(source)\nasync def main(stream):\n    async for v in stream:\n"


def by_name(app, constants=()):
    return {pe.name.removeprefix("sample."): pe for pe in describe(app, constants)}


def names(variables):
    return [variable.name for variable in variables]


def test_every_pe_is_listed_with_its_topics_and_tables(write_app):
    sample = write_app("""
        CLOSED = []
        def closed(key, value):
            CLOSED.append(value)
            out.send_soon(value=value)
        windows = app.Table("windows", on_window_close=closed).tumbling(1, expires=2)
        app.Table("for_ever").tumbling(1)
        @app.agent(sink=[app.topic("sunk")])
        async def helper(stream):
            yield 1
        @app.agent(app.topic("a", "b"))
        async def main(stream):
            async for event in stream.events():
                windows[1] += app.tables["table"][1]
                await event.forward("forwarded")
                await helper.cast(1)
                await app.send("named")
        @app.agent(app.topic(pattern="x.*"))
        async def patterned(stream): ...
        @app.crontab("* * * * *")
        async def nightly():
            await out.send()
        @app.task
        async def once(app):
            await app.topic("made").send()
        @app.page("/")
        @app.table_route(table, exact_key="a")
        async def show(self, request):
            return self.json(table["a"])
    """)
    pes = by_name(sample.app)
    asked = sample.helper.channel.get_topic_name()
    assert {name: (pe.kind, pe.inputs, pe.outputs, pe.tables) for name, pe in pes.items()} == {
        "helper": ("agent", (asked,), ("sunk",), ()),
        "main": ("agent", ("a", "b"), ("forwarded", "named", asked), ("table", "windows")),
        "patterned": ("agent", (), (), ()),
        "nightly": ("timer", (), ("out",), ()),
        "once": ("task", (), ("made",), ()),
        "show": ("page", (), (), ("table",)),
        "windows.on_window_close": ("window", (), ("out",), ("windows",)),
    }
    assert [v.name for pe in pes.values() for v in pe.variables + pe.opaque] == ["CLOSED"]


def test_one_object_has_one_id_under_any_name(write_app):
    sample = write_app(
        """
        import state
        from state import SEEN as KNOWN
        @app.agent()
        async def writer(stream):
            n = 0
            async for v in stream:
                KNOWN[v] = n = n + 1
        @app.agent()
        async def reader(stream):
            n = 0
            async for v in stream:
                n += state.SEEN[v]
        """,
        state="\nSEEN = {}\n",
    )
    (own, shared), (other, same) = (pe.variables for pe in describe(sample.app))
    assert shared == same
    assert (shared.name, shared.file, shared.line) == ("SEEN", "state.py", 2)
    assert own.name == other.name == "n"
    assert own.id != other.id


def test_a_change_in_a_module_that_no_agent_imports_is_a_gap(write_app):
    admin = "import sample\ndef reset():\n    sample.LIMIT = 0\nJOBS = [reset]\n"
    sample = write_app(f"LIMIT = 1\n{MAIN}        yield LIMIT", admin=admin)
    assert not by_name(sample.app)["main"].opaque
    __import__("admin")
    (gap,) = by_name(sample.app)["main"].opaque
    assert (gap.name, gap.file, gap.line) == ("LIMIT", "admin.py", 3)


def test_a_change_in_the_module_that_defines_an_imported_object_is_a_gap(write_app):
    state = "SEEN = {}\ndef reset():\n    SEEN.clear()\nJOBS = [reset]\n"
    sample = write_app(f"from state import SEEN\n{MAIN}        yield SEEN[v]", state=state)
    assert names(by_name(sample.app)["main"].opaque) == ["SEEN"]


def test_a_declared_constant_is_neither_state_nor_gap(write_app):
    sample = write_app(f"db, memo = shelve.Shelf({{}}), {{}}\n{MAIN}        memo[v] = db.get(v)")
    assert "db" in names(by_name(sample.app)["main"].opaque)
    pe = by_name(sample.app, [sample.db, sample.memo])["main"]
    assert pe.variables == pe.opaque == ()


LIBRARY = """
    _memo = {}
    def scale(v):
        _memo[v] = 1
    def make():
        return Model()
    class Model:
        def get(self, v):
            return open(v).read()
    class Label:
        def get(self, v):
            return str(v)
"""


@pytest.mark.parametrize(
    ("before", "use", "state", "gaps"),
    [
        ("pass", "vendor.scale(v)", [], []),
        ("pass", "vendor.scale(CONFIG)", ["CONFIG"], []),
        ("pass", "model = vendor.Model(); yield model.get(v)", [], ["model"]),
        ("pass", "label = vendor.Label(); yield label.get(v)", [], []),
        ("label = vendor.Label()", "yield label.get(v)", [], ["label"]),
        ("model = vendor.make()", "model.get(v)", [], ["model"]),
        ("pass", "SEEN.append(v)", ["SEEN"], []),
    ],
)
def test_an_installed_app_is_read_and_its_libraries_are_not(write_app, before, use, state, gaps):
    agent = MAIN.replace("    async for", f"    {before}\n    async for")
    text = f"import vendor\nCONFIG, SEEN = {{}}, []\n{agent}        {use}"
    pe = by_name(write_app(text, "site-packages", vendor=LIBRARY).app)["main"]
    assert (names(pe.variables), names(pe.opaque)) == (state, gaps)


@pytest.mark.parametrize(("recorded", "state"), [("vendor.py", []), ("other.py", ["_memo"])])
def test_a_library_in_any_folder_is_known_by_its_metadata(write_app, tmp_path, recorded, state):
    (tmp_path / "vendor-1.0.dist-info").mkdir()
    (tmp_path / "vendor-1.0.dist-info" / "RECORD").write_text(f"{recorded},sha256=a,1\n")
    sample = write_app(f"import vendor\n{MAIN}        vendor.scale(v)", vendor=LIBRARY)
    pe = by_name(sample.app)["main"]
    assert (names(pe.variables), bool(pe.pure_calls)) == (state, not state)


def test_none_of_the_apps_code_is_run(write_app):
    sample = write_app(f"""
RAN = []
def trap(*args):
    RAN.append(args)
    return 1
class Lazy:
    __class__ = __dict__ = value = property(trap)
    __getattr__ = __eq__ = __hash__ = __bool__ = __repr__ = trap
class Items(dict):
    items = keys = values = __iter__ = __len__ = trap
lazy, items, groups, ids = Lazy(), Items(a=[]), collections.defaultdict(trap), itertools.count()
{MAIN}        print(lazy, lazy.value, lazy.other, items, groups["a"], next(ids), [*items])
""")
    sample.RAN.clear()
    pe = by_name(sample.app)["main"]
    assert (sample.RAN, sample.groups, next(sample.ids)) == ([], {}, 0)
    assert (names(pe.variables), pe.opaque) == (["RAN", "groups", "ids"], ())


def test_the_digest_follows_code_and_constants_but_not_position(write_app):
    helper = "GAIN = {'a': 2}\ndef scale(v):\n    return v * GAIN['a']\n"
    text = f"{helper}{MAIN}        yield scale(v)\n"
    same = [text, f"\n# moved\n{text}def unused(): ...\n"]
    changed = [text.replace("2", "3"), text.replace("*", "+"), text.replace("yield", "_ =")]
    codes = [describe(write_app(t, f"v{n}").app)[0].code for n, t in enumerate(same + changed)]
    assert codes[0] == codes[1]
    assert len(set(codes)) == 4


def test_ids_and_digests_are_the_same_in_another_process(write_app, tmp_path):
    sample = write_app(f"A, B = {{'x', 'y', 'z'}}, [[]]\n{MAIN}        B[0].append(v in A)")
    script = "import sample, provenance_plugin.analysis as a; print(a.describe(sample.app))"
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": path}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == f"{describe(sample.app)}\n"
    assert "B[0]" in printed


def test_wrapping_for_capture_changes_nothing(write_app):
    sample = write_app("N = []\n@app.timer(1)\nasync def tick():\n    N.append(1)")
    before = describe(sample.app)
    activations(sample.app)[0].wrap(lambda function: function)
    assert describe(sample.app) == before
    assert names(before[0].variables) == ["N"]


def test_a_file_edited_after_import_is_a_gap(write_app, tmp_path):
    sample = write_app(f"SEEN = []\n{MAIN}        SEEN.append(v)")
    file = tmp_path / "sample.py"
    file.write_text(file.read_text().replace("SEEN.append(v)", "pass"))
    assert "changed after import" in by_name(sample.app)["main"].opaque[0].reason


def test_past_its_limits_it_gives_a_gap(write_app, monkeypatch):
    chain = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(400))
    sample = write_app(f"{chain}{MAIN}        f0()")
    assert "nest too deeply" in by_name(sample.app)["main"].opaque[0].reason
    for limit in ("FINE_LIMIT", "WORK_LIMIT"):
        monkeypatch.setattr(world, limit, 20)
    assert "too large" in by_name(sample.app)["main"].opaque[0].reason


def test_the_docs_example_is_described_as_shown(write_app):
    page = (Path(__file__).parents[2] / "docs" / "state.md").read_text()
    code, shown = re.findall(r"```\w+\n(.*?)```", page, flags=re.S)[:2]
    code = code.replace("localhost:9092", "127.0.0.1:1")
    pes = describe(write_app("from shop import app", shop=code).app)
    findings = [
        f"{v.name} ({v.file}:{v.line}): {v.reason}" for p in pes for v in p.variables + p.opaque
    ]
    assert len(findings) == 2
    assert all(finding in shown for finding in findings), findings


def test_an_attribute_named_like_the_apps_module_does_not_draw_its_user_in(write_app):
    sample = write_app(f"{MAIN}        yield v", other="def pick(rng):\n    return rng.sample\n")
    lazy = {}
    exec("def reset():\n    import sample\n", lazy)
    assert outsiders._refers_to(lazy, set(), {sample.__name__})
    assert not outsiders._refers_to(vars(__import__("other")), set(), {sample.__name__})
