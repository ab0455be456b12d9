"""Globs in the manifest."""

import pytest

from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError


@pytest.fixture
def read_pairs(tmp_path):
    directory = tmp_path / "my [data]"

    def write_and_read(entry, files):
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        (directory / "corpora.yaml").write_text(
            "corpora:\n  news:\n    task: translate\n    source_lang: de\n    target_lang: en\n"
            f"    source_field: de\n    target_field: en\n    train: {entry}\n"
        )
        (corpus,) = read_manifest(directory / "corpora.yaml").corpora
        return [texts for reader in corpus.splits["train"] for _, texts in reader]

    return write_and_read


def test_glob_reads_visible_files_of_any_format_in_name_order(read_pairs):
    files = {
        "news/b.json": '[\n {"de": "zwei", "en": "two"},\n {"de": "drei", "en": "three"}\n]',
        "news/a/1.csv": "de,en\neins,one\n",
        "news/._b.json": "\0",
    }
    assert read_pairs("news/**/*", files) == [("eins", "one"), ("zwei", "two"), ("drei", "three")]


def test_existing_file_is_not_a_glob(read_pairs):
    files = {"a[1].csv": "de,en\nja,yes\n", "a1.csv": "de,en\nnein,no\n"}
    assert read_pairs("a[1].csv", files) == [("ja", "yes")]


def test_aligned_globs_are_paired_by_wildcard_and_not_by_order(read_pairs):
    files = {"a.de": "eins", "a.e.de": "zwei", "a.en": "one", "a.e.en": "two"}
    pairs = read_pairs("{source: '*.de', target: '*.en'}", files)
    assert pairs == [("eins", "one"), ("zwei", "two")]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{source: '*.de', target: '*.en'}", r"no target file corresponds to .*b\.de"),
        ("a*.csv", r"no file matches .*a\*\.csv"),
        ("*.de", "not valid YAML: .*put quotes around a glob"),
    ],
)
def test_bad_glob_is_reported_with_its_line(read_pairs, entry, message):
    with pytest.raises(UserError, match=f"line 8: {message}"):
        read_pairs(entry, {"a.de": "ja", "b.de": "nein", "a.en": "yes", "c.en": "no"})
