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
