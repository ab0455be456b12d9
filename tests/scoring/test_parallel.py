from functools import partial

import numpy as np

from trunsum.scoring import parallel
from trunsum.scoring.scorer import Scorer


def test_parallel_statistics_equal_serial_statistics(monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_SEGMENTS_PER_WORKER", 2)
    monkeypatch.setattr(parallel, "BATCH_SIZE", 2)
    monkeypatch.setattr(parallel, "get_core_count", lambda: 3)
    hypotheses = ["rains " * n for n in range(7)]
    references = [["rain " * (7 - n) for n in range(7)], ["it rains"] * 7]
    create_scorer = partial(Scorer, "en", stem=True)
    np.testing.assert_array_equal(
        parallel.compute_statistics_in_parallel(create_scorer, hypotheses, references),
        create_scorer().statistics(hypotheses, references),
    )
