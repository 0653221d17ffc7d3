import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.inference.tabular import read_sheet

CLEAN = "time,level\n2024-01-31 13:45:00,1234.5\n2024-02-01 00:00:00,-2\n"
TIMES, LEVELS = [1706708700000, 1706745600000], [1234.5, -2]


def read(data, order=None):
    sheet = read_sheet(data.encode() if isinstance(data, str) else data, "f.csv", ["time", "level"])
    return sheet.times_ms("time", order=order), sheet.numbers("level")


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
        "time,level\n2024-01-31T13:45Z,1234.5\n#2024-01-31T14:00Z,7\n2024-02-01T00:00Z,-2\n",
        CLEAN.replace("level\n", "level\nUTC,m3/s\n"),
        CLEAN.replace("level\n", "level\n,-\n# exported 2024-02-02, by Ann\n#v2\n"),
        CLEAN + "Total,1232.5\nMean of 2 rows,616.25\nChecked by Ann\n",
        "name,level,time\na,1234.5,1706708700000\nb,-2,1706745600000\nGrand total:,1232.5,\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read(data) == (TIMES, LEVELS)


@pytest.mark.parametrize(
    "label", ["#N/A", "#1", "# 1", "#REF!", "#ff0000", "#", "#4 north", "Total"]
)
@pytest.mark.parametrize("time", ["5", "1970-01-01 00:00:00.005", "Jan 1 1970 0:00:00.005"])
def test_a_row_with_a_time_is_a_record_whatever_it_begins_with(label, time):
    assert read(f"label,time,level\n{label},{time},1\n") == ([5], [1])


def test_a_value_that_a_spreadsheet_could_not_find_keeps_its_row():
    assert read("level,time\n1,5\n#N/A,6\n3,7\n") == ([5, 6, 7], [1, None, 3])


@pytest.mark.parametrize("row", ["#N/A,1", "#1,1", "#N/A,#N/A", "#N/A", "NULL,", ",1", "soon,1"])
def test_a_record_that_lacks_its_time_is_not_dropped(row):
    with pytest.raises(
        ProvenanceError, match=r"line 3: .* in column 'time' is not a (time|number)"
    ):
        read(f"time,level\n5,1\n{row}\n7,3\n")


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f", "\u2009", "'", "\u2019"])
@pytest.mark.parametrize("point", ",.")
def test_thousands_are_grouped_in_one_way_so_the_other_mark_is_the_decimal_one(space, point):
    assert read(f"time;level\n5;1{space}199{point}528\n")[1] == [1199.528]


@pytest.mark.parametrize(
    ("dates", "order", "meant"),
    [
        ("19-03-11 19-03-12", "ymd", "2019-03-11 2019-03-12"),
        ("19-03-11 19-03-12", "dmy", "2011-03-19 2012-03-19"),
        ("04.03.2024", "dmy", "2024-03-04"),
        ("04.03.2024", "mdy", "2024-04-03"),
        ("2024/03/04 2024-03-05", "dmy", "2024-03-04 2024-03-05"),
        ("04.03.2024 13.03.2024", None, "2024-03-04 2024-03-13"),
        ("3/4/24 3/13/24", None, "2024-03-04 2024-03-13"),
        ("4/3/24 13/3/24", None, "2024-03-04 2024-03-13"),
        ("99-03-04 00-03-04", None, "1999-03-04 2000-03-04"),
        ("03/03/2024", None, "2024-03-03"),
    ],
)
def test_the_order_of_a_date_is_given_or_is_the_only_one_that_fits_its_column(dates, order, meant):
    def column(cells):
        return "time,level\n" + "\n".join(cells.split())

    assert read(column(dates), order) == read(column(meant))


def test_a_date_that_contradicts_the_given_order_is_refused():
    with pytest.raises(ProvenanceError, match=r"line 3: '13/03/2024' .* order of --date-order"):
        read("time,level\n04/03/2024,1\n13/03/2024,1\n", "mdy")


def test_an_empty_cell_is_no_number():
    assert read(CLEAN.replace("-2", "NULL").replace("1234.5", ""))[1] == [None, None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("time,level\n01/02/2024 10:00,1\n", "line 2: .* ambiguous.*--date-order dmy or mdy,"),
        ("time,level\n19-03-11,1\n19-03-12,1\n", "line 2: .* ambiguous.*--date-order dmy or ymd,"),
        ("time,level\n19/03/11 10:00,1\n", "line 2: .* ambiguous"),
        ("time,level\n11-Mar-19,1\n", "line 2: .* ambiguous"),
        ("time,level\n13/1/2024,1\n1/14/2024,1\n", "line 3: .* order of the dates above it"),
        ("time,level\n20240131134500,1\n", "line 2: .* looks like a date without separators"),
        ("time,level\n5,10\u00b2\n", "line 2: .* is not a number"),
        ('time,level\n# a,"b\n6,2\n7,3\n', "quotation mark"),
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
        ("", "is empty. Add a header line"),
        (b"PK\x03\x04\x00\x00\xff\x01", "not a text file"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(data, message):
    with pytest.raises(ProvenanceError, match=message):
        read(data)
