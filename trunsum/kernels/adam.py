"""Unscale + clip + Adam + cast, in one pass over flat buffers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from trunsum.kernels.backend import ceil_div, jit_kernel, tl, uses_triton

BLOCK = 2048
CPU_CHUNK = 2**19  # elements; the casts to and from half precision then stay in the cache


@dataclass(frozen=True)
class AdamSettings:
    step: int  # from 1
    lr: float
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    grad_factor: float  # undoes the loss scale, averages over tokens and clips, all at once
    # For the kernels: `compute_scalars` on the device, which overrides the fields that it reads.
    device_scalars: Tensor | None = None

    def compute_scalars(self) -> tuple[float, float, float]:
        """Return what varies between updates: `grad_factor`, `lr` and Adam's step size."""
        beta1, beta2 = self.betas
        step_size = self.lr * math.sqrt(1 - beta2**self.step) / (1 - beta1**self.step)
        return self.grad_factor, self.lr, step_size

    def get_scalars(self, device: torch.device) -> Tensor:
        if self.device_scalars is not None:
            return self.device_scalars
        return torch.tensor(self.compute_scalars(), dtype=torch.float32, device=device)


def apply_adam_update(
    weights: Tensor, master: Tensor, grads: Tensor, moments: Tensor, settings: AdamSettings
) -> None:
    """Update the fp32 `master` [n] and `moments` [2, n], and round the result into `weights`.

    In fp32 training `weights` is `master`. `grads` may be overwritten.
    """
    beta1, beta2 = settings.betas
    rounded_weights = None if weights.dtype == master.dtype else weights
    if uses_triton(master.device):
        # 1 - beta is computed here, in double precision: in fp32 it would lose three digits.
        constants = 1 - beta1, 1 - beta2, settings.eps, settings.weight_decay
        _update_kernel[(ceil_div(len(master), BLOCK),)](
            rounded_weights,
            master,
            grads,
            *moments,
            settings.get_scalars(master.device),
            len(master),
            *map(float, constants),
            BLOCK,
            num_warps=8,
        )
        return
    if master.is_cpu and rounded_weights is not None and len(master) > CPU_CHUNK:
        for start in range(0, len(master), CPU_CHUNK):
            chunk = slice(start, start + CPU_CHUNK)
            apply_adam_update(
                weights[chunk], master[chunk], grads[chunk], moments[:, chunk], settings
            )
        return

    # fairseq adds eps before it corrects the second moment's bias; PyTorch adds it after.
    bias_correction = math.sqrt(1 - beta2**settings.step)
    adamw(
        [master],
        [grads.to(master.dtype)],
        [moments[0]],
        [moments[1]],
        [],
        [torch.full((), settings.step - 1.0, device=master.device)],
        fused=True,
        grad_scale=torch.full((), 1 / settings.grad_factor, device=master.device),
        amsgrad=False,
        beta1=beta1,
        beta2=beta2,
        lr=settings.lr,
        weight_decay=settings.weight_decay,
        eps=settings.eps / bias_correction,
        maximize=False,
    )
    if rounded_weights is not None:
        rounded_weights.copy_(master)


@jit_kernel()
def load_scalars(scalars: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return `AdamSettings.compute_scalars`, and False if the update must be skipped."""
    grad_factor = tl.load(scalars)
    is_finite = tl.abs(grad_factor) < float("inf")
    return grad_factor, tl.load(scalars + 1), tl.load(scalars + 2), is_finite


@jit_kernel()
def _update_kernel(
    rounded_weights: tl.tensor,
    master: tl.tensor,
    grads: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    scalars: tl.tensor,
    size: int,
    one_minus_beta1: float,
    one_minus_beta2: float,
    eps: float,
    weight_decay: float,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    grad_factor, lr, step_size, is_finite = load_scalars(scalars)
    if is_finite == 0:
        return
    mask, decay = offsets < size, lr * weight_decay
    grad = tl.load(grads + offsets, mask, 0.0).to(tl.float32) * grad_factor
    first_moment = tl.load(first_moments + offsets, mask, 0.0)
    first_moment += one_minus_beta1 * (grad - first_moment)
    second_moment = tl.load(second_moments + offsets, mask, 0.0)
    second_moment += one_minus_beta2 * (grad * grad - second_moment)
    weight = tl.load(master + offsets, mask, 0.0)
    weight -= decay * weight + step_size * first_moment / (tl.sqrt(second_moment) + eps)
    tl.store(first_moments + offsets, first_moment, mask)
    tl.store(second_moments + offsets, second_moment, mask)
    tl.store(master + offsets, weight, mask)
    if rounded_weights is not None:
        tl.store(rounded_weights + offsets, weight, mask)
