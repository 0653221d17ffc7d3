from datetime import date, datetime

import pytest

from provenance_plugin.cli.main import main
from provenance_plugin.demo import sensors
from provenance_plugin.errors import ProvenanceError

CLEAN = "datetime,temp,cond\n2019-01-13 23:45,0.7,372.4\n2019-01-14 00:00,0.6,1250.5\n"
READINGS = [(datetime(2019, 1, 13, 23, 45), 372.4), (datetime(2019, 1, 14), 1250.5)]


def load(folder, content, date_order=None):
    file = folder / "Bridge.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return sensors.load([file], date_order)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        "Logan River, 2019\n\n" + CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace("cond\n", "Cond \n,°C,µS/cm\n").encode("cp1252"),
        CLEAN + "NULL,0.6,NULL\n",
        "id,datetime,cond\n#1,2019-01-13 23:45,372.4\n#N/A,2019-01-14 00:00,1250.5\n",
        CLEAN + "Total,1.3,1622.9\n",
        CLEAN + "2019-01-14 00:15,0.6,NULL\n2019-01-14 00:30,0.6,-9999\n2019-01-14 00:45,0.6,\n",
        CLEAN + "2019-01-13 23:45,0.7,372.4\n",
        "cond,datetime\n1250.5,14/01/2019 00:00\n372.4,13/01/2019 23:45",
        "datetime,cond\n2019-01-13T16:45-07:00,372.4\n2019-01-13T17:00-07:00,1250.5\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert load(tmp_path, content) == {"Bridge": READINGS}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Bridge.csv is empty"),
        (CLEAN.replace("cond", "ph"), "no header that names the column 'cond'"),
        ("datetime,cond\n2019-01-14 00:00,NULL\n", "has no readings"),
        (CLEAN.replace("372.4", "high"), "line 2: 'high' in column 'cond' is not a number"),
        (CLEAN.replace("372.4", "1e300"), "line 2: .* too large"),
        (CLEAN + ",0.6,380\n", "line 4: '' in column 'datetime' is not a date"),
        ("datetime,cond\n43478.99,372.4\n", "line 2: '43478.99' .* is not a date"),
        (CLEAN + "2019-01-14 00:00,0.6,380\n", "line 4: .* comes twice"),
        (CLEAN + "2091-01-14 00:15,0.6,380\n", "to 2091-01-14 .* 10 years at most"),
        (CLEAN + "0001-01-01 00:00,0.6,380\n", "line 4: .* centuries away"),
        (CLEAN.replace("14 00:00", "13 23:50"), "No day is complete: Bridge ends at"),
        pytest.param(b"0" * 20_000_001, "is over 20 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(ProvenanceError, match=message):
        load(tmp_path, content)


def test_dates_with_short_years_need_their_order(tmp_path, capsys):
    content = CLEAN.replace("2019", "19")
    assert load(tmp_path, content, "ymd") == {"Bridge": READINGS}
    command = ["demo", "river", "--data", str(tmp_path)]
    assert main(command) == 1
    assert "--date-order dmy or ymd" in capsys.readouterr().err
    for variant in ([], ["--infer"], ["--discard"]):
        assert main([*command, *variant, "--date-order", "mdy"]) == 1
        assert "does not follow the order of --date-order" in capsys.readouterr().err


def test_a_folder_stands_for_its_csv_files(tmp_path):
    with pytest.raises(ProvenanceError, match=r"holds no \.csv file"):
        sensors.load([tmp_path])
    with pytest.raises(ProvenanceError, match=r"Cannot read .*absent\.csv: No such file"):
        sensors.load([tmp_path / "absent.csv"])
    for name in ("Main Street (2).CSV", "lab.csv", "._lab.csv", "notes.txt"):
        (tmp_path / name).write_text(CLEAN)
    assert list(sensors.load([tmp_path])) == ["Main-Street-2", "lab"]
    (tmp_path / "河.csv").write_text(CLEAN)
    assert list(sensors.load([tmp_path])) == ["1-Main-Street-2", "2-lab", "3"]


def test_midnight_belongs_to_the_day_that_it_ends(tmp_path):
    assert sensors.whole_days(load(tmp_path, CLEAN)) == {date(2019, 1, 13)}
