"""Prepared data and interactive input as fairseq datasets, and their batches."""

import bisect
import itertools
import logging
import os
import signal
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq import utils
from fairseq.data import FairseqDataset
from torch import Tensor
from torch.utils.data import get_worker_info

from trunsum.data.batching import (
    batch_by_length,
    compute_epoch_counts,
    pad_sequences,
    sample_epoch_indices,
    sample_evenly,
)
from trunsum.data.noise import mask_spans
from trunsum.data.prepared import Corpus, PreparedData
from trunsum.decode.request import GenerationRequest, clamp_target_length
from trunsum.decode.source_builder import SourceBuilder
from trunsum.errors import UserError
from trunsum.kernels.packing import PackedBatch
from trunsum.serialization.metadata import LENGTH_CONTROLLED_TASKS, ModelMetadata
from trunsum.tokenization.special_tokens import EOS, PAD
from trunsum.training.shapes import ShapeBucketing

logger = logging.getLogger(__name__)

NOISE_SEED_COUNT = 2**20
STOP_SIGNALS = signal.SIGTERM, signal.SIGINT  # these end training with a checkpoint

BatchLimits = tuple[int | None, int | None]  # the maximum tokens, and the maximum items


def open_shards(paths: str) -> list[PreparedData]:
    """Open DATA: one prepared directory, or several separated by colons.

    Training reads one shard in each epoch. Everything else reads the first.

    Raises:
        UserError: The shards differ in vocabulary or in corpora.
    """
    first, *others = shards = [PreparedData(Path(path)) for path in utils.split_paths(paths)]
    for other in others:
        if other.vocabulary.fingerprint != first.vocabulary.fingerprint:
            raise UserError(
                f"{other.directory} has another vocabulary than {first.directory}; "
                "prepare it with --vocab set to that"
            )
        if _describe_corpora(other) != _describe_corpora(first):
            raise UserError(f"{other.directory} must have the same corpora as {first.directory}")
    return shards


def _describe_corpora(data: PreparedData) -> list[tuple[object, ...]]:
    return [
        (c.name, c.task, c.target_lang, c.refiner_omits_source, "train" in c.sizes)
        for c in data.corpora.values()
    ]


def parse_subset(data: PreparedData, subset: str) -> tuple[str, list[Corpus]]:
    """Return the split and the corpora that `subset` names, or raise if it names none."""
    split, corpora = data.resolve_subset(subset)
    if not corpora:
        available = (f"{split}.{c.name}" for c in data.corpora.values() for split in c.sizes)
        hint = "; join corpora as in train.a+b" if "+" in subset else ""
        raise UserError(
            f"{data.directory} has no subset {subset!r}; it has: {', '.join(available)}{hint}"
        )
    return split, corpora


class Pair(NamedTuple):
    id: int
    corpus: int  # an index into `PairDataset.corpora`
    source: list[int]  # with control tokens and </s>
    target: list[int]  # with the forced prefix and </s>


