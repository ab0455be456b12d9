import pytest
import torch
import torch.nn.functional as F
from fairseq.utils import get_activation_fn

from tests.kernels.helpers import (
    DEVICE,
    assert_outputs_and_grads_close,
    draw_tensor,
    parametrize_dtype,
    to_float64,
)
from trunsum.doctor.kernels import get_bias_activation_mask
from trunsum.kernels.bias_activation import ACTIVATIONS, apply_bias_activation


def get_reference_activation(name):
    # fairseq's swish returns a class, and its gelu computes in fp32.
    return {"swish": F.silu, "gelu": F.gelu}.get(name) or get_activation_fn(name)


@parametrize_dtype
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("row_count", "width", "rate"), [(1, 7, 0.0), (45, 131, 0.0), (33, 270, 0.25)]
)
def test_bias_activation_matches_float64(backend_name, dtype, activation, row_count, width, rate):
    inputs = [draw_tensor(row_count, width, dtype=dtype), draw_tensor(width, dtype=dtype)]
    mask = get_bias_activation_mask(inputs[0], rate, 5).double() / (1 - rate)
    torch.manual_seed(5)
    output = apply_bias_activation(*inputs, activation, rate)
    x, bias = reference_inputs = to_float64(*inputs)
    expected = get_reference_activation(activation)(x + bias) * mask
    assert_outputs_and_grads_close([output], inputs, [expected], reference_inputs, dtype)


@parametrize_dtype
@pytest.mark.parametrize(
    ("activation", "has_bias", "rate"), [("gelu_accurate", False, 0.25), ("relu", True, 0.0)]
)
def test_gated_activation_matches_float64(backend_name, dtype, activation, has_bias, rate):
    x, bias = draw_tensor(45, 262, dtype=dtype), draw_tensor(262, dtype=dtype) if has_bias else None
    inputs = [x, bias] if has_bias else [x]
    mask = get_bias_activation_mask(x[:, :131].contiguous(), rate, 5).double() / (1 - rate)
    torch.manual_seed(5)
    output = apply_bias_activation(x, bias, activation, rate, is_gated=True)
    biased = sum(reference_inputs := to_float64(*inputs))
    expected = get_reference_activation(activation)(biased[:, :131]) * biased[:, 131:] * mask
    assert_outputs_and_grads_close([output], inputs, [expected], reference_inputs, dtype)


def test_tiles_draw_different_masks(backend_name):
    keep_mask = get_bias_activation_mask(torch.empty(64, 256, device=DEVICE), 0.5, 1)
    for first, second in (keep_mask.chunk(2, 0), keep_mask.chunk(2, 1)):
        assert (first == second).double().mean().item() == pytest.approx(0.5, abs=0.03)
