"""The systems that are compared, and their scores."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from trunsum.scoring.parallel import compute_statistics_in_parallel
from trunsum.scoring.report import Report
from trunsum.scoring.scorer import Scorer
from trunsum.scoring.unsupported import find_unsupported_by_system

LENGTH_TOLERANCE_PERCENT = 20


@dataclass(frozen=True)
class System:
    """The normalized outputs of one seed of a system, or the references."""

    name: str
    texts: list[str]
    requested_length: int | None = None
    languages: list[str | None] | None = None  # of each text, if they were identified
    unsupported: list[list[str]] | None = None  # of each text, if there are sources

    def select_items(self, indices: Sequence[int]) -> "System":
        """Return a copy that has only the texts at `indices`."""
        return replace(
            self,
            texts=[self.texts[index] for index in indices],
            languages=self.languages and [self.languages[index] for index in indices],
            unsupported=self.unsupported and [self.unsupported[index] for index in indices],
        )

    def compute_mean_length(self) -> float:
        return fmean(map(len, self.texts))

    def compute_fraction_near_length(self, length: int) -> float:
        """Return the fraction of texts within `LENGTH_TOLERANCE_PERCENT` of `length` characters."""
        return fmean(
            100 * abs(len(text) - length) <= LENGTH_TOLERANCE_PERCENT * length
            for text in self.texts
        )

    def compute_fraction_in_language(self, lang: str) -> float:
        return (self.languages or []).count(lang) / len(self.texts)

    def compute_fraction_unsupported(self) -> float:
        return sum(map(bool, self.unsupported or [])) / len(self.texts)


@dataclass(frozen=True)
class Comparison:
    systems: Sequence[System]  # those with one name are seeds
    references: System  # each item's first reference; "" if it has none
    score_names: Sequence[str]
    baseline_name: str
    reports: dict[str, Report]  # by system name; all but the baseline's include a paired test
    seed_scores: dict[str, list[dict[str, float]]]  # by system name: each seed's scores

    @property
    def has_seeds(self) -> bool:
        return len(self.systems) > len(self.reports)

    @property
    def primary_score_name(self) -> str:
        """The score that is tested and plotted, and that ranks the systems."""
        return self.score_names[-1]

    @property
    def best_system_name(self) -> str:
        """The first of the systems with the highest primary score."""
        return max(
            self.reports, key=lambda name: self.reports[name].results[self.primary_score_name].score
        )


def add_unsupported(
    systems: Sequence[System], sources: Sequence[str], lang: str, source_lang: str
) -> list[System]:
    """Return copies of `systems` that have each text's unsupported numbers and names."""
    results = find_unsupported_by_system([s.texts for s in systems], sources, lang, source_lang)
    return [replace(s, unsupported=result) for s, result in zip(systems, results, strict=True)]


def compare_systems(
    systems: Sequence[System],
    references: System,
    reference_streams: Sequence[Sequence[str]],
    create_scorer: Callable[[], Scorer],
    *,
    score_names: Sequence[str],
    baseline_name: str,
    resamples: int,
    seed: int,
) -> Comparison:
    """Score each of `systems`, and test it against the one named `baseline_name`.

    Args:
        systems: Those with one name are seeds. Their score is the mean of theirs, and its
            interval and test use each item's mean statistics.
        references: The references to display, aligned with each system's texts.
        reference_streams: All references, as for `Scorer.statistics`.
        create_scorer: Called in each worker process. Its metrics must cover `score_names`.
        score_names: The scores to show, such as "rougeL". The last is the primary one.
        baseline_name: The name of one of `systems`.
        resamples: As for `Scorer.report`.
        seed: As for `Scorer.report`.
    """
    scorer = create_scorer()
    seed_statistics: dict[str, list[np.ndarray]] = defaultdict(list)
    for system in systems:
        rows = compute_statistics_in_parallel(create_scorer, system.texts, reference_streams)
        seed_statistics[system.name].append(rows)
    statistics = {name: np.mean(seeds, axis=0) for name, seeds in seed_statistics.items()}
    reports, seed_scores = {}, {}
    for name, rows in statistics.items():
        baseline = None if name == baseline_name else statistics[baseline_name]
        report = scorer.report(rows, baseline, resamples=resamples, seed=seed)
        scores = [scorer.headline(seed_rows.sum(axis=0)) for seed_rows in seed_statistics[name]]
        # BLEU and chrF of the mean statistics differ slightly from the mean of the scores.
        for key, result in report.results.items():
            report.results[key] = replace(result, score=fmean(score[key] for score in scores))
        reports[name], seed_scores[name] = report, scores
    return Comparison(systems, references, score_names, baseline_name, reports, seed_scores)
