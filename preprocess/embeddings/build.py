"""Building a file of initial embeddings from prepared data."""

import hashlib
from pathlib import Path

import numpy as np

from trunsum.data.embeddings import EMBEDDINGS, write_embeddings
from trunsum.data.prepared import PreparedData
from trunsum.errors import UserError
from trunsum.tokenization.special_tokens import EOS

from ..common.chunks import sample_pairs
from .fasttext import train_piece_vectors
from .matrix import build_embedding_matrix
from .words import derive_piece_vectors

_SAMPLE_TOKENS = 20_000_000
_SAMPLE_PAIRS = 2_000_000  # enough to reach _SAMPLE_TOKENS even with very short sentences
_MIN_DISTINCT_VECTORS = 3  # centering and removing one direction would reduce two vectors to zero


def build_embeddings(
    data_directory: Path, destination: Path, width: int, vectors_path: Path | None
) -> str:
    """Write an embeddings file atomically, and return a one-line summary of it.

    Args:
        data_directory: Prepared data.
        destination: The file to write.
        width: The model's embedding width.
        vectors_path: Pretrained fastText vectors, .bin or .vec. If None, vectors are trained on
            the data's training text.

    Raises:
        UserError: `vectors_path` is invalid, too few pieces get a vector, or fastText is missing.
    """
    data = PreparedData(data_directory)
    vocabulary = data.vocabulary
    with EMBEDDINGS.create(destination) as temporary_path:
        texts = sample_training_texts(data)
        if vectors_path:
            vectors = derive_piece_vectors(vectors_path, texts, vocabulary)
        else:
            vectors = train_piece_vectors(texts, vocabulary, width)
        if len(np.unique(list(vectors.values()), axis=0)) < _MIN_DISTINCT_VECTORS:
            cause = (
                f"is {vectors_path} for another language?"
                if vectors_path
                else "it has too little text"
            )
            raise UserError(f"too few pieces of {data_directory} have a distinct vector: {cause}")
        matrix = build_embedding_matrix(vectors, len(vocabulary), width)
        write_embeddings(temporary_path, vocabulary, matrix)
    id_counts = np.bincount(np.concatenate(texts), minlength=len(vocabulary))
    token_count = id_counts.sum()
    coverage = id_counts[list(vectors)].sum() / token_count
    return (
        f"Wrote {destination}, of width {width}: {len(vectors):,} of {len(vocabulary):,} ids have "
        f"a fastText vector, and cover {coverage:.1%} of {token_count:,} training tokens."
    )


def sample_training_texts(
    data: PreparedData, token_budget: int = _SAMPLE_TOKENS
) -> list[np.ndarray]:
    """Return the ids of distinct, shuffled sources and targets, until they reach `token_budget`."""
    _, corpora = data.resolve_subset("train")
    if not corpora:
        raise UserError(f"{data.directory} has no train split to take text from")
    texts_by_digest: dict[bytes, np.ndarray] = {}
    for pair in sample_pairs(data, corpora, _SAMPLE_PAIRS):
        for side in pair:
            # A refiner's source is a generated draft, </s>, and the article. Keep the article.
            text = np.split(side, np.flatnonzero(side == EOS) + 1)[-1]
            digest = hashlib.sha256(text.tobytes()).digest()
            if digest not in texts_by_digest:
                texts_by_digest[digest] = text
                token_budget -= len(text)
        if token_budget <= 0:
            break
    return list(texts_by_digest.values())
