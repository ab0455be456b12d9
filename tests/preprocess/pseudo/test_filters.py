import pytest

from trunsum.errors import UserError
from trunsum_preprocess.pseudo.direction import TeacherJob
from trunsum_preprocess.pseudo.filters import OutputFilter
from trunsum_preprocess.pseudo.settings import Settings

ARTICLE = "The city council voted on Monday to build a new bridge over the river."
REPETITIVE_TEXT = "we want a bridge " * 6


def build_filter(task, lang, source_lang="en", **settings):
    return OutputFilter(TeacherJob(task, source_lang, lang), Settings(**settings))


@pytest.mark.parametrize(
    ("task", "lang", "output", "reason"),
    [
        ("summarize", "en", "Council votes for bridge", None),
        ("summarize", "en", "", "empty"),
        ("summarize", "en", ARTICLE, "length"),
        ("summarize", "en", "Council votes council votes", "repetition"),
        ("summarize", "en", "Совет строит мост", "script"),
        ("summarize", "en", "... 12 ?", "script"),
        ("summarize", "ru", "Совет Boeing строит мост", None),
        ("summarize", "zh", "iPhone 15发布", None),
        ("summarize", "zh-Hant", "市議會市議會市議會", "repetition"),
        ("summarize", "ja", "しぎかいがはしを建設", None),
        ("summarize", "ne", "Council votes for bridge", "script"),
        ("summarize", "ne", "नगर परिषद्ले पुल बनाउने", None),
        ("summarize", "bo", "ཟམ་པ་གསར་པ་རྒྱག་རྒྱུ།", None),
        ("summarize", "bo", "ཟམ་པ་" * 6, "repetition"),
        ("summarize", "mn", "ᠮᠣᠩᠭᠣᠯ ᠤᠯᠤᠰ", None),
        ("summarize", "mn-Cyrl", "ᠮᠣᠩᠭᠣᠯ ᠤᠯᠤᠰ", "script"),
        ("translate", "de", "Der Stadtrat beschloss am Montag eine neue Brücke.", None),
        ("translate", "de", "Der Stadtrat.", "length"),
        ("translate", "de", ARTICLE, "untranslated"),
        ("translate", "de", "Der Stadtrat " + "die Brücke " * 5, "repetition"),
        ("translate", "zh", "市议会周一投票决定在河上建一座新桥。", None),
    ],
)
def test_drop_reason_is_first_failing_filter(task, lang, output, reason):
    assert build_filter(task, lang).get_drop_reason(ARTICLE, output) == reason


def test_translation_may_repeat_as_much_as_source():
    assert (
        build_filter("translate", "de").get_drop_reason(
            REPETITIVE_TEXT, "wir wollen eine Brücke " * 6
        )
        is None
    )


def test_filters_can_be_loosened_or_skipped():
    assert (
        build_filter("summarize", "en", max_length_ratio=1).get_drop_reason(ARTICLE, ARTICLE)
        is None
    )
    assert (
        build_filter("summarize", "ru", skip_filter=("script",)).get_drop_reason(ARTICLE, "Bridge")
        is None
    )


def test_unknown_language_skips_script_filter(caplog):
    assert build_filter("summarize", "xx").get_drop_reason(ARTICLE, "Совет") is None
    assert "script of xx is unknown" in caplog.text


def test_round_trip_scores_summary_by_precision():
    assert build_filter("summarize", "en").matches_source(ARTICLE, "New bridge")
    assert not build_filter("summarize", "en").matches_source(ARTICLE, "Storm closes a school")
    assert not build_filter("translate", "de").matches_source(ARTICLE, "New bridge")
    assert not build_filter("translate", "de").matches_source(ARTICLE, "")


def test_min_overlap_drops_summary_with_novel_words():
    summary = "Council voted for bridge"  # three of its four words
    assert (
        build_filter("summarize", "en", min_overlap=0.75).get_drop_reason(ARTICLE, summary) is None
    )
    assert (
        build_filter("summarize", "en", min_overlap=0.8).get_drop_reason(ARTICLE, summary)
        == "overlap"
    )
    for task in ("translate", "summarize"):
        with pytest.raises(UserError, match="in their own language"):
            build_filter(task, "de", min_overlap=0.8)


def test_copy_with_other_line_breaks_is_untranslated():
    text, output = f"Vote\r\n \r\n{ARTICLE}\n{ARTICLE}", f"Vote\n\n{ARTICLE} {ARTICLE}"
    assert build_filter("translate", "de").get_drop_reason(text, output) == "untranslated"


def test_copied_segments_do_not_hide_a_short_translation():
    url = "https://example.org/" + "path/" * 40
    output_filter = build_filter("translate", "de")
    assert output_filter.get_drop_reason(f"{ARTICLE}\n\n{url}", f"Ja.\n\n{url}") == "length"
