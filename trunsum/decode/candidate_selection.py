"""Choosing the one-token extensions of beams: the best, alternatives, or samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.decode.engine import SearchOptions

NEG_INF = -math.inf
BLOCK_SIZE = 64  # the number of consecutive ids that a search can rule out at once


class Candidates(NamedTuple):
    """One-token extensions of the beams. Each tensor is [sequences, candidates]."""

    parent_beams: Tensor
    token_ids: Tensor
    token_scores: Tensor


def select_best_candidates(
    log_probs: Tensor, beam_scores: Tensor, options: SearchOptions
) -> Candidates:
    """Return twice as many candidates as beams, so that enough continue even if half finish."""
    vocab_size, count = log_probs.size(2), 2 * options.beam
    indices = _select_candidate_indices(log_probs, beam_scores, count)
    parents, token_scores = indices // vocab_size, log_probs.flatten(1).gather(1, indices)
    totals = beam_scores.gather(1, parents) + token_scores
    best = totals.topk(min(count, indices.size(1))).indices
    return Candidates(
        parents.gather(1, best), indices.gather(1, best) % vocab_size, token_scores.gather(1, best)
    )


def _select_candidate_indices(log_probs: Tensor, beam_scores: Tensor, count: int) -> Tensor:
    """Return a few indices into beams x vocabulary that include each sequence's `count` best.

    `topk` is slow on long rows. The best candidates lie in the `count` blocks with the highest
    maxima, or in the remainder after a beam's last full block.
    """
    sequence_count, beam_count, vocab_size = log_probs.shape
    block_count, device = vocab_size // BLOCK_SIZE, log_probs.device
    beam_starts = torch.arange(0, beam_count * vocab_size, vocab_size, device=device)
    remainder_ids = torch.arange(block_count * BLOCK_SIZE, vocab_size, device=device)
    remainder = (beam_starts[:, None] + remainder_ids).flatten().expand(sequence_count, -1)
    if not block_count:
        return remainder
    maxima = log_probs.unfold(2, BLOCK_SIZE, BLOCK_SIZE).amax(3) + beam_scores[:, :, None]
    blocks = maxima.flatten(1).topk(min(count, beam_count * block_count), sorted=False).indices
    block_starts = blocks * BLOCK_SIZE + blocks // block_count * (vocab_size % BLOCK_SIZE)
    in_blocks = block_starts[:, :, None] + torch.arange(BLOCK_SIZE, device=device)
    return torch.cat([in_blocks.flatten(1), remainder], 1)


def select_alternative_candidates(log_probs: Tensor, count: int) -> Candidates:
    """Extend each beam with its `count` most probable tokens."""
    token_scores, token_ids = log_probs.topk(min(count, log_probs.size(2)))
    return _list_candidates(token_ids, token_scores)


def sample_candidates(
    log_probs: Tensor,
    count: int,
    options: SearchOptions,
    random_generators: Sequence[torch.Generator],
) -> Candidates:
    """Draw `count` next tokens for each beam, with each sequence's generator if there are any.

    Noise for every id would take longer than a small model's step. So the Gumbel-max trick draws
    a block of ids, and then an id of that block. Unlike the inverse of the cumulative
    distribution, this almost never changes with the rounding of `log_probs`.
    """
    sequence_count, beam_count, vocab_size = log_probs.shape
    weights = _truncate_distribution(log_probs, options)
    blocks = F.pad(weights, (0, -vocab_size % BLOCK_SIZE)).unflatten(2, (-1, BLOCK_SIZE))
    block_count = blocks.size(2)
    # Its shape ignores how many beams have ended, which depends on the other sequences.
    noise = weights.new_empty(sequence_count, options.beam, block_count + BLOCK_SIZE)
    if not random_generators:
        noise.exponential_()
    for row, generator in enumerate(random_generators):
        noise[row].exponential_(generator=generator)
    noise = noise[:, : beam_count * count].unflatten(1, (beam_count, count)).clamp_(min=1e-20)
    block_indices = (blocks.sum(3)[:, :, None] / noise[..., :block_count]).argmax(3)
    in_blocks = blocks.take_along_dim(block_indices[..., None], 2)
    token_ids = block_indices * BLOCK_SIZE + (in_blocks / noise[..., block_count:]).argmax(3)
    return _list_candidates(token_ids, log_probs.gather(2, token_ids))


def _truncate_distribution(log_probs: Tensor, options: SearchOptions) -> Tensor:
    """Return weights in proportion to the probabilities, and 0 outside the top k or top p."""
    maxima = log_probs.amax(2, keepdim=True).nan_to_num_(neginf=0)
    weights = (log_probs - maxima).exp_()  # the largest is 1, so they cannot all underflow
    if options.sampling_topp > 0:
        ranked = _sort_descending(weights)
        is_within = ranked.cumsum(2) < options.sampling_topp / maxima.exp()
        last_ranks = is_within.sum(2, keepdim=True, dtype=torch.int32).clamp(max=ranked.size(2) - 1)
        return weights.mul_(weights >= ranked.gather(2, last_ranks.long()))
    if options.sampling_topk > 0:
        ranked = weights.topk(min(options.sampling_topk, weights.size(2))).values
        return weights.mul_(weights >= ranked[:, :, -1:])
    return weights


def _sort_descending(values: Tensor) -> Tensor:
    if values.is_cpu:  # NumPy's sort is vectorized, and over ten times as fast
        return torch.from_numpy(np.sort(values.numpy())).flip(-1)
    return values.sort(descending=True).values


def _list_candidates(token_ids: Tensor, token_scores: Tensor) -> Candidates:
    """Both arguments are [sequences, beams, extensions of a beam]."""
    beams = torch.arange(token_ids.size(1), device=token_ids.device)[:, None].expand_as(token_ids)
    return Candidates(beams.flatten(1), token_ids.flatten(1), token_scores.flatten(1))
