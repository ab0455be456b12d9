import json
import re

import pytest

from tests.preprocess.texts import decode_pairs, generate_pairs
from tests.tokenization.tokenizers import LOSSLESS, train_tokenizer
from trunsum.data.manifest import read_manifest
from trunsum.errors import UserError
from trunsum.tokenization.tokenizers import SentencePiece, pack_files
from trunsum.tokenization.vocabulary import HUGGINGFACE, Vocabulary
from trunsum_preprocess.prepare import train_vocabulary
from trunsum_preprocess.prepare.extend_vocabulary import adapt_vocabulary
from trunsum_preprocess.prepare.text_sample import SegmentSampler

ENGLISH = {"train": generate_pairs(50)}
CYRILLIC, DEVANAGARI = "абвгдежзиклмнопр", "कखगघचछजझटठडढतथदध"


def test_minority_language_with_long_articles_gets_pieces(prepared):
    articles = generate_pairs(3, "ཀཁགངཅཆཇཉཏཐདནཔཕབམ", word_count=440, separator="་")
    assert min(len(article.encode()) for article, _ in articles) > 6000
    data = prepared(
        vocab_size=1000,
        english={"train": generate_pairs(8000)},
        tibetan={
            "source_lang": "bo",
            "target_lang": "bo",
            "train": [(article, "ཀ") for article, _ in articles],
        },
    )
    # Tibetan is under 2% of the text, so without extra weight it would get no such piece.
    assert sum(bool(re.search("[ༀ-࿿]{2}", symbol)) for symbol in data.vocabulary.symbols) > 10


@pytest.mark.parametrize("size", [400, 403])
def test_vocabulary_has_the_requested_size(prepared, caplog, size):
    assert len(prepared(vocab_size=size, titles=ENGLISH).vocabulary) == size
    assert not caplog.text


def test_small_corpus_gives_a_smaller_vocabulary_with_a_warning(prepared, caplog):
    size = len(prepared(vocab_size=32_000, titles=ENGLISH).vocabulary)
    assert size % 8 == 0
    assert f"a vocabulary of {size}, not of 32000" in caplog.text


def test_alphabet_larger_than_the_vocabulary_round_trips(prepared):
    han = "".join(map(chr, range(0x4E00, 0x4E00 + 2000)))
    pairs = [(han[start : start + 20], han[start]) for start in range(0, 2000, 20)]
    data = prepared(vocab_size=330, titles={"train": pairs})
    assert len(data.vocabulary) <= 330
    assert decode_pairs(data, "titles") == pairs


def test_vocab_size_error_gives_a_valid_minimum(prepared):
    with pytest.raises(UserError, match="the minimum here is 317"):
        prepared(vocab_size=300, titles=ENGLISH)
    assert decode_pairs(prepared(vocab_size=317, titles=ENGLISH), "titles") == ENGLISH["train"]


def test_sample_is_bounded_uniform_and_independent_of_order():
    texts = [f"line {number:05}" for number in range(20_000)]
    forward, backward = SegmentSampler(10_000), SegmentSampler(10_000)
    forward.add_texts(texts)
    backward.add_texts(reversed(texts))
    assert forward.segments == backward.segments
    assert 7000 < forward.sampled_characters <= 10_000
    first_half_count = sum(text < "line 10000" for text in forward.segments.values())
    assert first_half_count / len(forward.segments) == pytest.approx(0.5, abs=0.06)


def test_reused_vocabulary_keeps_its_ids_and_adds_languages(prepared):
    first = prepared(titles=ENGLISH)
    assert prepared(first.directory, titles=ENGLISH).vocabulary == first.vocabulary
    second = prepared(first.directory, titles={"target_lang": "ja", "test": [("rain", "雨")]})
    assert second.vocabulary.symbols[:401] == [*first.vocabulary.symbols, "<2ja>"]
    assert decode_pairs(second, "titles", "test") == [("rain", "雨")]


@pytest.mark.parametrize("options", [LOSSLESS, {}])
def test_external_sentencepiece_model_is_made_lossless(prepared, tmp_path, options):
    (tmp_path / "other.model").write_bytes(train_tokenizer(**options))
    data = prepared(tmp_path / "other.model", titles={"train": [("the ☂ storm", "boats")]})
    assert decode_pairs(data, "titles") == [("the ☂ storm", "boats")]
    assert bool(data.vocabulary.extensions) == (not options)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.model", "not found"),
        ("corpora.yaml", "not a sentencepiece"),
        ("empty.model", "not a sentencepiece"),
        (".", "neither prepared data nor a model directory"),
    ],
)
def test_invalid_vocab_path_is_rejected(prepared, tmp_path, name, message):
    (tmp_path / "empty.model").touch()
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / name, titles=ENGLISH)


