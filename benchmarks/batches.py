"""fairseq-train's batches as lists of ids, for the systems that do not read prepared data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from benchmarks.programs.observed_train import select_batches
from benchmarks.suite import Row
from trunsum.data.prepared import PreparedData
from trunsum.serialization.metadata import ModelMetadata

SEED = 1  # fairseq's default


@dataclass(frozen=True)
class BatchSource:
    """Each batch has `items`, `sources` and `targets`, as under `--length-rate 0`."""

    data: PreparedData
    max_positions: tuple[int, int]  # of a source and of a target
    max_tokens: int
    batch_size: int | None = None

    def list_observed_batches(self, warmup_count: int, timed_count: int) -> list[Row]:
        """Return the batches that `observed_train` selects."""
        selected = select_batches(self._build_epoch(1), warmup_count, timed_count)
        return [_read_batch(self._training_set, indices) for indices in selected]

    def iterate_training_batches(self) -> Iterator[Row]:
        """Yield the batches of one epoch after another, shuffled as fairseq does."""
        for epoch in count(1):
            batches = self._build_epoch(epoch)
            np.random.RandomState(SEED + epoch).shuffle(batches)
            yield from (_read_batch(self._training_set, indices) for indices in batches)

    def list_validation_batches(self, max_items: int | None) -> list[Row]:
        """Return the batches of a validation under `--max-valid-items max_items`."""
        from trunsum.plugin.dataset import build_evaluation_batches

        dataset, limits = self._open_split("valid"), (self.max_tokens, self.batch_size)
        batches = build_evaluation_batches(dataset, limits, True, max_items)
        return [_read_batch(dataset, indices) for indices in batches]

    @cached_property
    def _training_set(self) -> Any:
        return self._open_split("train")

    def _open_split(self, split: str) -> Any:
        from trunsum.plugin.dataset import PairDataset  # deferred, because it imports fairseq

        metadata = ModelMetadata.from_prepared_data(self.data, "train", self.max_positions, False)
        return PairDataset(self.data, split, metadata)

    def _build_epoch(self, epoch: int) -> list[list[int]]:
        from trunsum.plugin.dataset import build_training_batches

        limits = self.max_tokens, self.batch_size
        return build_training_batches(
            self._training_set, epoch, limits=limits, temperature=1, seed=SEED
        )


def count_tokens(batch: Row) -> int:
    return sum(map(len, batch["sources"] + batch["targets"]))


def _read_batch(dataset: Any, indices: list[int]) -> Row:
    items, _, sources, targets = zip(*(dataset[index] for index in indices), strict=True)
    return {"items": list(items), "sources": sources, "targets": targets}
