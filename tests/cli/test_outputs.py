"""`-o` and `--shard`, through `trunsum lead`, which shares them with summarize and translate."""

import json
import subprocess
from argparse import Namespace
from pathlib import Path

import pytest

from trunsum.cli.io import InputRecord
from trunsum.cli.main import main
from trunsum.cli.output import OutputRecord, write_results
from trunsum.io.records import read_records

TEXTS = ["Brücke über den Fluss", "", 'Rat sagt "nein", wieder', "Sturm im Hafen", ""]
OUTPUTS = ["Brücke über", "", "Rat sagt", "Sturm im", ""]


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("".join(f"{text}\n" for text in TEXTS), encoding="utf-8")


def run_lead(arguments):
    return main(["lead", "--words", "2", *arguments.split()])


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.tsv.gz", "new/a.XLSX"])
def test_output_table_pairs_texts_with_outputs_and_can_be_scored(name, capsys):
    assert run_lead(f"in.txt -o {name}") == run_lead("in.txt -o a.txt") == 0
    assert Path("a.txt").read_text(encoding="utf-8").splitlines() == OUTPUTS
    rows = [row for _, row in read_records(Path(name), ["number", "text", "output"])]
    assert rows == list(zip("12345", TEXTS, OUTPUTS, strict=True))
    assert main(f"score {name} a.txt --lang de --json --metrics chrf".split()) == 0
    assert json.loads(capsys.readouterr().out)["chrf"]["score"] == 100


def test_explicit_lines_format_reads_json_unparsed(capsys):
    Path("records.txt").write_text('{"text": "one two"}')
    assert run_lead("records.txt --format lines") == 0
    assert "text" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv", "a.tsv", "a.xlsx"])
@pytest.mark.parametrize("documents", [None, ["a"], ["a", "b"]])
def test_paragraph_breaks_are_kept_unless_they_would_misalign_lines(name, documents):
    output = "One.\n\nTwo."
    result = OutputRecord(InputRecord(1, "text"), {"output": output})
    write_results(Namespace(output=Path(name), document=documents), [result])
    if name == "a.txt":
        assert Path(name).read_text() == (f"{output}\n" if documents == ["a"] else "One. Two.\n")
    else:
        assert [row for _, row in read_records(Path(name), ["output"])] == [(output,)]


def test_document_records_include_file_name():
    Path("b.txt").write_text("One two\nthree")
    assert run_lead("--document in.txt b.txt --shard 2/2 -o a.jsonl") == 0
    expected = {"number": 2, "file": "b.txt", "text": "One two\nthree", "output": "One two"}
    assert json.loads(Path("a.jsonl").read_text()) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.txt -o in.txt", "in.txt already exists"),
        ("in.txt -o link.csv", "link.csv already exists"),
        ("in.txt -o a.parquet", "tables are written as"),
        ("in.txt -o a.xls", "tables are written as"),
        *[
            (f"in.txt -o a.{suffix}", "tables are written as")
            for suffix in ["ods", "DOCX", "html", "html.gz", "pdf", "sgm", "srt", "zip"]
        ],
        ("page.html", "a .html file is not plain text"),
        ("--document page.html", "a .html file is not plain text"),
        ("--document bad.jsonl", "a .jsonl file is not plain text"),
        ("records.txt", "line 1: this is JSON"),
        ("markup.txt", "line 1: this is markup"),
        ("bad.jsonl -o a.txt", "bad.jsonl, line 2"),
        ("bad.jsonl -o a.xlsx", "bad.jsonl, line 2"),
        ("--shard 1/2 -o a.txt", "not a pipe"),
        ("in.txt --sheet May -o a.txt", "--sheet needs"),
        ("in.txt --encoding klingon -o a.txt", "unknown encoding"),
    ],
)
def test_failed_command_changes_no_file(arguments, message, capsys):
    Path("bad.jsonl").write_text('{"text": "a"}\n{')
    Path("page.html").write_text("<p>a</p>")
    Path("records.txt").write_text('{"text": "a"}')
    Path("markup.txt").write_text('<refset setid="a">')
    Path("link.csv").symlink_to("absent")
    original_state = set(Path().iterdir()), Path("in.txt").read_bytes()
    assert run_lead(arguments) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert (set(Path().iterdir()), Path("in.txt").read_bytes()) == original_state


