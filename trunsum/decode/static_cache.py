"""Incremental decoding over preallocated caches, so that a GPU replays each step as a CUDA graph.

The caches are those of `CachedDecoder`, but their sizes are rounded up, unused entries are masked,
and the position is a tensor. The graph covers the decoder's layers, which launch most kernels.
"""

import math
import threading
from typing import NamedTuple

import torch
from torch import Tensor

from trunsum.decode.incremental import attend_cache, compute_step_logits
from trunsum.kernels.graphs import CapturedStep, EagerCapturer, create_capturer
from trunsum.kernels.packing import Packed
from trunsum.models.layers import SelfAttention, SourceAttention
from trunsum.models.transformer import Transformer

INITIAL_STEPS = 32  # the cache doubles when it is full
SOURCE_MULTIPLE = 64  # tokens
MIN_STORAGE_SIZE = 2**26  # elements; growing the storage discards every graph
MIN_SHRINK_BEAMS = 256  # with fewer, a step's time is mostly the reading of the weights


class CacheShape(NamedTuple):
    sequence_count: int
    beam_count: int
    source_length: int
    step_count: int


class StaticStep:
    """One step of the decoder for one `CacheShape`, and its layers' attention context.

    Args:
        model: In evaluation mode.
        shape: The capacity of the caches.
        storage: At least as many elements as `compute_sizes` gives. Other steps share them.
        capturer: That of the steps that share `storage`.
    """

    def __init__(
        self, model: Transformer, shape: CacheShape, storage: Tensor, capturer: EagerCapturer
    ) -> None:
        self.model, self.shape, self.graph = model, shape, CapturedStep(capturer)
        sizes = self.compute_sizes(model, shape)
        counts = [math.prod(size) for size in sizes]
        self.storage = storage[: sum(counts)]
        parts = zip(self.storage.split(counts), sizes, strict=True)
        self.state: list[Tensor] = [part.view(size) for part, size in parts]
        self.source_cache, self.self_cache, self.source_mask, self.ancestor_mask = self.state
        self.layer_indices = {
            block: index
            for index, layer in enumerate(model.decoder.layers)
            for block in (layer.self_attn, layer.encoder_attn)
        }
        device, beam_count = storage.device, shape.beam_count
        self.tokens, self.parents = torch.zeros(2, *shape[:2], dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.beams = torch.arange(beam_count, device=device)
        self.diagonal = storage.new_full((beam_count,) * 2, -math.inf).fill_diagonal_(0)
        entry_count = shape.step_count * beam_count
        self.entry_positions = torch.arange(entry_count, device=device) // beam_count
        self.position_bias = model.decoder.compute_bias()

    @staticmethod
    def compute_sizes(model: Transformer, shape: CacheShape) -> list[tuple[int, ...]]:
        """Return the sizes of `state`. Each has the sequences at index -4."""
        stack, entry_count = model.config.decoder, shape.step_count * shape.beam_count
        prefix = stack.layers, 2, shape.sequence_count, stack.heads
        head_width = model.config.get_head_width(stack)
        return [
            (*prefix, shape.source_length, head_width),
            (*prefix, entry_count, head_width),
            (shape.sequence_count, 1, 1, shape.source_length),
            (shape.sequence_count, 1, shape.beam_count, entry_count),
        ]

    def reset_state(self) -> None:
        self.storage.zero_()  # even a masked entry must be finite
        self.ancestor_mask.fill_(-math.inf)
        self.parents.copy_(self.beams)

    def compute_features(self) -> Tensor:
        """Reorder the beams by `parents`, and decode `tokens` at `position`."""
        self.entries = self.position * self.shape.beam_count + self.beams
        mask = self.ancestor_mask.take_along_dim(self.parents[:, None, :, None], 2)
        mask.index_copy_(3, self.entries, self.diagonal.expand(len(mask), 1, -1, -1))
        self.self_mask = self.ancestor_mask.copy_(mask)
        self.parents.copy_(self.beams)
        if self.position_bias is not None:
            max_distance = self.position_bias.size(1) // 2
            indices = (self.entry_positions - self.position + max_distance).clamp(0, max_distance)
            self.self_mask = mask + self.position_bias[:, None, indices]
        embedded = self.model.embed_decoder_input(self.tokens.flatten(), self.position)
        return self.model.decoder(embedded, self.position, self).unflatten(0, self.tokens.shape)

    def attend_self(self, block: SelfAttention, qkv: Tensor) -> Tensor:
        cache = self.self_cache[self.layer_indices[block]]
        kv = qkv[:, 1:].unflatten(0, self.tokens.shape).permute(2, 0, 3, 1, 4)
        cache.index_copy_(3, self.entries, kv)
        return attend_cache(qkv[:, 0], cache, self.self_mask, block.scale)

    def attend_source(self, block: SourceAttention, q: Tensor) -> Tensor:
        cache = self.source_cache[self.layer_indices[block]]
        return attend_cache(q, cache, self.source_mask, block.scale)


class StepCache:
    """One model's steps, which later batches reuse. They share memory, so only one is valid."""

    def __init__(self, model: Transformer) -> None:
        self.model, self.storage = model, model.output_weight.new_empty(0)
        self.capturer = create_capturer(self.storage.device)
        self.steps: dict[CacheShape, StaticStep] = {}
        self.lock = threading.Lock()  # to hold while a `StaticDecoder` is in use

    def acquire_step(self, shape: CacheShape) -> StaticStep:
        """Return a step of at least `shape`, with empty caches."""
        shape = shape._replace(
            sequence_count=_round_up(shape.sequence_count, 1),
            source_length=_round_up(shape.source_length, SOURCE_MULTIPLE),
        )
        size = sum(map(math.prod, StaticStep.compute_sizes(self.model, shape)))
        if size > len(self.storage):
            self.steps.clear()
            self.capturer.release_graphs()
            self.storage = self.storage.new_empty(0)  # free the old one first
            self.storage = self.storage.new_empty(max(size, MIN_STORAGE_SIZE))
        if shape not in self.steps:
            self.steps[shape] = StaticStep(self.model, shape, self.storage, self.capturer)
        self.steps[shape].reset_state()
        return self.steps[shape]


class StaticDecoder:
    """An `IncrementalDecoder` for at most `beam_count` beams. It invalidates the previous one."""

    def __init__(self, steps: StepCache, padded_source: Tensor, beam_count: int) -> None:
        self.steps, self.model = steps, steps.model
        source = Packed.from_padded(padded_source)
        memory = self.model.encode(source)
        count, length = source.sequence_count, source.max_seqlen
        self.step = steps.acquire_step(CacheShape(count, beam_count, length, INITIAL_STEPS))
        self.rows = torch.arange(count, device=memory.device)  # each sequence's row in `step`
        self.parents: Tensor | None = None  # a reordering that the next step will apply
        for block, index in self.step.layer_indices.items():
            if isinstance(block, SourceAttention):
                kv = source.pad(block.project_keys_and_values(memory)).permute(2, 0, 3, 1, 4)
                self.step.source_cache[index, :, :count, :, :length] = kv
        positions = torch.arange(self.step.shape.source_length, device=memory.device)
        is_padding = positions >= source.cu_seqlens.diff()[:, None, None, None]
        self.step.source_mask[:count].masked_fill_(is_padding, -math.inf)
        pointer = self.model.pointer
        self.pointer_sources = pointer.encode_source(source, memory) if pointer else None

    def compute_logits(self, tokens: Tensor) -> Tensor:
        sequence_count, beam_count, step_count = tokens.shape
        shape = self.step.shape
        if step_count > shape.step_count:
            self._resize_caches(2 * shape.step_count)
        elif (
            2 * sequence_count <= shape.sequence_count
            and shape.sequence_count * shape.beam_count > MIN_SHRINK_BEAMS
        ):
            self._resize_caches(shape.step_count)
        step = self.step
        step.tokens[:, :beam_count].index_copy_(0, self.rows, tokens[:, :, -1])
        if self.parents is not None:
            step.parents[:, :beam_count].index_copy_(0, self.rows, self.parents)
            self.parents = None
        step.position.fill_(step_count - 1)
        features = step.graph.run(step.compute_features)[:, :beam_count].index_select(0, self.rows)
        return compute_step_logits(self.model, self.pointer_sources, features, tokens)

    def reorder_beams(self, parents: Tensor) -> None:
        self.parents = parents if self.parents is None else self.parents.gather(1, parents)

    def select_sequences(self, indices: Tensor) -> None:
        self.rows = self.rows[indices]
        if self.parents is not None:
            self.parents = self.parents[indices]
        if self.pointer_sources:
            self.pointer_sources = self.pointer_sources.select_sequences(indices)

    def _resize_caches(self, step_count: int) -> None:
        """Move the remaining sequences to a step that has capacity for `step_count` steps."""
        shape = self.step.shape._replace(sequence_count=len(self.rows), step_count=step_count)
        state = [tensor.index_select(-4, self.rows) for tensor in self.step.state]
        del self.step  # so that its storage can be freed if the new one needs more
        self.step = self.steps.acquire_step(shape)
        for new, old in zip(self.step.state, state, strict=True):
            new[tuple(map(slice, old.shape))] = old
        self.rows = torch.arange(len(self.rows), device=self.rows.device)


def _round_up(size: int, multiple: int) -> int:
    """Round up to a multiple of `multiple`, and to one of four sizes for each power of two."""
    multiple = max(multiple, 1 << max(0, size.bit_length() - 3))
    return size + -size % multiple
