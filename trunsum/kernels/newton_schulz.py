"""Muon's Newton-Schulz iteration with fewer multiplications, for fp32 on a CPU.

A step is X = Z X, where Z = a + b G + c G G is a polynomial in the Gram matrix G = X X^T. The next
Gram matrix is Z G Z. So all steps can run on those small matrices, with the product of their Z
applied to a wide X only once.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def iterate_on_gram_matrices(x: Tensor, coefficients: Sequence[float], step_count: int) -> Tensor:
    """Run the iteration on `x` of [count, rows, columns], with no singular value above 1."""
    a, b, c = coefficients
    is_tall = x.size(1) > x.size(2)
    gram, product = x.mT @ x if is_tall else x @ x.mT, x
    for step in range(step_count):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor @ product if step else factor
        if step < step_count - 1:
            gram = factor @ gram @ factor.mT
    return x @ product.mT if is_tall else product @ x
