import pytest

from trunsum.errors import UserError
from trunsum_preprocess.clean.config import CleanConfig
from trunsum_preprocess.clean.filters import StopWordFilter, contains_headline, remove_headline

TITLE = "Floods close the pass"


@pytest.mark.parametrize(
    ("title", "text", "expected"),
    [
        (TITLE, "By Ann\nFLOODS close the pass!\nRain fell.", "By Ann\nRain fell."),
        (TITLE, "Floods close the pass. Rain fell.", "Rain fell."),
        (TITLE, "Floods close the pass - Rain fell.", "Rain fell."),
        (TITLE, "Floods close the pass again, police say.", None),
        (TITLE, "Floods close the passage.", "Floods close the passage."),
        (TITLE, "Each May, floods close the pass.", "Each May, floods close the pass."),
        (TITLE, TITLE, ""),
        ("Nepal", "Nepal won.", "Nepal won."),
        ("Up 3", "Up 3.5 points", "Up 3.5 points"),
        ("བོད་ཀྱི་གསར་འགྱུར།", "བོད་ཀྱི་གསར་འགྱུར། །དེ་རིང་།", "དེ་རིང་།"),
        ("北京下雨", "北京下雨。今天很冷。", "今天很冷。"),
    ],
)
def test_remove_headline_requires_a_line_or_sentence_boundary(title, text, expected):
    assert remove_headline(title, text) == expected


def test_contains_headline_matches_only_complete_tokens():
    assert contains_headline(TITLE, "Each May, floods close the pass.")
    assert not contains_headline(TITLE, "Each May, floods close the passage.")


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("en", "The glacier and the theatre.\nAnd so.", "glacier theatre."),
        ("en", "The", "The"),
        ("ne", "राम र सीता घर पनि गए", "राम सीता घर गए"),
        ("bo", "བོད་ཀྱི་ལམ་དང་རི།", "བོད་ལམ་རི།"),
    ],
)
def test_stop_word_filter_removes_built_in_words(lang, text, expected):
    assert StopWordFilter(CleanConfig(lang, remove_stop_words=True)).filter_text(text) == expected


def test_stop_word_filter_needs_a_file_for_an_unsupported_language(tmp_path):
    with pytest.raises(UserError, match="no built-in list") as error:
        StopWordFilter(CleanConfig("mn", remove_stop_words=True))
    assert "--stop-words" in error.value.format_for_cli()
    (tmp_path / "stop.txt").write_text("\ufeffᠪᠠ\r\nᠤᠨ, ᠨᠢ\r\n")
    stop_word_filter = StopWordFilter(CleanConfig("mn", stop_words_path=tmp_path / "stop.txt"))
    assert (
        stop_word_filter.filter_text("ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠪᠠ ᠬᠠᠷ\u180eᠠ ᠨᠢ")
        == "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ"
    )
