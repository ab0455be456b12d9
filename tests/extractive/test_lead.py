import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunsum.extractive.lead import lead
from trunsum.text.normalize import normalize_text
from trunsum.text.words import tokenize_words


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("BERLIN - Der  Rat\ntagt, sagt Müller.", 4, "BERLIN - Der Rat tagt"),
        ("Two words.", 2, "Two words."),
        (" ", 3, ""),
        ("आज पानी पर्\u200dयो । भोलि घाम", 3, "आज पानी पर्\u200dयो"),
        ("བོད་ཀྱི་སྐད་ཡིག།", 3, "བོད་ཀྱི་སྐད"),
        ("BBC称，北京今天下雨", 4, "BBC称，北京"),
        ("ที่นี่ฝนตก", 2, "ที่นี่"),
        ("ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠡᠯᠡ", 1, "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ"),
    ],
)
def test_lead_returns_first_words_verbatim(text, words, expected):
    assert lead(text, words) == expected


@given(st.text("aİß1 .-\u00ad\u200b\u200dकि北ก่བ་"), st.integers(1, 5))
def test_lead_counts_rouge_tokens(text, words):
    assert tokenize_words(lead(text, words)) == tokenize_words(normalize_text(text))[:words]
