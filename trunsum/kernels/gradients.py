"""Adding a parameter's gradient to its `.grad` in the operation that computes it.

Autograd has each gradient written to a new tensor, which is then read to add it to `.grad`. Under
`accumulate_in_place`, the fused ops add to `.grad` themselves and return no gradient to autograd.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from trunsum.kernels.backend import ceil_div, jit_kernel, tl

ROWS, COLUMNS = 128, 32
MAX_PENDING = 8  # operations on the side stream whose operands are kept in memory

# These are not context variables, because a GPU's backward pass has its own thread.
_is_accumulating = False
_side_stream: torch.cuda.Stream | None = None
_pending: deque[tuple[torch.cuda.Event, tuple[Tensor, ...]]] = deque()


@contextmanager
def accumulate_in_place(side_stream: torch.cuda.Stream | None = None) -> Iterator[None]:
    """Enclose both the forward and the backward pass. Gradient hooks of parameters may not run.

    Args:
        side_stream: For the additions to `.grad`. The rest of the backward pass does not depend on
            them, and its kernels alone are too small to occupy a large GPU.
    """
    global _is_accumulating, _side_stream
    _is_accumulating, _side_stream = True, side_stream
    try:
        yield
    finally:
        _is_accumulating, _side_stream = False, None
        if _pending:
            torch.cuda.current_stream().wait_event(_pending[-1][0])
            _pending.clear()


@contextmanager
def use_side_stream(*operands: Tensor) -> Iterator[None]:
    """Enclose every write to a gradient buffer. `operands` stay allocated until it has run."""
    if _side_stream is None:
        yield
        return
    _side_stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(_side_stream):
            yield
    finally:
        _pending.append((_side_stream.record_event(), operands))
    if len(_pending) > MAX_PENDING:
        torch.cuda.current_stream().wait_event(_pending.popleft()[0])


def get_gradient_buffer(parameter: Tensor | None) -> Tensor | None:
    """Return the tensor to add `parameter`'s gradient to, or None if autograd must receive it."""
    if _is_accumulating and parameter is not None and parameter.is_leaf and parameter.requires_grad:
        return parameter.grad
    return None


def reduce_partial_gradients(
    partial_sums: Tensor | None, parameters: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Return the gradients that autograd must receive for up to three vectors.

    Args:
        partial_sums: [rows, trainable parameters, width] in fp32, to be summed over the rows.
            None if no parameter is trainable.
        parameters: None for a parameter that is absent or frozen.
    """
    if partial_sums is None:
        return [None] * len(parameters)
    trainable = [parameter for parameter in parameters if parameter is not None]
    buffers = [get_gradient_buffer(parameter) for parameter in trainable]
    if any(buffer is None for buffer in buffers):
        sums = iter(partial_sums.sum(0).to(trainable[0].dtype))
        return [None if parameter is None else next(sums) for parameter in parameters]
    row_count, part_count, width = partial_sums.shape
    first, second, third, *_ = buffers * 3
    with use_side_stream(partial_sums):
        _add_column_sums_kernel[ceil_div(width, COLUMNS), part_count](
            partial_sums, first, second, third, row_count, part_count, width, ROWS, COLUMNS
        )
    return [None] * len(parameters)


@jit_kernel("row_count")
def _add_column_sums_kernel(
    partial_sums: tl.tensor,
    first_buffer: tl.tensor,
    second_buffer: tl.tensor,
    third_buffer: tl.tensor,
    row_count: int,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    part, column = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums, start = tl.zeros((ROWS, COLUMNS), tl.float32), 0
    while start < row_count:
        row = start + tl.arange(0, ROWS)[:, None]
        offsets = (row * PARTS + part) * WIDTH + column[None, :]
        sums += tl.load(partial_sums + offsets, (row < row_count) & (column < WIDTH)[None, :], 0.0)
        start += ROWS
    if part == 0:
        buffer = first_buffer
    elif part == 1:
        buffer = second_buffer
    else:
        buffer = third_buffer
    total = tl.load(buffer + column, column < WIDTH).to(tl.float32) + tl.sum(sums, 0)
    tl.store(buffer + column, total, column < WIDTH)
