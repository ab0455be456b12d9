"""bias + activation + dropout: the middle of the feed-forward sublayer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.kernels.backend import ceil_div, jit_kernel, tl, uses_triton
from trunsum.kernels.dropout import (
    apply_dropout,
    apply_tile_dropout,
    compute_drop_threshold,
    draw_seed,
)
from trunsum.kernels.gradients import reduce_partial_gradients

# fairseq's names for --activation-fn
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu_squared": lambda x: F.relu(x).square(),
    "gelu": F.gelu,
    "gelu_accurate": lambda x: F.gelu(x, approximate="tanh"),
    "swish": F.silu,
    "tanh": torch.tanh,
    "linear": lambda x: x,
}
ROWS, COLUMNS = 32, 128


def apply_bias_activation(
    x: Tensor, bias: Tensor | None, activation: str, dropout_rate: float, is_gated: bool = False
) -> Tensor:
    """Return `dropout(activation(x + bias))`, for `x` of [tokens, width].

    With `is_gated`, `x` is [tokens, 2 * width]: its first half is activated, and multiplies the
    second.
    """
    if uses_triton(x.device):
        return _BiasActivation.apply(x, bias, activation, dropout_rate, is_gated)
    x = x if bias is None else x + bias
    if not is_gated:
        return apply_dropout(ACTIVATIONS[activation](x), dropout_rate)
    gate, linear = x.chunk(2, 1)
    return apply_dropout(ACTIVATIONS[activation](gate) * linear, dropout_rate)


@jit_kernel()
def _compute_value_and_derivative(
    x: tl.tensor, ACTIVATION: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The compiler eliminates whichever result a caller does not use."""
    if ACTIVATION == "relu":
        value = tl.where(x < 0, 0.0, x)  # unlike a maximum, this propagates NaN
        derivative = tl.where(x > 0, 1.0, 0.0)
    elif ACTIVATION == "relu_squared":
        positive = tl.where(x < 0, 0.0, x)
        value, derivative = positive * positive, 2 * positive
    elif ACTIVATION == "gelu":  # x * cdf(x), for the standard normal distribution
        cdf = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
        value, derivative = x * cdf, cdf + x * tl.exp(-0.5 * x * x) * 0.3989422804014327
    elif ACTIVATION == "gelu_accurate":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        gate = tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
        inner_derivative = 1.5957691216057308 * (1 + 3 * 0.044715 * x * x)
        value, derivative = x * gate, gate + x * gate * (1 - gate) * inner_derivative
    elif ACTIVATION == "swish":
        gate = tl.sigmoid(x)
        value, derivative = x * gate, gate + x * gate * (1 - gate)
    elif ACTIVATION == "tanh":
        value = 2 * tl.sigmoid(2 * x) - 1
        derivative = 1 - value * value
    else:
        value, derivative = x, tl.full(x.shape, 1.0, tl.float32)
    return value, derivative


@jit_kernel()
def _load_biased(
    x: tl.tensor,
    bias: tl.tensor,
    row_offset: tl.tensor,
    column: tl.tensor,
    row_mask: tl.tensor,
    column_mask: tl.tensor,
) -> tl.tensor:
    biased = tl.load(x + row_offset + column, row_mask & column_mask, 0.0).to(tl.float32)
    if bias is not None:
        biased += tl.load(bias + column, column_mask, 0.0).to(tl.float32)
    return biased


# Forward when `grad_output` is None; otherwise backward, over the same tiles. With a and b the
# halves of x + bias, where b is 1 without a gate, and g = dropout(grad_output):
#   d a = g * activation'(a) * b,  d b = g * activation(a),  d bias = sum(d x) over rows
@jit_kernel("row_count")
def _compute_tile_kernel(
    x: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    grad_output: tl.tensor,
    out: tl.tensor,
    partial_sums_out: tl.tensor,  # [row tiles, HALVES * WIDTH], or None
    row_count: int,
    ACTIVATION: tl.constexpr,
    THRESHOLD: tl.constexpr,
    HALVES: tl.constexpr,  # 2 with a gate, and otherwise 1
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, first_column = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    row_offset, row_mask, column_mask = row * HALVES * WIDTH, row < row_count, column < WIDTH
    mask = row_mask & column_mask

    a, b = _load_biased(x, bias, row_offset, column, row_mask, column_mask), 1.0
    if HALVES == 2:
        b = _load_biased(x, bias, row_offset, WIDTH + column, row_mask, column_mask)
    value, derivative = _compute_value_and_derivative(a, ACTIVATION)
    if grad_output is None:
        result = apply_tile_dropout(value * b, seed, row, first_column, WIDTH, COLUMNS, THRESHOLD)
        tl.store(out + row * WIDTH + column, result, mask)
    else:
        g = tl.load(grad_output + row * WIDTH + column, mask, 0.0).to(tl.float32)
        g = apply_tile_dropout(g, seed, row, first_column, WIDTH, COLUMNS, THRESHOLD)
        for half in tl.static_range(HALVES):
            grad = g * value if half else g * derivative * b
            tl.store(out + row_offset + half * WIDTH + column, grad, mask)
            if partial_sums_out is not None:
                pointers = partial_sums_out + (tile * HALVES + half) * WIDTH + column
                tl.store(pointers, tl.sum(grad, 0)[None, :], column_mask)


class _BiasActivation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor | None,
        activation: str,
        dropout_rate: float,
        is_gated: bool,
    ) -> Tensor:
        x, half_count = x.contiguous(), 2 if is_gated else 1
        row_count, width = len(x), x.size(1) // half_count
        out, seed = x.new_empty(row_count, width), draw_seed(dropout_rate, x.device)
        ctx.grid = ceil_div(row_count, ROWS), ceil_div(width, COLUMNS)
        threshold = compute_drop_threshold(dropout_rate)
        ctx.kernel_arguments = row_count, activation, threshold, half_count, width, ROWS, COLUMNS
        _compute_tile_kernel[ctx.grid](x, bias, seed, None, out, None, *ctx.kernel_arguments)
        # ReLU's derivative follows from its output, which the next projection saves anyway.
        saved = (out, None) if activation == "relu" and not is_gated else (x, bias)
        ctx.save_for_backward(*saved, seed)
        ctx.bias = bias if ctx.needs_input_grad[1] else None
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *_ = saved = ctx.saved_tensors
        grad_x, partial_sums = torch.empty_like(x), None
        if ctx.bias is not None:
            partial_sums = x.new_empty(ctx.grid[0], 1, x.size(1), dtype=torch.float32)
        _compute_tile_kernel[ctx.grid](
            *saved, grads[0].contiguous(), grad_x, partial_sums, *ctx.kernel_arguments
        )
        return grad_x, *reduce_partial_gradients(partial_sums, [ctx.bias]), None, None, None
