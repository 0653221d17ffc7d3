"""`infer`, `predict` and `calibrate` with no broker."""

import json
import re
import shlex
from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from provenance_plugin.cli.main import main
from provenance_plugin.inference.chains import load_chain
from tests.inference import simulator
from tests.inference.simulator import CASES, WORKED_EXAMPLE, with_operators
from tests.support.data import CHECKOUT
from tests.support.rig import run_cli

EPOCH = 440 * 4_000_000  # a tick in 2025 at which every example's timers fire together


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda line: Result(main(shlex.split(line)), *capsys.readouterr())


def write(path, tuples):
    rows = (f"{(EPOCH + each.stamp) * 1000 + 7},{each.value!r}\n" for each in tuples)
    path.write_text("timestamp,value\n" + "".join(rows))


def save(folder, description, run):
    (folder / "chain.toml").write_text(simulator.toml(description))
    for name, tuples in run.items():
        write(folder / f"{name}.csv", tuples)


def offsets(entries):
    return {n for e in entries for first, last in e["ranges"] for n in range(first, last + 1)}


def true_offsets(output, description):
    return {key for _, key in simulator.sources_of(simulator.edges(output), description)}


def test_the_documented_examples_print_what_the_page_shows(cli, tmp_path):
    page = (CHECKOUT / "docs" / "inference.md").read_text()
    (tmp_path / "chain.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    times = (datetime.fromtimestamp(tick, UTC).isoformat() for tick in range(100))
    (tmp_path / "readings.csv").write_text("timestamp\n" + "\n".join(times))
    (tmp_path / "fluctuation.csv").write_text("timestamp\n1970-01-01 00:01:07\n")
    examples = re.findall(r"```console\n\$ faust-provenance (.*?)\n(.*?)```", page, re.S)
    assert len(examples) == 2
    for command, shown in examples:
        assert cli(command) == (0, shown, "")


def test_predict_prints_json_from_the_installed_command(tmp_path):
    save(tmp_path, CASES[1], {})
    printed = run_cli("predict", "--chain", tmp_path / "chain.toml", "--json").json
    assert (round(printed["accuracy"], 3), printed["cause"]) == (0.772, "p1")


def test_names_survive_a_locale_that_lacks_their_letters(tmp_path):
    pes = [pe | {"topic": pe["name"]} for pe in CASES[1]["pe"]]
    run = simulator.simulate(CASES[1], 0, 500)
    pes[0]["name"] = "Süd"
    save(tmp_path, {**CASES[1], "pe": pes}, run)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    chain = ("--chain", tmp_path / "chain.toml")
    assert "S\\xfcd" in run_cli("predict", *chain, env=ascii_only).out
    files = [tmp_path / f"{name}.csv" for name in ("readings", "p1", "p2", "p3")]
    assert 'name = "Süd"' in run_cli("calibrate", *chain, "--csv", *files, env=ascii_only).out


def test_a_user_s_function_is_replayed(cli, tmp_path):
    description = with_operators(CASES[2], ("mean", "mean", "mean"))
    run = simulator.simulate(description, 0, 200)
    description["pe"][1]["operator"] = "own_operators:average"
    (tmp_path / "own_operators.py").write_text("def average(v): return sum(v) / len(v)")
    save(tmp_path, description, run)
    for offset, output in enumerate(run["p3"]):
        answer = json.loads(cli(f"infer out:0:{offset} {FILES} --json").out)
        assert (answer["probability"], answer["replay"]["neighbours"] >= 3) == (1, True)
        assert offsets(answer["sources"]) == true_offsets(output, description)


FILES = "--chain chain.toml --csv readings.csv p3.csv"


def test_a_count_window_reads_as_far_back_as_it_must(cli, tmp_path):
    description = simulator.line([(3, 5), (8, 8), (11, 11)], {1: 1})
    description["pe"][0]["window_unit"] = "records"
    sources = {"readings": simulator.records("readings", [1, 2, 3, 500, 900], [0] * 5)}
    run = simulator.run(description, sources, 1000, simulator.random.Random(0))
    save(tmp_path, description, run)
    answer = json.loads(cli(f"infer out:0:{len(run['p3']) - 1} {FILES} --json").out)
    assert offsets(answer["sources"]) == {2, 3, 4}


def test_rows_keep_their_kafka_addresses_and_a_cut_file_is_a_gap(cli, tmp_path):
    save(tmp_path, WORKED_EXAMPLE, {})
    rows = [f"{tick * 1000},{tick % 2},{100 + tick // 2}\n" for tick in range(60)]
    (tmp_path / "p3.csv").write_text("Timestamp;Partition;Offset\n46000;3;9\n")
    (tmp_path / "readings.csv").write_text("timestamp,partition,offset\n" + "".join(rows[::-1]))
    answer = json.loads(cli(f"infer out:3:9 {FILES} --json").out)
    assert [(e["partition"], e["ranges"]) for e in answer["sources"]] == [
        (0, [[110, 117]]),
        (1, [[110, 116]]),
    ]
    assert (answer["status"], answer["warnings"]) == ("inferred", [])
    (tmp_path / "readings.csv").write_text("timestamp,partition,offset\n" + "".join(rows[25:]))
    answer = json.loads(cli(f"infer out:3:9 {FILES} --json").out)
    assert (answer["status"], answer["exact"]) == ("partial", False)
    assert answer["gaps"][0]["kind"] == "expired"
    assert "If it was cut there" in answer["warnings"][0]


def save_minute(folder, row, header="timestamp\n", footer=""):
    """A reading each second. The output at 46 s comes of those at 20 to 34 s."""
    save(folder, WORKED_EXAMPLE, {})
    (folder / "readings.csv").write_text(header + "\n".join(map(row, range(60))) + footer)
    (folder / "p3.csv").write_text("timestamp\n1970-01-01 00:00:46\n")


def inferred(cli, options=""):
    answer = json.loads(cli(f"infer out:0:0 {FILES} --json {options}").out)
    return offsets(answer["sources"]), answer["warnings"]


def test_a_spreadsheet_s_rows_keep_their_offsets(cli, tmp_path):
    def row(second):
        return f"{'#N/A' if second % 7 == 3 else f'#{second}'},{second * 1000}"

    save_minute(tmp_path, row, "id,timestamp\n,ms\n", "\nTotal,\n")
    assert inferred(cli) == (set(range(20, 35)), [])


def test_a_note_that_may_stand_for_a_record_is_warned_of(cli, tmp_path):
    save_minute(tmp_path, lambda second: "lost" if second == 3 else str(second * 1000))
    sources, [warning] = inferred(cli)
    assert sources == set(range(19, 34))
    assert "readings.csv has notes or comments among its rows, from line 5" in warning


def test_the_order_of_dates_is_a_flag(cli, tmp_path):
    save_minute(tmp_path, lambda second: f"01.01.70 0:00:{second:02}", footer="\n02.01.70")
    assert "line 62: '02.01.70' in column" in cli(f"infer out:0:0 {FILES}").err
    assert inferred(cli, "--date-order DMY") == (set(range(20, 35)), [])


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (f"infer out:0:5 {FILES}", "readings.csv"),
        (f"infer out:0:5 {FILES}", "p3.csv"),
        (f"calibrate --check {FILES}", "readings.csv"),
        (f"calibrate --check {FILES}", "p3.csv"),
        ("calibrate --chain chain.toml --csv readings.csv p1.csv p2.csv p3.csv", "readings.csv"),
        ("calibrate --chain chain.toml --csv readings.csv p1.csv p2.csv p3.csv", "p1.csv"),
    ],
)
def test_a_file_with_only_a_header_is_called_empty(cli, tmp_path, command, file):
    description = {**CASES[1], "pe": [pe | {"topic": pe["name"]} for pe in CASES[1]["pe"]]}
    save(tmp_path, description, simulator.simulate(description, 0, 300) | {file[:-4]: []})
    status, _, err = cli(command)
    assert status == 1
    assert f"{file} is empty: it has a header, and no records" in err
    assert "cannot have made" not in err


