"""ROUGE and BLEU in validation, and at the end of fairseq-generate's output.

In validation, each batch reports the scorer's additive statistics as plain numbers. fairseq sums
them over batches and ranks, and can store them in a checkpoint that loads safely.
"""

import functools
import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.scoring import register_scorer

from trunsum.data.prepared import Corpus
from trunsum.plugin.dataset import PairDataset
from trunsum.scoring.scorer import Scorer

# Each metric, and the task over whose corpora its overall value is averaged.
METRIC_TASKS = {
    "bleu": "translate",
    "rouge1": "summarize",
    "rouge2": "summarize",
    "rougeL": "summarize",
}


def get_metric_names(corpus_names: Iterable[str]) -> list[str]:
    """Return the names under which validation logs scores, overall and for each corpus."""
    per_corpus = (f"{metric}_{name}" for name in corpus_names for metric in METRIC_TASKS)
    return [*METRIC_TASKS, *per_corpus]


def compute_batch_statistics(
    dataset: PairDataset, sample: dict[str, Any], outputs: list[str]
) -> dict[str, float]:
    """Return the statistics of every corpus, even if absent: all ranks must log the same keys."""
    ids, corpus_indices = sample["id"].tolist(), sample["corpus"].tolist()
    log: dict[str, float] = {}
    for corpus_index, corpus in enumerate(dataset.corpora):
        rows = [row for row, index in enumerate(corpus_indices) if index == corpus_index]
        references = [dataset.get_reference(ids[row]) for row in rows]
        scorer = _get_scorer(corpus.target_lang)
        totals = scorer.statistics([outputs[row] for row in rows], [references]).sum(0)
        log.update(zip(_get_statistic_keys(corpus), totals.tolist(), strict=True))
    return log


def log_scores(corpora: Iterable[Corpus], logging_outputs: Sequence[dict[str, Any]]) -> None:
    """Add the batches' statistics to fairseq's meters, and register the derived scores."""
    scored = [corpus for corpus in corpora if f"_{corpus.name}/0" in logging_outputs[0]]
    for corpus in scored:
        for key in _get_statistic_keys(corpus):
            metrics.log_scalar_sum(key, float(sum(log[key] for log in logging_outputs)))
    for metric, task in METRIC_TASKS.items():
        if averaged := [corpus for corpus in scored if corpus.task == task] or scored:
            derive = functools.partial(_average_metric, metric, averaged)
            metrics.log_derived(metric, derive, priority=30)
    for corpus in scored:
        for metric in METRIC_TASKS:
            derive = functools.partial(_average_metric, metric, [corpus])
            metrics.log_derived(f"{metric}_{corpus.name}", derive, priority=40)


def _average_metric(metric: str, corpora: list[Corpus], meters: Any) -> float:
    values = []
    for corpus in corpora:
        totals = tuple(meters[key].sum for key in _get_statistic_keys(corpus))
        values.append(_compute_scores(corpus.target_lang, totals)[metric])
    return round(statistics.fmean(values), 2)


@functools.lru_cache(maxsize=256)
def _compute_scores(language: str, totals: tuple[float, ...]) -> dict[str, float]:
    if not any(totals):  # no batch has contained this corpus yet
        return dict.fromkeys(METRIC_TASKS, 0.0)
    return _get_scorer(language).headline(np.array(totals))


def _get_statistic_keys(corpus: Corpus) -> list[str]:
    """Return the meters' names. fairseq does not print those with a leading underscore."""
    return [
        f"_{corpus.name}/{column}" for column in range(_get_scorer(corpus.target_lang).column_count)
    ]


@functools.cache
def _get_scorer(language: str) -> Scorer:
    return Scorer(language, metrics=("rouge", "bleu"))


@register_scorer("trunsum", dataclass=FairseqDataclass)
class GenerateScorer:
    """Scores fairseq-generate's outputs against the original references.

    fairseq passes a scorer only references that it rebuilt from ids, and no item index. So the task
    owns the scorer, and calls `start_batch` with the indices of the outputs that follow.
    """

    def __init__(self, _cfg: Any = None) -> None:
        self._pending: deque[tuple[PairDataset, int]] = deque()
        self._items: dict[tuple[str, str], list[tuple[int, str, str]]] = defaultdict(list)

    def start_batch(self, dataset: PairDataset, indices: list[int]) -> None:
        self._pending = deque((dataset, index) for index in indices)

    def add_string(self, _rebuilt_reference: str, output: str) -> None:
        dataset, index = self._pending.popleft()
        corpus = dataset.corpora[dataset.locate_item(index)[0]]
        item = index, output, dataset.get_reference(index)
        self._items[corpus.name, corpus.target_lang].append(item)

    def result_string(self) -> str:
        reports = []
        for (name, language), items in sorted(self._items.items()):
            # In file order, so that the bootstrap intervals also match those of `trunsum score`.
            _, outputs, references = zip(*sorted(items), strict=True)
            scorer = Scorer(language)
            report = scorer.report(scorer.statistics(outputs, [references]))
            reports.append(f"{name}, {len(items):,} items\n{report}")
        return "\n\n".join(reports)
