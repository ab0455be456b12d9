"""bias + dropout + residual + LayerNorm or RMSNorm: the end of every sublayer."""

from __future__ import annotations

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

TILE = 4096  # elements that a program holds at once
BACKWARD_ROWS = 32  # rows whose parameter gradients one program accumulates


def add_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor,
    weight: Tensor,
    norm_bias: Tensor | None,
    eps: float,
    dropout_rate: float,
) -> tuple[Tensor, Tensor]:
    """Return `total = residual + dropout(x + bias)` and the layer norm of `total`.

    `x`, `residual` and the results are [tokens, width]. `weight`, `norm_bias` and `eps` are the
    norm's. If `norm_bias` is None, the norm is RMSNorm, which does not subtract the mean.
    """
    if uses_triton(x.device):
        return _AddNorm.apply(x, bias, residual, weight, norm_bias, eps, dropout_rate)
    total = residual + apply_dropout(x if bias is None else x + bias, dropout_rate)
    if norm_bias is None:
        return total, F.rms_norm(total, weight.shape, weight, eps)
    return total, F.layer_norm(total, weight.shape, weight, norm_bias, eps)


@jit_kernel("row_count")
def _forward_kernel(
    x: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    norm_bias: tl.tensor,
    seed: tl.tensor,
    total_out: tl.tensor,
    normed_out: tl.tensor,
    moments_out: tl.tensor,  # [rows, 2]: the mean, and 1 / standard deviation
    row_count: int,
    eps: float,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    THRESHOLD: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    offsets, column_mask = row * WIDTH + column, column < WIDTH
    mask = (row < row_count) & column_mask

    update = tl.load(x + offsets, mask, 0.0).to(tl.float32)
    if bias is not None:
        update += tl.load(bias + column, column_mask, 0.0).to(tl.float32)
    update = apply_tile_dropout(update, seed, row, 0, WIDTH, COLUMNS, THRESHOLD)
    total = update + tl.load(residual + offsets, mask, 0.0).to(tl.float32)
    # Normalize the rounded sum, because the backward pass reads that.
    total = total.to(total_out.dtype.element_ty)
    tl.store(total_out + offsets, total, mask)
    total = total.to(tl.float32)

    mean = tl.zeros((ROWS, 1), tl.float32)
    if norm_bias is not None:
        mean += tl.sum(total, 1)[:, None] / WIDTH
    centered = tl.where(column_mask, total - mean, 0.0)
    inverse_std = 1 / tl.sqrt(tl.sum(centered * centered, 1)[:, None] / WIDTH + eps)
    normed = centered * inverse_std * tl.load(weight + column, column_mask).to(tl.float32)
    if norm_bias is not None:
        normed += tl.load(norm_bias + column, column_mask).to(tl.float32)
    tl.store(normed_out + offsets, normed, mask)
    tl.store(moments_out + 2 * row, mean, row < row_count)
    tl.store(moments_out + 2 * row + 1, inverse_std, row < row_count)


# With z = (total - mean) / std and g = grad_normed * weight, and means taken along the row:
#   d total = (g - mean(g) - z * mean(g * z)) / std + grad_total,  which is also d residual
#   d x     = dropout(d total)
#   d bias  = sum(d x),  d weight = sum(grad_normed * z),  d norm_bias = sum(grad_normed), over rows
# RMSNorm has a mean of 0, and no term mean(g).
@jit_kernel("row_count")
def _backward_kernel(
    grad_total: tl.tensor,  # None when only the normed output was used
    grad_normed: tl.tensor,
    total: tl.tensor,
    moments: tl.tensor,
    weight: tl.tensor,
    seed: tl.tensor,
    grad_x_out: tl.tensor,  # None without dropout, where it equals the residual's
    grad_residual_out: tl.tensor,
    partial_sums_out: tl.tensor,  # [programs, trainable parameters, width], or None
    row_count: int,
    IS_CENTERED: tl.constexpr,
    TRAINS_BIAS: tl.constexpr,  # these three are 0 or 1
    TRAINS_WEIGHT: tl.constexpr,
    TRAINS_NORM_BIAS: tl.constexpr,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    THRESHOLD: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, COLUMNS)[None, :]
    column_mask = column < WIDTH
    weights = tl.load(weight + column, column_mask, 0.0).to(tl.float32)
    grad_bias = tl.zeros((ROWS, COLUMNS), tl.float32)
    grad_weight = tl.zeros((ROWS, COLUMNS), tl.float32)
    grad_norm_bias = tl.zeros((ROWS, COLUMNS), tl.float32)

    for step in range(STEPS):
        row = (program * STEPS + step) * ROWS + tl.arange(0, ROWS)[:, None]
        offsets, mask = row * WIDTH + column, (row < row_count) & column_mask
        mean = tl.load(moments + 2 * row, row < row_count, 0.0)
        inverse_std = tl.load(moments + 2 * row + 1, row < row_count, 0.0)
        z = (tl.load(total + offsets, mask, 0.0).to(tl.float32) - mean) * inverse_std
        grad_output = tl.load(grad_normed + offsets, mask, 0.0).to(tl.float32)
        g = grad_output * weights
        correction = z * tl.sum(g * z, 1)[:, None]
        if IS_CENTERED:
            correction += tl.sum(g, 1)[:, None]
        grad = (g - correction / WIDTH) * inverse_std
        if grad_total is not None:
            grad += tl.load(grad_total + offsets, mask, 0.0).to(tl.float32)
        tl.store(grad_residual_out + offsets, grad, mask)
        if grad_x_out is not None:
            grad = apply_tile_dropout(grad, seed, row, 0, WIDTH, COLUMNS, THRESHOLD)
            tl.store(grad_x_out + offsets, grad, mask)
        grad_bias += grad
        grad_weight += grad_output * z
        grad_norm_bias += grad_output

    offset = program * (TRAINS_BIAS + TRAINS_WEIGHT + TRAINS_NORM_BIAS) * WIDTH + column
    if TRAINS_BIAS:
        tl.store(partial_sums_out + offset, tl.sum(grad_bias, 0)[None, :], column_mask)
        offset += WIDTH
    if TRAINS_WEIGHT:
        tl.store(partial_sums_out + offset, tl.sum(grad_weight, 0)[None, :], column_mask)
        offset += WIDTH
    if TRAINS_NORM_BIAS:
        tl.store(partial_sums_out + offset, tl.sum(grad_norm_bias, 0)[None, :], column_mask)


def _compute_constants(width: int, dropout_rate: float) -> dict[str, int]:
    columns = max(8, 1 << (width - 1).bit_length())
    row_count = min(max(1, TILE // columns), BACKWARD_ROWS)
    return {
        "WIDTH": width,
        "ROWS": row_count,
        "COLUMNS": columns,
        "THRESHOLD": compute_drop_threshold(dropout_rate),
    }


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor | None,
        residual: Tensor,
        weight: Tensor,
        norm_bias: Tensor | None,
        eps: float,
        dropout_rate: float,
    ) -> tuple[Tensor, Tensor]:
        x, residual = x.contiguous(), residual.contiguous()
        row_count, width = x.shape
        total, normed = torch.empty_like(residual), torch.empty_like(residual)
        moments = x.new_empty(row_count, 2, dtype=torch.float32)
        seed = draw_seed(dropout_rate, x.device)
        ctx.constants = _compute_constants(width, dropout_rate)
        _forward_kernel[(ceil_div(row_count, ctx.constants["ROWS"]),)](
            x,
            bias,
            residual,
            weight,
            norm_bias,
            seed,
            total,
            normed,
            moments,
            row_count,
            eps,
            **ctx.constants,
        )
        ctx.save_for_backward(total, moments, weight, seed)
        ctx.is_centered = norm_bias is not None
        ctx.parameters = [
            parameter if parameter is not None and parameter.requires_grad else None
            for parameter in (bias, weight, norm_bias)
        ]
        ctx.set_materialize_grads(False)
        return total, normed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        total, *_ = saved = ctx.saved_tensors
        grad_total, grad_normed = (None if grad is None else grad.contiguous() for grad in grads)
        if grad_normed is None:
            grad_normed = torch.zeros_like(total)
        row_count, width = total.shape
        program_count, step_count = (
            ceil_div(row_count, BACKWARD_ROWS),
            BACKWARD_ROWS // ctx.constants["ROWS"],
        )
        grad_residual = torch.empty_like(total)
        grad_x = torch.empty_like(total) if ctx.constants["THRESHOLD"] else None
        is_trained = [int(parameter is not None) for parameter in ctx.parameters]
        shape = program_count, sum(is_trained), width
        partial_sums = total.new_empty(shape, dtype=torch.float32) if any(is_trained) else None
        outputs = grad_x, grad_residual, partial_sums
        settings = ctx.is_centered, *is_trained, step_count
        _backward_kernel[(program_count,)](
            grad_total, grad_normed, *saved, *outputs, row_count, *settings, **ctx.constants
        )
        grad_bias, grad_weight, grad_norm_bias = reduce_partial_gradients(
            partial_sums, ctx.parameters
        )
        grad_x = grad_residual if grad_x is None else grad_x
        return grad_x, grad_bias, grad_residual, grad_weight, grad_norm_bias, None, None
