import datetime
import re

import openpyxl
import pytest

from tests.io.builders import SHEET, edit_part, save_workbook
from trunsum.errors import UserError
from trunsum.io.records import read_records

TABLE = [["id", "text"], [1, "Rain"], [2, "Sun"]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlsx"


def read_texts(path, field="text", **options):
    return [text for _, (text,) in read_records(path, [field], **options)]


def test_xlsx_row_numbers_include_title_rows(path):
    rows = [["May's news"], [], [None, " TEXT ", "Title"], [None, "a", "b"], [], [None, "c"]]
    save_workbook(path, {"News": rows})
    assert list(read_records(path, ["title", "text"])) == [(4, ("b", "a")), (6, ("", "c"))]


def test_default_sheet_is_visible_sheet_with_fields(path):
    save_workbook(path, {"Notes": [["Read me"]], "Old": TABLE[:2], "New": TABLE}, hidden=["Old"])
    assert read_texts(path) == ["Rain", "Sun"]
    assert read_texts(path, sheet="old") == ["Rain"]
    with pytest.raises(UserError, match=r"no sheet 'June' among \['Notes', 'Old', 'New'\]"):
        read_texts(path, sheet="June")
    with pytest.raises(UserError, match="no header names 'body'; the file starts 'Read me'"):
        read_texts(path, "body")


def test_xlsx_columns_are_selected_by_number(path):
    assert read_texts(save_workbook(path, {"Empty": [], "News": TABLE[1:]}), "2") == ["Rain", "Sun"]


def test_cell_values_are_converted_to_text(path):
    cells = {
        "2024": 2024.0,
        "0.3": 0.1 + 0.2,
        "TRUE": True,
        "2024-05-01": datetime.date(2024, 5, 1),
        "2024-05-01 09:30:00": datetime.datetime(2024, 5, 1, 9, 30),
        "09:30:00": datetime.time(9, 30),
        "a\r\nb": "a_x000D_\nb",
        "😀": "_xD83D__xDE00_",
        "7%": 0.07,
    }
    book = openpyxl.Workbook()
    for value in ["text", *cells.values()]:
        book.active.append([value])
    book.active.cell(book.active.max_row, 1).number_format = "0%"
    book.save(path)
    assert read_texts(path) == list(cells)


def test_formula_cell_yields_saved_result(path):
    save_workbook(path, {"News": [["id", "text"], [1, "a"], [2, "=B2&B2"], [3, '=""']]})
    with pytest.raises(UserError, match="sheet 'News', row 3: B3 is a formula with no saved"):
        read_texts(path)
    assert read_texts(path, "id") == ["1", "2", "3"]
    results = iter(["aa", ""])

    def insert_result(match):
        return f' t="str">{match[1]}<v>{next(results)}</v>'

    edit_part(path, SHEET, lambda xml: re.sub(r">(<f>.*?</f>)<v ?(/>|></v>)", insert_result, xml))
    assert read_texts(path) == ["a", "aa", ""]


def test_error_cell_fails_only_in_requested_column(path):
    save_workbook(path, {"News": [*TABLE, ["#N/A", "Fog"]]})
    assert read_texts(path) == ["Rain", "Sun", "Fog"]
    with pytest.raises(UserError, match="row 4: A4 holds the error #N/A"):
        read_texts(path, "id")


@pytest.mark.parametrize("declared_range", ["A1", "A1:XFD1048576"])
def test_declared_sheet_dimensions_are_ignored(path, declared_range):
    save_workbook(path, {"News": TABLE})
    edit_part(path, SHEET, lambda xml: xml.replace('ref="A1:B3"', f'ref="{declared_range}"'))
    assert read_texts(path) == ["Rain", "Sun"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an old .xls workbook or has a password"),
        ("a.xlsx", b"id,text\n1,Rain\n", "if it is CSV or TSV, name it so"),
        ("a.xlsx", b"", "is empty"),
        ("a.xlsx", b"PK\x03\x04 and no more", "damaged, or not an xlsx workbook"),
        ("a.xlsx.gz", b"", "a regular file, and not compressed"),
    ],
)
def test_non_workbook_content_is_rejected(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_texts(tmp_path / name)
