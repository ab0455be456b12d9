"""Matrix multiplication: cuBLAS on a GPU, and oneDNN for fp32 on a CPU with AVX-512.

PyTorch would use MKL there, which uses only half of an AMD processor's vector width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.kernels.gradients import get_gradient_buffer, use_side_stream

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear(x, weight, bias)`."""
    if x.dim() != 2 or not (uses_onednn(x) or get_gradient_buffer(weight) is not None):
        return F.linear(x, weight, bias)
    if not uses_onednn(x):
        return LinearFunction.apply(x, weight, bias)
    # oneDNN compiles code for each shape, so rows are rounded up to 16 sizes per power of two.
    row_count = len(x)
    if padding_rows := -row_count % (1 << max(0, row_count.bit_length() - 5)):
        x = F.pad(x, (0, 0, 0, padding_rows))
    out = (
        LinearFunction.apply(x, weight, bias)
        if torch.is_grad_enabled()
        else _apply_onednn_linear(x, weight, bias)
    )
    return out[:row_count] if padding_rows else out


def compute_input_gradient(grad: Tensor, weight: Tensor) -> Tensor:
    """[rows, out] @ [out, in]"""
    return _apply_onednn_linear(grad, weight.T) if uses_onednn(grad) else grad @ weight


def add_weight_gradient(total: Tensor | None, grad: Tensor, x: Tensor) -> Tensor:
    """Return `total + grad.T @ x`, in place in `total` unless that is None."""
    if not uses_onednn(grad):
        return grad.T @ x if total is None else total.addmm_(grad.T, x)
    # The first operand is copied to undo its transposition, and so is a transposed result.
    (row_count, in_features), out_features = x.shape, grad.size(1)
    should_transpose = (row_count + out_features) * in_features < row_count * out_features
    product = (
        _apply_onednn_linear(x.T, grad.T).T
        if should_transpose
        else _apply_onednn_linear(grad.T, x.T)
    )
    return product if total is None else total.add_(product)


def uses_onednn(x: Tensor) -> bool:
    return _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32


def _apply_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class LinearFunction(torch.autograd.Function):
    """`apply(x, weight, bias)` is `apply_linear` without rounding the row count."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.weight_buffer, ctx.bias_buffer = get_gradient_buffer(weight), get_gradient_buffer(bias)
        return (_apply_onednn_linear if uses_onednn(x) else F.linear)(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        grad_weight = grad_bias = None
        if ctx.weight_buffer is not None:
            with use_side_stream(grad, x):
                add_weight_gradient(ctx.weight_buffer, grad, x)
        elif ctx.needs_input_grad[1]:
            grad_weight = add_weight_gradient(None, grad, x)
        if ctx.bias_buffer is not None:
            with use_side_stream(grad):
                ctx.bias_buffer.add_(grad.sum(0))
        elif ctx.needs_input_grad[2]:
            grad_bias = grad.sum(0)
        grad_x = compute_input_gradient(grad, weight) if ctx.needs_input_grad[0] else None
        return grad_x, grad_weight, grad_bias