def adapt(vocabulary, manifest_path):
    return adapt_vocabulary(vocabulary, read_manifest(manifest_path).corpora, None, False)


def test_trained_vocabulary_gets_pieces_for_each_new_script_once(prepared, manifest):
    stray_characters = {"train": [*generate_pairs(300), (CYRILLIC, "x")]}
    vocabulary = prepared(vocab_size=1000, titles=stray_characters).vocabulary
    for alphabet in DEVANAGARI, CYRILLIC:
        pairs = generate_pairs(50, alphabet)
        path, text = manifest(titles={"train": pairs}), pairs[0][0]
        extended = adapt(vocabulary, path)
        assert len(extended.encode([text])[0]) < len(text) / 2
        assert extended.decode(extended.encode([text])[0]) == text
        assert extended.encode(ENGLISH["train"][0]) == vocabulary.encode(ENGLISH["train"][0])
        assert adapt(extended, path) == extended
        vocabulary = extended


def test_small_vocabulary_is_unchanged_for_its_own_script(prepared, manifest):
    vocabulary = prepared(vocab_size=345, titles=ENGLISH).vocabulary
    text = ENGLISH["train"][0][0]
    assert len(vocabulary.encode([text])[0]) > 0.75 * len(text)
    assert adapt(vocabulary, manifest(titles=ENGLISH)) == vocabulary


def test_vocabulary_is_unchanged_for_a_minor_script_of_its_own_corpus(prepared, manifest):
    corpus = {"train": [*generate_pairs(300), *generate_pairs(5, CYRILLIC)]}
    vocabulary = prepared(vocab_size=700, titles=corpus).vocabulary
    text = corpus["train"][-1][0]
    assert len(vocabulary.encode([text])[0]) > 0.75 * len(text)
    assert adapt(vocabulary, manifest(titles=corpus)) == vocabulary


def test_prepared_data_is_extended_only_if_its_vocabulary_changes_anyway(prepared):
    first = prepared(titles=ENGLISH)
    nepali = {"source_lang": "ne", "train": generate_pairs(50, DEVANAGARI)}
    assert prepared(first.directory, titles=nepali).vocabulary == first.vocabulary
    assert prepared(first.directory, titles=nepali | {"target_lang": "ne"}).vocabulary.extensions


@pytest.mark.parametrize("direction", [("en", "ru"), ("ru", "en"), ("en", "ne")])
def test_marian_sides_are_measured_with_their_own_tokenizers(manifest, direction):
    alphabets = {"en": "abcdefghijklmnop", "ru": CYRILLIC, "ne": DEVANAGARI}
    texts = {
        code: [text for text, _ in generate_pairs(80, alphabet)]
        for code, alphabet in alphabets.items()
    }
    models = [
        train_vocabulary.train_tokenizer([f"{text}\t1" for text in texts[code]], 700)
        for code in ("en", "ru")
    ]
    names = ["<s>", "<pad>", "</s>", "<unk>"]
    names += sorted({name for model in models for name in SentencePiece(model).names[260:]})
    ids = json.dumps({name: index for index, name in enumerate(names)}).encode()
    archive = pack_files({"source.spm": models[0], "target.spm": models[1], "vocab.json": ids})
    original = Vocabulary(
        archive, list(range(len(names))), {}, len(names), ("{text}", "</s>"), HUGGINGFACE
    )
    source, target = direction
    pairs = list(zip(texts[source], texts[target], strict=True))
    corpus = {"task": "translate", "source_lang": source, "target_lang": target, "train": pairs}
    adapted = adapt(original, manifest(news=corpus))
    for as_target, code in enumerate(direction):
        before, after = (
            vocabulary.encode_normalized(texts[code], as_target=bool(as_target))
            for vocabulary in (original, adapted)
        )
        assert (before == after) == (code == ("en", "ru")[as_target])
        assert list(map(adapted.decode, after)) == texts[code]
        assert sum(map(len, after)) < 0.75 * sum(map(len, texts[code]))