class PairDataset(FairseqDataset):
    """The concatenated corpora of one subset, such as `valid` or `test.titles`.

    The index `seed * len(self) + item` is `item` with the random choices of `seed`.
    """

    bucketing = ShapeBucketing()
    length_rate = 0.0  # the fraction of summaries whose source gets a length token

    def __init__(
        self, data: PreparedData, subset: str, metadata: ModelMetadata, length: int | None = None
    ) -> None:
        self.vocabulary, self.subset, self.metadata = data.vocabulary, subset, metadata
        self.source_builder = SourceBuilder(self.vocabulary, metadata)
        self.split, self.corpora = parse_subset(data, subset)
        self.parts = [data.split(corpus.name, self.split) for corpus in self.corpora]
        self.offsets = [0, *itertools.accumulate(map(len, self.parts))]
        for corpus in self.corpora:
            _check_refiner_input(corpus, metadata)
        self.requested_lengths = [
            clamp_target_length(metadata, corpus.target_lang, length)
            if corpus.task in LENGTH_CONTROLLED_TASKS
            else None
            for corpus in self.corpora
        ]
        affix_lengths = [
            sum(map(len, self.vocabulary.get_source_affixes(corpus.direction, requested)))
            for corpus, requested in zip(self.corpora, self.requested_lengths, strict=True)
        ]
        sources = np.concatenate([part.source.lengths for part in self.parts])
        sources += np.repeat(affix_lengths, np.diff(self.offsets))
        targets = np.concatenate([part.target.lengths + 1 for part in self.parts])
        self.source_lengths = sources.clip(max=metadata.max_source_tokens)
        self.target_lengths = targets.clip(max=metadata.max_target_tokens)
        is_truncated = (sources > self.source_lengths) | (targets > self.target_lengths)
        self.truncated_count = int(is_truncated.sum())
        self.target_lengths += len(self.vocabulary.forced_prefix)

    def __len__(self) -> int:
        return self.offsets[-1]

    def __getitem__(self, index: int) -> Pair:
        seed, item = divmod(index, len(self))
        corpus_index, row = self.locate_item(item)
        corpus, part = self.corpora[corpus_index], self.parts[corpus_index]
        length, text_ids = self.requested_lengths[corpus_index], part.source[row].tolist()
        target = part.target[row][: self.metadata.max_target_tokens - 1].tolist()
        if corpus.task == "denoise":
            # The model cannot restore tokens that do not fit in the source.
            target = target[: self.source_builder.get_source_token_budget(corpus.direction)]
            text_ids = mask_spans(target, self.vocabulary.mask_id, seed=index)
        elif corpus.task in LENGTH_CONTROLLED_TASKS and self._has_length_token(seed):
            length = len(self.vocabulary.decode(target))
        source = self.source_builder.build_source(
            GenerationRequest(text_ids, corpus.direction, length)
        )
        forced_prefix = self.vocabulary.get_forced_prefix_ids(corpus.target_lang)
        return Pair(item, corpus_index, source, [*forced_prefix, *target, EOS])

    def add_noise_seeds(self, items: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return training indices. Each carries its own seed, so loaders keep no random state."""
        return items + len(self) * rng.integers(NOISE_SEED_COUNT, size=len(items))

    def get_lengths(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return upper bounds on the number of tokens in each source and each target."""
        seeds, items = np.divmod(indices, len(self))
        is_controlled = [corpus.task in LENGTH_CONTROLLED_TASKS for corpus in self.corpora]
        has_token = np.repeat(is_controlled, np.diff(self.offsets))[items]
        sources = self.source_lengths[items] + (has_token & self._has_length_token(seeds))
        return sources.clip(max=self.metadata.max_source_tokens), self.target_lengths[items]

    def _has_length_token(self, seed: Any) -> Any:
        return seed >= NOISE_SEED_COUNT * (1 - self.length_rate)

    def locate_item(self, index: int) -> tuple[int, int]:
        """Return the index of the item's corpus, and the item's row in that corpus."""
        corpus_index = bisect.bisect(self.offsets, index) - 1
        return corpus_index, index - self.offsets[corpus_index]

    def get_reference(self, index: int) -> str:
        """Return the original target text. The train split stores only ids, which are decoded."""
        corpus_index, row = self.locate_item(index)
        if self.split == "train":
            return self.vocabulary.decode(self.parts[corpus_index].target[row].tolist())
        return self._references[corpus_index][row]

    @cached_property
    def _references(self) -> list[list[str]]:
        return [part.references() for part in self.parts]

    def collater(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        """Return the packed batch that trunsum trains on, together with fairseq's padded one."""
        block_loader_signals()  # fairseq has no hook for a loader's start
        if not pairs:
            return {}
        ids, corpora, sources, targets = zip(*pairs, strict=True)
        source_lengths, target_lengths = list(map(len, sources)), list(map(len, targets))
        token_counts = np.bincount(corpora, target_lengths, len(self.corpora)).astype(int).tolist()
        shape = self.bucketing.compute_shape(source_lengths, target_lengths)
        sample: dict[str, Any] = {
            "id": np.array(ids),
            "packed": PackedBatch.build(sources, targets, corpora, shape),
            "ntokens": sum(token_counts),
            "nsentences": len(pairs),
            "corpus_tokens": {c.name: n for c, n in zip(self.corpora, token_counts, strict=True)},
            "subset": self.subset,
        }
        if (
            self.bucketing.is_static
        ):  # a CUDA graph reads nothing else, and must not wait for loaders
            return sample
        target = pad_sequences(targets)
        previous = target.roll(1, 1).masked_fill_(target == PAD, PAD)
        previous[:, 0] = EOS
        sample |= _collate_sources(ids, sources)
        sample["net_input"]["prev_output_tokens"] = previous
        return sample | {"target": target, "corpus": torch.tensor(corpora)}


class SourceDataset(FairseqDataset):
    """The lines in fairseq-interactive's buffer."""

    def __init__(self, sources: Sequence[Tensor]) -> None:
        self.sources = sources

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> tuple[int, list[int]]:
        return index, self.sources[index].tolist()

    def get_lengths(self, indices: np.ndarray) -> tuple[np.ndarray, None]:
        return np.array([len(self.sources[index]) for index in indices]), None

    def collater(self, items: Sequence[tuple[int, list[int]]]) -> dict[str, Any]:
        return _collate_sources(*zip(*items, strict=True))


def build_evaluation_batches(
    dataset: PairDataset | SourceDataset,
    limits: BatchLimits,
    with_targets: bool,
    max_items: int | None = None,
) -> list[list[int]]:
    """Return batches of indices with every item once, or with `max_items` of each corpus."""
    indices = np.arange(len(dataset))
    if max_items and isinstance(dataset, PairDataset):
        parts = np.split(indices, dataset.offsets[1:-1])
        indices = np.concatenate([part[sample_evenly(len(part), max_items)] for part in parts])
    sources, targets = dataset.get_lengths(indices)
    batches = batch_by_length(sources, targets if with_targets else None, *limits)
    return [indices[batch].tolist() for batch in batches]


def build_training_batches(
    dataset: PairDataset, epoch: int, *, limits: BatchLimits, temperature: float, seed: int
) -> list[list[int]]:
    """Sample an epoch's batches. Only `seed` and `epoch` determine them, so runs resume exactly."""
    sizes, weights = list(map(len, dataset.parts)), [c.weight for c in dataset.corpora]
    counts = compute_epoch_counts(sizes, weights, temperature)
    descriptions = (f"{n} of {c.name}" for c, n in zip(dataset.corpora, counts, strict=True))
    logger.info("pairs in this epoch: %s", ", ".join(descriptions))
    rng = np.random.default_rng([seed, epoch])
    indices = dataset.add_noise_seeds(sample_epoch_indices(sizes, counts, rng), rng)
    batches = batch_by_length(*dataset.get_lengths(indices), *limits)
    return [indices[batch].tolist() for batch in batches]


def block_loader_signals() -> None:
    """In a loader process, ignore stop signals from anyone but the trainer.

    Slurm and Ctrl-C signal every process, and a loader's exit would abort the trainer before it
    has saved a checkpoint.
    """
    in_loader = get_worker_info() and hasattr(signal, "sigwaitinfo")  # macOS lacks sigwaitinfo
    if in_loader and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS):
        threading.Thread(target=_exit_on_signal, args=(os.getppid(),), daemon=True).start()


def _exit_on_signal(sender_pid: int) -> None:
    while signal.sigwaitinfo(STOP_SIGNALS).si_pid != sender_pid:
        pass
    os._exit(0)


def _check_refiner_input(corpus: Corpus, metadata: ModelMetadata) -> None:
    if corpus.task != "refine" or "refine" not in metadata.languages_by_task:
        return
    if corpus.refiner_omits_source != metadata.refiner_omits_source:
        has, trained = ("no", "with") if corpus.refiner_omits_source else ("a", "without")
        raise UserError(
            f"corpus {corpus.name!r} has {has} source_field, "
            f"but the model's refiner was trained {trained} one"
        )


def _collate_sources(ids: Sequence[int], sources: Sequence[list[int]]) -> dict[str, Any]:
    lengths = torch.tensor([len(source) for source in sources])
    net_input = {"src_tokens": pad_sequences(sources), "src_lengths": lengths}
    return {"id": torch.tensor(ids), "nsentences": len(ids), "net_input": net_input}
