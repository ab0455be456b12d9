import pytest

from trunsum.text.untranslatable import is_untranslatable

UNTRANSLATABLE_SEGMENTS = {
    "numbers": ["1984", "7-1-22", "12.03.2024, 14:05", "+49 (30) 1234", "3,5 %", "€ 20", "½"],
    "other digits": ["२०८१", "٢٠٢٤/٣", "༢༠༢༤།", "１２３", "Ⅻ", "XIV.", "(b)"],
    "punctuation": ["", " ", "* * *", "---", "…", "?!", "。", "[4][a]", "§ 3", "→"],
    "emoji": ["🎉", "👩\u200d👩\u200d👧", "👍🏽 🇩🇪", "ℹ\ufe0f", "1\ufe0f\u20e3", ":-)", ":D"],
    "URLs": [
        "https://example.org/a/Page?x=1&y=Z#top",
        "<HTTP://EXAMPLE.ORG>",
        "www.example.org.",
        "example.co.uk/news",
        "https://example.org/wiki/北京",
        "https://пример.example/Köln",
        "👉 https://example.org 👈",
    ],
    "addresses": ["anna.o'neil+news@example.org", "mailto:jörg@example.org", "@anna_b", "#Köln"],
    "paths": ["/usr/local/bin", "~/notes", "../a/b", r"C:\Users\anna", "src/main.py", "Plan.pdf"],
    "code": ["max_length", "MAX_SIZE", "getUserName", "os.getcwd()", "--help", "v1.2.3", "%s"],
    "markup": ["<br/>", '<img src="a b.png">', "</p>", "&nbsp;", "{name}", "{{ user.name }}"],
    "identifiers": [
        "A320",
        "AB-1234-X",
        "9f86d081",
        "123e4567-e89b-12d3-a456-426614174000",
        "2024-03-12T14:05:00Z",
        "1920x1080",
        "ISBN 978-3-16-148410-0",
    ],
}
TRANSLATABLE_SEGMENTS = {
    "words": ["Ja", "I", "NEIN!", "好", "二〇二四年", "हो", "نعم", "ཡིན།", "decade", "_Hallo_"],
    "numbers with words": ["12 Schulen", "3. Mai", "2024年", "3rd", "80er", "G7-GIPFEL"],
    "punctuated words": ["und/oder", "ja/nein/egal", "z.B.", "E-Mail", "Lehrer_innen", "<Hallo>"],
    "words with addresses": [
        "Siehe https://example.org",
        "https://example.org ist neu",
        "https://example.org请访问",
        "请写信给anna@example.org",
        "@anna danke",
        "#北京下雨了#",
        "<b>Hallo</b>",
        "Danke 🎉",
    ],
}


@pytest.mark.parametrize("category", UNTRANSLATABLE_SEGMENTS)
def test_segment_without_words_is_untranslatable(category):
    assert [s for s in UNTRANSLATABLE_SEGMENTS[category] if not is_untranslatable(s)] == []


@pytest.mark.parametrize("category", TRANSLATABLE_SEGMENTS)
def test_segment_with_a_word_is_translatable(category):
    assert list(filter(is_untranslatable, TRANSLATABLE_SEGMENTS[category])) == []


@pytest.mark.parametrize("fragment", ["1", "1.", "-", "/", "1_", "<", "A1 "])
def test_word_is_detected_after_long_repetitions(fragment):
    assert not is_untranslatable(f"{fragment * 5_000} Wort")
