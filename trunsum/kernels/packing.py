"""Packed batches: sequences concatenated without padding, whose bounds only attention reads."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from trunsum.tokenization.special_tokens import EOS, PAD


@dataclass(frozen=True)
class Packed:
    tokens: Tensor  # [tokens]
    positions: Tensor  # [tokens], from 0 in each sequence
    sequence_ids: Tensor  # [tokens]: the index of each token's sequence
    cu_seqlens: Tensor  # [sequences + 1], int32: the cumulative lengths, from 0
    max_seqlen: int  # an upper bound on the lengths

    @classmethod
    def from_padded(cls, padded: Tensor) -> Self:
        """Pack [sequences, length], padded on either side."""
        is_real = padded != PAD
        lengths = is_real.sum(1)
        cu_seqlens = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        sequence_ids = is_real.nonzero()[:, 0]
        positions = torch.arange(len(sequence_ids), device=padded.device) - cu_seqlens[sequence_ids]
        return cls(padded[is_real], positions, sequence_ids, cu_seqlens.int(), int(lengths.max()))

    def pad(self, rows: Tensor) -> Tensor:
        """[tokens, ...] -> [sequences, max_seqlen, ...], right-padded with arbitrary real rows.

        The padding must be masked, because its gradient is ignored.
        """
        if not self._is_rectangular:
            rows = _GatherRows.apply(rows, self)
        return rows.unflatten(0, (self.sequence_count, self.max_seqlen))

    def unpad(self, padded: Tensor) -> Tensor:
        """[sequences, max_seqlen, ...] -> [tokens, ...]"""
        rows = padded.flatten(0, 1)
        return rows if self._is_rectangular else rows.index_select(0, self._unpad_indices)

    @cached_property
    def key_mask(self) -> Tensor | None:
        """[sequences, 1, 1, max_seqlen], True for real tokens; None if all are real."""
        if self._is_rectangular:
            return None
        lengths = self.cu_seqlens.diff().clamp(min=1)  # softmax needs at least one visible key
        return torch.arange(self.max_seqlen, device=lengths.device) < lengths[:, None, None, None]

    @property
    def sequence_count(self) -> int:
        return len(self.cu_seqlens) - 1

    @property
    def _is_rectangular(self) -> bool:
        return len(self.tokens) == self.sequence_count * self.max_seqlen

    @cached_property
    def _padding_indices(self) -> Tensor:
        """[sequences * max_seqlen]: the packed index for each padded index."""
        positions = torch.arange(self.max_seqlen, device=self.cu_seqlens.device)
        return (self.cu_seqlens[:-1, None] + positions).flatten().clamp(max=len(self.tokens) - 1)

    @cached_property
    def _unpad_indices(self) -> Tensor:
        """[tokens]: the padded index for each packed index."""
        return self.sequence_ids * self.max_seqlen + self.positions


class _GatherRows(torch.autograd.Function):
    """Padding that gathers in both directions.

    A CPU scatters more slowly, and a GPU would serialize its atomic additions to the last row.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, layout: Packed) -> Tensor:
        ctx.layout = layout
        return rows.index_select(0, layout._padding_indices)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0].index_select(0, ctx.layout._unpad_indices), None


class BatchShape(NamedTuple):
    """Every size that the kernels of a training step depend on, including filler."""

    sequence_count: int
    source_tokens: int
    target_tokens: int
    max_source_seqlen: int
    max_target_seqlen: int


@dataclass(frozen=True)
class PackedBatch:
    """A training batch in one buffer, so that one copy transfers it to the device."""

    shape: BatchShape
    buffer: np.ndarray  # not a tensor, because a loader process sends those slowly

    @classmethod
    def build(
        cls,
        sources: Sequence[Sequence[int]],
        targets: Sequence[Sequence[int]],
        corpus_ids: Sequence[int],
        shape: BatchShape,
    ) -> Self:
        """Pack the pairs, adding filler up to `shape`: PAD sequences, with no loss or gradient."""
        source = _pack_sequences(sources, shape.sequence_count, shape.source_tokens)
        target = _pack_sequences(targets, shape.sequence_count, shape.target_tokens)
        tokens, positions, sequence_ids, _ = target
        decoder_input = np.where(positions == 0, EOS, np.roll(tokens, 1))
        padded_corpus_ids = np.pad(corpus_ids, (0, shape.sequence_count - len(corpus_ids)))
        arrays = [*source, decoder_input, *target[1:], tokens, padded_corpus_ids[sequence_ids]]
        return cls(shape, np.concatenate(arrays, dtype=np.int32))


class BatchTensors(NamedTuple):
    source: Packed
    decoder_input: Packed  # </s>, then the target without its last token
    targets: Tensor  # [target tokens]
    corpus_ids: Tensor  # [target tokens]

    @classmethod
    def from_padded(cls, source: Tensor, decoder_input: Tensor, target: Tensor) -> Self:
        """Pack the batch of a stock fairseq task, which has a single corpus."""
        targets = target[decoder_input != PAD]
        sides = Packed.from_padded(source), Packed.from_padded(decoder_input)
        return cls(*sides, targets, torch.zeros_like(targets))

    @classmethod
    def from_buffer(cls, buffer: Tensor, shape: BatchShape) -> Self:
        """Split the buffer of a `PackedBatch`."""
        source, target, bounds = shape.source_tokens, shape.target_tokens, shape.sequence_count + 1
        parts = buffer.long().split([*[source] * 3, bounds, *[target] * 3, bounds, target, target])
        return cls(
            Packed(parts[0], parts[1], parts[2], parts[3].int(), shape.max_source_seqlen),
            Packed(parts[4], parts[5], parts[6], parts[7].int(), shape.max_target_seqlen),
            *parts[8:],
        )


def _pack_sequences(
    sequences: Sequence[Sequence[int]], sequence_count: int, token_count: int
) -> list[np.ndarray]:
    """Return the four arrays of a `Packed`, with filler up to the given counts.

    Every filler token is in a sequence, because the flash kernel would leave its output unset.
    """
    lengths = np.fromiter(map(len, sequences), np.int64)
    filler_count, max_length = token_count - lengths.sum(), lengths.max()
    filler_indices = np.arange(sequence_count - len(sequences))
    filler_lengths = (filler_count - filler_indices * max_length).clip(0, max_length)
    lengths = np.concatenate([lengths, filler_lengths])
    cu_seqlens = np.concatenate([[0], lengths.cumsum()])
    sequence_ids = np.repeat(np.arange(sequence_count), lengths)
    tokens = np.fromiter(itertools.chain(*sequences, [PAD] * filler_count), np.int32, token_count)
    return [tokens, np.arange(token_count) - cu_seqlens[sequence_ids], sequence_ids, cu_seqlens]
