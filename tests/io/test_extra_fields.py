"""Reading records together with the fields that were not requested by name."""

import datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from trunsum.errors import UserError
from trunsum.io.records import read_full_records

FIELDS = ["title", "text"]


def test_json_extra_fields_keep_their_types(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('\n{"id": 7, "Title": 2024, "text": "b", "tags": ["x"], "n": NaN}\n \n')
    extra_fields = {"id": 7, "tags": ["x"], "n": None}
    assert list(read_full_records(path, FIELDS)) == [(2, ("2024", "b"), extra_fields)]


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ";"), ("a.tsv", "\t")])
def test_table_extra_fields_are_the_named_columns(tmp_path, name, separator):
    path = tmp_path / name
    path.write_text("Export\n,note,TEXT,title,note\n0,x,b,a,y\n".replace(",", separator))
    assert list(read_full_records(path, FIELDS)) == [(3, ("a", "b"), {"note": "x", "note_": "y"})]


def test_table_may_lack_a_header_or_rows(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("title,text,id\n")
    assert list(read_full_records(path, FIELDS)) == []
    assert list(read_full_records(path, ["2", "1"])) == [(1, ("text", "title"), {})]
    with pytest.raises(UserError, match="no header names 'body'"):
        list(read_full_records(path, ["body"]))


def test_workbook_extra_fields_are_strings(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["id", "title", "text", "note"], [7, "a", "b"]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    records = list(read_full_records(tmp_path / "a.xlsx", FIELDS))
    assert records == [(2, ("a", "b"), {"id": "7", "note": ""})]


def test_parquet_reader_warns_of_omitted_columns(tmp_path, caplog):
    row = {"title": "a", "text": "b", "day": datetime.date(2024, 5, 1), "site": {"name": "x"}}
    table = pyarrow.Table.from_pylist([row | {"tags": ["x"], "image": b"\xff"}])
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    records = list(read_full_records(tmp_path / "a.parquet", FIELDS))
    assert records == [(1, ("a", "b"), {"day": "2024-05-01", "site.name": "x", "tags": ["x"]})]
    assert "'image'" in caplog.text
