"""The `extract` and `train-extractor` commands."""

import gzip
import json
import lzma
from pathlib import Path

import pytest

from tests.preprocess.extract.pages import PARAGRAPHS, TITLE, build_html
from trunsum_preprocess.cli import main
from trunsum_preprocess.extract import sources


@pytest.fixture
def run_extract(capsys, tmp_path, monkeypatch):
    """A function that runs `extract` in tmp_path, and returns (status, records, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(arguments):
        status = main(["extract", *arguments.split(), "--workers", "2"])
        stdout, stderr = capsys.readouterr()
        return status, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_command


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_extract_reads_directory_of_html_text_and_compressed_pages(run_extract):
    files = {
        "in/a.html": build_html(),
        "in/b.html.gz": gzip.compress(build_html().encode()),
        "in/c/view?id=3.1": lzma.compress(build_html().encode("utf-16")),
        "in/d.txt": "\n".join([TITLE, "3 May 2021", *PARAGRAPHS]),
    }
    for name, content in (files | {"in/logo.png": "", "in/a_files/ad.html": build_html()}).items():
        write_file(name, content)
    status, records, stderr = run_extract("in")
    article = {"title": TITLE, "date": "2021-05-03", "text": "\n".join(PARAGRAPHS)}
    assert (status, records) == (0, [{"file": name, **article} for name in files])
    assert "4 page(s) extracted; 2 skipped" in stderr


@pytest.mark.parametrize("argument", ["crawl", "crawl/pages.jsonl"])
def test_extract_uses_url_and_charset_from_crawl_manifest(run_extract, argument):
    title, url = "Совет одобрил новый мост", "https://example.org/2021/05/03/bridge"
    write_file("crawl/p/1", build_html(title, "", head="<meta charset=cp1252>").encode("koi8_r"))
    entry = {"url": url, "file": "p/1", "content_type": 'text/html; charset="KOI8-R"'}
    write_file("crawl/pages.jsonl", json.dumps(entry))
    (record,) = run_extract(argument)[1]
    assert (record["title"], record["date"], record["url"]) == (title, "2021-05-03", url)


def test_extract_rejects_manifest_path_outside_directory(run_extract):
    write_file("a.html", build_html())
    write_file("crawl/pages.jsonl", json.dumps({"file": "../a.html"}))
    status, records, stderr = run_extract("crawl")
    assert (status, records) == (1, []) and "pages.jsonl, line 1" in stderr


def test_extract_logs_invalid_pages_and_continues(run_extract, caplog, monkeypatch):
    monkeypatch.setattr(sources, "MAX_PAGE_BYTES", 5000)
    invalid_files = {
        "truncated.html.gz": (gzip.compress(build_html().encode())[:200], "damaged"),
        "huge.html.gz": (gzip.compress(build_html().encode() * 50), "over the limit"),
        "paper.html": (b"%PDF-1.7 ...", "a PDF"),
        "empty.html": (b"", "empty"),
        "old.txt": ("Title\nBrücke über die Mosel".encode("cp1252"), "line 2"),
    }
    for name, (content, _) in invalid_files.items():
        write_file(name, content)
    write_file("good.html", build_html())
    status, _, stderr = run_extract(f"{' '.join(invalid_files)} good.html -o out.jsonl")
    assert status == 1 and "1 page(s) extracted; 5 failed" in stderr
    assert json.loads(Path("out.jsonl").read_text())["title"] == TITLE
    for message, (name, (_, cause)) in zip(caplog.messages, invalid_files.items(), strict=True):
        assert name in message and cause in message
    assert run_extract("missing.html good.html --allow-failures")[0] == 0
    assert "über" in json.dumps(run_extract("old.txt --encoding cp1252")[1], ensure_ascii=False)
    assert "already exists" in run_extract("good.html -o out.jsonl")[2]
    assert run_extract("empty.html -o none.jsonl")[0] == 1 and not Path("none.jsonl").exists()


@pytest.mark.parametrize("flags", [[], ["--from-scratch"]])
def test_train_extractor_learns_site_specific_layout(run_extract, flags, capsys):
    """On this site, the <h1> is the name of a column and the <h2> is the title."""

    def build_column_page(index):
        return build_html(
            f"Notes from the old town hall</h1><h2>Bridge vote, round {index}</h2><h1>"
        )

    for index in range(9):
        write_file(f"{index}.html", build_column_page(index))
    rows = [f'{index}.html,"Bridge vote, round {index}",2021-05-03' for index in range(8)]
    write_file("labels.csv", "\n".join(["file,title,date", *rows]))
    assert run_extract("8.html")[1][0]["title"] == "Notes from the old town hall"
    assert main(["train-extractor", "labels.csv", "-o", "w.json", "--workers", "1", *flags]) == 0
    assert "training pages: 8 headlines, 8 dates" in capsys.readouterr().out
    assert run_extract("8.html --weights w.json")[1][0]["title"] == "Bridge vote, round 8"
    assert main(["train-extractor", "labels.csv", "-o", "w.json"]) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[]", "not an extractor's weights"),
        ('{"format": "trunsum extractor", "version": 1}', "damaged"),
        ('{"format": "trunsum extractor", "version": 2}', "upgrade"),
        ('{"format": "other"}', "format is 'other'"),
        ('{"format": "trunsum extractor", "version": 1, "html": {"x": {}}}', "unknown key 'x'"),
    ],
)
def test_extract_rejects_invalid_weights_file(run_extract, content, cause):
    write_file("w.json", content)
    status, _, stderr = run_extract("a.html --weights w.json")
    assert status == 1 and cause in stderr
