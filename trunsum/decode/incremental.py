"""Incremental decoding: one token at a time, over key-value caches that the beams share.

Each sequence keeps one copy of its source's keys and values. Reordering beams never moves the
self-attention cache either: all beams append to one list of entries, and an attention mask tells
each beam which entries are its ancestors.
"""

import math
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from trunsum.kernels.attention import compute_padded_attention
from trunsum.kernels.packing import Packed
from trunsum.models.layers import SelfAttention, SourceAttention
from trunsum.models.pointer import PointerSource
from trunsum.models.transformer import Transformer
from trunsum.tokenization.special_tokens import EOS

STEPS_PER_ALLOCATION = 32


class IncrementalDecoder(Protocol):
    """One model's state during the search of one batch. Each sequence starts with one beam."""

    def compute_logits(self, tokens: Tensor) -> Tensor:
        """Advance one step: [sequences, beams, steps so far] -> [sequences, beams, vocabulary]"""

    def reorder_beams(self, parents: Tensor) -> None:
        """Make beam b of sequence s continue that sequence's beam `parents[s, b]`."""

    def select_sequences(self, indices: Tensor) -> None:
        """Drop the state of all sequences but those at `indices`."""


class ForcedPrefixDecoder:
    """Feeds `prefixes`, [sequences, tokens], to a decoder, and hides them from the search."""

    def __init__(self, decoder: IncrementalDecoder, prefixes: Tensor) -> None:
        self.decoder = decoder
        self.prefixes = F.pad(prefixes, (1, 0), value=EOS)[:, None]  # [sequences, 1, tokens]
        for step_count in range(1, self.prefixes.size(2)):
            decoder.compute_logits(self.prefixes[:, :, :step_count])

    def compute_logits(self, tokens: Tensor) -> Tensor:
        prefixes = self.prefixes.expand(-1, tokens.size(1), -1)
        return self.decoder.compute_logits(torch.cat([prefixes, tokens[:, :, 1:]], 2))

    def reorder_beams(self, parents: Tensor) -> None:
        self.decoder.reorder_beams(parents)

    def select_sequences(self, indices: Tensor) -> None:
        self.prefixes = self.prefixes[indices]
        self.decoder.select_sequences(indices)


class CachedDecoder:
    """The `IncrementalDecoder` of trunsum's Transformer, and its layers' attention context."""

    def __init__(self, model: Transformer, padded_source: Tensor) -> None:
        self.model = model
        source = Packed.from_padded(padded_source)
        memory = model.encode(source)
        self.source_mask = source.key_mask
        # Both caches hold [2, sequences, heads, entries, head width] for each block.
        self.source_cache = {
            block: source.pad(block.project_keys_and_values(memory))
            .permute(2, 0, 3, 1, 4)
            .contiguous()
            for block in model.decoder.modules()
            if isinstance(block, SourceAttention)
        }
        self.self_cache: dict[SelfAttention, Tensor] = {}
        self.pointer_sources = (
            model.pointer.encode_source(source, memory) if model.pointer else None
        )
        # [sequences, beams, entries]: 0 for a beam's ancestors, and -inf for other entries.
        self.ancestor_mask = memory.new_zeros(source.sequence_count, 1, 0)
        self.self_mask = self.ancestor_mask[:, None]  # with any position bias, for the current step
        self.position_bias = model.decoder.compute_bias()
        self.entry_positions = source.positions[:0]  # [entries], kept only for `position_bias`

    @property
    def beam_count(self) -> int:
        return self.ancestor_mask.size(1)

    def compute_logits(self, tokens: Tensor) -> Tensor:
        sequence_count, beam_count, step_count = tokens.shape
        diagonal = self.ancestor_mask.new_full((beam_count,) * 2, -math.inf).fill_diagonal_(0)
        new_entries = diagonal.expand(sequence_count, -1, -1)
        self.ancestor_mask = torch.cat([self.ancestor_mask, new_entries], 2)
        last_tokens = tokens[:, :, -1].flatten()
        position = last_tokens.new_full((1,), step_count - 1)
        self.self_mask = self.ancestor_mask[:, None]
        if self.position_bias is not None:
            self.entry_positions = torch.cat([self.entry_positions, position.expand(beam_count)])
            max_distance = self.position_bias.size(1) // 2
            indices = (self.entry_positions - position + max_distance).clamp(min=0)
            self.self_mask = self.self_mask + self.position_bias[:, None, indices]
        embedded = self.model.embed_decoder_input(last_tokens, position)
        features = self.model.decoder(embedded, position, self)
        features = features.view(sequence_count, beam_count, -1)
        return compute_step_logits(self.model, self.pointer_sources, features, tokens)

    def reorder_beams(self, parents: Tensor) -> None:
        self.ancestor_mask = self.ancestor_mask.take_along_dim(parents[:, :, None], 1)

    def select_sequences(self, indices: Tensor) -> None:
        self.ancestor_mask = self.ancestor_mask[indices]
        self.self_cache = {block: kv[:, indices] for block, kv in self.self_cache.items()}
        self.source_cache = {block: kv[:, indices] for block, kv in self.source_cache.items()}
        if self.source_mask is not None:
            self.source_mask = self.source_mask[indices]
        if self.pointer_sources:
            self.pointer_sources = self.pointer_sources.select_sequences(indices)

    def attend_self(self, block: SelfAttention, qkv: Tensor) -> Tensor:
        entry_count = self.ancestor_mask.size(2)
        kv = qkv[:, 1:].unflatten(0, (-1, self.beam_count)).permute(2, 0, 3, 1, 4)
        cache = self.self_cache.get(block, kv[:, :, :, :0])
        if entry_count > cache.size(3):
            padding = (0, 0, 0, STEPS_PER_ALLOCATION * self.beam_count)
            cache = self.self_cache[block] = F.pad(cache, padding)
        cache[:, :, :, entry_count - self.beam_count : entry_count] = kv
        entries = cache[:, :, :, :entry_count]
        return attend_cache(qkv[:, 0], entries, self.self_mask, block.scale)

    def attend_source(self, block: SourceAttention, q: Tensor) -> Tensor:
        return attend_cache(q, self.source_cache[block], self.source_mask, block.scale)


def attend_cache(q: Tensor, cache: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """`q` is [sequences * beams, heads, head width]: the beams are the queries."""
    queries = q.unflatten(0, (cache.size(1), -1)).transpose(1, 2)
    output = compute_padded_attention(queries, cache[0], cache[1], mask, scale=scale)
    return output.transpose(1, 2).flatten(0, 1)


def compute_step_logits(
    model: Transformer, pointer_sources: PointerSource | None, features: Tensor, tokens: Tensor
) -> Tensor:
    """[sequences, beams, width] -> the result of `IncrementalDecoder.compute_logits(tokens)`"""
    logits = model.compute_logits(features.flatten(0, 1)).unflatten(0, features.shape[:2])
    if model.pointer and pointer_sources:
        return model.pointer.compute_log_probs(pointer_sources, features, logits, tokens)
    return logits
