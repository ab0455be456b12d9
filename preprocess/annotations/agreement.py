"""Inter-annotator agreement.

`scores` is an integer array of shape (item count, annotator count). A function returns None if
its statistic is undefined for these scores.
"""

from itertools import combinations
from statistics import fmean

import numpy as np

from .guidelines import SCORE_SCALE
from .rules import MIN_ALIGNED_SCORE


def compute_cohen_kappa(scores: np.ndarray) -> float | None:
    """Return unweighted Cohen's kappa, averaged over all pairs of annotators."""
    pair_count = len(scores) ** 2  # The common denominator of both agreement rates.
    kappas = []
    for first, second in combinations(scores.T, 2):
        expected = sum(
            int((first == score).sum() * (second == score).sum()) for score in SCORE_SCALE
        )
        if expected == pair_count:  # There are no items, or all scores are equal.
            return None
        observed = int((first == second).sum()) * len(scores)
        kappas.append((observed - expected) / (pair_count - expected))
    return fmean(kappas)


def compute_icc(scores: np.ndarray) -> float | None:
    """Return Shrout and Fleiss's ICC(2,1), the absolute agreement of single annotators."""
    item_count, annotator_count = scores.shape
    if item_count < 2:
        return None
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    # The mean squares (ms) of a two-way analysis of variance.
    item_ms = annotator_count * scores.mean(1).var(ddof=1)
    annotator_ms = item_count * scores.mean(0).var(ddof=1)
    error_ms = (residuals**2).sum() / ((item_count - 1) * (annotator_count - 1))
    denominator = (
        item_ms
        + (annotator_count - 1) * error_ms
        + annotator_count * (annotator_ms - error_ms) / item_count
    )
    return float((item_ms - error_ms) / denominator) if denominator > 1e-12 else None


def compute_tendency_agreement(scores: np.ndarray) -> float | None:
    """Return the fraction of items whose scores are all on one side of `MIN_ALIGNED_SCORE`."""
    is_aligned = scores >= MIN_ALIGNED_SCORE
    return float((is_aligned.all(1) | ~is_aligned.any(1)).mean()) if len(scores) else None
