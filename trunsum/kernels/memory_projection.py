"""The keys and values of all decoder layers' source attention, in one matrix multiplication.

One layer's weight gradient has too few tiles to occupy a large GPU, and autograd would add up the
layers' gradients of the memory in one more pass for each.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.kernels.gradients import get_gradient_buffer, use_side_stream


def project_memory(
    memory: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """Return `F.linear(memory, weight, bias)` for each layer, as column slices of one tensor.

    The backward pass overwrites the slices with their gradients, unless the flash kernel has.

    Args:
        memory: [tokens, width].
        weights: Of one shape. Each must have a buffer from `get_gradient_buffer`.
        biases: Empty, or one for each weight. They get no gradient.
    """
    bias = torch.cat([bias.detach() for bias in biases]) if biases else None
    return _MemoryProjection.apply(memory, bias, *weights)


class _MemoryProjection(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, memory: Tensor, bias: Tensor | None, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        weight = torch.cat(weights)
        out = F.linear(memory, weight, bias)
        ctx.save_for_backward(memory, weight, out)
        ctx.buffers = list(map(get_gradient_buffer, weights))
        return out.chunk(len(weights), 1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        memory, weight, merged_grad = ctx.saved_tensors
        for columns, grad in zip(merged_grad.chunk(len(grads), 1), grads, strict=True):
            if grad.data_ptr() != columns.data_ptr():
                columns.copy_(grad)
        with use_side_stream(merged_grad, memory):
            torch._foreach_add_(ctx.buffers, (merged_grad.T @ memory).chunk(len(grads)))
        grad_memory = merged_grad @ weight if ctx.needs_input_grad[0] else None
        return grad_memory, None, *[None] * len(grads)
