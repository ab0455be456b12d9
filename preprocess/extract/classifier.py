"""A linear ranker over binary features, which selects one of a page's candidates or none.

Feature names are keys in weight files, including those that users trained, and must not change.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

Features = set[str]
Weights = Mapping[str, float]

NONE_FEATURE = "none"  # the only feature of the prediction that no candidate is correct


def select_candidate[Key](weights: Weights, candidates: Mapping[Key, Features]) -> Key | None:
    """Return the first key with the highest score, or None if none outscores `NONE_FEATURE`."""
    best_key, best_score = None, weights.get(NONE_FEATURE, 0.0)
    for key, features in candidates.items():
        if (score := score_features(weights, features)) > best_score:
            best_key, best_score = key, score
    return best_key


def score_features(weights: Weights, features: Features) -> float:
    # Rounded, so that the iteration order of the set cannot break a tie.
    return round(sum([weights.get(feature, 0.0) for feature in features]), 6)


def encode_bin(name: str, value: float, bounds: Sequence[float]) -> str:
    """Return the one-hot feature of the bin that contains `value`, to model a nonlinear effect."""
    index = bisect_left(bounds, value)
    return f"{name}<={bounds[index]}" if index < len(bounds) else f"{name}>{bounds[-1]}"


def encode_thresholds(name: str, value: float, thresholds: Sequence[float]) -> Features:
    """Return a feature for each threshold that `value` reaches, to model a monotonic effect.

    Unlike with `encode_bin`, similar values share most of their weights.
    """
    return {f"{name}>={threshold}" for threshold in thresholds if value >= threshold}
