"""Streams of training pairs: chunks of a manifest's files, and samples of prepared data."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trunsum.data.manifest import RawCorpus
from trunsum.data.prepared import Corpus, PreparedData
from trunsum.data.readers import Pair
from trunsum.runtime.parallel import batch_by_size
from trunsum.runtime.progress import create_progress_bar

_CHUNK_CHARACTERS = 250_000
_PAIR_OVERHEAD_CHARACTERS = 20  # bounds the number of empty pairs in a chunk

IdPair = tuple[np.ndarray, np.ndarray]  # (source ids, target ids)


@dataclass(frozen=True)
class Chunk:
    """Consecutive pairs from one file: the unit of work for a worker process."""

    corpus: RawCorpus
    split: str
    path: Path
    pairs: list[Pair]

    def format_location(self, line_number: int) -> str:
        """Return the subset, file and line of a pair, as removed.txt gives them."""
        return f"{self.split}.{self.corpus.name} ({self.path.name}, line {line_number})"


def read_chunks(
    corpora: Iterable[RawCorpus], splits: Collection[str], description: str
) -> Iterator[Chunk]:
    """Yield every pair of `splits`, with a progress bar labelled `description` on stderr."""
    inputs = [
        (corpus, split, files)
        for corpus in corpora
        for split in splits
        for files in corpus.splits.get(split, [])
    ]
    with create_progress_bar(desc=description, unit=" pairs", unit_scale=True) as progress:
        for file_number, (corpus, split, files) in enumerate(inputs, 1):
            progress.set_postfix_str(f"file {file_number} of {len(inputs)}", refresh=False)
            for pairs in batch_by_size(files, _measure_pair, _CHUNK_CHARACTERS):
                yield Chunk(corpus, split, files.path, pairs)
                progress.update(len(pairs))


def select_shard(chunks: Iterable[Chunk], shard: tuple[int, int]) -> Iterator[Chunk]:
    """Keep, for shard (I, N), every Nth training pair of each corpus, starting at the Ith.

    Validation and test pairs are all kept.
    """
    shard_number, shard_count = shard
    pair_counts: Counter[str] = Counter()  # across files, so that small files divide evenly too
    for chunk in chunks:
        if chunk.split == "train":
            start = (shard_number - 1 - pair_counts[chunk.corpus.name]) % shard_count
            pair_counts[chunk.corpus.name] += len(chunk.pairs)
            chunk = replace(chunk, pairs=chunk.pairs[start::shard_count])
        yield chunk


def sample_pairs(data: PreparedData, corpora: Iterable[Corpus], max_pairs: int) -> Iterator[IdPair]:
    """Yield a deterministic, uniform sample of at most `max_pairs` training pairs.

    The order is random, so any prefix of the sample is uniform too.
    """
    splits = [data.split(corpus.name, "train") for corpus in corpora]
    offsets = np.cumsum([0, *map(len, splits)])
    pair_count = offsets[-1]
    indices = np.random.default_rng(0).choice(pair_count, min(max_pairs, pair_count), replace=False)
    for index, split_index in zip(indices, offsets.searchsorted(indices, "right") - 1, strict=True):
        split, local_index = splits[split_index], index - offsets[split_index]
        yield split.source[local_index], split.target[local_index]


def _measure_pair(pair: Pair) -> int:
    _, texts = pair
    return sum(map(len, texts)) + _PAIR_OVERHEAD_CHARACTERS
