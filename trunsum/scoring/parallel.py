"""Compute the statistics of a large test set on several cores."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from trunsum.runtime.cpu import get_core_count
from trunsum.runtime.parallel import parallel_map
from trunsum.scoring.scorer import BATCH_SIZE, Scorer

_MIN_SEGMENTS_PER_WORKER = 2000  # fewer do not repay the cost of starting a process


def compute_statistics_in_parallel(
    create_scorer: Callable[[], Scorer],
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
) -> np.ndarray:
    """Return `create_scorer().statistics(hypotheses, references)`, with one scorer per process."""
    worker_count = min(get_core_count(), len(hypotheses) // _MIN_SEGMENTS_PER_WORKER)
    scorer = create_scorer()
    if worker_count < 2 or scorer.has_encoder:  # an encoder uses every core itself
        return scorer.statistics(hypotheses, references)
    batches = (
        [stream[start : start + BATCH_SIZE] for stream in (hypotheses, *references)]
        for start in range(0, len(hypotheses), BATCH_SIZE)
    )
    worker, memory_hint = _StatisticsWorker(create_scorer), "score fewer segments at once"
    return np.concatenate([*parallel_map(worker, batches, worker_count, memory_hint=memory_hint)])


class _StatisticsWorker:
    """Creates its scorer on first use, in the worker process, since a scorer is not picklable."""

    def __init__(self, create_scorer: Callable[[], Scorer]) -> None:
        self._create_scorer = create_scorer

    def __call__(self, streams: list[Sequence[str]]) -> np.ndarray:
        hypotheses, *references = streams
        return self._scorer.statistics(hypotheses, references)

    @cached_property
    def _scorer(self) -> Scorer:
        return self._create_scorer()
