"""The rate of outputs that have a number or name that their source does not support."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from trunsum.facts import find_unsupported
from trunsum.scoring.report import BaselineResult, ScoreResult
from trunsum.scoring.significance import compute_confidence_intervals, compute_paired_p_values


def find_unsupported_by_system(
    systems: Sequence[Sequence[str]], sources: Sequence[str], lang: str, source_lang: str
) -> list[list[list[str]]]:
    """Return `find_unsupported` of each output of each of `systems`, analysing a source once."""
    results_by_source = [
        [
            find_unsupported(output, source, language=lang, source_language=source_lang)
            for output in outputs
        ]
        for source, *outputs in zip(sources, *systems, strict=True)
    ]
    return [list(results) for results in zip(*results_by_source, strict=True)]


def score_unsupported(
    systems: Sequence[Sequence[str]],
    sources: Sequence[str],
    *,
    lang: str,
    source_lang: str,
    resamples: int,
    seed: int,
) -> ScoreResult:
    """Return the percentage of outputs of `systems[0]` that have an unsupported number or name.

    If there is a second system, it is the baseline of a paired test.
    """
    rows, *baselines = (
        np.array([[bool(substrings)] for substrings in results], dtype=float)
        for results in find_unsupported_by_system(systems, sources, lang, source_lang)
    )

    def compute_rate(totals: np.ndarray) -> dict[str, float]:
        return {"rate": 100 * float(totals[0]) / len(sources)}

    baseline_result = None
    for baseline in baselines:
        p_value = compute_paired_p_values(rows, baseline, compute_rate, resamples, seed)["rate"]
        baseline_result = BaselineResult(compute_rate(baseline.sum(axis=0))["rate"], p_value)
    components = compute_rate(rows.sum(axis=0))
    interval = compute_confidence_intervals(rows, compute_rate, resamples, seed)["rate"]
    signature = (
        f"lang:{lang}|source:{source_lang}|trunsum:{version('trunsum')}|bs:{resamples}|seed:{seed}"
    )
    return ScoreResult(components["rate"], components, interval, signature, baseline_result)
