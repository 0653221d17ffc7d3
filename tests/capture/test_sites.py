"""What each way of writing a table access is taken to mean."""

import asyncio
import linecache
import sys
import textwrap
from decimal import Decimal

import numpy as np
import pytest

from provenance_plugin.capture import sites
from provenance_plugin.capture.sites import LITERAL, PLAIN, SET_CHANGE, UNCHANGED, UPDATE, site_of
from provenance_plugin.formats.key_names import spellings
from provenance_plugin.formats.keys import memory_key


class Probe:
    def __init__(self):
        self.sites = []

    def note(self, *_):
        self.sites.append(site_of(sys._getframe(1)))
        return Anything()

    __getitem__ = __setitem__ = get = items = values = note


class Anything:
    def same(self, *_, **__):
        return self

    __getattr__ = __getitem__ = __setitem__ = __call__ = __add__ = __iadd__ = __radd__ = same

    def __iter__(self):
        return iter(())

    def __await__(self):
        return iter(())

    def __len__(self):
        return 0


def sites_in(body, tmp_path, edit=None):
    source = "async def agent(t, k, other):\n" + textwrap.indent(body, "    ")
    path = tmp_path / "agent.py"
    path.write_text(edit(source) if edit else source)
    linecache.checkcache(str(path))
    names, probe = {}, Probe()
    exec(compile(source, str(path), "exec"), names)
    for _ in range(20):  # the interpreter specialises subscripts that it has run often
        probe.sites.clear()
        with pytest.raises(StopIteration):
            names["agent"](probe, "k", Anything()).send(None)
    return probe.sites


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t[k] += 1", [UPDATE, UPDATE]),
        ("t[k] += t[0] + 1", [UPDATE, UNCHANGED, UPDATE]),
        ("t[k] += len([await other])", [PLAIN, PLAIN]),
        ("t[k][0] += 1", [PLAIN]),
        ("t[k] = t[k] + 1", [UNCHANGED, UNCHANGED]),
        ("t[k] = 0", [LITERAL]),
        ("t[k] = []", [LITERAL]),
        ("t[k] = set()", [LITERAL]),
        ("t[k] = other + 0", [UNCHANGED]),
        ("t[k] = alias = []", [PLAIN]),
        ("t[k] = 0 if other else 1", [PLAIN]),
        ("t[k].append(1)", [PLAIN]),
        ("t[k].add(1)", [SET_CHANGE]),
        ("x = t[k]\nother.send(value=x['a'] + x.b)", [UNCHANGED]),
        ("x = t.get(k)\nif x:\n    other.send(value={'profile': x})", [UNCHANGED]),
        ("x = t[k]\nx['a'] = 1", [PLAIN]),
        ("x = t[k]\nx += [1]", [PLAIN]),
        ("x = t[k]\nother(x)", [PLAIN]),
        ("x = t[k]\ny = x\ny.append(1)", [PLAIN]),
        ("x = t[k]\npush = x.append", [PLAIN]),
        ("x = t[k]\nf = lambda: x.clear()", [PLAIN]),
        ("global x\nx = t[k]", [PLAIN]),
        ("other.kept = t[k]", [PLAIN]),
        ("(t[k] or other).append(1)", [PLAIN]),
        ("x = [1]\nt[k] = x", [UNCHANGED]),
        ("x = [1]\nt[k] = x\nx.append(2)", [PLAIN]),
        ("t[k] = other", [PLAIN]),
        ("for key, x in t.items():\n    other.send(value=x['a'])", [UNCHANGED]),
        ("for key, x in t.items():\n    x.clear()", [PLAIN]),
        ("list(map(t.get, [k]))", [PLAIN]),
    ],
)
def test_site(body, expected, tmp_path):
    assert sites_in(body, tmp_path) == expected


def test_source_that_changed_after_import_is_not_believed(tmp_path):
    assert sites_in("t[k] = k", tmp_path, lambda text: text.replace("= k", "= 0")) == [PLAIN]


def test_keys_are_one_cell_exactly_when_a_dict_says_so():
    keys = [
        1,
        1.0,
        True,
        Decimal(1),
        np.float32(1),
        1.5,
        Decimal("1.5"),
        "1",
        (b"1",),
        (1,),
        (1.0,),
        None,
    ]
    keys += ["é", "x" * 500, "x" * 500 + "y", frozenset("ab"), frozenset("ba"), float("inf"), 2j]
    for one in keys:
        for other in keys:
            assert (memory_key(one) == memory_key(other)) == (other in {one: 0}), (one, other)
    assert memory_key(("k", (10.0, 19.9))) in spellings("k", (10.0, 19.9))[0]


def test_a_calls_result_counts_as_used_unless_the_line_drops_it():
    found, kept = [], []
    library = {"__name__": "client", "found": found, "sites": sites, "sys": sys}
    exec(
        "def call(*_): found.append(sites.is_discarded(sys._getframe(), 'client'))\n"
        "async def later(): call()",
        library,
    )
    call, later = library["call"], library["later"]

    def helper():
        return call()

    async def agent():
        call()
        await later()
        helper()
        kept.append(call())
        kept.append(await later())
        kept.extend(map(call, [1]))
        if call():
            pass

    asyncio.run(agent())
    assert found == [True, True, False, False, False, False, False]
