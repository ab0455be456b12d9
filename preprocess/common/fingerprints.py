"""A winnowing index, which selects the few pairs of texts that are worth a full comparison.

A text's fingerprints are the minimum shingle hash of every window of consecutive shingles
(Schleimer et al., 2003). Unlike a MinHash signature, they are computed for a whole batch in a few
array operations, and those of a substring are a subset of those of the text that contains it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunsum.runtime.parallel import batch_by_size

from .character_classes import to_code_points
from .minhash import Indices, hash_shingles

_WINDOW_SHINGLES = 8  # A power of 2.
_BATCH_CHARACTERS = 250_000  # Bounds the temporary arrays.
# A fingerprint of more indexed texts than this is boilerplate, and is not indexed.
_MAX_DOCUMENT_FREQUENCY = 8
_MIN_INDEXED_FINGERPRINTS = 4  # Each text keeps its rarest fingerprints, even if boilerplate.
_MIN_SHARED_FRACTION = 0.3
_MAX_CANDIDATES = 8  # For each query.
# A text is templated if this fraction of its fingerprints is in this many indexed texts.
_TEMPLATE_FRACTION, _TEMPLATE_DOCUMENT_FREQUENCY = 0.3, 4


class Candidate(NamedTuple):
    query_index: int
    text_index: int
    shared_fraction: float  # Of the fingerprints of the text that has fewer.


class FingerprintIndex:
    """An inverted index of `texts`, with shingles of `width` characters.

    Attributes:
        is_templated: For each text, whether several others have much of the same wording.
    """

    def __init__(self, texts: Sequence[str], width: int) -> None:
        self._width = width
        hashes, text_indices = _compute_fingerprints(texts, width)
        _, run_lengths = np.unique(hashes, return_counts=True)
        order = np.argsort(hashes, kind="stable")
        hashes, text_indices = hashes[order], text_indices[order]
        frequencies = run_lengths.repeat(run_lengths)

        counts = np.bincount(text_indices, minlength=len(texts))
        is_common = frequencies >= _TEMPLATE_DOCUMENT_FREQUENCY
        common_counts = np.bincount(text_indices[is_common], minlength=len(texts))
        self.is_templated = common_counts > _TEMPLATE_FRACTION * counts

        is_indexed = frequencies <= _MAX_DOCUMENT_FREQUENCY
        is_indexed[_select_lowest(text_indices, frequencies, _MIN_INDEXED_FINGERPRINTS)] = True
        self._text_indices = text_indices[is_indexed]
        self._fingerprint_counts = np.bincount(self._text_indices, minlength=len(texts))
        self._hashes, self._posting_starts, self._posting_counts = np.unique(
            hashes[is_indexed], return_index=True, return_counts=True
        )

    def find_candidates(self, queries: Sequence[str]) -> Iterator[Candidate]:
        """Yield the indexed texts that share many fingerprints with each query, best first."""
        if not len(self._hashes):
            return
        hashes, query_indices = _compute_fingerprints(queries, self._width)
        query_counts = np.bincount(query_indices, minlength=len(queries))
        positions = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        is_hit = self._hashes[positions] == hashes
        starts, counts = (
            self._posting_starts[positions[is_hit]],
            self._posting_counts[positions[is_hit]],
        )
        postings = (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())

        text_count = len(self._fingerprint_counts)
        pair_ids = query_indices[is_hit].repeat(counts) * text_count + self._text_indices[postings]
        pair_ids, shared_counts = np.unique(pair_ids, return_counts=True)
        query_indices, text_indices = np.divmod(pair_ids, text_count)
        min_counts = np.minimum(query_counts[query_indices], self._fingerprint_counts[text_indices])
        fractions = shared_counts / min_counts
        selected = np.flatnonzero(
            (fractions >= _MIN_SHARED_FRACTION) & (shared_counts >= np.minimum(min_counts, 2))
        )
        scores = (fractions * shared_counts)[selected]
        selected = selected[_select_lowest(query_indices[selected], -scores, _MAX_CANDIDATES)]
        columns = query_indices[selected], text_indices[selected], fractions[selected]
        yield from map(Candidate, *(column.tolist() for column in columns))


def _compute_fingerprints(texts: Sequence[str], width: int) -> tuple[NDArray[np.uint64], Indices]:
    """Return the distinct fingerprints of each text, and the index of the text of each."""
    all_hashes, all_indices, first_index = [np.empty(0, np.uint64)], [np.empty(0, np.intp)], 0
    window_characters = width + _WINDOW_SHINGLES - 1
    for batch in batch_by_size(texts, len, _BATCH_CHARACTERS):
        owners = np.arange(first_index, first_index + len(batch)).repeat(list(map(len, batch)))
        first_index += len(batch)
        if len(owners) < window_characters:
            continue
        minima = hash_shingles(to_code_points("".join(batch)), width)
        for exponent in range(_WINDOW_SHINGLES.bit_length() - 1):
            minima = np.minimum(minima[: -(2**exponent)], minima[2**exponent :])
        is_selected = owners[: len(minima)] == owners[window_characters - 1 :]
        is_selected[1:] &= (minima[1:] != minima[:-1]) | ~is_selected[:-1]
        hashes, indices = minima[is_selected], owners[: len(minima)][is_selected]
        _, distinct = np.unique(hashes + indices.astype(np.uint64), return_index=True)
        all_hashes.append(hashes[distinct])
        all_indices.append(indices[distinct])
    return np.concatenate(all_hashes), np.concatenate(all_indices)


def _select_lowest(group_ids: Indices, values: np.ndarray, max_count: int) -> Indices:
    """Return the indices of the `max_count` lowest `values` of each group, in ascending order."""
    order = np.lexsort((values, group_ids))
    sorted_ids = group_ids[order]
    return order[np.arange(len(order)) - sorted_ids.searchsorted(sorted_ids) < max_count]
