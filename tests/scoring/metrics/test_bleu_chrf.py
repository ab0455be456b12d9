import pytest
from sacrebleu.metrics import BLEU, CHRF

from trunsum.scoring.scorer import Scorer

HYPOTHESES = ["The “old” bridge fell, at 3.5 m.", "今天北京下了大雨。", "आज धेरै पानी पर्यो।", ""]
REFERENCES = [
    ["The old bridge fell, at 3.5 m.", "今天北京下了小雨。", "आज धेरै हिउँ पर्यो।", "Nothing"],
    ["An “old” bridge fell at last.", "北京下了大雨", "हिजो धेरै पानी पर्यो", "Nothing at all"],
]


def compute_report(lang, hypotheses, references):
    scorer = Scorer(lang, metrics=["bleu", "chrf"])
    return scorer.report(scorer.statistics(hypotheses, references), resamples=1).to_json()


@pytest.mark.parametrize("stream_count", [1, 2])
@pytest.mark.parametrize(
    ("langs", "tokenizer"),
    [
        ("en de no ru xx ug-Latn mn-Cyrl", "13a"),
        ("zh zh-CN zho ZH_tw xx-Hant", "zh"),
        ("ja jpn_Jpan ko th km", "char"),
        ("ne npi hi ar ug mn kk-Arab", "intl"),
    ],
)
def test_scores_equal_sacrebleu_with_language_tokenizer(langs, tokenizer, stream_count):
    references = REFERENCES[:stream_count]
    for lang in langs.split():
        results = compute_report(lang, HYPOTHESES, references)
        for name, oracle in {"bleu": BLEU(tokenize=tokenizer), "chrf": CHRF()}.items():
            assert results[name]["score"] == oracle.corpus_score(HYPOTHESES, references).score
            assert results[name]["signature"].startswith(str(oracle.get_signature()))


@pytest.mark.parametrize("blank", ["", " \t", "\xa0", "\u200b", "\u200e\r\n"])
def test_blank_reference_is_missing(blank):
    hypotheses = ["the bus left the depot at noon", "it rained"]
    complete = ["the bus left the depot at noon", "it rained on the hills all day long"]
    results = compute_report("en", hypotheses, [["a bus left at noon", blank], complete])
    for name, oracle in {"bleu": BLEU(), "chrf": CHRF()}.items():
        expected = oracle.corpus_score(hypotheses, [["a bus left at noon", None], complete])
        assert results[name]["score"] == expected.score < 100
        assert results[name]["signature"].startswith(str(oracle.get_signature()))


def test_invisible_characters_are_kept_as_in_sacrebleu():
    hypotheses, references = (
        ["Der Bundes\xadtag a\u200bb tagt\nheute"],
        [["Der Bundestag ab tagt heute"]],
    )
    results = compute_report("de", hypotheses, references)
    for name, oracle in {"bleu": BLEU(), "chrf": CHRF()}.items():
        assert results[name]["score"] == oracle.corpus_score(hypotheses, references).score < 100


def test_tibetan_bleu_counts_syllables_without_tsheg():
    result = compute_report("bo", ["ཀ་ཁ་ག་ང་ཅ་ཆ།"], [["ཀ་ཁ་ག་ང་ཇ་ཆ།"]])["bleu"]
    assert result["score"] == BLEU().corpus_score(["a b c d e f."], [["a b c d x f."]]).score
    assert "tok:syllable" in result["signature"]
