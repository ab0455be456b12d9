import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.tokenizers import DefaultTokenizer

from trunsum.text.words import tokenize_words


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Größe: 12\u00a0km, 3\u202f000 €", "größe 12 km 3 000"),
        ("İzmir", "izmir"),
        ("北京2024下雨，𠮷野家", "北 京 2024 下 雨 𠮷 野 家"),
        ("iPhoneのユーザー2人", "iphone の ユ ー ザ ー 2 人"),
        ("서울 날씨", "서울 날씨"),
        ("น้ำดี", "น้ ำ ดี"),
        ("काम गर्\u200dयो।", "काम गर्यो"),
        ("می\u200cرود، نه؟", "میرود نه"),
        ("BBCགསར་འགྱུར།", "bbc གསར འགྱུར"),
        ("Bundes\u00adtag\u200bheute", "bundestag heute"),
        ("ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ", "ᠮᠣᠩᠭᠣᠯᠤᠨ ᠬᠠᠷᠠ"),
        ("ᠮᠣᠩᠭ\u180bᠣᠯ\u180eᠤᠨ᠃", "ᠮᠣᠩᠭᠣᠯᠤᠨ"),
    ],
)
def test_tokenize_words_handles_all_scripts(text, tokens):
    assert tokenize_words(text) == tokens.split()


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_tokens_match_rouge_score_on_both_code_paths(text):
    assert tokenize_words(text) == tokenize_words(f"{text}…") == DefaultTokenizer().tokenize(text)
