import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from tests.tokenization.tokenizers import LOSSLESS, train_tokenizer
from trunsum.data.lexicon import LEXICON, read_lexicon, write_lexicon
from trunsum.errors import UserError
from trunsum.tokenization.vocabulary import Vocabulary

UNUSUAL_PIECES = [
    "\t",
    "\\t",
    "\\",
    '"',
    "#",
    "\u200d",
    "\\u200d",
    "\xa0",
    "\u2028",
    "\ufeff",
    "क्ष",
]


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.build(
        train_tokenizer(**LOSSLESS, user_defined_symbols=UNUSUAL_PIECES), ["en"]
    )


@pytest.fixture
def path(tmp_path, vocabulary):
    write_lexicon(tmp_path / "lexicon.tsv", vocabulary, {20: {30: 0.6, 31: 0.2}, 21: {32: 1}})
    return tmp_path / "lexicon.tsv"


def test_file_has_the_released_header(path, vocabulary):
    header = {"format": "trunsum lexicon", "version": "1", "vocabulary": vocabulary.fingerprint}
    assert path.read_text().splitlines()[0] == json.dumps(header)


def test_rows_sum_to_one_and_other_pieces_map_to_themselves(path, vocabulary):
    ids, probabilities = read_lexicon(path, vocabulary)
    assert (ids.dtype, probabilities.dtype) == (np.int64, np.float32)
    assert ids.shape == probabilities.shape == (len(vocabulary), 2)
    assert ids[20].tolist() == [30, 31]
    assert ids[19:23, 0].tolist() == [19, 30, 32, 22]
    np.testing.assert_allclose(probabilities[19:22], [[1, 0], [0.75, 0.25], [1, 0]])


@pytest.mark.parametrize("name", ["lexicon.tsv", "lexicon.tsv.gz"])
def test_every_piece_round_trips(tmp_path, vocabulary, name):
    assert set(UNUSUAL_PIECES) <= set(vocabulary.symbols)
    targets = list(reversed(range(len(vocabulary))))
    write_lexicon(tmp_path / name, vocabulary, {i: {j: 1} for i, j in enumerate(targets)})
    assert read_lexicon(tmp_path / name, vocabulary)[0][:, 0].tolist() == targets


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a b 1", "line 5: expected a source piece"),
        ("a\tzebra\t1", "line 5: the vocabulary has no piece 'zebra'"),
        ("a\tb\tmany", "line 5: expected a probability"),
        ("a\tb\t0", "line 5: expected a probability"),
        ("a\tb\t1\n\na\tb\t1", "line 7: duplicate entry for this pair of pieces"),
    ],
)
def test_invalid_entry_is_reported_with_its_line(path, vocabulary, lines, message):
    path.write_bytes(path.read_bytes() + lines.encode())
    with pytest.raises(UserError, match=message):
        read_lexicon(path, vocabulary)


def test_wrong_vocabulary_version_or_format_is_rejected(path, vocabulary):
    with pytest.raises(UserError, match="another vocabulary"):
        read_lexicon(path, vocabulary.with_languages(["ne"]))
    with pytest.raises(UserError, match="upgrade trunsum"):
        replace(LEXICON, version=0).check_header(path, vocabulary.fingerprint)
    with pytest.raises(UserError, match="no such file"):
        read_lexicon(path.with_name("absent"), vocabulary)
    for content in (b"", b"Haus\thouse\t1\n", b"[]", b"\xff\0\0"):
        path.write_bytes(content)
        with pytest.raises(UserError, match="is not a trunsum lexicon file"):
            read_lexicon(path, vocabulary)


def test_failed_write_keeps_the_existing_file(path):
    original_bytes = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), LEXICON.create(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == original_bytes


def test_create_overwrites_only_a_lexicon_file(path, vocabulary):
    with LEXICON.create(path) as temporary_path:
        write_lexicon(temporary_path, vocabulary, {20: {40: 1}})
    assert read_lexicon(path, vocabulary)[0][20].tolist() == [40]
    with pytest.raises(UserError, match="name a new file"), LEXICON.create(path) as temporary_path:
        write_lexicon(temporary_path, vocabulary, {})
        path.write_text("notes")
    assert path.read_text() == "notes"
    with pytest.raises(UserError, match="name a new file"), LEXICON.create(path.parent):
        pass


def test_file_saved_by_a_spreadsheet_gives_the_same_lexicon(path, vocabulary):
    write_lexicon(path, vocabulary, {20: {vocabulary.symbols.index('"'): 0.6, 31: 0.2}})
    expected = read_lexicon(path, vocabulary)
    header, *rows = (line.split("\t") for line in path.read_text("utf-8").splitlines())
    rows = [[f" {source}", target, weight.replace(".", ","), ""] for source, target, weight in rows]
    with path.open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, "excel-tab").writerows([[*header, "", ""], *rows, ["", "", ""]])
    np.testing.assert_array_equal(read_lexicon(path, vocabulary), expected)
