"""Muon's update (Jordan et al., 2024) of a batch of equally shaped matrices in flat buffers.

    momentum += (1 - beta) * (grad - momentum),  direction = grad + beta * (momentum - grad)
    weight   -= lr * (weight_decay * weight + scale * orthogonalize(direction))

The kernels make three passes over memory besides the matrix multiplications, and PyTorch nine.
"""

from __future__ import annotations

import torch
from torch import Tensor

from trunsum.kernels.adam import BLOCK, AdamSettings, load_scalars
from trunsum.kernels.backend import ceil_div, jit_kernel, tl, uses_triton
from trunsum.kernels.newton_schulz import iterate_on_gram_matrices

# Five steps of this quintic map all but the smallest singular values to about 1.
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
ADAM_RMS = 0.2  # the typical RMS of Adam's update, divided by the learning rate


def apply_muon_update(
    weights: Tensor,
    master: Tensor,
    grads: Tensor,
    momentum: Tensor,
    beta: float,
    settings: AdamSettings,
) -> None:
    """Update the fp32 `master` and `momentum`, and round the result into `weights`.

    All four tensors are [matrices, rows, columns] with the same strides, and each matrix is
    contiguous. In fp32 training `weights` is `master`. `grads` may be overwritten.
    """
    matrix_count, row_count, column_count = master.shape
    scale = ADAM_RMS * max(row_count, column_count) ** 0.5
    if not uses_triton(master.device):
        grads = grads.float().mul_(settings.grad_factor)
        direction = grads.lerp_(momentum.lerp_(grads, 1 - beta), beta)
        update = orthogonalize_matrices(direction, weights.dtype)
        if settings.weight_decay:
            master.mul_(1 - settings.lr * settings.weight_decay)
        weights.copy_(master.sub_(update, alpha=settings.lr * scale))
        return

    scalars, size = settings.get_scalars(master.device), row_count * column_count
    grid = ceil_div(size, BLOCK), matrix_count
    layout = {"size": size, "stride": master.stride(0), "BLOCK": BLOCK, "num_warps": 8}
    inputs, squares = (grads, momentum, scalars, 1.0 - beta), master.new_empty(grid[::-1])
    _direction_kernel[grid](*inputs, squares, None, **layout)
    direction = weights.new_empty(weights.shape)
    _direction_kernel[grid](*inputs, squares.sum(1), direction, **layout)
    update = _iterate_newton_schulz(direction)
    rounded_weights = None if weights.dtype == master.dtype else weights
    _update_kernel[grid](
        rounded_weights, master, update, scalars, scale, float(settings.weight_decay), **layout
    )


def orthogonalize_matrices(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Approximately orthogonalize [count, rows, columns], with the matmuls in `dtype`."""
    norms = matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-30)
    return _iterate_newton_schulz((matrices / norms).to(dtype))


def _iterate_newton_schulz(x: Tensor) -> Tensor:
    """`x` is [count, rows, columns], with no singular value above 1."""
    if x.is_cpu and x.dtype == torch.float32 and max(x.shape[1:]) > 1.5 * min(x.shape[1:]):
        return iterate_on_gram_matrices(x, NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = x.size(1) > x.size(2)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x.mT @ x if is_tall else x @ x.mT  # the smaller Gram matrix
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)  # adding a * x to the product would copy x
        x = x @ factor if is_tall else factor @ x
    return x


# The first launch updates the momentum, and stores the direction's sum of squares in each block.
# The second stores the direction, divided by its matrix's norm so that fp16 can represent it.
@jit_kernel()
def _direction_kernel(
    grads: tl.tensor,
    momenta: tl.tensor,
    scalars: tl.tensor,
    one_minus_beta: float,
    squares: tl.tensor,  # [matrices, blocks] to write in the first launch; then [matrices] to read
    direction_out: tl.tensor,  # None in the first launch
    size: int,
    stride: int,
    BLOCK: tl.constexpr,
) -> None:
    matrix, index = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    grad_factor, _, _, is_finite = load_scalars(scalars)
    if is_finite == 0:
        return
    offsets, mask = matrix * stride + index, index < size
    grad = tl.load(grads + offsets, mask, 0.0).to(tl.float32) * grad_factor
    momentum = tl.load(momenta + offsets, mask, 0.0)
    if direction_out is None:
        momentum += one_minus_beta * (grad - momentum)
        tl.store(momenta + offsets, momentum, mask)
    direction = momentum + one_minus_beta * (grad - momentum)
    if direction_out is None:
        block = matrix * tl.num_programs(0) + tl.program_id(0)
        tl.store(squares + block, tl.sum(direction * direction, 0))
    else:
        norm = tl.maximum(tl.sqrt(tl.load(squares + matrix)), 1e-30)
        tl.store(direction_out + matrix * size + index, direction / norm, mask)


@jit_kernel()
def _update_kernel(
    rounded_weights: tl.tensor,
    master: tl.tensor,
    updates: tl.tensor,
    scalars: tl.tensor,
    scale: float,
    weight_decay: float,
    size: int,
    stride: int,
    BLOCK: tl.constexpr,
) -> None:
    matrix, index = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    _, lr, _, is_finite = load_scalars(scalars)
    if is_finite == 0:
        return
    offsets, mask = matrix * stride + index, index < size
    update = tl.load(updates + matrix * size + index, mask, 0.0).to(tl.float32)
    weight = tl.load(master + offsets, mask, 0.0)
    weight -= lr * (weight_decay * weight + scale * update)
    tl.store(master + offsets, weight, mask)
    if rounded_weights is not None:
        tl.store(rounded_weights + offsets, weight, mask)
