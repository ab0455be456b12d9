"""Sampling an epoch from several corpora, and grouping its items into batches of similar length."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from trunsum.tokenization.special_tokens import PAD

if TYPE_CHECKING:
    from torch import Tensor


def compute_epoch_counts(
    sizes: Sequence[int], weights: Sequence[float], temperature: float
) -> list[int]:
    """Return the number of pairs that each corpus contributes to an epoch, which is at least 1.

    The counts are proportional to weight * size ** (1 / temperature), and apart from rounding
    their total is sum(size * weight) at any `temperature`.
    """
    size_array, weight_array = np.array(sizes, dtype=float), np.array(weights)
    proportions = weight_array * (size_array / size_array.max()) ** (1 / temperature)
    counts = proportions / proportions.sum() * (size_array * weight_array).sum()
    return [max(1, round(count)) for count in counts]


def sample_epoch_indices(
    sizes: Sequence[int], counts: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """Return shuffled indices into the concatenated corpora, `counts[i]` of them from corpus i.

    A pair is repeated only after every other pair of its corpus has been sampled as often.
    """
    index_arrays, offset = [], 0
    for size, count in zip(sizes, counts, strict=True):
        pass_count, remainder = divmod(count, size)
        index_arrays.append(np.tile(np.arange(size), pass_count) + offset)
        index_arrays.append(rng.permutation(size)[:remainder] + offset)
        offset += size
    return rng.permutation(np.concatenate(index_arrays))


def sample_evenly(item_count: int, max_count: int) -> list[int]:
    """Return at most `max_count` evenly spaced indices below `item_count`."""
    count = min(item_count, max_count)
    return [position * item_count // count for position in range(count)]


def batch_by_length(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray | None,
    max_tokens: int | None,
    max_items: int | None,
) -> list[np.ndarray]:
    """Group items into batches of similar length. Every item appears exactly once.

    Args:
        source_lengths: Each item's number of source tokens.
        target_lengths: Each item's number of target tokens, or None if there are no targets.
        max_tokens: The limit on a batch's source tokens and, separately, on its target tokens.
            Source padding counts, since beam search and CPU attention compute over it. An item
            that exceeds the limit forms a batch of one.
        max_items: The limit on a batch's items.

    Returns:
        The item indices of each batch, from the shortest sources to the longest.
    """
    if target_lengths is None:
        target_lengths = np.zeros_like(source_lengths)
    order = np.lexsort((target_lengths, source_lengths))  # stable, so a prior shuffle breaks ties
    source_lengths, target_lengths = source_lengths[order], target_lengths[order]
    batches, start = [], 0
    while start < len(order):
        size = min(max_items or len(order), len(order) - start)
        if max_tokens:
            size = min(size, max_tokens // source_lengths[start])
            source_tokens = source_lengths[start : start + size] * np.arange(1, size + 1)
            token_counts = np.maximum(source_tokens, target_lengths[start : start + size].cumsum())
            size = max(1, int(token_counts.searchsorted(max_tokens, side="right")))
        batches.append(order[start : start + size])
        start += size
    return batches


def pad_sequences(sequences: Sequence[Sequence[int]]) -> "Tensor":
    """Return a [sequence count, maximum length] tensor, padded on the right with PAD."""
    import torch  # deferred: the CTranslate2 engine uses this module and must not import torch

    padded = np.full((len(sequences), max(map(len, sequences))), PAD, dtype=np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(padded)
