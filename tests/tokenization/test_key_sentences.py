import random

import pytest

import trunsum
from tests.builders import build_corpus_entry, prepare_corpora
from tests.commands import run_generate, run_interactive, run_train
from trunsum.data.prepared import PreparedData
from trunsum.decode.engine import Hypothesis
from trunsum.decode.torch_engine import TorchEngine
from trunsum.errors import UserError
from trunsum.serialization.checkpoints import export_checkpoints
from trunsum.tokenization.key_sentences import select_key_sentences
from trunsum.tokenization.vocabulary import Direction

FIRST, KEY = "The council closed the harbour bridge.", "The harbour bridge needs the council."
ARTICLE = f"{FIRST} It was so, we say. You go if I do. A cat is up. {KEY} He is to be."
TEST_ARTICLE = "Bridge. So we go, I do, if he is up. Harbour council, harbour council."


@pytest.fixture(scope="module")
def articles(tmp_path_factory):
    pairs = [(f"{ARTICLE} No {n}.", f"bridge {n}") for n in range(40)]
    splits = {"train": pairs, "test": [(TEST_ARTICLE, "snow")]}
    return prepare_corpora(tmp_path_factory.mktemp("articles"), titles=build_corpus_entry(**splits))


def test_selection_keeps_first_and_topical_sentences(articles):
    vocabulary = PreparedData(articles).vocabulary
    text, expected = vocabulary.encode([ARTICLE, f"{FIRST} {KEY}"])
    assert (
        select_key_sentences(vocabulary, text, len(expected)) == expected != text[: len(expected)]
    )
    assert select_key_sentences(vocabulary, text, len(text)) == text


def test_selection_fills_token_budget_and_keeps_first_token(articles):
    vocabulary, rng = PreparedData(articles).vocabulary, random.Random(1)
    words = [*ARTICLE.split(), "पुल।", "ཟམ་པ།", "桥。"]
    for _ in range(50):
        (text,) = vocabulary.encode([" ".join(["The", *rng.choices(words, k=rng.randint(1, 60))])])
        token_budget = rng.randint(1, len(text))
        kept = select_key_sentences(vocabulary, text, token_budget)
        assert len(kept) == token_budget and kept[0] == text[0]


def test_training_and_interfaces_select_same_sentences(articles, tmp_path, monkeypatch):
    vocabulary = PreparedData(articles).vocabulary
    expected = vocabulary.build_source_ids(
        vocabulary.encode([f"{FIRST} {KEY}"])[0], Direction("summarize", "en")
    )
    flags = f"--max-update 1 --length-rate 0 --max-source-positions {len(expected)}"
    run_train(articles, tmp_path, f"{flags} --key-sentences")
    last, line = tmp_path / "checkpoint_last.pt", [[f"<Summary> <2en> {FIRST} {KEY}"]]
    (test_ids,) = vocabulary.encode([TEST_ARTICLE])
    selection = select_key_sentences(vocabulary, test_ids, len(expected) - 3)
    assert selection != test_ids[: len(selection)]
    test_line = [[f"<Summary> <2en> {vocabulary.decode(selection)}"]]
    assert run_generate(articles, last).get_lines("S") == test_line
    assert run_generate(articles, last, "--gen-subset train --beam 1").get_lines("S") == line * 40
    (tmp_path / "in.txt").write_text(ARTICLE)
    assert run_interactive(articles, last, tmp_path / "in.txt").get_lines("S") == line

    export_checkpoints([last], articles, tmp_path / "model")

    def copy_sources(_engine, inputs, *_):
        return [[Hypothesis(item.source_ids, 0.0)] for item in inputs]

    monkeypatch.setattr(TorchEngine, "search_hypotheses", copy_sources)
    assert trunsum.load(tmp_path / "model", engine="torch").summarize([ARTICLE]) == [
        f"{FIRST} {KEY}"
    ]
    with pytest.raises(UserError, match="was trained with --key-sentences"):
        run_train(articles, tmp_path, flags)
