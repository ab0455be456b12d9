import unicodedata

import numpy as np
import pytest

from trunsum.errors import UserError
from trunsum.scoring.scorer import Scorer

HYPOTHESES = ["Die Brücke über den Fluss fällt. Züge stehen.", "Es regnet", "Nichts"]
REFERENCES = ["Züge stehen. Die Brücke über den Bach fällt.", "Heute regnet es", "Etwas"]
SCORE_NAMES = ["rouge1", "rouge2", "rougeL", "rougeLsum", "bleu", "chrf"]


@pytest.fixture
def scorer():
    return Scorer("de")


def test_rouge_is_mean_over_segments(scorer):
    report = scorer.report(scorer.statistics(["a b", "c d"], [["a b", "e f"]])).to_json()
    assert [report[name]["f"] for name in SCORE_NAMES[:4]] == [50] * 4
    assert report["rouge1"]["ci"] == [0, 100]


def test_statistics_do_not_depend_on_batching(scorer):
    unbatched = [scorer.statistics([h], [[r]]) for h, r in zip(HYPOTHESES, REFERENCES, strict=True)]
    batched = scorer.statistics(HYPOTHESES * 100, [REFERENCES * 100])
    assert batched.shape == (300, scorer.column_count)
    np.testing.assert_array_equal(batched, np.concatenate(unbatched * 100))


def test_headline_matches_report_of_equivalent_scorer(scorer):
    statistics = scorer.statistics(HYPOTHESES, [REFERENCES])
    headline = scorer.headline(statistics.sum(axis=0))
    report = Scorer("de").report(statistics).to_json()
    assert headline == {
        name: report[name].get("f") or report[name]["score"] for name in SCORE_NAMES
    }
    assert {type(score) for score in headline.values()} == {float}


def test_perfect_output_scores_exactly_100(scorer):
    totals = scorer.statistics(HYPOTHESES[:1], [HYPOTHESES[:1]]).sum(axis=0)
    assert scorer.headline(totals) == dict.fromkeys(SCORE_NAMES, 100)


@pytest.mark.parametrize("lines", [[], [""], ["?!"]])
def test_input_without_tokens_scores_0(scorer, lines):
    totals = scorer.statistics(lines, [["" for _ in lines]]).sum(axis=0)
    assert scorer.headline(totals) == dict.fromkeys(SCORE_NAMES, 0)


def test_unicode_form_and_whitespace_do_not_affect_statistics():
    scorer = Scorer("de", byte_limit=30)
    unnormalized = [
        unicodedata.normalize("NFD", f" {h}").replace(" ", "\t\x0c ") for h in HYPOTHESES
    ]
    np.testing.assert_array_equal(
        scorer.statistics(unnormalized, [REFERENCES]), scorer.statistics(HYPOTHESES, [REFERENCES])
    )


def test_segment_without_reference_changes_no_result(scorer):
    expected = scorer.report(
        scorer.statistics(HYPOTHESES, [REFERENCES]), scorer.statistics(REFERENCES, [REFERENCES])
    ).to_json()
    for result in expected.values():
        result["signature"] += "|unscored:1"
    system, baseline = (
        scorer.statistics(["Ein weiterer Satz", *outputs], [[" ", *REFERENCES]])
        for outputs in (HYPOTHESES, REFERENCES)
    )
    assert not system[0].any()
    assert scorer.report(system, baseline).to_json() == expected


def test_report_without_any_reference_logs_warning(scorer, caplog):
    result = scorer.report(scorer.statistics(["a"], [[""]])).results["bleu"]
    assert result.score == 0 and result.signature.startswith("nrefs:0|")
    assert "every reference is blank" in caplog.text


def test_token_limit_applies_only_to_rouge():
    text = "a " * 50_001
    with pytest.raises(UserError, match=r"`references\[0\]`, text 2: .* 50,000 tokens"):
        Scorer("en").statistics(["a", "a"], [["a", text]])
    assert Scorer("en", metrics=["bleu"]).statistics(["a"], [[text]]).any()
    with pytest.raises(UserError, match=r"`hypotheses`, text 1: .* 1,000,000 characters"):
        Scorer("en", metrics=["bleu"]).statistics(["a" * 1_000_001], [["a"]])


@pytest.mark.parametrize("references", [[], [["a"]], ["ab", "cd"]])
def test_misaligned_references_raise(scorer, references):
    with pytest.raises(UserError, match="lists of 2 references"):
        scorer.statistics(["a", "b"], references)
