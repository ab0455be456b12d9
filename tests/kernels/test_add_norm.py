import pytest
import torch
import torch.nn.functional as F

from tests.kernels.helpers import (
    DEVICE,
    assert_outputs_and_grads_close,
    draw_tensor,
    parametrize_dtype,
    to_float64,
)
from trunsum.doctor.kernels import get_add_norm_mask
from trunsum.kernels.add_norm import add_norm


@parametrize_dtype
@pytest.mark.parametrize(("row_count", "width"), [(1, 5), (37, 100), (19, 1031), (3, 2500)])
@pytest.mark.parametrize("rate", [0.0, 0.25])
@pytest.mark.parametrize("output_slice", [slice(0, 2), slice(1, 2)], ids=["pre-norm", "post-norm"])
def test_add_norm_matches_float64(backend_name, dtype, row_count, width, rate, output_slice):
    weight, norm_bias = draw_tensor(width, dtype=dtype), draw_tensor(width, dtype=dtype)
    x, residual = (
        draw_tensor(row_count, width, dtype=dtype),
        draw_tensor(row_count, width, dtype=dtype),
    )
    inputs = [x, draw_tensor(width, dtype=dtype), residual, weight, norm_bias]
    mask = get_add_norm_mask(x, rate, 5).double() / (1 - rate)
    torch.manual_seed(5)
    outputs = add_norm(*inputs, 1e-5, rate)

    x, bias, residual, weight, norm_bias = reference_inputs = to_float64(*inputs)
    total = residual + (x + bias) * mask
    expected = total, F.layer_norm(total, (width,), weight, norm_bias)
    assert_outputs_and_grads_close(
        outputs[output_slice], inputs, expected[output_slice], reference_inputs, dtype
    )


@parametrize_dtype
@pytest.mark.parametrize("rate", [0.0, 0.25])
def test_rms_norm_matches_float64(backend_name, dtype, rate):
    x, residual = draw_tensor(37, 100, dtype=dtype), draw_tensor(37, 100, dtype=dtype, scale=300)
    residual.data += 200  # a mean that RMSNorm must keep, and squares that overflow fp16
    inputs = [x, residual, draw_tensor(100, dtype=dtype)]
    mask = get_add_norm_mask(x, rate, 5).double() / (1 - rate)
    torch.manual_seed(5)
    outputs = add_norm(x, None, residual, inputs[2], None, 1e-6, rate)

    x, residual, weight = reference_inputs = to_float64(*inputs)
    total = residual + x * mask
    normed = weight * total / (total.square().mean(1, keepdim=True) + 1e-6).sqrt()
    assert_outputs_and_grads_close(outputs[1:], inputs, [normed], reference_inputs, dtype)


@pytest.mark.parametrize("frozen_indices", [[1], [1, 3], [3, 4], [1, 3, 4]])
def test_frozen_parameters_leave_the_other_gradients_unchanged(backend_name, frozen_indices):
    inputs = [draw_tensor(*shape) for shape in [(5, 9), (9,), (5, 9), (9,), (9,)]]
    grad_output = torch.randn(5, 9, device=DEVICE)
    expected = torch.autograd.grad(add_norm(*inputs, 1e-5, 0.0)[1], inputs, grad_output)
    for index in frozen_indices:
        inputs[index].requires_grad_(False)
    add_norm(*inputs, 1e-5, 0.0)[1].backward(grad_output)
    for tensor, grad in zip(inputs, expected, strict=True):
        torch.testing.assert_close(tensor.grad, grad if tensor.requires_grad else None)


def test_dropout_masks_are_independent_and_match_the_rate(backend_name):
    template = torch.empty(200, 300, device=DEVICE)
    first, second = (~get_add_norm_mask(template, 0.1, seed) for seed in (1, 2))
    assert first.double().mean().item() == pytest.approx(0.1, abs=0.005)
    shifted_masks = [first.roll(shift, dim) for dim in (0, 1) for shift in (1, 2, 4, 8, 128)]
    for other in [second, *shifted_masks]:
        assert (first & other).double().mean().item() == pytest.approx(0.01, abs=0.002)
