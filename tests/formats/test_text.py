import pytest

from provenance_plugin.errors import ProvenanceError
from provenance_plugin.formats.text import decode

ROWS = "time,level\n2024-01-31 13:45:00,1234.5\n2024-02-01 00:00:00,-2\n"
WESTERN = ["", "µ", "°C,µS/cm", "Température", "€ \u2013 \u2019", "ÄÖÜß", "1\u00a0199,528"]
OTHER = ["河流温度", "Температура", "العربية", "ไทย", "😀", "e\u0301", "\x1b[32mok\x1b[0m"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_comes_back_as_it_was_written(encoding):
    for word in WESTERN if encoding == "cp1252" else WESTERN + OTHER:
        for text in (f"# {word}\n{ROWS}", f"# {word} \n{ROWS}", ROWS * 500 + word):
            assert decode(text.encode(encoding), "f") == text


def test_utf_8_is_never_taken_for_something_that_looks_better():
    for word in WESTERN + OTHER:
        for text in (f"t\n5\n{word}", f"t\n55\n{word}"):
            assert decode(text.encode(), "f", unicode_only=True) == text


@pytest.mark.parametrize(
    ("title", "encoding"), [("河流温度", "gbk"), ("水温、河川", "shift_jis"), ("Река", "cp1251")]
)
def test_a_title_in_another_code_page_leaves_the_rows_readable(title, encoding):
    for gap in ("\n", " \n"):
        assert decode((title + gap + ROWS).encode(encoding), "f").endswith("\n" + ROWS)


@pytest.mark.parametrize("newline", ["\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("end", ["", "\x1a", "\0\0\0"])
def test_line_ends_and_padding_are_made_plain(newline, end):
    assert decode((ROWS.replace("\n", newline) + end).encode(), "f") == ROWS


def test_a_workbook_is_not_text():
    with pytest.raises(ProvenanceError, match=r"f\.xlsx is not a text file"):
        decode(b"PK\3\4\x14\0\0\0\x08\0\0\0!\0\xb5U0#\xf4\0\0\0[Content_Types].xml", "f.xlsx")
