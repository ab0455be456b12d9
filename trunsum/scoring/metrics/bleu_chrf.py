"""BLEU and chrF, computed by sacrebleu."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.tokenizers.tokenizer_intl import TokenizerV14International

from trunsum.scoring.metric import MetricOptions, Scores
from trunsum.text.languages import get_scoring_units


def create_bleu(options: MetricOptions) -> "SacrebleuMetric":
    """Return BLEU with `options.bleu_tokenizer`, or with the default one for `options.lang`."""
    tokenizer = options.bleu_tokenizer or get_scoring_units(options.lang).bleu_tokenizer
    # `force` disables a warning about pre-tokenized text that would recur with every batch.
    metric = BLEU(tokenize="intl" if tokenizer == "syllable" else tokenizer, force=True)
    if tokenizer == "syllable":
        metric.tokenizer, metric.tokenizer_signature = _SyllableTokenizer(), tokenizer
    # The hypothesis and reference lengths, then the matched and total n-grams of each order.
    return SacrebleuMetric("bleu", metric, column_count=2 + 2 * metric.max_ngram_order)


def create_chrf(options: MetricOptions) -> "SacrebleuMetric":
    """Return chrF with sacrebleu's defaults. No field of `options` applies to it."""
    metric = CHRF()
    # The hypothesis, reference and matched n-grams of each order.
    return SacrebleuMetric("chrf", metric, column_count=3 * metric.order)


class SacrebleuMetric:
    """Adapts a sacrebleu metric, through the two private methods that its own paired tests use."""

    def __init__(self, name: str, metric: BLEU | CHRF, column_count: int) -> None:
        self._name = name
        self._metric = metric
        self.column_count = column_count

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list:
        # One call per segment, since sacrebleu keeps the n-grams of a call's references in memory.
        # It would also take a blank reference for one of length 0, which has no brevity penalty.
        return [
            self._metric._extract_corpus_statistics(
                [text.replace("\n", " ")],
                [[target.replace("\n", " ")] for target in targets if target],
            )[0]
            for text, *targets in zip(hypotheses, *references, strict=True)
        ]

    def compute_scores(self, totals: np.ndarray, segment_count: float) -> Scores:
        score = self._metric._compute_score_from_stats(totals.tolist()).score
        return {self._name: {"score": min(score, 100.0)}}  # rounding puts a perfect BLEU above 100

    def format_signature(self, reference_count: int | None) -> str:
        self._metric.num_refs = -1 if reference_count is None else reference_count  # -1 is "var"
        return str(self._metric.get_signature())


class _SyllableTokenizer:
    """`intl`, with the Tibetan tsheg as a space. Otherwise every second token would match."""

    _intl = TokenizerV14International()

    def __call__(self, line: str) -> str:
        return self._intl(line.replace("\u0f0b", " ").replace("\u0f0c", " "))
