import csv
import gzip
import json
import subprocess
import sys

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trunsum.errors import UserError
from trunsum.io import xlsx
from trunsum.io.records import read_records
from trunsum.text.writing import write_table

FORMULAS = ["=1+1", "+49 vote", "-5 degrees", "@home", " \t=A1", "＝1"]


def write_texts(path, texts):
    write_table(path, ["number", "text"], enumerate(texts))
    return path


def read_texts(path, field="text", **options):
    return [text for _, (text,) in read_records(path, [field], **options)]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_delimited_output_has_bom_and_escapes_formulas(tmp_path, suffix, delimiter):
    path = write_texts(tmp_path / f"a.{suffix}", [*FORMULAS, "grün = 1"])
    with path.open(encoding="utf-8", newline="") as file:
        assert file.read(1) == "\ufeff"
        cells = [row["text"] for row in csv.DictReader(file, delimiter=delimiter)]
    assert cells == [*(f"'{text}" for text in FORMULAS), "grün = 1"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json"])
def test_formula_escape_is_undone_on_reading(tmp_path, suffix):
    texts = [*FORMULAS, "'=1", "''-1", "'Tis so", " padded ", '"a\tb\nc"', "two\n\nparagraphs", ""]
    assert read_texts(write_texts(tmp_path / f"a.{suffix}", texts)) == texts


@pytest.mark.parametrize(
    ("header", "expected"),
    [("id;text;note", "'@home' opens"), ("number;text;output", "@home' opens")],
)
def test_apostrophe_is_removed_only_from_own_output(tmp_path, header, expected):
    (tmp_path / "a.csv").write_text(f"\ufeff{header}\r\n1;'@home' opens;x\r\n", newline="")
    assert read_texts(tmp_path / "a.csv") == [expected]


@pytest.mark.parametrize("texts", [[], ["a"], ["a", "b"]])
def test_json_suffix_writes_one_array(tmp_path, texts):
    records = json.loads(write_texts(tmp_path / "a.json", texts).read_text())
    assert [record["text"] for record in records] == texts


def test_compression_suffix_is_case_insensitive(tmp_path):
    content = gzip.decompress(write_texts(tmp_path / "A.JSONL.GZ", ["a"]).read_bytes())
    assert json.loads(content) == {"number": 0, "text": "a"}


def test_workbook_preserves_text_and_number_types(tmp_path):
    texts = [*FORMULAS, "#N/A", "007"]
    sheet = openpyxl.load_workbook(write_texts(tmp_path / "a.xlsx", texts)).active
    assert [(cell.value, cell.data_type) for cell in sheet["B"][1:]] == [(t, "s") for t in texts]
    assert [cell.value for cell in sheet["A"][1:]] == list(range(8))


@pytest.mark.parametrize("text", ["a" * 32_768, "😀" * 40_000, "a\r" * 9_000], ids=len)
def test_overlong_cell_continues_in_second_sheet(tmp_path, caplog, text):
    path = write_texts(tmp_path / "a.xlsx", ["b" * 32_767, text])
    assert read_texts(path) == ["b" * 32_767, text]
    workbook = openpyxl.load_workbook(path)
    chunks = [workbook["Table"]["B3"].value, *read_texts(path, "continuation")]
    assert max(len(chunk.encode("utf-16-le")) for chunk in chunks) <= 2 * 32_767
    assert set(read_texts(path, "cell")) == {"B3"} and "too long for a cell" in caplog.text


def test_missing_continuation_is_rejected(tmp_path):
    path = write_texts(tmp_path / "a.xlsx", ["a" * 40_000])
    workbook = openpyxl.load_workbook(path)
    del workbook["Continued"]
    workbook.save(path)
    with pytest.raises(UserError, match="row 2: the sheet Continued has no continuation for B2"):
        read_texts(path)


def test_workbook_over_row_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_SHEET_ROWS", 3)
    with pytest.raises(UserError, match="a sheet holds 3 rows"):
        write_texts(tmp_path / "a.xlsx", "abc")
    assert not list(tmp_path.iterdir())


def test_concurrently_created_file_is_preserved(tmp_path):
    def generate_texts():
        yield "output"
        (tmp_path / "a.csv").write_text("existing")

    with pytest.raises(UserError, match="already exists"):
        write_texts(tmp_path / "a.csv", generate_texts())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


special_fragments = st.lists(st.sampled_from([*'a =\0\x0b\r\n\t"<&😀\uffff_', "_x000D", "x005F_"]))


@pytest.mark.parametrize("suffix", ["xlsx", "jsonl.gz"])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.text() | special_fragments.map("".join), max_size=8))
@example(["half \ud83d", "_x000D_", "_x000D\r", " "])
def test_arbitrary_text_round_trips(tmp_path_factory, suffix, texts):
    assert read_texts(write_texts(tmp_path_factory.mktemp("table") / f"a.{suffix}", texts)) == texts


@pytest.mark.parametrize("rows", [1, 2000])  # the archive fails, or the temporary sheet
def test_full_disk_gives_one_line_error_for_workbook(tmp_path, rows):
    program = """
import resource, sys
from trunsum.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
sys.exit(main(["lead", "--words", "2", "-o", "out.xlsx"]))
"""
    command, texts = [sys.executable, "-B", "-c", program], "some text\n" * rows
    process = subprocess.run(command, input=texts, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1 and not any(tmp_path.iterdir())
    assert process.stderr.count("\n") == 1 and "File too large" in process.stderr
