import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from trunsum.data.batching import (
    batch_by_length,
    compute_epoch_counts,
    pad_sequences,
    sample_epoch_indices,
)
from trunsum.kernels.packing import Packed

deterministic = settings(derandomize=True, deadline=None)
lengths = st.integers(1, 60)


@deterministic
@given(st.lists(st.tuples(lengths, lengths), min_size=1), st.integers(1, 200), st.none() | lengths)
def test_batch_by_length_covers_every_item_once_within_the_limits(pairs, max_tokens, max_items):
    sources, targets = np.array(pairs).T
    batches = batch_by_length(sources, targets, max_tokens, max_items)
    assert sorted(np.concatenate(batches)) == list(range(len(pairs)))

    def is_within_limits(batch):
        tokens = max(sources[batch].max() * len(batch), targets[batch].sum())
        return tokens <= max_tokens and len(batch) <= (max_items or len(batch))

    for batch, next_batch in zip(batches, [*batches[1:], None], strict=True):
        assert is_within_limits(batch) or len(batch) == 1
        assert next_batch is None or not is_within_limits([*batch, next_batch[0]])


@deterministic
@given(st.lists(st.lists(st.integers(2, 99), min_size=1, max_size=9), min_size=1), st.booleans())
def test_packing_and_padding_round_trip(sequences, pad_left):
    padded = (
        pad_sequences([row[::-1] for row in sequences]).flip(1)
        if pad_left
        else pad_sequences(sequences)
    )
    packed = Packed.from_padded(padded)
    assert packed.tokens.tolist() == [token for row in sequences for token in row]
    assert packed.positions.tolist() == [
        position for row in sequences for position in range(len(row))
    ]
    repadded = packed.pad(packed.tokens)
    assert [
        row[: len(sequence)] for row, sequence in zip(repadded.tolist(), sequences, strict=True)
    ] == sequences
    assert torch.equal(packed.unpad(repadded), packed.tokens)


@pytest.mark.parametrize(
    ("sizes", "weights", "temperature", "expected"),
    [
        ([1000, 10], [1, 100], 1, [1000, 1000]),
        ([1000, 10], [0.5, 1], 1, [500, 10]),
        ([900, 100], [1, 1], 2, [750, 250]),
        ([900, 100], [1, 1], 1e9, [500, 500]),
        ([900, 100], [1, 1], 1e-3, [1000, 1]),
    ],
)
def test_epoch_counts_follow_weights_and_temperature(sizes, weights, temperature, expected):
    assert compute_epoch_counts(sizes, weights, temperature) == expected


def test_epoch_repeats_a_pair_only_after_sampling_all():
    sample_counts = np.bincount(
        sample_epoch_indices([10, 4], [5, 9], np.random.default_rng(0)), minlength=14
    )
    assert sorted(sample_counts[:10]) == [0] * 5 + [1] * 5 and sorted(sample_counts[10:]) == [
        2,
        2,
        2,
        3,
    ]