def test_an_impossible_output_gets_no_guess(cli, tmp_path):
    description = with_operators(WORKED_EXAMPLE)
    run = simulator.simulate(description, 0, 200)
    run["p3"][5] = run["p3"][5]._replace(stamp=run["p3"][5].key + 5)
    run["p3"][9] = run["p3"][9]._replace(value=99.0)
    save(tmp_path, description, run)
    for offset, reason in ((5, "5 after a trigger of PE 'p3'"), (9, "Its value is 99.0")):
        status, out, err = cli(f"infer out:0:{offset} {FILES} --json")
        answer = json.loads(out)
        assert (status, answer["status"], answer["sources"]) == (1, "error", [])
        assert "The chain cannot have made this output" in err
        assert reason in answer["error"]
    assert answer["replay"]["outcome"] == "none"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"infer out:0:999 {FILES}", "none is out:0:999"),
        (f"infer readings:0:1 {FILES}", "not a record of the chain's output, out"),
        ("infer out:0:1 --chain chain.toml --csv p3.csv", "in order: readings, out"),
        ("infer out:0:1 --chain chain.toml --csv readings.csv seconds.csv", "looks like seconds"),
        ("infer out:0:1 --chain chain.toml", "No broker is set"),
        ("predict --chain chain.toml --rate nan", "--rate is nan"),
        ("infer out:0:1 --chain chain.toml --date-order dmy", "is for the files of --csv"),
        ("predict --chain .", "Cannot read"),
        ("calibrate --chain chain.toml --csv a b c d", "PE 'p1' lacks the key 'topic'"),
    ],
)
def test_bad_input_is_named(cli, tmp_path, line, message):
    save(tmp_path, CASES[1], simulator.simulate(CASES[1], 0, 100))
    (tmp_path / "seconds.csv").write_text("timestamp\n1760000046\n")
    status, out, err = cli(line)
    assert (status, out) == (1, "")
    assert message in err


