import sys
import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from trunsum.text.normalize import normalize_text, to_nfc_line

ALL_CHARACTERS = "".join(map(chr, range(sys.maxunicode + 1)))
SCOTTISH_FLAG = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize("normalize", [normalize_text, to_nfc_line])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  two\r\n\r\nparagraphs\t here ", "two paragraphs here"),
        ("a\vb\fc\x85d\u2028e\u2029f\x1cg\x1dh\x1ei", "a b c d e f g h i"),
        ("\ufeffone \ufeff two", "one two"),
        ("cafe\u0301", "café"),
        ("cafe\ufeff\u0301", "café"),
        ("half \ud83d", "half \ufffd"),
        (" \xa0\u3000\u202f\u200b\n", ""),
    ],
)
def test_both_forms_replace_whitespace_and_invalid_characters(normalize, text, expected):
    assert normalize(text) == expected


def test_every_space_becomes_a_plain_space():
    for space in [*regex.findall(r"\p{White_Space}", ALL_CHARACTERS), "\u2800", "\u3164"]:
        assert normalize_text(f"{space}12{space}km {space}in{space}Köln{space}") == "12 km in Köln"


@pytest.mark.parametrize("text", ["12 schools in Rome.", "Σχολεία, школы"])
def test_every_invisible_character_is_removed_from_alphabetic_text(text):
    # The exceptions are whitespace, Hangul fillers, and those that are parts of a single script.
    pattern = r"(?V1)[[\p{DI}\p{Cc}]--[\s\x1c-\x1f\u3164\uffa0\u17b4\u17b5\U00010000-\U0001ffff]]"
    for invisible in regex.findall(pattern, ALL_CHARACTERS):
        assert normalize_text(invisible.join(["", *text, ""])) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u202bمرحبا\u200f \u2067بكم\u2069\u061c\u202c", "مرحبا بكم"),
        ("नेपा\xadल\u200b सर\u2060कार\xa0।", "नेपाल सरकार ।"),
        ("東京\u3000大\u200b雨\u200c", "東京 大雨"),
        ("Quoi\u202f? 3\u202f000", "Quoi ? 3 000"),
        ("\u200bภาษา\u200b\u200bไทย\u200b ดี", "ภาษา\u200bไทย ดี"),
        ("ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ\xa0ᠬᠡᠯᠡ", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠡᠯᠡ"),
        ("🎉\u200dparty\ufe0f", "🎉party"),
    ],
)
def test_insignificant_characters_are_removed_in_every_script(text, expected):
    assert normalize_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ 2024\u202fᠤ ᠶ\u180bᠢᠨ\u180c\u180eᠡ \u200dᠠ\u180d\u200d",
        "गर्\u200dयो می\u200cرود ۱۰\u200cتا അവന്\u200d ශ්\u200dරී",
        "ภาษา\u200bไทย ភាសា\u200bខ្មែរ\u200b2024\u200bឆ្នាំ ພາສາ\u200bລາວ မြန်မာ\u200bစာ",
        "👩🏽\u200d🚒 🏳\ufe0f\u200d🌈 ❤\ufe0f\u200d🔥 🤷\u200d♂\ufe0f 1\ufe0f\u20e3 ™\ufe0f",
        SCOTTISH_FLAG,
        "葛\U000e0100城 ∩\ufe00",
        "好，吗？ＡＢ ﬁ ½ … ⠁\u2800⠃",
    ],
)
def test_significant_characters_are_preserved(text):
    assert normalize_text(text) == text


def test_to_nfc_line_preserves_other_spaces_and_invisible_characters():
    text = "12\xa0km Bundes\xadtag\u200b 東京\u3000大雨\u200f"
    assert to_nfc_line(text) == text


CONTEXTUAL = " \n\x85\xa0\ufeff\u2000e\u0301ᠠ\u202f\u180eب\u200c\u200d\u200eก\u200b❤\ufe0f\u3164"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text() | st.text(CONTEXTUAL))
def test_normalize_text_is_idempotent_and_single_line(text):
    line = normalize_text(text)
    assert len(line.splitlines()) <= 1
    assert "  " not in line
    assert normalize_text(line) == to_nfc_line(line) == line
    assert normalize_text(unicodedata.normalize("NFD", text)) == line
