from itertools import product

import pytest

from trunsum_preprocess.annotations.answers import Answer
from trunsum_preprocess.annotations.rules import DropReason, compute_reward, evaluate_item


def evaluate_answers(*answers):
    """Evaluate an item with one `Answer`, or one bare score, per annotator."""
    return evaluate_item(
        {
            index: answer if isinstance(answer, Answer) else Answer(answer)
            for index, answer in enumerate(answers)
        }
    )


def test_two_annotators_retain_only_close_aligned_scores():
    pairs = list(product(range(1, 8), repeat=2))
    retained = {pair for pair in pairs if evaluate_answers(*pair).drop_reason is None}
    assert retained == set(product([4, 5, 6, 7], repeat=2)) - {(4, 7), (7, 4)}


@pytest.mark.parametrize(
    "scores, valid_scores, drop_reason",
    [
        ([], [], DropReason.TOO_FEW_SCORES),
        ([7], [], DropReason.TOO_FEW_SCORES),
        ([3, 4], [], DropReason.NO_MAJORITY_TENDENCY),
        ([4, 7], [], DropReason.SCORES_DIFFER),
        ([1, 3], [1, 3], DropReason.LOW_MEAN),
        ([4, 7, 7], [7, 7], None),
        ([3, 4, 4], [4, 4], None),  # The mean is of the valid scores.
        ([4, 5, 7], [4, 5, 7], None),
        ([2, 3, 4], [2, 3], DropReason.LOW_MEAN),
        ([2, 4, 7], [4], DropReason.SCORES_DIFFER),
        ([3, 3, 4, 4], [], DropReason.NO_MAJORITY_TENDENCY),
        ([4, 4, 7, 7], [], DropReason.SCORES_DIFFER),
    ],
)
def test_majority_determines_valid_scores_and_drop_reason(scores, valid_scores, drop_reason):
    result = evaluate_answers(*scores)
    assert (list(result.valid_scores.values()), result.drop_reason) == (valid_scores, drop_reason)


def test_flag_drops_an_item_unless_its_annotation_is_invalid():
    flags = ("incomplete",)
    assert evaluate_answers(Answer(7, flags), 7).drop_reason is DropReason.FLAGGED
    assert evaluate_answers(Answer(None, flags), 7, 7).drop_reason is DropReason.FLAGGED
    assert evaluate_answers(Answer(1, flags), 7, 7).drop_reason is None


@pytest.mark.parametrize(
    "scores, rewards",
    [
        ([7], [0]),
        ([3, 4], [0, 0]),
        ([1, 2], [0.5, 0.5]),
        ([4, 7], [0.5, 0.5]),  # Both are exactly 1.5 from the mean.
        ([4, 7, 7], [0.25, 0.5, 0.5]),
        ([1, 6, 7], [0, 0.5, 0.25]),
    ],
)
def test_reward_depends_on_tendency_and_distance_from_the_mean(scores, rewards):
    assert [compute_reward(score, scores) for score in scores] == rewards
