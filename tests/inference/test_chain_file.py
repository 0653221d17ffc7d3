from pathlib import Path

import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.chains import load_chain, load_operators
from provenance_plugin.inference.model.chain import Delay, StageInput
from provenance_plugin.inference.model.chain_file import format_chain, parse_chain

FORMATS = Path(__file__).parents[1] / "formats"
TEXT = """\
source = "readings"
output = "fluctuation"
tick_ms = 1000

[[pe]]
name = "mean"
window = 5
every = 5
phase = 0
delay = { 1 = 0.665, 2 = 0.335 }

[[pe]]
name = "spread"
window = 8
every = 8
delay = { 1 = 1 }
"""


def test_the_first_format_still_opens_and_is_written_back_the_same():
    chain = load_chain(FORMATS / "chain-1.toml")
    assert chain.sources == ("readings", "rainfall")
    assert chain.time_fields == {"readings": "measured"}
    assert chain.stages[0].delay == Delay((1, 2), (0.75, 0.25))
    assert (chain.stages[1].counted, chain.stages[1].phase) == (True, None)
    assert chain.last.inputs == (StageInput("mean", 8), StageInput("rain", 2, counted=True))
    assert parse_chain(format_chain(chain), "copy") == chain


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("window = 5\n", "", "PE 'mean' lacks the key 'window'"),
        ("every = 8\n", "", "PE 'spread' lacks the key 'every'"),
        ("delay = { 1 = 1 }", "", "PE 'spread' lacks the key 'delay'"),
        ('name = "spread"', "", "PE 2 lacks the key 'name'"),
        ("tick_ms = 1000", "", "c.toml lacks the key 'tick_ms'"),
        ("window = 8", "windwo = 8", "PE 'spread' has the unknown key 'windwo'. Did you mean 'wi"),
        ("source =", "sorce =", "unknown key 'sorce'. Did you mean 'source'"),
        ("0.335", "0.3", "PE 'mean': 'delay' .* sum to 0.965"),
        ("window = 5", "window = 0", "PE 'mean': 'window' is 0"),
        ("window = 5", "window = 2.5", "PE 'mean': 'window' is 2.5"),
        ("window = 5", 'window = "5"', "PE 'mean': 'window' is '5'.*without quotes"),
        ("window = 5", "window = true", "PE 'mean': 'window' is True"),
        ("window = 5", "window = nan", "PE 'mean': 'window' is nan"),
        ("window = 5", f"window = {10**400}", "PE 'mean': 'window' is 1000"),
        ("every = 5", "every = -5", "PE 'mean': 'every' is -5"),
        ("1 = 0.665, 2 = 0.335", "1 = 1.5, 2 = -0.5", "PE 'mean': 'delay'"),
        ("1 = 0.665, 2 = 0.335", "1 = nan", "PE 'mean': 'delay'"),
        ("1 = 0.665, 2 = 0.335", "-1 = 1", "PE 'mean': 'delay'"),
        ("1 = 0.665, 2 = 0.335", "1.5 = 1", "PE 'mean': 'delay'.*whole ticks"),
        ("{ 1 = 1 }", "1", "PE 'spread': 'delay' is 1"),
        ('"spread"', '"mean"', "PE 'mean': 'name'"),
        ('"spread"', '"a\\u001b[2J"', r"PE 'a\\x1b\[2J': 'name'"),
        (
            "window = 8",
            'window = 8\ninputs = ["maen"]',
            "PE 'spread': 'inputs'.*Did you mean 'mean'",
        ),
        ("window = 8", 'window = 8\ninputs = ["readings"]', "no PE reads 'mean'"),
        ("window = 8", "window = 8\ninputs = [[1]]", "PE 'spread': 'inputs'"),
        (
            "window = 8",
            'window = 8\nwindow_unit = "record"',
            "'window_unit'.*Did you mean 'records'",
        ),
        ("window = 8", 'window = 8\noperator = "maen"', "PE 'spread': 'operator'.*'mean'"),
        ("window = 8", 'window = 8\noperator = "sum"', "PE 'mean' lacks the key 'operator'"),
        ("every = 8", 'every = 8\nevery_unit = "records"\nphase = 1', "PE 'spread': 'phase'"),
        ('"fluctuation"', '"readings"', "a different topic as 'output'"),
        ('"fluctuation"', '"a b"', "'output' is 'a b'"),
        ("tick_ms = 1000", 'tick_ms = 1\ntime = { reading = "t" }', "Did you mean 'readings'"),
        ("tick_ms = 1000", "tick_ms = 1\nversion = 2", "'version' 2.*Upgrade"),
        ("tick_ms = 1000", "tick_ms =", "not valid TOML.*line 3"),
        ("tick_ms = 1000", "tick_ms =\u00a01000", "line 3.*has a no-break space"),
        ('"readings"', "\u201creadings\u201d", "line 1.*has a left double quotation mark"),
        ("source =", "```toml\nsource =", "Remove the code fence"),
        ("tick_ms = 1000", 'tick_ms = 1\nversion = "1"', "without quotes"),
        ("tick_ms = 1000", "x = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_by_pe_and_key(old, new, message):
    with pytest.raises(ProvenanceError, match=message):
        parse_chain(TEXT.replace(old, new), "c.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "chain.toml"
    path.write_bytes(f"# µS/cm\n{TEXT}".replace("\n", "\r\n").encode(encoding))
    assert load_chain(path) == parse_chain(TEXT, "c.toml")


def test_a_missing_file_or_function_is_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ProvenanceError, match=r"Cannot read .*absent\.toml"):
        load_chain(tmp_path / "absent.toml")
    chain = parse_chain(TEXT.replace("every", 'operator = "math:absent"\nevery'), "c.toml")
    with pytest.raises(ProvenanceError, match="PE 'mean': cannot load the 'operator' math:absent"):
        load_operators(chain, tmp_path / "c.toml")
