"""T5's relative position bias: a learned score for each head and bucket of distances."""

import math

import torch
from torch import Tensor, nn

from trunsum.models.config import StackConfig


class RelativePositionBias(nn.Embedding):
    """The table of one stack, [buckets, heads], which all of its layers share."""

    buckets: Tensor

    def __init__(self, config: StackConfig, is_causal: bool) -> None:
        shape = config.position_buckets, config.heads
        super().__init__(*shape, _weight=torch.zeros(shape))
        buckets = compute_buckets(config.position_buckets, config.max_distance, is_causal)
        self.register_buffer("buckets", buckets, persistent=False)

    def forward(self) -> Tensor:  # type: ignore[override]
        """Return [heads, 2 * max_distance + 1], by key position - query position + max_distance."""
        return self.weight.T.index_select(1, self.buckets)


def compute_buckets(bucket_count: int, max_distance: int, is_causal: bool) -> Tensor:
    """Return the bucket of each offset from -`max_distance` to `max_distance`, on the CPU.

    Unless `is_causal`, earlier and later keys each get half of the buckets. Of a direction's
    buckets, the first half hold one distance each, and the rest grow logarithmically.
    """
    offsets = torch.arange(-max_distance, max_distance + 1, device="cpu")
    count = bucket_count if is_causal else bucket_count // 2
    distances = (-offsets).clamp(min=0) if is_causal else offsets.abs()
    exact_count = count // 2
    # Boundaries fall on integers, so these steps must round in fp32 as the original's did.
    fractions = (distances.clamp(min=1) / exact_count).log() / math.log(max_distance / exact_count)
    logarithmic = (exact_count + (fractions * (count - exact_count)).long()).clamp(max=count - 1)
    buckets = distances.where(distances < exact_count, logarithmic)
    return buckets if is_causal else buckets + count * (offsets > 0)
