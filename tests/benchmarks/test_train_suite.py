"""The arithmetic of the training metrics."""

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.programs.observed_train import select_batches
from benchmarks.suites.train import compute_throughput, count_training_flops


def test_flop_count_matches_torch_without_masked_attention():
    source_length, target_length, vocab_size = 7, 5, 40
    model = torch.nn.Transformer(128, 4, 2, 2, 512, batch_first=True)
    inputs = [
        torch.randn(1, length, 128, requires_grad=True) for length in (source_length, target_length)
    ]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        torch.nn.Linear(128, vocab_size)(model(*inputs)).sum().backward()
    masked_flops = 2 * 3 * 4 * 128 * (target_length * (target_length - 1) // 2)
    actual = count_training_flops(
        "trunsum_tiny", vocab_size, np.array([source_length]), np.array([target_length])
    )
    assert actual == counter.get_total_flops() - masked_flops


def test_select_batches_warms_up_on_extremes_and_times_even_quantiles():
    batches = select_batches(range(100), warmup_count=2, timed_count=5)
    assert sorted(batches[:2]) == [0, 98]
    assert sorted(batches[2:]) == [10, 30, 50, 70, 90]
    longer = select_batches(range(100), warmup_count=12, timed_count=5)
    assert sorted(longer[2:12]) == sorted(2 * longer[12:]) == sorted(2 * batches[2:])


def test_throughput_excludes_warmup():
    updates = [
        {"start": start, "end": end, "resumed": end, "waited": 0.1, "skipped": False}
        | {"cpu_time": 2 * end}
        for start, end in [(0, 10), (10, 11), (11, 14)]
    ]
    metrics = compute_throughput(updates, 1, [100, 100, 300])
    assert metrics["tokens_per_second"] == 100
    assert metrics["tokens_per_cpu_second"] == 50
    assert metrics["warm_up_seconds"] == 9
    assert metrics["percent_waiting_for_data"] == pytest.approx(5)
