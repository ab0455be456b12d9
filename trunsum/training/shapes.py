"""Rounding batches up to a few shapes, so that what is compiled for one batch serves others.

On a GPU that is a CUDA graph, which fixes every size. On a CPU it is the code that oneDNN
compiles for each matrix multiplication, which fixes only the number of tokens.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trunsum.kernels.packing import BatchShape

CPU_TOKEN_STEP = 64
# Of all sequences to real ones. Above it, filler costs a CPU more time than bucketing saves.
_MAX_SEQUENCE_RATIO = 1.25


@dataclass(frozen=True)
class ShapeBucketing:
    """A rule that maps a batch to a shape, which is then reached by adding filler sequences.

    Attributes:
        token_step: Token counts are rounded up to multiples of this.
        is_static: Whether the sequence count and maximum lengths are rounded too, to powers of two.
        has_padded_ops: Whether any op's cost depends on the sequence count and maximum lengths.
    """

    token_step: int = 1
    is_static: bool = False
    has_padded_ops: bool = True

    def compute_shape(
        self, source_lengths: Sequence[int], target_lengths: Sequence[int]
    ) -> BatchShape:
        sides = source_lengths, target_lengths
        token_counts = [self.token_step * math.ceil(sum(side) / self.token_step) for side in sides]
        if not self.has_padded_ops:  # use the loosest bounds, so that only token counts differ
            return BatchShape(min(token_counts) + self.token_step, *token_counts, *token_counts)
        max_lengths = [max(side) for side in sides]
        # Filler sequences are no longer than real ones, so their positions exist in any model.
        filler_counts = (
            math.ceil((token_count - sum(side)) / max_length)
            for side, token_count, max_length in zip(sides, token_counts, max_lengths, strict=True)
        )
        sequence_count = len(source_lengths) + max(filler_counts)
        if self.is_static:
            sequence_count, *max_lengths = (
                _round_up_to_power_of_two(size, 32) for size in (sequence_count, *max_lengths)
            )
        elif sequence_count > _MAX_SEQUENCE_RATIO * len(source_lengths):
            return ShapeBucketing().compute_shape(
                *sides
            )  # attention would pad each to the maximum length
        return BatchShape(sequence_count, *token_counts, *max_lengths)


def uses_graphs(choice: str, uses_flash: bool) -> bool:
    """Resolve --cuda-graphs. "auto" requires flash, since filler slows padded attention."""
    return choice == "on" or (choice == "auto" and uses_flash)


def build_graph_bucketing(max_tokens: int | None, has_padded_ops: bool = True) -> ShapeBucketing:
    """Return the bucketing for CUDA graphs.

    Filler averages half a step: 3% of a full batch with `has_padded_ops`, and otherwise 1.5%.
    """
    step = (max_tokens or 4096) // (16 if has_padded_ops else 32)
    return ShapeBucketing(_round_up_to_power_of_two(step, CPU_TOKEN_STEP), True, has_padded_ops)


def _round_up_to_power_of_two(size: int, minimum: int) -> int:
    return max(minimum, 1 << (size - 1).bit_length())
