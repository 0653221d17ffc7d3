import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.tabular import read_sheet

CLEAN = "time,level\n2024-01-31 13:45:00,1234.5\n2024-02-01 00:00:00,-2\n"
TIMES, LEVELS = [1706708700000, 1706745600000], [1234.5, -2]


def read(data):
    sheet = read_sheet(data.encode() if isinstance(data, str) else data, "f.csv", ["time", "level"])
    return sheet.times_ms("time"), sheet.numbers("level")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"Température, 2024\n\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", ",,\n") + ",,,\n# checked\n",
        "sep=;\nTime ; LEVEL\n31.01.2024 13:45;1.234,5\n01.02.2024 00:00;-2\n",
        'level,time\n"1,234.5",1/31/2024 1:45 PM\n\u22122,2/1/2024 12:00 AM\n',
        "time,level\n2024-01-31T14:45:00+01:00,1.2345E3\ntime,level\n2024/02/01,-2.0\n",
        'time,level\n31 Jan 2024 13:45,1234.5\n"February 1, 2024",-2\n',
        "time,level\n1706708700000,1 234.5\n1.7067456E+12,-2",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read(data) == (TIMES, LEVELS)


def test_an_empty_cell_is_no_number():
    assert read(CLEAN.replace("-2", "NULL").replace("1234.5", ""))[1] == [None, None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("time,level\n01/02/2024 10:00,1\n", "line 2: .* may have the day or the month first"),
        ('time,level\n5,"1,234"\n', "line 2: '1,234' .* may be 1234.0 or 1.234"),
        ("time;level\n5;1.234\n", "line 2: '1.234' .* may be 1.234 or 1234.0"),
        ("time,level\n5,1\n6,high\n", "line 3: 'high' in column 'level' is not a number"),
        ("time,level\n2024-02-30,1\n", "line 2: '2024-02-30' .* is not a time"),
        ("time,level\n5,1,5\n", "line 2 has 3 cells, and the header has 2"),
        ('time,level\n5,"1\n6,2\n7,3\n', "quotation mark"),
        ("time,levle\n5,1\n", "no header that names the column 'level'. Did you mean 'levle'"),
        ("time,level,Level\n5,1,2\n", "exactly one column named 'level'"),
        ("time,level\n45322.573,1\n", "line 2: .* looks like a spreadsheet's count of days"),
        ("time,level\n1706708700,1\n", "line 2: .* looks like seconds"),
        ("", "Add a header line"),
        (b"PK\x03\x04\x00\x00\xff\x01", "not a text file"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(data, message):
    with pytest.raises(ProvenanceError, match=message):
        read(data)
