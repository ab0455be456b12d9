import pytest
import torch

from trunsum.doctor.kernels import TOLERANCE, compute_relative_error

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

parametrize_dtype = pytest.mark.parametrize("dtype", TOLERANCE, ids=["fp32", "fp16", "bf16"])
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")


def draw_tensor(*shape, dtype=torch.float32, scale=1.0):
    return (scale * torch.randn(*shape)).to(DEVICE, dtype).requires_grad_()


def to_float64(*tensors):
    """Return the same values as float64 leaves, for the reference implementation."""
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


def assert_tensors_close(actual, expected, dtype):
    """Compare within the tolerance of `dtype`, relative to each tensor's largest value."""
    for index, (actual_tensor, expected_tensor) in enumerate(zip(actual, expected, strict=True)):
        assert actual_tensor.shape == expected_tensor.shape
        error = compute_relative_error(actual_tensor, expected_tensor)
        assert error <= TOLERANCE[dtype], f"tensor {index} is off by {error}"


def assert_outputs_and_grads_close(outputs, inputs, reference_outputs, reference_inputs, dtype):
    """Compare the outputs, and the gradients of one random linear combination of them."""
    assert_tensors_close(outputs, reference_outputs, dtype)
    grad_outputs = [torch.randn_like(output) for output in outputs]
    grads = torch.autograd.grad(outputs, inputs, grad_outputs)
    reference_grads = torch.autograd.grad(
        reference_outputs, reference_inputs, [g.double() for g in grad_outputs]
    )
    assert_tensors_close(grads, reference_grads, dtype)
