"""The CMHG paper's rules for one item: which scores are valid, retention, ranking and rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from .answers import Answer

MIN_ALIGNED_SCORE = 4
_MAX_SCORE_DIFFERENCE = 2
_BASE_REWARD_RMB = 0.25
_MAX_BONUS_DEVIATION = 1.5  # From the item's mean score.


class DropReason(StrEnum):
    """Why an item is dropped. The values are stored in dropped.jsonl and annotations.json."""

    FLAGGED = "flagged"
    TOO_FEW_SCORES = "fewer than two scores"
    NO_MAJORITY_TENDENCY = "no majority in tendency"
    SCORES_DIFFER = "scores more than 2 apart"
    LOW_MEAN = "mean below 4"


@dataclass(frozen=True)
class ItemEvaluation:
    scores: dict[str, int]  # By annotator.
    valid_scores: dict[str, int]  # The subset that agrees with a majority.
    drop_reason: DropReason | None


def evaluate_item(answers: Mapping[str, Answer]) -> ItemEvaluation:
    """Decide from `answers`, by annotator, which scores are valid and whether to drop the item.

    A score is valid if a majority of the scores has its tendency, and a majority is within
    `_MAX_SCORE_DIFFERENCE` of it. With two annotators, a majority means both.
    """
    scores = {name: answer.score for name, answer in answers.items() if answer.score is not None}
    all_scores = list(scores.values())
    valid_scores = {
        name: score
        for name, score in scores.items()
        if _has_majority_tendency(score, all_scores)
        and _is_majority([abs(score - other) <= _MAX_SCORE_DIFFERENCE for other in all_scores])
    }
    # An invalid annotation is discarded together with its flags.
    discarded_names = scores.keys() - valid_scores.keys() if len(scores) > 1 else set()
    if any(answer.flags for name, answer in answers.items() if name not in discarded_names):
        drop_reason = DropReason.FLAGGED
    elif len(scores) < 2:
        drop_reason = DropReason.TOO_FEW_SCORES
    elif not any(_has_majority_tendency(score, all_scores) for score in all_scores):
        drop_reason = DropReason.NO_MAJORITY_TENDENCY
    elif not _is_majority([name in valid_scores for name in scores]):
        drop_reason = DropReason.SCORES_DIFFER
    elif not is_aligned(fmean(valid_scores.values())):
        drop_reason = DropReason.LOW_MEAN
    else:
        drop_reason = None
    return ItemEvaluation(scores, valid_scores, drop_reason)


def is_aligned(score: float) -> bool:
    """Return the tendency of `score`: whether it says that the title matches the article."""
    return score >= MIN_ALIGNED_SCORE


def get_ranking_key(mean_score: float, score_difference: float) -> tuple[float, float]:
    """Return a key that sorts by descending mean score, then by ascending disagreement."""
    return -mean_score, score_difference


def compute_reward(score: int, all_scores: Sequence[int]) -> float:
    """Return the annotator's reward in RMB. `all_scores` are the item's, including `score`."""
    if not _has_majority_tendency(score, all_scores):
        return 0.0
    earns_bonus = abs(score - fmean(all_scores)) <= _MAX_BONUS_DEVIATION
    return 2 * _BASE_REWARD_RMB if earns_bonus else _BASE_REWARD_RMB


def _has_majority_tendency(score: int, all_scores: Sequence[int]) -> bool:
    return _is_majority([is_aligned(score) == is_aligned(other) for other in all_scores])


def _is_majority(votes: Sequence[bool]) -> bool:
    """Return whether over half of `votes`, and at least two, are true."""
    return sum(votes) > max(1, len(votes) / 2)
