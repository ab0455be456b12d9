"""LaSE (Bhattacharjee et al., 2023), whose reference may be in another language than the output.

It is the product of meaning similarity, language confidence and a length penalty.
"""

import math
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from trunsum.scoring.metric import MetricOptions, Scores
from trunsum.scoring.metrics.encoders import load_sentence_encoder
from trunsum.text.language_identification import compute_language_confidence
from trunsum.text.words import tokenize_words

COMPONENTS = ("similarity", "language_confidence", "length_penalty", "score")
_DEFAULT_MODEL = "sentence-transformers/LaBSE"
_LENGTH_OFFSET = 6  # an output may have this many more tokens than its reference, without penalty


class Lase:
    """The mean over segments of LaSE and its factors, from each segment's best reference."""

    column_count = len(COMPONENTS)

    def __init__(self, options: MetricOptions) -> None:
        self._lang = options.lang
        self._name = options.lase_model or _DEFAULT_MODEL
        self._encoder = load_sentence_encoder(self._name)

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list:
        texts = sorted({text for stream in (hypotheses, *references) for text in stream})
        vectors = self._encoder.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        vectors_by_text = dict(zip(texts, vectors, strict=True))
        rows = []
        for text, *targets in zip(hypotheses, *references, strict=True):
            confidence = compute_language_confidence(text, self._lang) if text else 0
            factors = [
                (
                    float(vectors_by_text[text] @ vectors_by_text[target]),
                    confidence,
                    _compute_length_penalty(text, target),
                )
                for target in filter(None, targets)
            ]
            best_factors = max(factors, key=math.prod)
            rows.append([*best_factors, math.prod(best_factors)])
        return rows

    def compute_scores(self, totals: np.ndarray, segment_count: float) -> Scores:
        means = (100 * totals / max(segment_count, 1)).tolist()
        return {"lase": dict(zip(COMPONENTS, means, strict=True))}

    def format_signature(self, reference_count: int | None) -> str:
        return (
            f"nrefs:{reference_count or 'var'}|model:{self._name}|lang:{self._lang}"
            f"|py3langid:{version('py3langid')}|trunsum:{version('trunsum')}"
        )


def _compute_length_penalty(hypothesis: str, reference: str) -> float:
    ratio = len(tokenize_words(hypothesis)) / (len(tokenize_words(reference)) + _LENGTH_OFFSET)
    return math.exp(min(1 - ratio, 0))
