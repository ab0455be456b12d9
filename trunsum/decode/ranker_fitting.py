"""Fitting a model's ranker on held-out texts and references, with cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Indel

from trunsum.decode.ranker import Ranker, WordFeatures, compute_sigmoid, compute_word_features
from trunsum.decode.request import GenerationResult
from trunsum.decode.reranking import rerank_result
from trunsum.decode.settings import GenerationSettings
from trunsum.decode.word_counts import WordCounts
from trunsum.scoring.report import DEFAULT_RESAMPLES, DEFAULT_SEED
from trunsum.scoring.significance import compute_paired_p_values
from trunsum.text.words import tokenize_words

MIN_EXAMPLE_COUNT = 20
FOLD_COUNT = 5
_L2_PENALTY = 2.0
_NEWTON_STEP_COUNT = 12


class Example(NamedTuple):
    text: str
    reference: str
    candidates: GenerationResult
    baseline: str  # the output of the model's own search, which is narrower than the candidates'
    similarities: dict[str, float]  # from `compute_word_similarities`


class CrossValidation(NamedTuple):
    """Mean ROUGE-L, from 0 to 100, on examples that each fold's ranker was not fitted on."""

    search_score: float
    ranker_score: float
    p_value: float
    changed_count: int  # of outputs that are not the baseline


def fit_ranker(
    examples: Sequence[Example],
    corpus_counts: WordCounts,
    search: dict[str, Any],
    encoder: str | None = None,
) -> Ranker:
    """Fit a ranker to `examples`, which came from the keywords `search` and from `encoder`.

    `corpus_counts` are those of other pairs, such as the model's training data.
    """
    references = [tokenize_words(example.reference) for example in examples]
    counts = corpus_counts + WordCounts.from_pairs((e.text, e.reference) for e in examples)
    rows: list[WordFeatures] = []
    labels: list[bool] = []
    for example, reference in zip(examples, references, strict=True):
        features = compute_word_features(
            example.text, example.candidates.outputs, counts, example.similarities, reference
        )
        rows += features.values()
        labels += [word in reference for word in features]
    inputs = np.array(rows, float).reshape(-1, len(WordFeatures._fields))
    return Ranker(
        WordFeatures(*_fit_logistic_regression(inputs, np.array(labels)).round(4).tolist()),
        round(sum(map(len, references)) / len(references), 2),
        counts,
        search,
        encoder,
    )


def cross_validate(
    examples: Sequence[Example], corpus_counts: WordCounts, settings: GenerationSettings
) -> CrossValidation:
    """Compare the baselines with those that a ranker selects, as in generation."""
    rows, changed_count = [], 0
    for fold in range(FOLD_COUNT):
        others = [example for index, example in enumerate(examples) if index % FOLD_COUNT != fold]
        fold_settings = replace(
            settings, rerank="ranker", ranker=fit_ranker(others, corpus_counts, {})
        )
        for text, reference, candidates, baseline, similarities in examples[fold::FOLD_COUNT]:
            ranked = rerank_result(
                text, candidates, fold_settings, settings.create_fact_check(text), similarities
            )
            words, *outputs = map(tokenize_words, (reference, baseline, ranked.output))
            rows.append([Indel.normalized_similarity(words, o) for o in outputs])  # ROUGE-L
            changed_count += ranked.output != baseline
    scores = 100 * np.array(rows)
    p_values = compute_paired_p_values(
        scores[:, 1:],
        scores[:, :1],
        lambda totals: {"rougeL": totals[0]},
        DEFAULT_RESAMPLES,
        DEFAULT_SEED,
    )
    search_score, ranker_score = scores.mean(axis=0).tolist()
    return CrossValidation(search_score, ranker_score, p_values["rougeL"], changed_count)


def _fit_logistic_regression(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the weights that minimize the L2-regularized log loss, by Newton's method."""
    weights, penalty = np.zeros(inputs.shape[1]), _L2_PENALTY * np.eye(inputs.shape[1])
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = compute_sigmoid(inputs @ weights)
        hessian = inputs.T * (probabilities * (1 - probabilities)) @ inputs + penalty
        gradient = inputs.T @ (probabilities - labels) + penalty @ weights
        weights -= np.linalg.solve(hessian, gradient)
    return weights
