"""Beam search and sampling, with the same hypotheses and scores as fairseq's generator."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trunsum.decode.candidate_selection import (
    NEG_INF,
    sample_candidates,
    select_alternative_candidates,
    select_best_candidates,
)
from trunsum.decode.engine import NOT_FINITE, Hypothesis, SearchOptions
from trunsum.decode.incremental import ForcedPrefixDecoder, IncrementalDecoder
from trunsum.errors import UserError
from trunsum.tokenization.special_tokens import EOS

# Removing finished sequences copies every cache, so it waits until this fraction has finished.
COMPACTION_THRESHOLD = 0.2


@torch.no_grad()
def run_search(
    decoders: Sequence[IncrementalDecoder],
    max_output_tokens: Sequence[int],
    banned_ids: Tensor,
    options: SearchOptions,
    forced_prefixes: Tensor | None = None,
    free_forced_eos: bool = False,
    random_generators: Sequence[torch.Generator] = (),
    *,
    min_output_tokens: Sequence[int] = (),
    is_normalized: bool = False,
    drop_ended_beams: bool = False,
) -> list[list[Hypothesis]]:
    """Search for the outputs of one batch.

    Args:
        decoders: One for each model of the ensemble.
        max_output_tokens: For each sequence, the maximum number of tokens before </s>.
        banned_ids: The ids that are never emitted, on the models' device.
        options: The settings of the search.
        forced_prefixes: [sequences, tokens]. They precede the outputs, and are not returned.
        free_forced_eos: Whether a </s> that the limit forces has log-probability 0, as in
            transformers.
        random_generators: For sampling, one for each sequence. By default torch's global one.
        min_output_tokens: For each sequence, a minimum in addition to `options.min_len`.
        is_normalized: Whether the decoders' logits are already log-probabilities.
        drop_ended_beams: Whether the decoders accept fewer beams once some have ended.

    Returns:
        Up to `options.beam` hypotheses for each sequence, best first.

    Raises:
        UserError: The model's scores are not finite.
    """
    sequence_count, beam_size, device = len(max_output_tokens), options.beam, banned_ids.device
    prefix_length = 0
    if forced_prefixes is not None and (prefix_length := forced_prefixes.size(1)):
        decoders = [ForcedPrefixDecoder(decoder, forced_prefixes) for decoder in decoders]
    finished: list[list[Hypothesis]] = [[] for _ in range(sequence_count)]
    finished_by_row = finished  # the lists of the sequences that are still in the batch
    # All beams would be identical at the first step, so it has only one.
    tokens = torch.full((sequence_count, 1, 1), EOS, device=device)
    token_scores = torch.zeros(sequence_count, 1, 0, device=device)
    beam_scores = torch.zeros(sequence_count, 1, device=device)

    while True:
        log_probs = _compute_log_probs(decoders, tokens, options.temperature, is_normalized)
        at_limit = [row for row, limit in enumerate(max_output_tokens) if tokens.size(2) > limit]
        eos_log_probs = log_probs[at_limit, :, EOS] if at_limit else None
        mask_logits(log_probs, tokens, banned_ids, options)
        if too_short := [row for row, n in enumerate(min_output_tokens) if tokens.size(2) <= n]:
            log_probs[too_short, :, EOS] = NEG_INF
        if eos_log_probs is not None:
            log_probs[at_limit] = NEG_INF
            log_probs[at_limit, :, EOS] = 0 if free_forced_eos else eos_log_probs
        extension_count = beam_size if tokens.size(2) == 1 else 1  # where beams do not compete
        if options.alternatives:
            candidates = select_alternative_candidates(log_probs, extension_count)
        elif options.sampling:
            candidates = sample_candidates(log_probs, extension_count, options, random_generators)
        else:
            candidates = select_best_candidates(log_probs, beam_scores, options)
        parents, next_ids, next_scores = candidates
        totals = beam_scores.gather(1, parents) + next_scores
        tokens = _extend_beams(tokens, parents, next_ids)
        token_scores = _extend_beams(token_scores, parents, next_scores)

        is_eos = next_ids == EOS
        beam_scores, next_beams = totals.masked_fill(is_eos, NEG_INF).topk(
            min(beam_size, next_ids.size(1))
        )
        for decoder in decoders:
            decoder.reorder_beams(parents.gather(1, next_beams))

        # A candidate may finish only if it ranks among the first `beam_size`.
        is_finishing = (is_eos & (totals > NEG_INF))[:, :beam_size]
        # The step's only GPU synchronization, after all of its work is queued.
        flags = torch.cat([beam_scores > NEG_INF, is_finishing], 1).cpu().numpy()
        beam_counts = flags[:, : beam_scores.size(1)].sum(1).tolist()
        rows, columns = flags[:, beam_scores.size(1) :].nonzero()
        if len(rows):
            indices = torch.as_tensor(rows * next_ids.size(1) + columns, device=device)
            values = (x.flatten(0, 1)[indices].tolist() for x in (tokens, token_scores, totals))
            for row, (_, *output_ids), output_scores, total in zip(rows, *values, strict=True):
                if len(finished_by_row[row]) < beam_size:
                    score = total / (prefix_length + len(output_ids)) ** options.lenpen
                    finished_by_row[row].append(Hypothesis(output_ids[:-1], score, output_scores))
        tokens = _gather_beams(tokens, next_beams)
        token_scores = _gather_beams(token_scores, next_beams)

        active_rows = [
            row
            for row, hypotheses in enumerate(finished_by_row)
            if beam_counts[row] and len(hypotheses) < beam_size
        ]
        if not active_rows:
            break
        beam_count = max(beam_counts[row] for row in active_rows)
        if drop_ended_beams and beam_count < beam_scores.size(1):  # the ended ones rank last
            tokens, token_scores = tokens[:, :beam_count], token_scores[:, :beam_count]
            beam_scores = beam_scores[:, :beam_count]
            parents = torch.arange(beam_count, device=device).expand_as(beam_scores)
            for decoder in decoders:
                decoder.reorder_beams(parents)
        if len(active_rows) <= (1 - COMPACTION_THRESHOLD) * len(finished_by_row):
            finished_by_row = [finished_by_row[row] for row in active_rows]
            max_output_tokens = [max_output_tokens[row] for row in active_rows]
            min_output_tokens = min_output_tokens and [min_output_tokens[i] for i in active_rows]
            random_generators = random_generators and [random_generators[i] for i in active_rows]
            indices = torch.tensor(active_rows, device=device)
            tokens, token_scores = tokens[indices], token_scores[indices]
            beam_scores = beam_scores[indices]
            for decoder in decoders:
                decoder.select_sequences(indices)

    if not all(finished):
        raise UserError(NOT_FINITE)
    return [sorted(hypotheses, key=lambda h: -h.score) for hypotheses in finished]


def _compute_log_probs(
    decoders: Sequence[IncrementalDecoder], tokens: Tensor, temperature: float, is_normalized: bool
) -> Tensor:
    """Return [sequences, beams, vocabulary]. An ensemble averages its models' probabilities."""
    log_probs = []
    for decoder in decoders:
        logits = decoder.compute_logits(tokens)
        if temperature != 1:
            logits = (logits / temperature).log_softmax(-1, dtype=torch.float32)
        elif not is_normalized:
            logits = logits.log_softmax(-1, dtype=torch.float32)
        log_probs.append(logits)
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))


def mask_logits(
    log_probs: Tensor, tokens: Tensor, banned_ids: Tensor, options: SearchOptions
) -> None:
    """Set the log-probabilities of the tokens that may not follow `tokens` to -inf, in place."""
    step, n = tokens.size(2) - 1, options.no_repeat_ngram_size
    log_probs.index_fill_(2, banned_ids, NEG_INF)
    if 0 < n <= step:
        ngrams = tokens[:, :, 1:].unfold(2, n, 1)  # [sequences, beams, n-grams, n]
        is_repeat = (ngrams[..., :-1] == tokens[:, :, None, step + 2 - n :]).all(3)
        log_probs.scatter_add_(2, ngrams[..., -1], torch.where(is_repeat, NEG_INF, 0.0))
    if step < options.min_len:
        log_probs[:, :, EOS] = NEG_INF


def _extend_beams(values: Tensor, parents: Tensor, next_values: Tensor) -> Tensor:
    """[sequences, beams, steps] -> [sequences, candidates, steps + 1]"""
    return torch.cat([_gather_beams(values, parents), next_values[:, :, None]], 2)


def _gather_beams(values: Tensor, beams: Tensor) -> Tensor:
    return values.gather(1, beams[:, :, None].expand(-1, -1, values.size(2)))
