"""The scorer that validation, `fairseq-generate` and `trunsum score` share."""

import logging
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from trunsum.errors import ParameterError, UserError
from trunsum.io.limits import MAX_ROUGE_TOKENS, MAX_SCORED_TEXT_CHARACTERS, build_limit_error
from trunsum.scoring.metric import Metric, MetricOptions
from trunsum.scoring.metrics import DEFAULT_METRIC_NAMES, METRIC_NAMES, METRICS, create_metric
from trunsum.scoring.report import (
    DEFAULT_RESAMPLES,
    DEFAULT_SEED,
    BaselineResult,
    Report,
    ScoreResult,
)
from trunsum.scoring.significance import compute_confidence_intervals, compute_paired_p_values
from trunsum.scoring.texts import normalize_scored_text
from trunsum.text.languages import get_scoring_units, is_unspaced_text
from trunsum.text.words import tokenize_words

logger = logging.getLogger(__name__)

# The columns of statistics that precede those of the metrics.
_SEGMENT_COUNT_COLUMN, _REFERENCE_COUNT_COLUMN = _COUNT_COLUMNS = range(2)

BATCH_SIZE = 256  # segments


class Scorer:
    """Scores text in one language: `scorer.report(scorer.statistics(hypotheses, [references]))`.

    All scores range from 0 to 100.

    Args:
        lang: The language code of the hypotheses, which selects the stemmer and BLEU's tokenizer.
        stem: Stem words for ROUGE.
        byte_limit: Truncate each hypothesis to this many UTF-8 bytes for ROUGE.
        metrics: Keys of `trunsum.scoring.metrics.METRICS`; by default, ROUGE, BLEU and chrF.
        bleu_tokenizer: Overrides the default tokenizer for `lang`.
        bertscore_model: A hub name or directory; by default, bert-score's choice for `lang`.
        bertscore_layer: The layer whose output BERTScore compares, counted from 1.
        lase_model: The hub name or directory of a sentence-transformers model; by default, LaBSE.

    Raises:
        UserError: `metrics` or `byte_limit` is invalid, or `stem` is set and `lang` has no stemmer.
    """

    def __init__(
        self,
        lang: str,
        *,
        stem: bool = False,
        byte_limit: int | None = None,
        metrics: Collection[str] = DEFAULT_METRIC_NAMES,
        bleu_tokenizer: str | None = None,
        bertscore_model: str | None = None,
        bertscore_layer: int | None = None,
        lase_model: str | None = None,
    ) -> None:
        if not metrics or not set(metrics) <= set(METRIC_NAMES):
            raise ParameterError(
                f"`metrics` must be one or more of {', '.join(METRIC_NAMES)}, got {metrics!r}",
                "metrics",
            )
        if byte_limit is not None and byte_limit < 1:
            raise ParameterError(f"`byte_limit` must be 1 or more, got {byte_limit}", "byte_limit")
        options = MetricOptions(
            lang, stem, byte_limit, bleu_tokenizer, bertscore_model, bertscore_layer, lase_model
        )
        self._metrics = [create_metric(name, options) for name in METRIC_NAMES if name in metrics]
        self._lang = lang
        self.has_encoder = any(METRICS[name].has_encoder for name in metrics)
        self._has_rouge = "rouge" in metrics
        # 13a is also the tokenizer for an unknown code, such as "cn" written for "zh".
        self.uses_default_bleu_tokenizer = self._should_check_script = (
            "bleu" in metrics
            and not bleu_tokenizer
            and get_scoring_units(lang).bleu_tokenizer == "13a"
        )
        self.column_count = len(_COUNT_COLUMNS) + sum(
            metric.column_count for metric in self._metrics
        )

    def statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> np.ndarray:
        """Compute a row of statistics per hypothesis. Rows from several calls can be summed.

        Args:
            hypotheses: The outputs to score.
            references: One or more reference streams, each aligned with `hypotheses`. A blank
                reference is missing. A segment with no reference is not scored: its row is 0.

        Returns:
            An array of shape `[len(hypotheses), self.column_count]`.

        Raises:
            UserError: The streams differ in length, or `check_text_lengths` rejects a text.
        """
        segment_count = len(hypotheses)
        if not references or any(
            isinstance(stream, str) or len(stream) != segment_count for stream in references
        ):
            raise UserError(
                f"`references` must be one or more lists of {segment_count} references, "
                "one per hypothesis"
            )
        self.check_text_lengths(hypotheses, "`hypotheses`")
        for index, stream in enumerate(references):
            self.check_text_lengths(stream, f"`references[{index}]`")
        self._warn_if_script_is_unspaced(references[0])
        rows = np.zeros((segment_count, self.column_count))
        for start in range(0, segment_count, BATCH_SIZE):
            streams = (
                map(normalize_scored_text, stream[start : start + BATCH_SIZE])
                for stream in (hypotheses, *references)
            )
            segments = {
                index: texts
                for index, texts in enumerate(zip(*streams, strict=True), start)
                if any(texts[1:])
            }
            if not segments:
                continue
            indices = list(segments)
            outputs, *targets = zip(*segments.values(), strict=True)
            rows[indices, _SEGMENT_COUNT_COLUMN] = 1
            rows[indices, _REFERENCE_COUNT_COLUMN] = [
                sum(map(bool, texts[1:])) for texts in segments.values()
            ]
            for metric, columns in self._iter_metric_columns():
                rows[indices, columns] = metric.compute_statistics(outputs, targets)
        return rows

    def check_text_lengths(self, texts: Sequence[str], name: str) -> None:
        """Raise UserError, starting with `name`, if one of `texts` is too long to score."""
        for number, text in enumerate(texts, 1):
            if len(text) <= MAX_ROUGE_TOKENS:
                continue
            location = f"{name}, text {number}"
            if len(text) > MAX_SCORED_TEXT_CHARACTERS:
                unit = "characters in one scored text"
                raise build_limit_error(location, MAX_SCORED_TEXT_CHARACTERS, unit)
            if self._has_rouge and len(tokenize_words(text)) > MAX_ROUGE_TOKENS:
                raise build_limit_error(location, MAX_ROUGE_TOKENS, "tokens in one text for ROUGE")

    def headline(self, totals: np.ndarray) -> dict[str, float]:
        """Return each score's primary value (F, for ROUGE) from `totals`, the summed statistics."""
        return {
            name: list(components.values())[-1] for _, name, components in self._iter_scores(totals)
        }

    def report(
        self,
        statistics: np.ndarray,
        baseline: np.ndarray | None = None,
        *,
        resamples: int = DEFAULT_RESAMPLES,
        seed: int = DEFAULT_SEED,
    ) -> Report:
        """Compute every score with its 95% confidence interval.

        Args:
            statistics: Rows from `Scorer.statistics`.
            baseline: Another system's rows for the same segments. Adds a paired test.
            resamples: The number of random samples for the intervals and the paired test.
            seed: The seed of those samples.

        Raises:
            UserError: `statistics` has no rows.
        """
        if len(statistics) == 0:
            raise UserError("there is nothing to score: `statistics` has no rows")
        has_reference = statistics[:, _SEGMENT_COUNT_COLUMN] > 0
        if has_reference.any():
            statistics = statistics[has_reference]
            baseline = None if baseline is None else baseline[has_reference]
        else:  # not an error, since fairseq-generate also decodes test sets with no references
            logger.warning("every reference is blank, so every score is 0")
        totals = statistics.sum(axis=0)
        counts = statistics[:, _REFERENCE_COUNT_COLUMN] / np.maximum(
            statistics[:, _SEGMENT_COUNT_COLUMN], 1
        )
        reference_count = round(counts[0]) if counts.min() == counts.max() else None
        suffix = f"|bs:{resamples}|seed:{seed}"
        if unscored_count := np.count_nonzero(~has_reference):
            suffix += f"|unscored:{unscored_count}"
        scores = self.headline(totals)
        intervals = compute_confidence_intervals(statistics, self.headline, resamples, seed)
        baseline_results = {}
        if baseline is not None:
            p_values = compute_paired_p_values(statistics, baseline, self.headline, resamples, seed)
            baseline_results = {
                name: BaselineResult(score, p_values[name])
                for name, score in self.headline(baseline.sum(axis=0)).items()
            }
        results = {}
        for metric, name, components in self._iter_scores(totals):
            signature = metric.format_signature(reference_count) + suffix
            results[name] = ScoreResult(
                scores[name], components, intervals[name], signature, baseline_results.get(name)
            )
        return Report(results)

    def _warn_if_script_is_unspaced(self, references: Sequence[str]) -> None:
        if self._should_check_script and is_unspaced_text(references):
            logger.warning(
                "BLEU tokenizes the language %r at spaces, but the references' script has none; "
                "use a code such as zh, ja, th or bo",
                self._lang,
            )
            self._should_check_script = False

    def _iter_scores(self, totals: np.ndarray) -> Iterator[tuple[Metric, str, dict[str, float]]]:
        """Yield each score's metric, name and components."""
        for metric, columns in self._iter_metric_columns():
            scores = metric.compute_scores(totals[columns], totals[_SEGMENT_COUNT_COLUMN])
            for name, components in scores.items():
                yield metric, name, components

    def _iter_metric_columns(self) -> Iterator[tuple[Metric, slice]]:
        start = len(_COUNT_COLUMNS)
        for metric in self._metrics:
            yield metric, slice(start, start + metric.column_count)
            start += metric.column_count
