"""Deriving vectors for pieces from pretrained vectors of the words that contain them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from trunsum.text.words import tokenize_words
from trunsum.tokenization.vocabulary import Vocabulary

from .fasttext import read_word_vectors
from .matrix import normalize_rows


def derive_piece_vectors(
    vectors_path: Path, texts: Sequence[np.ndarray], vocabulary: Vocabulary
) -> dict[int, np.ndarray]:
    """Return, by piece id, the weighted sum of the vectors of the words in `texts` that contain it.

    A word's weight is its frequency divided by its number of pieces.
    """
    word_counts = count_words(texts, vocabulary)
    # Every piece also counts once as a word, in case the file has no word that contains it.
    word_counts.update((index,) for index in range(len(vocabulary)))
    forms_by_word = {word: _list_word_forms(vocabulary.decode(word)) for word in word_counts}
    word_vectors = read_word_vectors(vectors_path, set(chain.from_iterable(forms_by_word.values())))
    piece_vectors: dict[int, np.ndarray] = {}
    for word, count in word_counts.items():
        if matches := [word_vectors[form] for form in forms_by_word[word] if form in word_vectors]:
            contribution = normalize_rows(matches[0]) * count / len(word)
            for piece_id in word:
                piece_vectors[piece_id] = piece_vectors.get(piece_id, 0) + contribution
    return piece_vectors


def count_words(texts: Sequence[np.ndarray], vocabulary: Vocabulary) -> Counter[tuple[int, ...]]:
    """Count the words of `texts`, each as a tuple of ids.

    A punctuation piece, or a piece of a script that has no spaces, is a separate word.
    """
    pieces = (vocabulary.decode([index]) for index in range(len(vocabulary)))
    joins_next = np.array([len(tokenize_words(f"a{piece}a")) == 1 for piece in pieces])
    follows_space = np.array([symbol.startswith("\u2581") for symbol in vocabulary.symbols])
    joins_previous = joins_next & ~follows_space
    word_counts: Counter[tuple[int, ...]] = Counter()
    for text in texts:
        boundaries = np.flatnonzero(~(joins_next[text[:-1]] & joins_previous[text[1:]])) + 1
        ids = tuple(text.tolist())
        spans = pairwise([0, *boundaries.tolist(), len(ids)])
        word_counts.update(ids[start:end] for start, end in spans)
    return word_counts


def _list_word_forms(word: str) -> list[str]:
    """Return `word`, then its lower-case form without punctuation, which some vector files use."""
    tokens = tokenize_words(word)
    if len(tokens) == 1:
        return [word, *tokens]
    return [word] if word else []
