"""Hugging Face data sets in the manifest."""

import pytest

from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError

datasets = pytest.importorskip("datasets")

PAIRS = [("eins", "one"), ("zwei", "two"), ("drei", ""), ("vier", "four")]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    rows = [{"translation": {"de": de, "en": en or None}, "id": 1} for de, en in PAIRS]
    train = datasets.Dataset.from_list(rows)
    splits = datasets.DatasetDict(train=train, validation=train.select([3]))
    splits.save_to_disk(directory / "saved")
    train.to_parquet(directory / "repository/train.parquet")
    return directory


def get_reader(directory, entry):
    (directory / "corpora.yaml").write_text(
        f"corpora:\n  news: {{task: translate, source_lang: de, target_lang: en, {entry}}}"
    )
    (corpus,) = read_manifest(directory / "corpora.yaml").corpora
    ((reader,),) = corpus.splits.values()
    return reader


@pytest.mark.parametrize(
    ("entry", "row_numbers"),
    [
        ("train: saved", [1, 2, 3, 4]),
        ("valid: saved", [1]),
        ("test: saved/train, source_field: translation.de", [1, 2, 3, 4]),
        ("test: {dataset: saved, split: 'train[-50%:]'}", [3, 4]),
        ("train: {dataset: saved, split: 'train[:1]'}", [1]),
    ],
)
def test_entry_selects_a_split_and_its_rows(directory, entry, row_numbers):
    pairs = PAIRS[3:] if entry.startswith("valid") else PAIRS
    assert list(get_reader(directory, entry)) == [(row, pairs[row - 1]) for row in row_numbers]


def test_checksum_depends_on_the_pairs_and_not_on_their_storage(directory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", directory / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    saved, repository, valid = (
        get_reader(directory, entry).compute_checksum()
        for entry in ("train: saved", "train: {dataset: repository}", "valid: saved")
    )
    assert saved == repository != valid


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("test: saved", "no split 'test'; set `split` to one of train, validation"),
        ("train: saved, source_field: text", "split train: no field 'text' among .*translation.de"),
        ("train: saved, source_field: id", "row 1: the field 'id' holds a int"),
        ("train: {dataset: saved, split: 'train[a]'}", "cannot load the data set"),
        ("train: {dataset: ./missing}", "line 2: dataset must be a directory or a hub name"),
    ],
)
def test_bad_entry_is_named(directory, entry, message):
    with pytest.raises(UserError, match=message):
        list(get_reader(directory, entry))
