"""ROUGE-1, -2, -L and -Lsum. The scores are rouge-score's, on trunsum's tokens and sentences."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from importlib.metadata import version
from itertools import chain
from types import SimpleNamespace

import numpy as np
from rouge_score.scoring import fmeasure

from trunsum.runtime.direct_import import import_directly
from trunsum.scoring.metric import MetricOptions, Scores
from trunsum.scoring.metrics.lcs import compute_lcs_length, iter_union_lcs
from trunsum.text.languages import get_scoring_units
from trunsum.text.sentences import split_sentences
from trunsum.text.stemming import create_stemmer
from trunsum.text.words import tokenize_words

VARIANTS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
COMPONENTS = ("precision", "recall", "f")

Summary = list[list[str]]  # the tokens of each sentence
VariantScores = list[tuple[float, float, float]]  # the components of each variant

_RougeScorer = import_directly("rouge_score.rouge_scorer").RougeScorer
_NGRAM_SCORER = _RougeScorer(VARIANTS[:2], tokenizer=SimpleNamespace(tokenize=list))


class Rouge:
    """The mean over segments of each variant's precision, recall and F."""

    column_count = len(VARIANTS) * len(COMPONENTS)

    def __init__(self, options: MetricOptions) -> None:
        self._unit = get_scoring_units(options.lang).rouge
        self._stemmer = create_stemmer(options.lang) if options.stem else None
        self._byte_limit = options.byte_limit

    def compute_statistics(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
    ) -> list:
        rows = []
        for text, *targets in zip(hypotheses, *references, strict=True):
            hypothesis = self._tokenize_summary(text, self._byte_limit)
            scores = [
                _score_pair(hypothesis, self._tokenize_summary(target))
                for target in targets
                if target
            ]
            rows.append(list(chain(*reduce(_select_best_scores, scores))))
        return rows

    def compute_scores(self, totals: np.ndarray, segment_count: float) -> Scores:
        means = iter((100 * totals / max(segment_count, 1)).tolist())
        return {variant: {name: next(means) for name in COMPONENTS} for variant in VARIANTS}

    def format_signature(self, reference_count: int | None) -> str:
        stemmer = self._stemmer.name if self._stemmer else "no"
        return (
            f"nrefs:{'var' if reference_count is None else reference_count}|case:lc"
            f"|unit:{self._unit}|stem:{stemmer}|bytes:{self._byte_limit or 'all'}"
            f"|rouge-score:{version('rouge-score')}|trunsum:{version('trunsum')}"
        )

    def _tokenize_summary(self, text: str, byte_limit: int | None = None) -> Summary:
        """If `text` has several lines, each is one sentence, as in rouge-score."""
        has_line_breaks = "\n" in text
        if byte_limit:
            text = text.encode()[:byte_limit].decode(errors="ignore")
        lines = text.split("\n") if has_line_breaks else split_sentences(text, eager=True)
        sentences = list(map(tokenize_words, lines))
        if self._stemmer:
            return [list(map(self._stemmer.stem, sentence)) for sentence in sentences]
        return sentences


def _select_best_scores(first: VariantScores, second: VariantScores) -> VariantScores:
    """For each variant, keep the scores of the reference with the higher F, as rouge-score does."""
    return [b if b[-1] > a[-1] else a for a, b in zip(first, second, strict=True)]


def _score_pair(hypothesis: Summary, reference: Summary) -> VariantScores:
    prediction, target = list(chain(*hypothesis)), list(chain(*reference))
    if set(prediction).isdisjoint(target):
        return [(0, 0, 0)] * len(VARIANTS)
    scores: VariantScores = list(_NGRAM_SCORER.score(target, prediction).values())
    lcs_length = union_length = compute_lcs_length(prediction, target)
    if len(hypothesis) > 1 or len(reference) > 1:
        # A hypothesis token counts at most once, however many reference sentences it matches.
        union = Counter(iter_union_lcs(hypothesis, reference))
        union_length = (union & Counter(prediction)).total()
    for match_count in (lcs_length, union_length):
        precision, recall = match_count / len(prediction), match_count / len(target)
        scores.append((precision, recall, fmeasure(precision, recall)))
    return scores
