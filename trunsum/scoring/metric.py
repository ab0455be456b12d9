"""The interface between the scorer and a metric. The implementations are in `metrics/`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# Score name -> component name -> value, as in {"rouge1": {"precision": 80.0, ..., "f": 74.4}}.
# A score's last component is its primary value, which gets the interval and the paired test.
Scores = dict[str, dict[str, float]]


@dataclass(frozen=True)
class MetricOptions:
    """The arguments of `Scorer`, of which each metric reads those that apply to it."""

    lang: str
    stem: bool
    byte_limit: int | None
    bleu_tokenizer: str | None
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    lase_model: str | None = None


class Metric(Protocol):
    """A metric that is computed in two steps: text to statistics, and summed statistics to scores.

    Statistics are additive, so batches can be summed and resampling never reads the text again.
    """

    column_count: int

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list:
        """Return a row of `column_count` numbers for each hypothesis.

        The texts are from `normalize_scored_text`, so they may have several lines. A reference
        that is "" is missing; every hypothesis has at least one that is not.
        """

    def compute_scores(self, totals: np.ndarray, segment_count: float) -> Scores:
        """Return scores from 0 to 100, given the sum `totals` of `segment_count` rows."""

    def format_signature(self, reference_count: int | None) -> str:
        """Return a string that lists every setting that the scores depend on.

        `reference_count` is None if it differs between segments.
        """
