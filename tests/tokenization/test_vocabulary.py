import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.tokenization.tokenizers import LOSSLESS, train_tokenizer
from trunsum.errors import UserError
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.special_tokens import BOS, EOS, LENGTH_TOKENS, PAD, UNK
from trunsum.tokenization.vocabulary import SOURCE_CODE, Direction, Vocabulary


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.build(train_tokenizer(**LOSSLESS), ["en", "de"])


def get_symbol_ids(vocabulary, *symbols):
    return [vocabulary.symbols.index(symbol) for symbol in symbols]


def test_special_ids_match_fairseq(vocabulary):
    assert (
        get_symbol_ids(vocabulary, "<s>", "<pad>", "</s>", "<unk>")
        == [BOS, PAD, EOS, UNK]
        == [0, 1, 2, 3]
    )
    assert len(vocabulary) == len(set(vocabulary.symbols)) == 368
    assert vocabulary.encode(["the"]) == [get_symbol_ids(vocabulary, "▁the")]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text() | st.text("▁ the\n\0\ufffd▅"))
@example("▁a ▁ b▁▁")
@example("<Trans> <2en> <s> </s> <pad> <unk> <0x41>")
def test_text_round_trips_without_special_ids(vocabulary, text):
    (ids,) = vocabulary.encode([text])
    assert vocabulary.decode(ids) == normalize_text(text)
    assert not {BOS, PAD, EOS, UNK, *vocabulary.control_ids} & set(ids)


def test_encode_ignores_paragraph_breaks(vocabulary):
    broken, joined = vocabulary.encode(["the storm\r\n\r\nthe bridge\n", "the storm the bridge"])
    assert broken == joined


def test_decode_drops_incomplete_character(vocabulary):
    (ids,) = vocabulary.encode(["the 𠮷"])
    assert [vocabulary.decode(ids[:-dropped]) for dropped in (1, 2, 3)] == ["the"] * 3


def test_decode_omits_line_breaks_and_special_tokens(vocabulary):
    ids = get_symbol_ids(
        vocabulary, "<s>", "<2en>", "▁the", "<0x0A>", "<0x09>", "<unk>", "▁the", "</s>"
    )
    assert vocabulary.decode([*ids, len(vocabulary) - 1]) == "the the"


def test_banned_ids_cover_controls_and_filler(vocabulary):
    assert {vocabulary.symbols[index] for index in vocabulary.banned_ids} == {
        *("<s>", "<pad>", "<unk>", "<Trans>", "<Summary>", "<2de>", "<2en>"),
        *("<Refine>", "<Denoise>", *LENGTH_TOKENS),
        *(f"<0x{byte:02X}>" for byte in range(32)),
        *(f"<filler#{index}>" for index in range(361, 368)),
    }


@pytest.mark.parametrize(("length", "kept"), [(0, 0), (28, 28), (29, 29), (30, 29), (200, 29)])
def test_truncated_source_keeps_affixes(vocabulary, length, kept):
    text = np.arange(10, 10 + length, dtype=np.uint16)
    source = vocabulary.build_source_ids(text, Direction("summarize", "de"), 32)
    assert source == [*get_symbol_ids(vocabulary, "<Summary>", "<2de>"), *range(10, 10 + kept), EOS]
    assert {type(index) for index in source} == {int}


def test_unknown_language_and_tiny_limit_raise_error(vocabulary):
    with pytest.raises(UserError, match="no output language 'ja', only de, en"):
        vocabulary.get_source_affixes(Direction("translate", "ja"))
    with pytest.raises(UserError, match="limit of 3 tokens leaves no room"):
        vocabulary.build_source_ids([9], Direction("translate", "en"), 3)


def test_stored_template_determines_affixes(vocabulary, tmp_path):
    replace(vocabulary, template=("{text}", "</s>", "<2{language}>")).save(tmp_path)
    affixes = Vocabulary.load(tmp_path).get_source_affixes(Direction("translate", "en"))
    assert affixes == ([], get_symbol_ids(vocabulary, "</s>", "<2en>"))


def test_pieces_named_like_control_tokens_encode_as_text():
    vocabulary = Vocabulary.build(
        train_tokenizer(user_defined_symbols=["<Trans>", "<pad>"]), ["en"]
    )
    (ids,) = vocabulary.encode(["the <Trans> <pad>"])
    assert not {PAD, *vocabulary.control_ids} & set(ids)
    assert vocabulary.decode(ids) == "the <Trans> <pad>"
    assert len(set(vocabulary.symbols)) == len(vocabulary)
    assert vocabulary.encode(["雨"])[0][-1] == UNK


@pytest.mark.parametrize(("added", "size"), [(7, 368), (8, 376)])
def test_new_languages_use_filler_ids_and_keep_existing_ids(vocabulary, added, size):
    larger = vocabulary.with_languages(["en", *(f"a{n}" for n in range(added))])
    assert larger.symbols[:361] == vocabulary.symbols[:361]
    assert (len(larger), len(larger.languages)) == (size, 2 + added)
    assert larger.fingerprint != vocabulary.fingerprint


def test_vocabulary_round_trips_through_save_and_pickle(vocabulary, tmp_path):
    expected = vocabulary.encode(["the storm"])
    vocabulary.save(tmp_path)
    for copy in Vocabulary.load(tmp_path), pickle.loads(pickle.dumps(vocabulary)):
        assert (copy, copy.fingerprint) == (vocabulary, vocabulary.fingerprint)
        assert copy.encode(["the storm"]) == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("tokenizer.model", b"the", b"eht", "was not made for"),
        ("vocabulary.json", b"}", b"", "is damaged"),
        ("vocabulary.json", b"sentencepiece", b"wordpiece", "needs a wordpiece tokenizer"),
    ],
)
def test_load_rejects_damaged_files(vocabulary, tmp_path, name, old, new, message):
    vocabulary.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(UserError, match=message):
        Vocabulary.load(tmp_path)


@pytest.mark.parametrize("length", [None, 40])
@pytest.mark.parametrize(
    "affixes", [(), (SOURCE_CODE, "{text}", "</s>"), ("{text}", "</s>", SOURCE_CODE)]
)
def test_parse_source_ids_inverts_build_source_ids(vocabulary, affixes, length):
    if affixes:
        controls = vocabulary.controls | {"<lang:de>": 366, "<lang:en>": 367}
        vocabulary = replace(vocabulary, controls=controls, template=affixes).with_languages(["en"])
    direction = Direction("summarize", "en", "de" if affixes else None)
    source_ids = vocabulary.build_source_ids([10, 11, 12], direction, length=length)
    assert vocabulary.parse_source_ids(source_ids) == (direction, [10, 11, 12])


def test_encode_ignores_the_kind_of_space_and_invisible_characters(vocabulary):
    typeset, plain = vocabulary.encode(["\u200ethe\xa0sto\xadrm \u200bthe", "the storm the"])
    assert typeset == plain


def test_decode_preserves_a_generated_no_break_space(vocabulary):
    (ids,) = vocabulary.encode_normalized(["12\xa0km"])
    assert vocabulary.decode(ids) == "12\xa0km"
