"""Dropout from 16 random bits per element, for the Triton kernels and the plain ops.

One draw from the generator serves four or eight elements, and that draw is most of dropout's
cost. The rate is therefore rounded to a multiple of 1/65,536.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from trunsum.kernels.backend import ceil_div, jit_kernel, tl

LEVEL_COUNT = 2**16
SEEDS_PER_DRAW = 64

_seeds: Iterator[Tensor] | None = None


def compute_drop_threshold(rate: float) -> int:
    """Return the value of an element's 16 bits below which it is dropped."""
    return min(round(rate * LEVEL_COUNT), LEVEL_COUNT - 1)


def apply_dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    words = torch.empty(ceil_div(x.numel(), 4), dtype=torch.int64, device=x.device)
    bits = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
    keep_mask = bits >= compute_drop_threshold(rate) - LEVEL_COUNT // 2
    # The scale is applied separately from the mask: rounded to bf16 it would be off by up to 0.4%.
    return (x * keep_mask).mul_(LEVEL_COUNT / (LEVEL_COUNT - compute_drop_threshold(rate)))


def draw_seed(rate: float, device: torch.device) -> Tensor | None:
    """Draw a kernel's seed on `device`, so the host never waits. Return None if `rate` is 0."""
    if not rate:
        return None
    return torch.randint(2**62, (1,), device=device) if _seeds is None else next(_seeds)


@contextmanager
def draw_seeds_in_bulk(device: torch.device) -> Iterator[None]:
    """Make `draw_seed` launch one kernel for `SEEDS_PER_DRAW` calls."""
    global _seeds
    shape = SEEDS_PER_DRAW, 2  # rows of 16 bytes, because Triton compiles for each alignment
    draws = (torch.randint(2**62, shape, device=device) for _ in itertools.count())
    _seeds = itertools.chain.from_iterable(draws)
    try:
        yield
    finally:
        _seeds = None


def draw_factors(rate: float, count: int, device: torch.device) -> Tensor | None:
    """Draw `count` factors for `apply_product_dropout`. Return None if `rate` is 0."""
    if not rate:
        return None
    return torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32, device=device)


@jit_kernel()
def apply_product_dropout(
    x: tl.tensor, row_factor: tl.tensor, column_factor: tl.tensor, THRESHOLD: tl.constexpr
) -> tl.tensor:
    """Take an element's 16 bits from the product of its row's and its column's random factor.

    This is multiply-shift hashing (Dietzfelbinger et al., 1997). It costs one multiplication for
    each element, and gives the same mask under any tiling or transposition.
    """
    product = (row_factor | 1) * (column_factor | 1)  # signed, modulo 2**32
    is_kept = product >= (THRESHOLD - 32768) * 65536
    return tl.where(is_kept, x * (65536 / (65536 - THRESHOLD)), 0.0)


@jit_kernel()
def apply_tile_dropout(
    x: tl.tensor,  # [rows, COLUMNS]
    seed: tl.tensor,
    row: tl.tensor,  # [rows, 1], 64-bit
    first_column: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    THRESHOLD: tl.constexpr,
) -> tl.tensor:
    """The mask depends only on `seed` and position, so the backward pass can regenerate it."""
    if THRESHOLD > 0:
        counter = row * ((WIDTH + 7) // 8) + first_column // 8 + tl.arange(0, COLUMNS // 8)[None, :]
        a, b, c, d = tl.randint4x(tl.load(seed), counter)
        words = tl.interleave(tl.interleave(a, b), tl.interleave(c, d))
        bits = tl.interleave(words & 0xFFFF, (words >> 16) & 0xFFFF)
        x = tl.where(bits >= THRESHOLD, x * (65536 / (65536 - THRESHOLD)), 0.0)
    return x
