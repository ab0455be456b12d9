"""One table, in each common format and encoding, gives the same result in every reader."""

import csv
import io
import json
import unicodedata
from pathlib import Path

import pytest

from tests.io.builders import save_parquet, save_workbook
from trunsum.cli.main import main
from trunsum.data.manifest import read_manifest
from trunsum.text.normalize import normalize_text

TEXTS = ['Die Brücke, sagte er,\nist "schön"', "Züge fallen aus; Köln wartet für 3 €"]
TITLES = ["Brücke eröffnet", "Züge fallen aus"]
ROWS = [("text", "title"), *zip(TEXTS, TITLES, strict=True)]
IRREGULAR_ROWS = [("Export für Mai",), (), ("TEXT", " Title"), ROWS[1], (), ("", ""), ROWS[2]]


def format_delimited(rows, delimiter=","):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return content.getvalue()


LAYOUTS = {
    "commas.csv": format_delimited(ROWS),
    "semicolons.csv": format_delimited(ROWS, ";"),
    "tabs.csv": format_delimited(ROWS, "\t"),
    "irregular.csv": format_delimited(IRREGULAR_ROWS, ";"),
    "irregular.tsv": format_delimited(IRREGULAR_ROWS, "\t"),
    "a.jsonl": "".join(
        json.dumps({"Text": text, "TITLE": title}, ensure_ascii=False) + "\n\n"
        for text, title in ROWS[1:]
    ),
}
ENCODERS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "nfd": lambda text: unicodedata.normalize("NFD", text).encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.fixture
def assert_readable(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("out.txt").write_text("\n".join(TITLES), encoding="utf-8")

    def assert_all_readers_agree(name, encoding=None):
        flags = ["--encoding", f"{name}={encoding}"] if encoding else []
        assert main(["lead", name, "--words", "2", *flags]) == 0
        assert capsys.readouterr().out == "Die Brücke\nZüge fallen\n"
        score_flags = ["--lang", "de", "--metrics", "chrf", "--resamples", "1", "--json"]
        assert main(["score", "out.txt", name, *score_flags, *flags]) == 0
        assert json.loads(capsys.readouterr().out)["chrf"]["score"] == 100
        corpus = {"task": "summarize", "source_lang": "de", "target_lang": "de", "train": name}
        corpus |= {"source_field": "text", "target_field": "title", "encoding": encoding or "utf8"}
        Path("corpora.yaml").write_text(json.dumps({"corpora": {"news": corpus}}))
        (files,) = read_manifest(Path("corpora.yaml")).corpora[0].splits["train"]
        texts = [normalize_text(text) for _, pair in files for text in pair]
        assert texts == [normalize_text(text) for row in ROWS[1:] for text in row]

    return assert_all_readers_agree


@pytest.mark.parametrize("encoder_name", ENCODERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_text_table_is_read_in_any_layout_and_encoding(
    assert_readable, capsys, layout, encoder_name
):
    name = f"my {layout}"
    Path(name).write_bytes(ENCODERS[encoder_name](LAYOUTS[layout]))
    assert_readable(name, "cp1252" if encoder_name == "cp1252" else None)
    if encoder_name == "cp1252":
        assert main(["lead", name, "--words", "2"]) == 1
        assert "save the file as UTF-8, or give --encoding " in capsys.readouterr().err


def test_workbook_is_read(assert_readable):
    assert_readable(
        save_workbook(Path("my news.xlsx"), {"Notes": [["Read me"]], "News": IRREGULAR_ROWS}).name
    )


def test_parquet_file_is_read(assert_readable):
    assert_readable(save_parquet(Path("my news.parquet"), {"Text": TEXTS, "Title": TITLES}).name)
