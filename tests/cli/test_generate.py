import csv
import gzip
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

import trunsum
from trunsum.cli.main import main

TEXTS = ["city storm vote river market train", "train school,\ncity bridge river vote", ""]
TRUNSUM_EXECUTABLE = str(Path(sys.executable).with_name("trunsum"))


@pytest.fixture
def run_summarize(model_directory, capsys):
    def run_main(*arguments):
        capsys.readouterr()
        status = main(["summarize", str(model_directory), *map(str, arguments)])
        output = capsys.readouterr()
        return status, output.out.splitlines(), output.err

    return run_main


def test_records_and_documents_give_one_line_per_text(run_summarize, model_directory, tmp_path):
    expected = 0, trunsum.load(model_directory).summarize(TEXTS), ""
    records = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in TEXTS)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(records.encode()))
    assert run_summarize(tmp_path / "a.jsonl.gz") == expected
    with (tmp_path / "a table").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([("Body", "id"), *((text, 1) for text in TEXTS)])
    assert run_summarize(tmp_path / "a table", "--format", "csv", "--field", "body") == expected
    documents = [tmp_path / f"{i}.txt" for i in range(3)]
    for path, text in zip(documents, TEXTS, strict=True):
        path.write_text(text)
    assert run_summarize("--document", *documents, "--to", "en") == expected


def test_invalid_record_is_reported_after_earlier_outputs(run_summarize, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "city"}\n{"text": "vote"}\n{"text": \n')
    status, lines, error = run_summarize(tmp_path / "a.jsonl")
    assert (status, len(lines), error.count("\n")) == (1, 2, 1)
    assert "a.jsonl, line 3" in error


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_pipe_gets_output_before_next_input(model_directory, engine):
    expected = trunsum.load(model_directory, engine=engine).summarize(TEXTS[:1])[0] + "\n"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [TRUNSUM_EXECUTABLE, "summarize", model_directory, "--engine", engine]
    with subprocess.Popen(command, **pipes) as process:
        for _ in range(2):
            print(TEXTS[0], file=process.stdin, flush=True)
            assert process.stdout.readline() == expected
    assert process.returncode == 0


def test_option_error_is_reported_without_waiting_for_input(model_directory):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [TRUNSUM_EXECUTABLE, "translate", model_directory, "--to", "fr"], **pipes
    ) as process:
        (line,) = process.stderr.read().splitlines()
    assert process.returncode == 1 and "it has: en" in line


@pytest.mark.parametrize("command", ["summarize", "translate"])
def test_concatenated_shards_equal_unsharded_output(model_directory, tmp_path, command):
    texts = [*TEXTS, "Stadt Brücke Wahl", "Zug Markt"]
    with (tmp_path / "in.csv").open("w", newline="", encoding="cp1252") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])

    def generate_to_file(name, *flags):
        arguments = [model_directory, tmp_path / "in.csv", "-o", tmp_path / name, *flags]
        assert main([command, *map(str, arguments), "--encoding", "cp1252"]) == 0
        return (tmp_path / name).read_text(encoding="utf-8")

    unsharded = generate_to_file("unsharded.jsonl")
    assert (
        "".join(generate_to_file(f"{part}.jsonl", "--shard", f"{part}/2") for part in (1, 2))
        == unsharded
    )
    results = trunsum.load(model_directory).generate(texts, command)
    assert list(map(json.loads, unsharded.splitlines())) == [
        {"number": index + 1, "id": str(index), "text": text} | asdict(result)
        for index, (text, result) in enumerate(zip(texts, results, strict=True))
    ]
