"""The `collect` step: turn a sample and its filled sheets into a test set and statistics."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tabulate import tabulate

from trunsum.errors import UserError
from trunsum.io.versioned import DirectoryFormat
from trunsum.runtime.progress import create_progress_bar
from trunsum.text.writing import write_records

from .agreement import compute_cohen_kappa, compute_icc, compute_tendency_agreement
from .answers import Answers, Sheet, read_answers
from .guidelines import DEFAULT_BEST_COUNT
from .rules import (
    DropReason,
    ItemEvaluation,
    compute_reward,
    evaluate_item,
    get_ranking_key,
    is_aligned,
)
from .sample import Record, Sample

TEST_SET_FORMAT = DirectoryFormat(
    "an annotated test set", 1, "annotations.json", "trunsum-preprocess annotations collect"
)


def collect_annotations(
    sample: Sample,
    sheets: Sequence[Sheet],
    output_directory: Path,
    best_count: int = DEFAULT_BEST_COUNT,
) -> dict[str, Any]:
    """Write test.jsonl, best.jsonl, dropped.jsonl and annotations.json.

    Args:
        sample: The sample that the sheets were made from.
        sheets: The filled sheets, as (annotator, file). None takes the annotator from each row.
        output_directory: Written atomically. It may replace only an earlier test set.
        best_count: The maximum number of items in best.jsonl.

    Returns:
        The statistics, as annotations.json stores them.

    Raises:
        UserError: A sheet is invalid, or fewer than two annotators have answered.
    """
    progress = create_progress_bar(sheets, terminal_only=True, desc="read", unit="sheet")
    answers = read_answers(progress, sample)
    if len(answers) < 2:
        actual = f"only those of {min(answers)}" if answers else "none"
        raise UserError(
            f"expected answers from two or more annotators, found {actual} in "
            f"{', '.join(str(file.path) for _, file in sheets)}"
        )
    evaluations, retained, dropped = [], [], []
    for item_id, record in sample.items.items():
        item_answers = {
            annotator: answers_by_item[item_id]
            for annotator, answers_by_item in answers.items()
            if item_id in answers_by_item
        }
        evaluations.append(evaluation := evaluate_item(item_answers))
        record = record | _build_score_fields(evaluation, list(answers))
        if evaluation.drop_reason:
            flags = sorted({flag for answer in item_answers.values() for flag in answer.flags})
            dropped.append(record | {"flags": flags, "reason": evaluation.drop_reason})
        else:
            retained.append(record)
    # Most items have the maximum score. Ties keep the sample's order, which is random.
    ranked = sorted(
        retained,
        key=lambda record: get_ranking_key(record["average_score"], record["score_difference"]),
    )
    statistics = _compute_statistics(answers, evaluations, retained, best_count)
    with TEST_SET_FORMAT.create(output_directory) as directory:
        write_records(directory / "test.jsonl", retained)
        write_records(directory / "best.jsonl", ranked[:best_count])
        write_records(directory / "dropped.jsonl", dropped)
        TEST_SET_FORMAT.write_index(directory, statistics)
    return statistics


def format_statistics(statistics: Mapping[str, Any]) -> str:
    """Format the result of `collect_annotations` as a summary and tables."""
    summary = "Retained {retained:,} of {items:,} items; best.jsonl has {best:,}."
    if statistics["retained"]:
        summary += (
            "\nTheir mean score is {mean_score:.2f}, and their titles and texts have "
            "{title_characters:,.1f} and {text_characters:,.1f} characters."
        )
    drop_rows = [
        {"dropped": count, "why": reason}
        for reason, count in statistics["dropped"].items()
        if count
    ]
    agreement_rows = [
        row | {"between": ", ".join(row["between"])} for row in statistics["agreement"]
    ]
    tables = [
        tabulate(rows, "keys", floatfmt=".2f", intfmt=",", missingval="-")
        for rows in (drop_rows, agreement_rows, statistics["annotators"])
        if rows
    ]
    return "\n\n".join([summary.format_map(statistics), *tables])


def _build_score_fields(evaluation: ItemEvaluation, annotators: list[str]) -> Record:
    """Return the item's scores, under the column names of CMHG's published files."""
    counted_scores = evaluation.scores if evaluation.drop_reason else evaluation.valid_scores
    scores = list(counted_scores.values())
    tendencies = {"aligned" if is_aligned(score) else "not aligned" for score in scores}
    return {
        **{
            f"title_match_{number}": evaluation.scores.get(annotator)
            for number, annotator in enumerate(annotators, 1)
        },
        "tendency": "mixed" if len(tendencies) > 1 else min(tendencies, default=None),
        "average_score": _compute_mean(scores),
        "score_difference": max(scores) - min(scores) if scores else None,
    }


def _compute_statistics(
    answers: Answers,
    evaluations: Sequence[ItemEvaluation],
    retained: Sequence[Record],
    best_count: int,
) -> dict[str, Any]:
    drop_counts = Counter(evaluation.drop_reason for evaluation in evaluations)
    return {
        "items": len(evaluations),
        "retained": len(retained),
        "best": min(best_count, len(retained)),
        "dropped": {reason: drop_counts[reason] for reason in DropReason},
        "mean_score": _compute_mean([record["average_score"] for record in retained]),
        "title_characters": _compute_mean([len(record["title"]) for record in retained]),
        "text_characters": _compute_mean([len(record["text"]) for record in retained]),
        "annotators": [_build_annotator_row(name, answers, evaluations) for name in answers],
        "agreement": list(_build_agreement_rows(list(answers), evaluations)),
    }


def _build_annotator_row(
    annotator: str, answers: Answers, evaluations: Sequence[ItemEvaluation]
) -> dict[str, Any]:
    scored_items = [item for item in evaluations if annotator in item.scores]
    rewards = (
        compute_reward(item.scores[annotator], [*item.scores.values()]) for item in scored_items
    )
    return {
        "annotator": annotator,
        "scored": len(scored_items),
        "flagged": sum(bool(answer.flags) for answer in answers[annotator].values()),
        "invalid": sum(
            len(item.scores) > 1 and annotator not in item.valid_scores for item in scored_items
        ),
        "reward_rmb": sum(rewards, 0.0),
    }


def _build_agreement_rows(
    annotators: list[str], evaluations: Sequence[ItemEvaluation]
) -> Iterator[dict[str, Any]]:
    """Yield the agreement of every pair and of all `annotators`, on items that they all scored."""
    subsets = {
        "all": evaluations,
        "retained": [item for item in evaluations if not item.drop_reason],
    }
    for group in dict.fromkeys([*combinations(annotators, 2), tuple(annotators)]):
        for subset_name, items in subsets.items():
            score_rows = [
                [item.scores[annotator] for annotator in group]
                for item in items
                if item.scores.keys() >= {*group}
            ]
            if score_rows:
                scores = np.array(score_rows)
                yield {
                    "between": group,
                    "on": subset_name,
                    "items": len(score_rows),
                    "kappa": compute_cohen_kappa(scores),
                    "icc": compute_icc(scores),
                    "same_tendency": compute_tendency_agreement(scores),
                }


def _compute_mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
