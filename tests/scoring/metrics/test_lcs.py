import random
import tracemalloc
from collections import Counter
from itertools import chain

import pytest
from rouge_score.rouge_scorer import _lcs_table, _union_lcs

from trunsum.scoring.metrics import lcs


def sample_summary(rng):
    return [rng.choices("abcde", k=rng.randrange(14)) for _ in range(rng.randrange(5))]


@pytest.mark.parametrize("block_size", [1, 3, 8, 4096])
def test_lcs_equals_rouge_score_library(monkeypatch, block_size):
    monkeypatch.setattr(lcs, "_BLOCK_SIZE", block_size)
    rng = random.Random(block_size)
    for _ in range(200):
        hypothesis, reference = sample_summary(rng), sample_summary(rng)
        expected = Counter(chain(*(_union_lcs(sentence, hypothesis) for sentence in reference)))
        assert Counter(lcs.iter_union_lcs(hypothesis, reference)) == expected
        prediction, target = list(chain(*hypothesis)), list(chain(*reference))
        assert lcs.compute_lcs_length(prediction, target) == _lcs_table(target, prediction)[-1][-1]


def test_long_texts_need_little_memory():
    reference = list(map(str, range(10_000)))
    hypothesis = [reference[4000:], reference[:4000]]
    tracemalloc.start()
    try:
        assert lcs.compute_lcs_length(list(chain(*hypothesis)), reference) == 6000
        assert sum(1 for _ in lcs.iter_union_lcs(hypothesis, [reference])) == 10_000
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000_000  # less than one bit per pair of tokens
