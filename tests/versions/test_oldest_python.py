"""What early releases of Python 3.11 lack or get wrong. Debian 12 has 3.11.2."""

import ast
import re

from tests.support.data import CHECKOUT


def nodes():
    for path in (CHECKOUT / "provenance_plugin").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            yield path.name, node


def test_no_pattern_has_a_possessive_group():
    """After a turn that fails, it goes on from the wrong place. An atomic group does not."""
    texts = [(name, str(node.value)) for name, node in nodes() if isinstance(node, ast.Constant)]
    assert texts
    assert not [found for found in texts if re.search(r"(?<!\\)\)([*+?]|\{[\d,]+\})\+", found[1])]


def test_no_archive_is_unpacked_with_a_filter_argument():
    calls = [
        (name, [keyword.arg for keyword in node.keywords])
        for name, node in nodes()
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") in ("extract", "extractall", "unpack_archive")
    ]
    assert calls
    assert not [name for name, keywords in calls if "filter" in keywords]
