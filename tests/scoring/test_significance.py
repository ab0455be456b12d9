import numpy as np
import pytest

from trunsum.scoring.significance import compute_confidence_intervals, compute_paired_p_values


def build_statistics(values):
    return np.column_stack([np.ones(len(values)), values])


def compute_mean(totals):
    return {"mean": totals[1] / totals[0]}


def compute_p_value(system, baseline):
    return compute_paired_p_values(
        build_statistics(system), build_statistics(baseline), compute_mean, resamples=2000, seed=1
    )["mean"]


def test_interval_of_mean_matches_normal_approximation():
    values = np.random.default_rng(0).normal(size=3000)
    margin = 1.96 * values.std() / len(values) ** 0.5
    interval = compute_confidence_intervals(
        build_statistics(values), compute_mean, resamples=2000, seed=1
    )["mean"]
    expected = values.mean() - margin, values.mean() + margin
    assert interval == pytest.approx(expected, abs=margin / 10)


def test_seed_determines_interval():
    statistics = build_statistics(np.arange(50.0) ** 2)
    first, repeated, other = (
        compute_confidence_intervals(statistics, compute_mean, 100, seed) for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize("segment_count", [1, 2, 3, 5])
def test_winning_every_segment_gives_sign_test_p_value(segment_count):
    assert compute_p_value([0.7] * segment_count, [0.1] * segment_count) == pytest.approx(
        2 / 2**segment_count, abs=0.03
    )


def test_identical_systems_have_p_value_1():
    assert compute_p_value([0.1, 0.5, 0.9], [0.1, 0.5, 0.9]) == 1


def test_paired_test_detects_small_consistent_difference():
    values = np.random.default_rng(0).normal(size=100)
    assert (
        compute_p_value(values + 0.01, values) == compute_p_value(values, values + 0.01) == 1 / 2001
    )
