import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.tokenization.tokenizers import train_tokenizer
from trunsum.data.prepared import (
    Corpus,
    PreparedData,
    SplitWriter,
    get_id_dtype,
    write_prepared_index,
)
from trunsum.errors import UserError
from trunsum.tokenization.vocabulary import Vocabulary


def write_split(directory, chunks, size=64):
    """Store the rows of `chunks` as the sources of test.news, with empty targets."""
    vocabulary = replace(Vocabulary.build(train_tokenizer(), ["en"]), size=size)
    writer, id_dtype = SplitWriter(directory, "news", "test"), get_id_dtype(vocabulary)
    for rows in chunks:
        ids = np.array([index for row in rows for index in row], id_dtype)
        writer.add_ids("source", ids, np.array([len(row) for row in rows], int))
        writer.add_ids("target", ids[:0], np.zeros(len(rows), int))
        writer.add_references(["two\nlines\u2028"] * len(rows))
    sizes = {"test": sum(map(len, chunks))}
    write_prepared_index(
        directory, vocabulary, [Corpus("news", "translate", "de", "en", 1.0, sizes)]
    )
    return PreparedData(directory).split("news", "test")


@pytest.mark.parametrize("size", [2**16, 2**16 + 8])
def test_sequences_round_trip_across_chunks(tmp_path, size):
    split = write_split(tmp_path, [[[4, 5], []], [], [[size - 1]]], size)
    assert len(split) == 3
    assert [row.tolist() for row in split.source] == [[4, 5], [], [size - 1]]
    assert split.source[-3].tolist() == [4, 5]
    assert split.source.lengths.tolist() == [2, 0, 1]
    assert split.source.lengths.dtype == split.source[0].dtype == np.int64
    assert split.target[2].tolist() == []
    assert split.references() == ["two\nlines\u2028"] * 3


def test_split_pickles_without_its_ids(tmp_path):
    split = write_split(tmp_path, [[[7] * 10] * 5000])
    assert split.source.lengths.sum() == 50_000
    pickled = pickle.dumps(split)
    assert len(pickled) < 2000
    assert pickle.loads(pickled).source[4999].tolist() == [7] * 10


def test_missing_split_error_lists_the_available_splits(tmp_path):
    write_split(tmp_path, [[[4]]])
    with pytest.raises(UserError, match=r"no valid\.news, only test\.news"):
        PreparedData(tmp_path).split("news", "valid")


def test_truncated_file_is_rejected(tmp_path):
    write_split(tmp_path, [[[4, 5]]])
    (tmp_path / "news/test.source.ids").write_bytes(b"\4\0")
    with pytest.raises(UserError, match=r"test\.source\.ids is missing or damaged"):
        PreparedData(tmp_path)


def test_corpus_is_stored_under_the_released_keys():
    corpus = Corpus("drafts", "refine", "de", "en", 2.0, {"train": 3}, refiner_omits_source=True)
    assert json.dumps(corpus.to_dict()) == (
        '{"name": "drafts", "task": "refine", "source_lang": "de", "target_lang": "en", '
        '"weight": 2.0, "sizes": {"train": 3}, "draft_alone": true}'
    )
    assert Corpus.from_dict(corpus.to_dict()) == corpus


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"weight"', '"domain": "sport", "weight"', r"corpora\[0\]: unknown key 'domain'"),
        ('"weight": 1.0,', "", r"corpora\[0\] is damaged: the key 'weight' is missing"),
        ('"id_type": "<u2",', "", "the key 'id_type' is missing"),
        ("<u2", "<u4", "id_type is '<u4', expected '<u2'"),
    ],
)
def test_invalid_index_error_names_the_key(tmp_path, old, new, message):
    write_split(tmp_path, [[[4]]])
    index_path = tmp_path / "data.json"
    index_path.write_text(index_path.read_text().replace(old, new))
    with pytest.raises(UserError, match=rf"data\.json.*{message}"):
        PreparedData(tmp_path)


@pytest.mark.parametrize(
    ("name", "expected_split", "expected_corpora"),
    [
        ("test", "test", ["words", "titles"]),
        ("train.", "train", ["words", "titles"]),
        ("valid.titles", "valid", ["titles"]),
        ("valid.titles+words", "valid", ["words", "titles"]),
        ("valid.titles+missing", "valid", []),
        ("dev", "dev", []),
    ],
)
def test_subset_name_selects_corpora_in_manifest_order(
    data, name, expected_split, expected_corpora
):
    split, corpora = PreparedData(data).resolve_subset(name)
    assert (split, [corpus.name for corpus in corpora]) == (expected_split, expected_corpora)


def test_zeroed_ids_are_refused(tmp_path):
    write_split(tmp_path, [[[4, 5]]])
    (ids_path,) = tmp_path.glob("*/test.source.ids")
    ids_path.write_bytes(bytes(ids_path.stat().st_size))
    with pytest.raises(UserError, match=r"test\.source\.ids is damaged: its checksum"):
        PreparedData(tmp_path)
