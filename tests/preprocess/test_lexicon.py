import sys

import pytest

from tests.builders import WORDS, build_corpus_entry, generate_word_pairs, prepare_corpora
from trunsum.data.lexicon import read_lexicon
from trunsum.data.prepared import PreparedData
from trunsum_preprocess.cli import main
from trunsum_preprocess.common.chunks import sample_pairs
from trunsum_preprocess.lexicon import select_translations


@pytest.fixture(scope="module")
def bidirectional_data(tmp_path_factory):
    # Reversed, so that linking equal positions would be wrong.
    pairs = [(de, " ".join(reversed(en.split()))) for de, en in generate_word_pairs(300, 1)]
    return prepare_corpora(
        tmp_path_factory.mktemp("bidirectional"),
        vocab_size=600,
        into_en=build_corpus_entry("translate", "de", "en", train=pairs),
        into_de=build_corpus_entry("translate", "en", "de", train=[pair[::-1] for pair in pairs]),
        titles=build_corpus_entry(train=[("storm city", "storm")]),
    )


def run_lexicon_command(data, path, *flags):
    return main(["lexicon", str(data), "-o", str(path), *flags])


def test_lexicon_maps_words_to_their_translations(bidirectional_data, tmp_path, capsys):
    assert (
        run_lexicon_command(
            bidirectional_data, tmp_path / "lexicon", "--corpus", "into_en", "--pairs", "200"
        )
        == 0
    )
    assert "from 200 pairs of into_en" in capsys.readouterr().out
    vocabulary = PreparedData(bidirectional_data).vocabulary
    ids, probabilities = read_lexicon(tmp_path / "lexicon", vocabulary)
    for word, translation in WORDS.items():
        [source], [target] = vocabulary.encode([word, translation])
        assert ids[source, 0] == target
        assert probabilities[source, 0] > 0.8
        assert ids[target, 0] == target


def test_select_translations_renormalizes_entries_above_the_minimum():
    link_counts = {(1, 5): 20, (1, 6): 60, (1, 7): 15, (1, 8): 5, (2, 5): 1}
    assert select_translations(link_counts, 2, 0.05) == {1: {6: 0.75, 5: 0.25}, 2: {5: 1}}
    assert list(select_translations(link_counts, 8, 0.05)[1]) == [6, 5, 7]
    assert select_translations(link_counts, 8, 0.7) == {2: {5: 1}}


def test_sample_pairs_is_deterministic_and_complete_at_a_high_limit(data):
    data = PreparedData(data)

    def sample_id_lists(limit):
        pairs = sample_pairs(data, data.corpora.values(), limit)
        return [(source.tolist(), target.tolist()) for source, target in pairs]

    splits = [data.split(name, "train") for name in data.corpora]
    pairs = [
        (split.source[i].tolist(), split.target[i].tolist())
        for split in splits
        for i in range(len(split))
    ]
    assert sorted(sample_id_lists(10**6)) == sorted(pairs)
    assert sample_id_lists(20) == sample_id_lists(20) != pairs[:20]
    assert len(sample_id_lists(20)) == 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "choose with --corpus"),
        (["--corpus", "into_en", "into_de"], "one output language"),
        (["--corpus", "titles"], "no translation corpus 'titles'"),
        (["--corpus", "into_de"], "trunsum[align]"),
    ],
)
def test_lexicon_command_fails_without_writing_output(
    bidirectional_data, tmp_path, capsys, monkeypatch, flags, message
):
    monkeypatch.setitem(sys.modules, "eflomal", None)
    assert run_lexicon_command(bidirectional_data, tmp_path / "lexicon", *flags) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_data_without_a_translation_corpus_is_rejected(tmp_path, capsys):
    data = prepare_corpora(tmp_path, titles=build_corpus_entry(train=generate_word_pairs(20, 1)))
    assert run_lexicon_command(data, tmp_path / "lexicon") == 1
    assert "no translation corpus" in capsys.readouterr().err
