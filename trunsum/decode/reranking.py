"""Reordering a search's candidates: by consensus or a ranker, and by support in the source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trunsum.decode.request import GenerationResult
from trunsum.decode.settings import FactCheck, GenerationSettings
from trunsum.decode.word_similarity import compute_word_similarities
from trunsum.text.words import tokenize_words

UNSUPPORTED_PENALTY = 10.0  # far more than the differences between the scores of candidates


def rerank_result(
    text: str,
    result: GenerationResult,
    settings: GenerationSettings,
    find_unsupported: FactCheck,
    similarities: Mapping[str, float] | None = None,
) -> GenerationResult:
    """Return the best `settings.nbest` hypotheses for `text`, by the method `settings.rerank`.

    A ranker's word `similarities` are computed here, unless the caller already has them.
    """
    if settings.ranker:
        if similarities is None:
            similarities = compute_word_similarities(settings.ranker.encoder, text, result.outputs)
        scores = settings.ranker.score_candidates(
            text, result, settings.options.lenpen, similarities
        )
        result = _remove_duplicates(_sort_by_scores(result, scores))
    elif settings.rerank == "mbr":
        result = _remove_duplicates(_sort_by_scores(result, compute_consensus(result.outputs)))
    elif settings.options.alternatives:
        scores = [hypothesis.score for hypothesis in result.hypotheses]
        result = _remove_duplicates(_sort_by_scores(result, scores))
    if settings.rerank != "none":
        result = _prefer_supported(result, find_unsupported, settings.nbest)
    return result.select_hypotheses(range(settings.nbest))


def compute_consensus(outputs: Sequence[str]) -> np.ndarray:
    """Return each output's mean ROUGE-L against all of `outputs`: its minimum Bayes risk score."""
    from rapidfuzz.distance import Indel
    from rapidfuzz.process import cdist

    words = list(map(tokenize_words, outputs))
    # This similarity is 2 * LCS / (m + n), which is ROUGE-L's F score.
    return cdist(words, words, scorer=Indel.normalized_similarity, dtype=np.float64).mean(axis=1)


def _sort_by_scores(result: GenerationResult, scores: Iterable[float]) -> GenerationResult:
    """Give the hypotheses of `result` new `scores`, and sort them. Ties keep their order."""
    hypotheses = [
        hypothesis._replace(score=float(score))
        for hypothesis, score in zip(result.hypotheses, scores, strict=True)
    ]
    order = sorted(range(len(hypotheses)), key=lambda index: -hypotheses[index].score)
    return replace(result, hypotheses=hypotheses).select_hypotheses(order)


def _remove_duplicates(result: GenerationResult) -> GenerationResult:
    """Keep the first hypothesis for each distinct output."""
    return result.select_hypotheses(sorted({*map(result.outputs.index, result.outputs)}))


def _prefer_supported(
    result: GenerationResult, find_unsupported: FactCheck, nbest: int
) -> GenerationResult:
    """Penalize the outputs that have unsupported facts, unless all of them do.

    Outputs are checked in order, and only until `nbest` have passed; the rest are dropped.
    """
    scores, supported_count = [], 0
    for output, hypothesis in zip(result.outputs, result.hypotheses, strict=True):
        is_supported = not find_unsupported(output)
        scores.append(hypothesis.score - (0 if is_supported else UNSUPPORTED_PENALTY))
        supported_count += is_supported
        if supported_count == nbest:
            break
    if supported_count in (0, len(scores)):
        return result
    return _sort_by_scores(result.select_hypotheses(range(len(scores))), scores)
