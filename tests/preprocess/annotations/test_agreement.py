from itertools import combinations

import numpy as np
import pytest
from scipy.stats import f_oneway
from sklearn.metrics import accuracy_score, cohen_kappa_score

from trunsum_preprocess.annotations.agreement import (
    compute_cohen_kappa,
    compute_icc,
    compute_tendency_agreement,
)


@pytest.fixture(params=[(12, 2), (300, 2), (50, 3), (40, 5)])
def scores(request):
    """Scores with an item effect, an annotator effect and noise."""
    item_count, annotator_count = request.param
    normal = np.random.default_rng(item_count).normal
    continuous_scores = (
        normal(5, 1.5, (item_count, 1))
        + normal(0, 0.7, annotator_count)
        + normal(0, 1, request.param)
    )
    return continuous_scores.round().clip(1, 7).astype(int)


def test_kappa_matches_scikit_learn(scores):
    kappas = [cohen_kappa_score(*pair) for pair in combinations(scores.T, 2)]
    assert compute_cohen_kappa(scores) == pytest.approx(np.mean(kappas))


def test_tendency_agreement_matches_binary_accuracy(scores):
    expected = accuracy_score(scores.min(1) > 3, scores.max(1) > 3)
    assert compute_tendency_agreement(scores) == pytest.approx(expected)


def test_icc_matches_scipy_analysis_of_variance(scores):
    item_count, annotator_count = scores.shape
    # Without the other factor's means, the one-way and two-way F differ only in degrees of freedom.
    f_items = f_oneway(*(scores - scores.mean(0))).statistic * (item_count - 1) / item_count
    f_annotators = (
        f_oneway(*(scores.T - scores.mean(1))).statistic * (annotator_count - 1) / annotator_count
    )
    variances = [
        (f_items - 1) / annotator_count,
        (f_annotators - 1) / item_count,
        1,
    ]  # Relative to the error's.
    assert compute_icc(scores) == pytest.approx(variances[0] / sum(variances))


def test_icc_matches_the_example_of_shrout_and_fleiss():
    table = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(table)) == pytest.approx(0.29, abs=0.005)


def test_constant_scores_leave_kappa_and_icc_undefined():
    scores = np.full((5, 2), 7)
    assert compute_cohen_kappa(scores) is None
    assert compute_icc(scores) is None
    assert compute_tendency_agreement(scores) == 1
