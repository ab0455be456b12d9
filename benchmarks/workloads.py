"""The same token ids, written once in trunsum's data format and once in stock fairseq's."""

import shutil
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from trunsum.data.prepared import (
    Corpus,
    PreparedData,
    SplitWriter,
    get_id_dtype,
    write_prepared_index,
)
from trunsum.tokenization.special_tokens import EOS, SPECIAL_TOKENS
from trunsum.tokenization.vocabulary import Direction, Vocabulary

SIDES = ("source", "target")
PREPARATION_LOCK = threading.Lock()  # under --together, rows share their data


@dataclass(frozen=True)
class CorpusSplit:
    """Pairs for one split of one corpus, without control tokens or </s>."""

    corpus: Corpus
    split: str
    sources: list[np.ndarray]
    targets: list[np.ndarray]
    references: list[str]


def read_split(
    data: PreparedData, name: str, split: str, indices: Iterable[int] | None = None
) -> CorpusSplit:
    """Read the pairs at `indices`, by default all, from one split of the corpus `name`."""
    pairs = data.split(name, split)
    indices = list(range(len(pairs)) if indices is None else indices)
    references = [] if split == "train" else pairs.references()
    return CorpusSplit(
        data.corpora[name],
        split,
        [pairs.source[index] for index in indices],
        [pairs.target[index] for index in indices],
        [references[index] for index in indices] if references else [],
    )


@dataclass(frozen=True)
class Workload:
    """Pairs with the same indices in both formats. Each format is written on first access."""

    directory: Path
    vocabulary: Vocabulary
    max_positions: int  # the token limit of a source or a target
    load_splits: Callable[[], list[CorpusSplit]]

    @cached_property
    def trunsum_directory(self) -> Path:
        return build_directory_once(self.directory / "trunsum", self._write_for_trunsum)

    @cached_property
    def stock_directory(self) -> Path:
        return build_directory_once(self.directory / "stock", self._write_for_stock)

    def read_lengths(self, split: str) -> list[np.ndarray]:
        """Return the unpadded token counts of the sources and of the targets."""
        with np.load(self.stock_directory / "lengths.npz") as lengths:
            return [lengths[f"{split}.{side}"] for side in SIDES]

    def _write_for_trunsum(self, directory: Path) -> None:
        corpora: dict[str, Corpus] = {}
        for pairs in self.load_splits():
            name = pairs.corpus.name
            corpora.setdefault(name, replace(pairs.corpus, sizes={}))
            corpora[name].sizes[pairs.split] = len(pairs.sources)
            writer = SplitWriter(directory, name, pairs.split)
            for side, texts in zip(SIDES, (pairs.sources, pairs.targets), strict=True):
                ids = np.concatenate(texts).astype(get_id_dtype(self.vocabulary))
                writer.add_ids(side, ids, np.array([len(text) for text in texts]))
            if pairs.references:
                writer.add_references(pairs.references)
        write_prepared_index(directory, self.vocabulary, corpora.values())

    def _write_for_stock(self, directory: Path) -> None:
        """Name each token by its id, so that fairseq's text processing cannot change the ids."""
        from fairseq.data.indexed_dataset import make_builder

        vocab_size = len(self.vocabulary)
        entries = "".join(f"{index} 1\n" for index in range(len(SPECIAL_TOKENS), vocab_size))
        for side in SIDES:
            (directory / f"dict.{side}.txt").write_text(entries)
        lengths = {}
        for (split, side), texts in self._build_model_inputs().items():
            stem = directory / f"{split}.source-target.{side}"
            builder = make_builder(f"{stem}.bin", "mmap", vocab_size)
            for text in texts:
                builder.add_item(torch.tensor(text))
            builder.finalize(f"{stem}.idx")
            lengths[f"{split}.{side}"] = [len(text) for text in texts]
        np.savez(directory / "lengths.npz", **lengths)

    def _build_model_inputs(self) -> dict[tuple[str, str], list[list[int]]]:
        inputs: dict[tuple[str, str], list[list[int]]] = {}
        for pairs in self.load_splits():
            direction = Direction(pairs.corpus.task, pairs.corpus.target_lang)
            inputs.setdefault((pairs.split, "source"), []).extend(
                self.vocabulary.build_source_ids(text, direction, self.max_positions)
                for text in pairs.sources
            )
            inputs.setdefault((pairs.split, "target"), []).extend(
                [*text[: self.max_positions - 1].tolist(), EOS] for text in pairs.targets
            )
        return inputs


def build_directory_once(directory: Path, write: Callable[[Path], None]) -> Path:
    """Create `directory` atomically with `write`, unless it exists. Return `directory`."""
    with FileLock(directory.with_suffix(".lock")):  # concurrent suites share their texts
        if not directory.exists():
            staging_directory = directory.with_suffix(".draft")
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir(parents=True)
            write(staging_directory)
            staging_directory.rename(directory)
    return directory
