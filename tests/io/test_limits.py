"""Small files that decompress or expand to huge sizes, read under a memory limit."""

import gzip
import json
import lzma
import os
import struct
import subprocess
import sys
import zipfile

import pytest
from xopen import xopen

from tests.io.builders import SHEET, edit_part, save_parquet, save_workbook
from trunsum.errors import UserError
from trunsum.io import aligned
from trunsum.io.records import TextFile

READ_FILES_PROGRAM = """
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError
from trunsum.io.lines import read_document, read_lines
from trunsum.io.records import read_records
readers = {"yaml": read_manifest, "document": read_document, "txt": read_lines}
errors = {}
for path in pathlib.Path().iterdir():
    try:
        list(readers.get(path.name.split(".")[1], lambda p: read_records(p, ["text"]))(path))
    except UserError as error:
        errors[path.name] = str(error)
print(json.dumps(errors))
"""
TOO_LONG = "over the limit of 16,000,000 characters"
TOO_COMPRESSED = "over the limit of 100 times"
EXPECTED_CAUSES = {
    "line.txt.gz": f"line 2: {TOO_LONG}",
    "line.txt.xz": f"line 2: {TOO_LONG}",
    "line.txt.zst": f"line 2: {TOO_LONG}",
    "quote.csv.gz": f"line 2: {TOO_LONG}",
    "quote.tsv.gz": f"line 2: {TOO_LONG}",
    "fields.csv.gz": f"line 2: {TOO_LONG}",
    "header.csv.gz": "line 1: no header",
    "endless.document.gz": f"line 16001: {TOO_LONG}",
    "deep.jsonl.gz": "line 1: the JSON is nested too deeply",
    "long.yaml.gz": "line 1001: over the limit of 1,000,000 characters",
    "deep.yaml": "line 1: over the limit of 50 levels",
    "aliases.yaml": "line 7: over the limit of 100,000 values",
    "strings.xlsx": TOO_COMPRESSED,
    "understated.xlsx": "wrong checksum",
    "bzip2.xlsx": "a method that xlsx does not allow",
    "entities.xlsx": "could not read worksheets",
    "long.parquet": f"row 2: {TOO_LONG}",
    "packed.parquet": TOO_COMPRESSED,
}


def write_streams(directory):
    """Compressed streams can be concatenated, so 4 GB requires compressing only 1 MB."""
    line = b"x" * 999 + b"\n"
    for name, start, unit in [
        ("line.txt.gz", b"ok\n", b"x"),
        ("quote.csv.gz", b'text,id\n"', line),
        ("quote.tsv.gz", b'text\tid\n"', b"x" * 999_999 + b"\n"),
        ("fields.csv.gz", b"text,id\n", b'"' + line + b'",'),
        ("header.csv.gz", b"", b"x," * 499_999 + b"\n"),
        ("endless.document.gz", b"", line),
        ("long.yaml.gz", b"", line),
    ]:
        block = gzip.compress(unit * (1_000_000 // len(unit)))
        (directory / name).write_bytes(gzip.compress(start) + block * 4000)
    block = lzma.compress(b"x" * 1_000_000, preset=0)
    (directory / "line.txt.xz").write_bytes(lzma.compress(b"ok\n") + block * 4000)
    with xopen(directory / "line.txt.zst", "wb", threads=0) as file:
        file.write(b"ok\n" + b"x" * 17_000_000)
    (directory / "deep.jsonl.gz").write_bytes(gzip.compress(b'{"text":' + b"[" * 1_000_000))


def write_manifests(directory):
    (directory / "deep.yaml").write_text("corpora: " + "[" * 100_000)
    levels = (f"  a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(30))
    (directory / "aliases.yaml").write_text("corpora:\n  a0: &a0 {task: x}\n" + "".join(levels))


def write_workbooks(directory):
    def save_edited_workbook(name, *change):
        return edit_part(save_workbook(directory / name, {"A": [["text"], ["a"]]}), *change)

    oversized_workbook = save_edited_workbook(
        "strings.xlsx", "xl/sharedStrings.xml", lambda xml: xml + " " * 9_000_000
    )
    content = bytearray(oversized_workbook.read_bytes())
    entry = content.rfind(b"xl/sharedStrings.xml") - 46  # in the archive's directory
    struct.pack_into("<I", content, entry + 24, 100)
    (directory / "understated.xlsx").write_bytes(content)
    save_edited_workbook("bzip2.xlsx", SHEET, lambda xml: xml + " ", zipfile.ZIP_BZIP2)
    save_edited_workbook(
        "entities.xlsx", SHEET, lambda xml: '<!DOCTYPE a [<!ENTITY a "aa">]>' + xml
    )


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    write_streams(directory)
    write_manifests(directory)
    write_workbooks(directory)
    for name, size in [("long", 16_000_001), ("packed", 65_000_000)]:
        save_parquet(directory / f"{name}.parquet", {"text": ["a", "x" * size]}, compression="zstd")
    # Each thread of a numerical library reserves address space.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", READ_FILES_PROGRAM]
    return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


@pytest.mark.parametrize("name", EXPECTED_CAUSES)
def test_oversized_input_error_names_file_and_cause(errors, name):
    assert name in errors[name] and EXPECTED_CAUSES[name] in errors[name]


@pytest.mark.parametrize("limit", ["MAX_SCORED_TEXTS", "MAX_SCORED_CHARACTERS"])
def test_read_aligned_texts_enforces_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(aligned, limit, 2)
    (tmp_path / "a").write_text("a\nb\nc\n")
    with pytest.raises(UserError, match="a, text 3: over the limit of 2 "):
        aligned.read_aligned_texts([TextFile(tmp_path / "a")])
