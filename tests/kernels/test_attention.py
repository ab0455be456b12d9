import itertools

import pytest
import torch

from tests.kernels.helpers import (
    DEVICE,
    assert_outputs_and_grads_close,
    draw_tensor,
    parametrize_dtype,
    to_float64,
)
from trunsum.data.batching import pad_sequences
from trunsum.doctor.kernels import compute_attention_weights
from trunsum.kernels.attention import compute_attention
from trunsum.kernels.packing import BatchShape, BatchTensors, Packed, PackedBatch

parametrize_lengths = pytest.mark.parametrize(
    ("query_lengths", "key_lengths", "causal"),
    [
        ([5, 1, 150, 9], [5, 1, 150, 9], True),
        ([5, 1, 150, 9], [3, 70, 2, 9], False),
        ([4, 4], [6, 6], False),
    ],
)


def build_layout(lengths):
    return Packed.from_padded(pad_sequences([[9] * length for length in lengths]).to(DEVICE))


def get_dropout_mask(queries, keys, causal, rate, seed, width=64, dtype=torch.float16):
    """Return [queries, heads, key positions]: the weights that are kept after seeding."""
    q, k = (torch.zeros(len(x.tokens), 1, 3, width).to(DEVICE, dtype) for x in (queries, keys))
    torch.manual_seed(seed)
    return compute_attention_weights(q, k, queries, keys, causal, rate) != 0


def assert_attention_matches_float64(
    dtype, query_lengths, key_lengths, causal, width=16, scale=None, max_distance=None, rate=0.0
):
    queries, keys = build_layout(query_lengths), build_layout(key_lengths)
    # Merged as in the model: all three for self-attention, and otherwise keys and values.
    sizes = [(sum(query_lengths), 1), (sum(key_lengths), 2)]
    sizes = [(sum(key_lengths), 3)] if causal else sizes
    inputs = [draw_tensor(*size, 3, width, dtype=dtype) for size in sizes]
    position_bias = draw_tensor(3, 2 * max_distance + 1, dtype=dtype) if max_distance else None
    if rate:
        masks = get_dropout_mask(queries, keys, causal, rate, 5, width, dtype).split(query_lengths)
    torch.manual_seed(5)
    output = compute_attention(inputs, queries, keys, causal, rate, scale, position_bias)

    expected, reference_inputs = [], to_float64(*inputs)
    parts = (
        reference_inputs[0][:, 0].split(query_lengths),
        reference_inputs[-1][:, -2:].split(key_lengths),
    )
    if max_distance:
        inputs.append(position_bias)
        reference_inputs += to_float64(position_bias)
    for index, (q, kv) in enumerate(zip(*parts, strict=True)):
        scores = torch.einsum("qhd,khd->hqk", q, kv[:, 0]) * (scale or width**-0.5)
        if max_distance:
            distances = torch.arange(len(kv)) - torch.arange(len(q))[:, None]
            indices = distances.clamp(-max_distance, max_distance) + max_distance
            scores = scores + reference_inputs[-1][:, indices.to(DEVICE)]
        if causal:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        weights = scores.softmax(2)
        if rate:
            weights = weights * masks[index][..., : len(kv)].transpose(0, 1) / (1 - rate)
        expected.append(torch.einsum("hqk,khd->qhd", weights, kv[:, 1]))
    assert_outputs_and_grads_close([output], inputs, [torch.cat(expected)], reference_inputs, dtype)


@parametrize_dtype
@parametrize_lengths
def test_packed_attention_matches_per_sequence_attention(
    backend_name, dtype, query_lengths, key_lengths, causal
):
    assert_attention_matches_float64(dtype, query_lengths, key_lengths, causal)


@parametrize_dtype
@pytest.mark.parametrize(
    ("lengths", "causal", "max_distance"),
    [([5, 1, 70, 9], True, 20), ([6, 6], False, 128), ([3, 80], False, 40)],
)
def test_position_bias_is_indexed_by_distance(backend_name, dtype, lengths, causal, max_distance):
    assert_attention_matches_float64(dtype, lengths, lengths, causal, 16, 0.5, max_distance)


# On a GPU this tests the flash kernel. On a CPU with oneDNN it tests attention for each head.
@parametrize_dtype
@pytest.mark.parametrize(
    ("key_lengths", "scale", "max_distance"), [([2, 421], None, None), ([409, 3], 0.5, 128)]
)
def test_long_sequences_match_float64(dtype, key_lengths, scale, max_distance):
    assert_attention_matches_float64(dtype, [409, 3], key_lengths, False, 16, scale, max_distance)


@parametrize_dtype
@pytest.mark.parametrize(
    ("query_lengths", "key_lengths", "causal"),
    [([5, 50, 20], [5, 50, 20], True), ([70, 2], [35, 40], False)],
)
def test_dropout_uses_one_mask_in_both_passes(
    backend_name, dtype, query_lengths, key_lengths, causal
):
    assert_attention_matches_float64(dtype, query_lengths, key_lengths, causal, 64, rate=0.25)


def test_dropout_masks_are_independent_and_match_the_rate(backend_name):
    queries, keys = build_layout([320]), build_layout([64])
    first, second = (~get_dropout_mask(queries, keys, False, 0.1, seed) for seed in (1, 2))
    assert first.double().mean().item() == pytest.approx(0.1, abs=0.005)
    shifted_masks = [first.roll(shift, dim) for dim in (0, 1, 2) for shift in (1, 2, 32)]
    for other in [second, *shifted_masks]:
        assert (first & other).double().mean().item() == pytest.approx(0.01, abs=0.002)
    # A mask made of a factor for each row and column could correlate a rectangle's corners.
    even_odds = ~get_dropout_mask(queries, keys, False, 0.5, 3)
    parity = even_odds ^ even_odds.roll(1, 0)
    assert (parity ^ parity.roll(1, 2)).double().mean().item() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("width", [8, 24, 64, 128])
def test_attention_supports_any_head_width(backend_name, width):
    assert_attention_matches_float64(torch.float16, [70, 3], [5, 66], False, width)


def test_filler_with_no_keys_or_queries_stays_finite(backend_name):
    """Filler sequences may be empty on either side."""
    shape = BatchShape(
        4, source_tokens=8, target_tokens=12, max_source_seqlen=6, max_target_seqlen=4
    )
    buffer = PackedBatch.build([[9] * 6], [[9] * 4], [0], shape).buffer
    batch = BatchTensors.from_buffer(torch.from_numpy(buffer).to(DEVICE), shape)
    for queries, keys in itertools.permutations([batch.source, batch.decoder_input]):
        sizes = (len(queries.tokens), 1), (len(keys.tokens), 2)
        inputs = [draw_tensor(*size, 2, 16, dtype=torch.float16) for size in sizes]
        output = compute_attention(inputs, queries, keys, False, 0.0)
        grads = torch.autograd.grad(output.sum(), inputs)
        assert all(tensor.isfinite().all() for tensor in (output, *grads))
