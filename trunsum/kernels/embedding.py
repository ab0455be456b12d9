"""An embedding whose backward pass touches only the rows that were read."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.kernels.backend import ceil_div, jit_kernel, tl, uses_triton
from trunsum.kernels.gradients import get_gradient_buffer, use_side_stream
from trunsum.tokenization.special_tokens import PAD

ROWS, COLUMNS = 32, 256


def apply_embedding(tokens: Tensor, weight: Tensor, is_sparse: bool = False) -> Tensor:
    """Return the rows of `weight` for `tokens`. PAD's row gets no gradient.

    With `is_sparse`, a gradient that autograd receives is a sparse tensor.
    """
    if uses_triton(tokens.device) and get_gradient_buffer(weight) is not None:
        return _AccumulatingEmbedding.apply(tokens, weight)
    return F.embedding(tokens, weight, PAD, sparse=is_sparse)


# The program at the first occurrence of a token in `sorted_tokens` sums all of its occurrences, so
# no atomic addition makes a run nondeterministic.
@jit_kernel("token_count")
def _add_rows_kernel(
    grad_output: tl.tensor,
    sorted_tokens: tl.tensor,
    order: tl.tensor,  # the row of `grad_output` for each of `sorted_tokens`
    buffer: tl.tensor,
    token_count: int,
    PAD: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    start, column = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    token = tl.load(sorted_tokens + start)
    if (token != PAD) & (token != tl.load(sorted_tokens + start - 1, start > 0, -1)):
        pointers = buffer + token.to(tl.int64) * WIDTH + column
        total = tl.load(pointers, column < WIDTH, 0.0).to(tl.float32)
        while tl.load(sorted_tokens + start, start < token_count, -1) == token:
            index = start + tl.arange(0, ROWS)
            is_occurrence = tl.load(sorted_tokens + index, index < token_count, -1) == token
            offsets = tl.load(order + index, is_occurrence, 0)[:, None] * WIDTH + column[None, :]
            mask = is_occurrence[:, None] & (column < WIDTH)[None, :]
            total += tl.sum(tl.load(grad_output + offsets, mask, 0.0).to(tl.float32), 0)
            start += ROWS
        tl.store(pointers, total, column < WIDTH)


class _AccumulatingEmbedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(tokens)
        ctx.buffer = weight.grad
        return F.embedding(tokens, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None]:
        (tokens,), grad, buffer = ctx.saved_tensors, grads[0].contiguous(), ctx.buffer
        token_count, width = tokens.numel(), buffer.size(1)
        with use_side_stream(tokens, grad):
            sorted_tokens, order = tokens.flatten().int().sort(stable=True)
            _add_rows_kernel[token_count, ceil_div(width, COLUMNS)](
                grad, sorted_tokens, order, buffer, token_count, PAD, width, ROWS, COLUMNS
            )
        return None, None