def test_calibrate_writes_a_chain_and_notices_when_it_stops_fitting(cli, tmp_path):
    shapes, names = [(5, 5, 3), (8, 8, 1), (11, 11, 6)], ("mean", "sum", "mean")
    real = with_operators(simulator.line(shapes, {1: 0.7, 2: 0.3}), names)
    hidden = ("phase", "delay")
    pes = [
        {k: v for k, v in pe.items() if k not in hidden} | {"topic": pe["name"]}
        for pe in real["pe"]
    ]
    run = simulator.simulate(real, 0, 5000)
    run["p1"] = run["p1"][200:]  # the inner topics were kept only for a while
    run["p2"] = run["p2"][100:-100]
    save(tmp_path, {**real, "pe": pes}, run)
    line = "calibrate --chain chain.toml --csv readings.csv p1.csv p2.csv p3.csv --out new.toml"
    status, _, err = cli(line)
    assert (status, len(err.splitlines())) == (0, 3), err
    chain = load_chain(tmp_path / "new.toml")
    assert [stage.phase for stage in chain.stages] == [3, 1, 6]
    for stage in chain.stages:
        assert stage.delay.ticks == (1, 2)
        assert stage.delay.probabilities == pytest.approx([0.7, 0.3], abs=0.07)
    assert "File exists" in cli(line).err

    check = "calibrate --check --chain new.toml --csv readings.csv p3.csv"
    assert cli(check)[:2] == (0, "The last 100 outputs fit the chain.\n")
    for slower, sign in ((2, "differ from those of PE 'p3'"), (0, "outputs do not fit")):
        later = {**real, "pe": [dict(pe) for pe in real["pe"]]}
        later["pe"][slower]["delay"] = {1: 0.1, 2: 0.9} if slower else {5: 1}
        save(tmp_path, later, simulator.simulate(later, 1, 1500))
        status, _, err = cli(check)
        assert status == 1
        assert sign in err
        warned = cli("infer out:0:60 --chain new.toml --csv readings.csv p3.csv")
        assert re.search("calibrate it again|cannot have made", warned.out + warned.err)
