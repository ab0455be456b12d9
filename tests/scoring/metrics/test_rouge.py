import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from trunsum.errors import UserError
from trunsum.scoring.metrics.rouge import VARIANTS
from trunsum.scoring.scorer import Scorer


def compute_rouge(hypothesis, *references, lang="en", **options):
    scorer = Scorer(lang, metrics=["rouge"], **options)
    statistics = scorer.statistics([hypothesis], [[reference] for reference in references])
    return scorer.report(statistics, resamples=1).to_json()


def compute_f_scores(*texts, **options):
    return [round(result["f"], 1) for result in compute_rouge(*texts, **options).values()]


WORDS = ["cat", "cats", "ran", "running", "runs", "over", "Hills", "b52", "it's", "a-b"]
sentences = st.lists(st.sampled_from(WORDS), min_size=1, max_size=9).map(" ".join)
summaries = st.lists(sentences.map("{}!".format), max_size=3).map("\n".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(summaries, st.lists(summaries, min_size=1, max_size=3), st.booleans())
def test_rouge_equals_rouge_score_library(hypothesis, references, stem):
    expected = RougeScorer(VARIANTS, use_stemmer=stem).score_multi(references, hypothesis)
    for variant, result in compute_rouge(hypothesis, *references, stem=stem).items():
        components = [result["precision"], result["recall"], result["f"]]
        assert components == [100 * value for value in expected[variant]]


@pytest.mark.parametrize(
    ("lang", "line"),
    [
        ("ja", "東京で雨が降った。"),
        ("zh", "北京今天下雨。"),
        ("ar", "هطل المطر في المدينة."),
        ("ne", "आज काठमाडौंमा पानी पर्यो।"),
        ("bo", "བོད་ཀྱི་གསར་འགྱུར།"),
        ("ug", "بۈگۈن يامغۇر ياغدى."),
        ("mn", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ ᠬᠠᠷ\u180eᠠ"),
    ],
)
def test_identical_lines_score_100_in_every_script(lang, line):
    assert compute_f_scores(line, line, lang=lang) == [100] * 4


def test_han_characters_and_digit_runs_are_tokens():
    assert compute_f_scores("北京2024下雨", "上海2024晴天", lang="zh")[0] == 20


def test_vowel_signs_distinguish_tokens():
    assert compute_f_scores("काम", "कोमा", lang="ne") == [0] * 4


def test_tibetan_is_scored_by_syllable():
    texts = "བོད་ཀྱི་གསར་འགྱུར།", "བོད་ཀྱི་ལོ་རྒྱུས།"
    assert compute_f_scores(*texts, lang="bo")[:2] == [50, 33.3]
    assert "unit:syllable" in compute_rouge(*texts, lang="bo")["rouge1"]["signature"]


@pytest.mark.parametrize("terminator", ".。।།")
def test_lsum_ignores_sentence_order(terminator):
    assert compute_f_scores(f"a b{terminator} c d{terminator}", f"c d{terminator} a b{terminator}")[
        2:
    ] == [50, 100]


def test_lsum_takes_lines_as_sentences():
    reference = "mayor promises help\nstorm closes harbour"
    for line_break in ["\n", "\r\n", "\r", " \n\n", "\u2028"]:
        hypothesis = f"storm closes harbour{line_break}mayor promises help"
        assert compute_f_scores(hypothesis, reference)[2:] == [50, 100]


def test_lsum_does_not_split_within_lines_of_multiline_text():
    hypothesis, reference = "Rain fell. Trains stopped.\nEnd", "Trains stopped. Rain fell.\nEnd"
    expected = RougeScorer(["rougeLsum"]).score(reference, hypothesis)["rougeLsum"].fmeasure
    assert compute_rouge(hypothesis, reference)["rougeLsum"]["f"] == 100 * expected == 60


def test_outer_line_breaks_do_not_disable_sentence_splitting():
    assert compute_f_scores("a b. c d.\n", "\nc d. a b.")[2:] == [50, 100]


def test_byte_limit_truncates_only_hypothesis_at_character_boundary():
    result = compute_rouge("北京下雨", "北京下雨", lang="zh", byte_limit=8)["rouge1"]
    assert (result["precision"], result["recall"]) == (100, 50)
    assert "bytes:8" in result["signature"]


def test_stemmer_depends_on_language():
    assert compute_f_scores("Häuser", "Haus", lang="de")[0] == 0
    result = compute_rouge("Häuser", "Haus", lang="de-CH", stem=True)["rouge1"]
    assert result["f"] == 100
    assert "stem:snowball-german" in result["signature"]


def test_stemming_unsupported_language_raises():
    with pytest.raises(UserError, match="no stemmer for 'ne'"):
        Scorer("ne", stem=True)
