"""Confidence intervals and a paired significance test, from per-segment statistics."""

from collections.abc import Callable, Iterator

import numpy as np

ScoreFunction = Callable[[np.ndarray], dict[str, float]]  # summed statistics -> scores by name

_MAX_WEIGHTS_PER_BLOCK = 2**21  # bounds memory, while matrix multiplication still does the work


def compute_confidence_intervals(
    statistics: np.ndarray, compute_scores: ScoreFunction, resamples: int, seed: int
) -> dict[str, tuple[float, float]]:
    """Return each score's 95% percentile bootstrap interval over the rows of `statistics`."""
    rng = np.random.default_rng(seed)
    row_count = len(statistics)

    def sample_row_counts() -> np.ndarray:
        return np.bincount(rng.integers(row_count, size=row_count), minlength=row_count)

    samples = list(
        map(compute_scores, _iter_weighted_sums(statistics, sample_row_counts, resamples))
    )
    bounds = np.percentile([list(sample.values()) for sample in samples], [2.5, 97.5], axis=0)
    return {name: (low, high) for name, low, high in zip(samples[0], *bounds.tolist(), strict=True)}


def compute_paired_p_values(
    system: np.ndarray,
    baseline: np.ndarray,
    compute_scores: ScoreFunction,
    resamples: int,
    seed: int,
) -> dict[str, float]:
    """Return each score's p-value from a two-sided approximate randomization test.

    The p-value is the fraction of random swaps of rows between `system` and `baseline` that give
    a score difference at least as large as the observed one. Unlike a paired bootstrap, the test
    remains valid for very few segments.
    """
    rng = np.random.default_rng(seed)
    system_totals, baseline_totals = system.sum(axis=0), baseline.sum(axis=0)

    def sample_swap_mask() -> np.ndarray:
        return rng.integers(2, size=len(system))

    def compute_differences(swapped_totals: np.ndarray | float) -> dict[str, float]:
        system_scores = compute_scores(system_totals - swapped_totals)
        baseline_scores = compute_scores(baseline_totals + swapped_totals)
        return {name: abs(score - baseline_scores[name]) for name, score in system_scores.items()}

    swapped_sums = _iter_weighted_sums(system - baseline, sample_swap_mask, resamples)
    samples = list(map(compute_differences, swapped_sums))
    # The observed assignment counts as one more sample. The tolerance keeps ties despite rounding.
    return {
        name: (1 + sum(sample[name] >= observed - 1e-9 for sample in samples)) / (1 + resamples)
        for name, observed in compute_differences(0).items()
    }


def _iter_weighted_sums(
    rows: np.ndarray, sample_weights: Callable[[], np.ndarray], sample_count: int
) -> Iterator[np.ndarray]:
    """Yield `sample_weights() @ rows`, `sample_count` times."""
    block_size = max(_MAX_WEIGHTS_PER_BLOCK // len(rows), 1)
    for start in range(0, sample_count, block_size):
        weights = [sample_weights() for _ in range(min(block_size, sample_count - start))]
        yield from np.array(weights, dtype=np.float64) @ rows
