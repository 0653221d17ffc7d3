"""docs/settings.md has every variable that the source reads, and every flag of `serve`."""

import argparse
import ast
import importlib
import itertools
import re

import pytest

from provenance_plugin.cli import serve
from tests.support.data import CHECKOUT

PREFIX = "FAUST_PROVENANCE_"
READERS = ("text_setting", "number_setting", "_one_of", "_needed")
# Passed on to child processes, and not a setting.
NOT_SETTINGS = {"PYTHONPATH"}


def rows():
    lines = (CHECKOUT / "docs" / "settings.md").read_text().splitlines()
    return [line.split("|")[1:-1] for line in lines if line.startswith("| ")]


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def spellings(name, scope):
    """A literal, or an f-string whose one field runs over a tuple of literals near it."""
    if isinstance(name, ast.Constant):
        return [name.value]
    if not isinstance(name, ast.JoinedStr):
        return []  # a reader's own parameter
    loops = [node for node in ast.walk(scope) if isinstance(node, ast.For | ast.comprehension)]
    choices = [
        [part.value]
        if isinstance(part, ast.Constant)
        else next(ast.literal_eval(x.iter) for x in loops if x.target.id == part.value.id)
        for part in name.values
    ]
    return ["".join(parts) for parts in itertools.product(*choices)]


def reads(tree, module):
    """Each variable that a module reads, with its default or None."""
    functions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
    for call in ast.walk(tree):
        if isinstance(call, ast.Subscript) and ast.unparse(call.value) == "os.environ":
            yield from ((name, None) for name in spellings(call.slice, tree))
        if not (isinstance(call, ast.Call) and call.args):
            continue
        function = ast.unparse(call.func)
        if function in ("os.environ.get", "os.getenv", "switched_off"):
            yield from ((name, None) for name in spellings(call.args[0], tree))
        elif (reader := function.rpartition(".")[2]) in READERS:
            scope = next((f for f in functions if f.lineno <= call.lineno <= f.end_lineno), tree)
            for name in spellings(call.args[0], scope):
                has_default = reader.endswith("_setting") and len(call.args) > 1
                yield PREFIX + name, value_of(call.args[1], module) if has_default else None


def value_of(node, module):
    if isinstance(node, ast.Name):
        return getattr(importlib.import_module(module), node.id, None)
    return node.value if isinstance(node, ast.Constant) else None


@pytest.fixture(scope="module")
def read():
    found = []
    for path in (CHECKOUT / "provenance_plugin").rglob("*.py"):
        module = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
        if re.search("environ|getenv|_setting|switched_off", text := path.read_text()):
            found += reads(ast.parse(text), module)
    return found


def test_the_table_has_the_variables_that_the_source_reads_and_no_others(read):
    documented = {name for variable, *_ in rows() for name in code_in(variable)}
    assert {name for name, _ in read} - NOT_SETTINGS == documented


def test_the_defaults_are_the_sources(read):
    documented = {name: code_in(row[3]) for row in rows() for name in code_in(row[0])}
    for name, default in read:
        if default is not None:
            assert documented[name] == [str(default)], name


def test_the_table_has_the_flags_of_serve():
    parser = argparse.ArgumentParser(add_help=False)
    serve.configure(parser)
    flags = {flag for action in parser._actions for flag in action.option_strings}
    assert flags == {flag for row in rows() for flag in code_in(row[1])}


def test_no_page_or_message_names_a_variable_that_does_not_exist(read):
    known = {name for name, _ in read}
    files = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("docker/*")]
    for path in [*files, *CHECKOUT.glob("provenance_plugin/**/*.py")]:
        if path.is_file():
            assert set(re.findall(rf"{PREFIX}[A-Z_]*[A-Z]\b", path.read_text())) <= known, path
