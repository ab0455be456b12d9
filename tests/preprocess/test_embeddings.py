import gzip
import random
import sys

import numpy as np
import pytest

from tests import builders
from tests.builders import WORDS, build_corpus_entry, generate_word_pairs
from tests.preprocess.texts import generate_pairs
from trunsum.data.embeddings import read_embeddings
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.tokenization.special_tokens import PAD
from trunsum_preprocess.cli import main
from trunsum_preprocess.embeddings.build import sample_training_texts
from trunsum_preprocess.embeddings.fasttext import read_word_vectors
from trunsum_preprocess.embeddings.matrix import build_embedding_matrix, normalize_rows
from trunsum_preprocess.embeddings.words import count_words, derive_piece_vectors


def run_embeddings_command(data, path, *flags):
    return main(["embeddings", str(data), "-o", str(path), "--width", "32", *map(str, flags)])


@pytest.fixture(scope="module")
def fasttext():
    return pytest.importorskip("fasttext")


@pytest.fixture(scope="module")
def binary_model(fasttext, tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "cc.en.8.bin"
    path.with_suffix(".txt").write_text(" ".join(WORDS.values()) + "\n")
    model = fasttext.train_unsupervised(  # 11 threads initialize the whole input matrix
        str(path.with_suffix(".txt")), dim=8, minCount=1, bucket=100, thread=11, verbose=0
    )
    model.save_model(str(path))
    return path, model


@pytest.mark.usefixtures("fasttext")
def test_trained_vectors_cluster_by_topic_and_are_deterministic(tmp_path):
    rng = random.Random(0)
    words = sorted({word for text, _ in generate_pairs(40) for word in text.split()})
    topics = [words[start : start + 10] for start in range(0, 80, 10)]
    pairs = [[" ".join(rng.choices(topic, k=12)) for _ in "st"] for topic in topics * 100]
    data = builders.prepare_corpora(tmp_path, 600, news=build_corpus_entry(train=pairs))
    vocabulary, matrices = PreparedData(data).vocabulary, []
    for _ in range(2):
        assert run_embeddings_command(data, tmp_path / "embeddings") == 0
        matrices.append(read_embeddings(tmp_path / "embeddings", vocabulary, 32))
    np.testing.assert_array_equal(*matrices)
    rows = matrices[0][[ids[0] for ids in vocabulary.encode(words[:80])]]
    nearest = (rows @ rows.T - 9 * np.eye(80)).argmax(axis=1)
    assert (nearest // 10 == np.arange(80) // 10).mean() > 0.9


def test_text_sample_has_distinct_training_texts_only(tmp_path):
    pairs, held_out = generate_word_pairs(30, 1), [("Zug storm", "Rat city")]
    first, second = (
        build_corpus_entry(train=pairs, valid=held_out, test=held_out),
        build_corpus_entry(train=pairs[:9]),
    )
    data = PreparedData(builders.prepare_corpora(tmp_path, first=first, second=second))
    texts = [data.vocabulary.decode(ids) for ids in sample_training_texts(data)]
    assert sorted(texts) == sorted({text for pair in pairs for text in pair})
    lengths = [len(ids) for ids in sample_training_texts(data, token_budget=100)]
    assert sum(lengths[:-2]) < 100 <= sum(lengths)


def test_text_sample_excludes_refiner_drafts(prepared, tmp_path):
    (tmp_path / "drafts.csv").write_text("text,title,draft\nstorm in the city,storm,city city\n")
    data = prepared(drafts={"task": "refine", "draft_field": "draft", "train": "drafts.csv"})
    texts = [data.vocabulary.decode(ids) for ids in sample_training_texts(data)]
    assert texts == ["storm in the city", "storm"]


@pytest.mark.parametrize("width", [16, 40, 128])
def test_matrix_has_the_initialization_scale_and_preserves_neighbors(width):
    rng = np.random.default_rng(1)
    near_duplicates = rng.normal(size=(200, 40)).repeat(2, axis=0) + rng.normal(0, 0.05, (400, 40))
    near_duplicates[:, 0] += rng.choice([-10, 10], 200).repeat(2)  # a dominant direction
    matrix = build_embedding_matrix(dict(enumerate(near_duplicates + 3, 100)), 500, width)
    rows = matrix[100:]
    assert not matrix[PAD].any()
    assert rows.std() == pytest.approx(width**-0.5)
    assert matrix[:100].std() == pytest.approx(width**-0.5, rel=0.1)
    np.testing.assert_allclose(rows.mean(axis=0), 0, atol=1e-6)
    assert np.linalg.norm(rows, 2) ** 2 < 0.15 * np.square(rows).sum()
    assert ((rows @ rows.T - 9 * np.eye(400)).argmax(axis=1) == np.arange(400) ^ 1).all()


def test_words_end_at_spaces_and_punctuation(data):
    vocabulary = PreparedData(data).vocabulary
    words = count_words(list(map(np.array, vocabulary.encode(["storms, नेपाल city"]))), vocabulary)
    assert [vocabulary.decode(word) for word in words] == ["storms", ",", "नेपाल", "city"]


def test_piece_vector_sums_the_words_that_contain_it(data, tmp_path):
    vocabulary, path = PreparedData(data).vocabulary, tmp_path / "words.vec.gz"
    path.write_bytes(gzip.compress(b"3 3\nstorm 5 0 0 \nstorms 0 2 0 \nzug 0 0 1 \n"))
    texts = list(map(np.array, vocabulary.encode(["storm storms", "Zug", "city"])))
    (storm, _, plural), [zug], [city] = texts
    vectors = derive_piece_vectors(path, texts, vocabulary)
    assert vectors[storm][0] > vectors[storm][1] > vectors[storm][2] == 0
    assert normalize_rows(vectors[plural]).tolist() == [0, 1, 0]
    assert normalize_rows(vectors[zug]).tolist() == [0, 0, 1]
    assert city not in vectors


def test_binary_model_composes_vectors_for_unknown_words(data, binary_model, tmp_path):
    path, expected = binary_model
    vectors = read_word_vectors(path, {"storm", "storms"})
    for word in ("storm", "storms"):
        np.testing.assert_allclose(vectors[word], expected[word], atol=1e-6)
    assert run_embeddings_command(data, tmp_path / "embeddings", "--vectors", path) == 0
    matrix = read_embeddings(tmp_path / "embeddings", PreparedData(data).vocabulary, 32)
    assert matrix.std() == pytest.approx(32**-0.5, rel=0.05)


@pytest.mark.parametrize("size", [0, 100, 3600, -1])
def test_truncated_binary_model_is_rejected(binary_model, tmp_path, size):
    (tmp_path / "truncated.bin").write_bytes(binary_model[0].read_bytes()[:size])
    with pytest.raises(UserError, match=r"truncated\.bin"):
        read_word_vectors(tmp_path / "truncated.bin", {"storm"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.vec", "storm 1 2\n", "a.vec, line 1: expected"),
        ("a.vec", "2 2\ncity 1 2\nstorm 1\n", "a.vec, line 3: expected a word and 2 numbers"),
        ("a.vec", "1 2\nstorm 1 nan\n", "a.vec, line 2: expected"),
        ("a.vec", "5 2\nstorm 1 2\n", "is truncated"),
        ("a.vec", "1 2\nनेपाल 1 2\n", "another language"),
        ("a.bin", "1 2\nstorm 1 2\n", "not a fastText model"),
        ("a.bin.gz", "", "decompress it first"),
    ],
)
def test_invalid_vector_file_is_rejected(data, tmp_path, capsys, name, content, message):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert run_embeddings_command(data, tmp_path / "embeddings", "--vectors", tmp_path / name) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_missing_fasttext_error_names_the_extra(data, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "fasttext", None)
    assert run_embeddings_command(data, tmp_path / "embeddings") == 1
    assert "trunsum[fasttext]" in capsys.readouterr().err


def test_vec_words_in_invalid_utf8_are_skipped(tmp_path):
    (tmp_path / "a.vec").write_bytes(b"3 2\nstorm 1 2\n\xed\x95 3 4\n" + "한 5 6\n".encode())
    vectors = read_word_vectors(tmp_path / "a.vec", {"storm", "한", "\ufffd"})
    assert {word: row.tolist() for word, row in vectors.items()} == {"storm": [1, 2], "한": [5, 6]}


def test_vec_file_in_a_code_page_is_rejected(tmp_path):
    lines = [f"{word} 1 2\n" for word in ("und", "für", "über", "groß", "schön")]
    (tmp_path / "a.vec").write_text("".join(["5 2\n", *lines]), encoding="cp1252")
    with pytest.raises(UserError, match="line 3: this word and 3 others are not valid UTF-8"):
        read_word_vectors(tmp_path / "a.vec", {"und"})
