"""`Model.generate`: n-best lists, seeds, alternatives and reranking."""

import pytest
import torch
from rouge_score.rouge_scorer import RougeScorer

import trunsum
from trunsum.decode.engine import Hypothesis
from trunsum.decode.reranking import UNSUPPORTED_PENALTY
from trunsum.errors import ParameterError

TEXTS = ["city storm vote river market train", "train school city bridge river vote", "vote city"]


@pytest.fixture(scope="module")
def models(model_directory):
    return {
        engine: trunsum.load(model_directory, "cpu", engine=engine, precision="fp32")
        for engine in ("torch", "ctranslate2")
    }


@pytest.fixture
def model(models):
    return models["torch"]


def script_search(model, monkeypatch, outputs):
    """Make every beam search return `outputs`, with the scores -1, -2 and so on."""
    encoded = model.vocabulary.encode(outputs)
    hypotheses = [Hypothesis(ids, -rank) for rank, ids in enumerate(encoded, 1)]

    def search_hypotheses(_, inputs, options, nbest):
        return [[] if options.alternatives else hypotheses[:nbest] for _ in inputs]

    monkeypatch.setattr(type(model.generator.engine), "search_hypotheses", search_hypotheses)


def get_outputs(result):
    return [candidate.output for candidate in result.candidates]


@pytest.mark.parametrize(
    ("task", "keywords"),
    [
        ("summarize", {}),
        ("summarize", {"rerank": "mbr"}),
        ("summarize", {"length": 11}),
        ("summarize", {"rerank": "none", "alternatives": 4}),
        ("translate", {}),
    ],
)
def test_candidates_are_sorted_and_start_with_the_output(model, task, keywords):
    texts = [*TEXTS, "Rat Stadt Sturm. Hafen Zug.", ""]
    results = model.generate(texts, task, nbest=3, **keywords)
    assert [result.output for result in results] == getattr(model, task)(texts, **keywords)
    for result in results:
        scores = [candidate.score for candidate in result.candidates]
        assert scores == sorted(scores, reverse=True) and len(scores) <= 3
        assert (result.output, result.score) == (result.candidates[0].output, scores[0])
    assert "length" in keywords or len(results[3].candidates) == 3


def test_nbest_widens_the_default_beam(model):
    assert len(model.generate(TEXTS, "summarize", nbest=8)[0].candidates) == 8


def test_result_reports_a_truncated_text(model):
    results = model.generate(["city storm " * 2000, "city storm"], "summarize")
    assert [result.truncated for result in results] == [True, False]


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_max_len_limits_output_tokens(models, engine):
    (result,) = models[engine].generate(["Rat Stadt Zug Wahl"], "translate", nbest=3, max_len=2)
    assert max(map(len, models[engine].vocabulary.encode(get_outputs(result)))) == 2


def test_seeded_samples_depend_on_the_seed_and_not_on_the_batch(model):
    def sample_outputs(texts, seed):
        keywords = {"nbest": 5, "sampling": True, "temperature": 3, "seed": seed}
        return list(map(get_outputs, model.generate(texts, "summarize", **keywords)))

    random_state = torch.get_rng_state()
    samples = sample_outputs(TEXTS, 0)
    assert samples == [sample_outputs([text], 0)[0] for text in TEXTS] != sample_outputs(TEXTS, 1)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_engines_give_the_same_alternatives(models):
    keywords = {"rerank": "none", "beam": 1, "alternatives": 6, "nbest": 7}
    expected, results = (m.generate(TEXTS, "summarize", **keywords) for m in models.values())
    for result, expected_result in zip(results, expected, strict=True):
        assert get_outputs(result) == get_outputs(expected_result)
        assert len({output.split()[0] for output in get_outputs(result)}) > 3
        for candidate, other in zip(result.candidates, expected_result.candidates, strict=True):
            assert candidate.score == pytest.approx(other.score, rel=0.1)  # it renormalizes


def test_summary_prefers_a_candidate_without_unsupported_facts(model, monkeypatch):
    script_search(model, monkeypatch, ["storm hits 40 trains", "storm hits 30 trains"])
    texts = ["a storm hits 30 trains", "a storm hits trains"]
    supported, unsupported = model.generate(texts, "summarize", nbest=2)
    assert (supported.output, supported.unsupported) == ("storm hits 30 trains", [])
    assert [c.score for c in supported.candidates] == [-2, -1 - UNSUPPORTED_PENALTY]
    assert (unsupported.score, unsupported.unsupported) == (-1, ["40"])
    assert model.summarize(texts[:1]) == ["storm hits 30 trains"]
    assert model.summarize(texts[:1], rerank="none") == ["storm hits 40 trains"]


def test_mbr_scores_are_mean_rouge_l(model, monkeypatch):
    outputs = ["market", "city storm vote", "storm city vote river", "city vote", "city vote"]
    script_search(model, monkeypatch, outputs)
    scorer = RougeScorer(["rougeL"])
    expected = {
        output: sum(scorer.score(other, output)["rougeL"].fmeasure for other in outputs) / 5
        for output in outputs
    }
    (result,) = model.generate(TEXTS[:1], "summarize", rerank="mbr", nbest=5)
    assert {c.output: c.score for c in result.candidates} == pytest.approx(expected)
    assert get_outputs(result) == sorted(expected, key=expected.get, reverse=True)


def test_translate_first_summarizes_the_translation(model):
    texts = ["Rat Stadt Sturm Hafen Zug Markt", "", "Wahl Schule Fluss. " * 500]
    results = model.generate(texts, "summarize", translate_first=True)
    assert [r.output for r in results[:2]] == model.summarize(model.translate(texts[:2]))
    assert [result.truncated for result in results] == [False, False, True]


@pytest.mark.parametrize(
    ("task", "keywords"),
    [
        ("summarize", {"nbest": 0}),
        ("summarize", {"nbest": 3, "beam": 2}),
        ("summarize", {"rerank": "best"}),
        ("summarize", {"rerank": "ranker"}),
        ("summarize", {"seed": -1}),
        ("summarize", {"max_len": 0}),
        ("summarize", {"alternatives": 10**6}),
        ("summarize", {"to": "fr"}),
        ("summarize", {"source": 3}),
        ("summarize", {"colour": 1}),
        ("translate", {"length": 30}),
        ("translate", {"translate_first": True}),
    ],
)
def test_invalid_keyword_is_named_even_without_texts(model, task, keywords):
    with pytest.raises(ParameterError) as raised:
        model.generate([], task, **keywords)
    assert next(iter(keywords)) in raised.value.flags