@pytest.mark.parametrize("shard_count", [2, 7])
@pytest.mark.parametrize(
    ("suffix", "merge_command"),
    [
        ("txt", "cat part{1..N}.txt"),
        ("jsonl", "cat part{1..N}.jsonl"),
        ("csv", "cat part1.csv; tail -qn +2 part{2..N}.csv"),
        ("tsv", "cat part1.tsv; tail -qn +2 part{2..N}.tsv"),
    ],
)
def test_documented_shard_merge_equals_unsharded_file(suffix, merge_command, shard_count):
    assert run_lead(f"in.txt -o unsharded.{suffix}") == 0
    for shard_number in range(1, shard_count + 1):
        assert (
            run_lead(f"in.txt --shard {shard_number}/{shard_count} -o part{shard_number}.{suffix}")
            == 0
        )
    merged = subprocess.check_output(["bash", "-c", merge_command.replace("N", str(shard_count))])
    assert merged == Path(f"unsharded.{suffix}").read_bytes()


def write_json_lines(name, records):
    Path(name).write_text("".join(f"{json.dumps(record)}\n" for record in records))


def read_json_lines(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def test_records_keep_own_fields_and_rename_those_whose_name_is_taken():
    own = {"id": 2**60, "tags": ["a", {"b": None}], "body": ["One two.", "Three."]}
    taken = {"text": "teaser", "output": "old", "input_output": "older", "number": "7a"}
    write_json_lines("in.jsonl", [own | taken, {"body": "Four", "text": "Four"}])
    assert run_lead("in.jsonl --field body -o a.jsonl") == 0
    renamed = {"input_text": "teaser", "input_input_output": "old", "input_number": "7a"}
    assert read_json_lines("a.jsonl") == [
        {"number": 1, "text": "One two. Three.", "output": "One two", "input_output": "older"}
        | own
        | renamed,
        {"number": 2, "text": "Four", "output": "Four", "body": "Four"},
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_table_has_a_column_for_each_key_of_any_record(name):
    write_json_lines("in.jsonl", [{"text": "a", "id": 2**60}, {"text": "b", "=x": "=1", "t": [1]}])
    assert run_lead(f"in.jsonl -o {name}") == run_lead(f"{name} -o b.jsonl") == 0
    rows = [(r["input_output"], r["id"], r["t"]) for r in read_json_lines("b.jsonl")]
    assert rows == [("a", str(2**60), ""), ("b", "", "[1]")]
    assert "=1" in read_json_lines("b.jsonl")[1].values()


@pytest.mark.parametrize(
    ("name", "content", "bad_lines"),
    [
        (
            "a.jsonl",
            b'{"text": "a"}\n{"text": \n{"id": 1}\n{"text": "\xff"}\n{"text": "e"}',
            [2, 3, 4],
        ),
        ("a.csv", b"id,text\n1,a\n2\n3,c,c\n\xff,d\n5,e\n", [3, 4, 5]),
        ("a.txt", b"a\n\xff\nc\xc3\n\x80\ne\n", [2, 3, 4]),
    ],
)
def test_on_error_skip_reports_each_invalid_record_once(name, content, bad_lines, caplog):
    Path(name).write_bytes(content)
    assert run_lead(f"{name} -o out.jsonl") == 1
    for shard in (1, 2):
        assert run_lead(f"{name} --on-error skip --shard {shard}/2 -o {shard}.jsonl") == 0
    records = read_json_lines("1.jsonl") + read_json_lines("2.jsonl")
    assert [(record["number"], record["output"]) for record in records] == [(1, "a"), (5, "e")]
    locations = [message.partition(":")[0] for message in caplog.messages]
    assert locations == [f"skipped {name}, line {number}" for number in bad_lines]


def test_on_error_skip_fails_if_no_record_is_valid(capsys):
    write_json_lines("in.jsonl", [{"body": "a"}, {"body": "b"}])
    assert run_lead("in.jsonl --on-error skip -o a.jsonl") == 1
    assert "no record is valid" in capsys.readouterr().err and not Path("a.jsonl").exists()
