"""The work that a worker process does on a chunk: normalize, filter, encode and count."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from trunsum.data.noise import split_passages
from trunsum.data.prepared import get_id_dtype
from trunsum.text.normalize import normalize_text
from trunsum.tokenization.special_tokens import UNK
from trunsum.tokenization.vocabulary import MAX_TOKENS, Direction, Vocabulary, build_refiner_input

from ..common.chunks import Chunk
from ..common.held_out import OverlapIndex
from .report import SplitCounts


@dataclass(frozen=True)
class EncodedChunk:
    corpus_name: str
    split: str
    sides: dict[str, tuple[np.ndarray, np.ndarray]]  # side -> (concatenated ids, text lengths)
    references: list[str]  # the original targets, for valid and test
    removals: list[str]  # a line of removed.txt for each pair that repeats a held-out item
    counts: SplitCounts


def encode_chunk(vocabulary: Vocabulary, held_out: OverlapIndex, chunk: Chunk) -> EncodedChunk:
    """Encode `chunk`, without the training pairs that are empty or overlap `held_out`.

    Validation and test pairs are never dropped, so that outputs align with the user's files.
    """
    corpus = chunk.corpus
    is_denoising = corpus.task == "denoise"
    pairs: list[list[str]] = []  # [source, target] or [source, target, draft]
    references, removals, counts = [], [], SplitCounts()
    item_locations = (
        held_out.find_overlaps([texts for _, texts in chunk.pairs], is_denoising)
        if chunk.split == "train"
        else [None] * len(chunk.pairs)
    )
    for (line_number, raw_texts), item_location in zip(chunk.pairs, item_locations, strict=True):
        texts = list(map(normalize_text, raw_texts))
        if is_denoising:
            line_pairs = [[passage, passage] for passage in split_passages(texts[0])]
        else:
            line_pairs = [texts]
        if chunk.split != "train":
            references += [passage for passage, _ in line_pairs] if is_denoising else [raw_texts[1]]
        elif not all(texts):
            counts.empty += 1
            continue
        elif item_location:
            removals.append(f"{chunk.format_location(line_number)} repeats {item_location}")
            continue
        pairs += line_pairs

    sources, targets = _encode_pairs(vocabulary, pairs, is_denoising)
    source_ids, source_lengths = _concatenate_ids(vocabulary, sources)
    target_ids, target_lengths = _concatenate_ids(vocabulary, targets)
    direction = Direction.from_corpus(corpus.task, corpus.source_lang, corpus.target_lang)
    prefix, suffix = vocabulary.get_source_affixes(direction)
    # The limit applies to the model's input, with control tokens, and to the target, with EOS.
    max_lengths = np.maximum(source_lengths + len(prefix + suffix), target_lengths + 1)
    counts.kept = len(sources)
    counts.overlong = int((max_lengths > MAX_TOKENS).sum())
    counts.held_out = len(removals)
    counts.source_tokens, counts.target_tokens = len(source_ids), len(target_ids)
    counts.unknown_tokens = int((source_ids == UNK).sum() + (target_ids == UNK).sum())
    sides = {"source": (source_ids, source_lengths), "target": (target_ids, target_lengths)}
    return EncodedChunk(corpus.name, chunk.split, sides, references, removals, counts)


def _encode_pairs(
    vocabulary: Vocabulary, pairs: list[list[str]], is_denoising: bool
) -> tuple[list[list[int]], list[list[int]]]:
    """Return the source ids and the target ids. A pair's draft becomes part of its source."""
    source_texts, target_texts, *draft_columns = list(zip(*pairs, strict=True)) or [(), ()]
    targets = vocabulary.encode_normalized(list(target_texts), as_target=True)
    sources = targets if is_denoising else vocabulary.encode_normalized(list(source_texts))
    if draft_columns:
        drafts = vocabulary.encode_normalized(list(draft_columns[0]))
        sources = list(map(build_refiner_input, drafts, sources))
    return sources, targets


def _concatenate_ids(
    vocabulary: Vocabulary, sequences: list[list[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return all the ids in one array of the stored dtype, and the length of each sequence."""
    ids = np.fromiter(chain.from_iterable(sequences), get_id_dtype(vocabulary))
    return ids, np.fromiter(map(len, sequences), np.int64)
