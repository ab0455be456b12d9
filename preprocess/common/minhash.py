"""Near-duplicate detection with MinHash.

Call `compute_minhash` on every text, with the width from `get_shingle_width`. Then either pass the
stacked signatures to `find_duplicate_clusters`, which deduplicates a corpus without comparing all
pairs, or use `estimate_similarity` to compare one signature with many, such as a test set's.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunsum.runtime.hashing import splitmix64
from trunsum.runtime.requirements import import_optional
from trunsum.text.languages import has_syllabic_characters

from .character_classes import CodePoints, match_characters, to_code_points

BIN_COUNT = 256
DUPLICATE_THRESHOLD = 0.6  # The default minimum similarity of a near duplicate.
CLUSTER_THRESHOLD = 0.3  # The minimum similarity that puts two texts in the same cluster.

Signatures = NDArray[np.uint16]  # Shape (BIN_COUNT,) for one text, or (text count, BIN_COUNT).
Indices = NDArray[np.intp]

# Private-use characters are letters in legacy fonts, such as those of Mongolian.
ALPHANUMERIC = r"[[\p{L}\p{M}\p{N}\p{Co}]--\p{Default_Ignorable_Code_Point}]"
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so that multiplication is invertible.
_EMPTY_BIN = np.iinfo(np.uint64).max
_HASHES_PER_ROUND = 2048  # About the number of hashes that it takes to fill every bin.

_EXCERPT_CONTAINMENT = 0.9  # The minimum fraction of an excerpt that is in the longer text.
_BINS_PER_BAND = 4  # Four 16-bit bins make one 64-bit key.
_PAIR_BATCH_SIZE = 4096
_MAX_REPRESENTATIVES = 200  # Per cluster. Every later member is compared with all of them.


class DuplicateClusters(NamedTuple):
    """The result of `find_duplicate_clusters`. Both arrays have one element per text.

    Attributes:
        representatives: The index of the retained text that a text duplicates, or the text's own
            index if it is retained.
        cluster_ids: Equal for texts that are linked, directly or transitively, by a similarity of
            at least `CLUSTER_THRESHOLD` or by an equal key.
    """

    representatives: Indices
    cluster_ids: Indices

    @property
    def is_retained(self) -> NDArray[np.bool_]:
        """A mask of the texts that duplicate no earlier text."""
        return self.representatives == np.arange(len(self.representatives))


def get_shingle_width(lang: str) -> int:
    """Return the number of characters in a shingle for the language code `lang`.

    A shingle must be long enough to be distinctive, and short enough that an edit changes few.
    """
    return 4 if has_syllabic_characters(lang) else 8


def compute_minhash(text: str, width: int) -> Signatures:
    """Compute a one-permutation MinHash of `text`, ignoring spacing, case and punctuation.

    Each shingle of `width` characters is hashed into one of `BIN_COUNT` bins, and each bin keeps
    its minimum. That costs one hash per shingle, where classic MinHash costs `BIN_COUNT`. A short
    text is rehashed with further seeds until no bin is empty; lower seeds take precedence.

    Returns:
        A signature of shape (BIN_COUNT,). All texts without alphanumerics have the same one.
    """
    shingle_hashes = hash_shingles(extract_alphanumerics(text), width)
    bin_minima = np.full(BIN_COUNT, _EMPTY_BIN, np.uint64)
    first_seed, seeds_per_round = 0, -(-_HASHES_PER_ROUND // len(shingle_hashes))
    while bin_minima.max() == _EMPTY_BIN:
        seeds = np.arange(first_seed, first_seed + seeds_per_round, dtype=np.uint64)[:, None]
        hashes = splitmix64(shingle_hashes ^ splitmix64(seeds))
        bins = (hashes % BIN_COUNT).astype(np.intp)
        np.minimum.at(bin_minima, bins.ravel(), (seeds << 40 | hashes >> 24).ravel())
        first_seed += seeds_per_round
    return bin_minima.astype(np.uint16)  # Taking a minimum does not bias the low bits.


def estimate_similarity(first: Signatures, second: Signatures) -> NDArray[np.float64]:
    """Estimate the Jaccard index of two texts' shingles as the fraction of equal bins.

    The leading dimensions of `first` and `second` broadcast, and give the shape of the result.
    """
    equal_bits = np.packbits(first == second, axis=-1).view(np.uint64)
    return np.bitwise_count(equal_bits).sum(-1) / BIN_COUNT


def is_near_duplicate(
    similarities: NDArray[np.float64],
    first_lengths: NDArray[np.intp] | int,
    second_lengths: NDArray[np.intp] | int,
    threshold: float = DUPLICATE_THRESHOLD,
) -> NDArray[np.bool_]:
    """Return whether each pair of texts reaches `threshold`, or its square if one is an excerpt."""
    # For a Jaccard index J, the intersection of A and B has J / (1 + J) * (|A| + |B|) elements.
    overlaps = similarities / (1 + similarities) * (first_lengths + second_lengths)
    is_excerpt = overlaps >= _EXCERPT_CONTAINMENT * np.minimum(first_lengths, second_lengths)
    return similarities >= np.where(is_excerpt, threshold**2, threshold)


def find_duplicate_clusters(
    signatures: Signatures,
    lengths: NDArray[np.intp],
    threshold: float,
    keys: Sequence[NDArray[np.uint64]] = (),
) -> DuplicateClusters:
    """Cluster similar texts, and find those that duplicate an earlier text.

    Args:
        signatures: The texts' results of `compute_minhash`, of shape (text count, BIN_COUNT).
        lengths: The texts' lengths in characters, which serve to recognize excerpts.
        threshold: The minimum similarity of a duplicate. Its square applies if one text is an
            excerpt of the other.
        keys: Arrays with one hash per text. Texts that are equal in any of these arrays are in the
            same cluster, whatever their signatures.
    """
    text_count = len(signatures)
    cluster_ids = np.arange(text_count)
    nearest, nearest_similarities = np.arange(text_count), np.zeros(text_count)
    for earlier, later, similarities in _find_linked_pairs(signatures, keys):
        cluster_ids = _merge_clusters(cluster_ids, earlier, later)
        is_nearer = similarities > nearest_similarities[later]
        nearest[later[is_nearer]] = earlier[is_nearer]
        nearest_similarities[later[is_nearer]] = similarities[is_nearer]
    representatives = _select_representatives(signatures, lengths, threshold, cluster_ids, nearest)
    return DuplicateClusters(representatives, cluster_ids)


def extract_alphanumerics(text: str) -> CodePoints:
    """Return the lowercased letters, marks and digits of `text`, from which shingles are made."""
    code_points = to_code_points(text.lower())
    return code_points[match_characters(ALPHANUMERIC, code_points)]


def hash_shingles(code_points: CodePoints, width: int) -> NDArray[np.uint64]:
    """Hash every window of `width` code points. A shorter text gives a single hash."""
    values = code_points.astype(np.uint64)
    shingle_count = max(len(values) - width + 1, 1)
    hashes = np.zeros(shingle_count, np.uint64)
    for offset in range(min(width, len(values))):
        hashes += values[offset : offset + shingle_count]
        hashes *= _HASH_MULTIPLIER
    return hashes


def _find_linked_pairs(
    signatures: Signatures, keys: Sequence[NDArray[np.uint64]]
) -> Iterator[tuple[Indices, Indices, NDArray[np.float64]]]:
    """Yield (earlier indices, later indices, similarities) of pairs that belong in one cluster."""
    for key in keys:
        earlier, later = _find_adjacent_matches(key, ignored_bits=0)
        yield earlier, later, _estimate_pair_similarities(signatures, earlier, later)
    for start in range(0, BIN_COUNT, _BINS_PER_BAND):
        band = np.ascontiguousarray(signatures[:, start : start + _BINS_PER_BAND])
        # The high half of a band must match. The low half only sorts the likeliest pairs together.
        earlier, later = _find_adjacent_matches(band.view(np.uint64).ravel(), ignored_bits=32)
        similarities = _estimate_pair_similarities(signatures, earlier, later)
        is_linked = similarities >= CLUSTER_THRESHOLD
        yield earlier[is_linked], later[is_linked], similarities[is_linked]


def _find_adjacent_matches(keys: NDArray[np.uint64], ignored_bits: int) -> tuple[Indices, Indices]:
    """Return (earlier indices, later indices) of `keys` that differ only in the low `ignored_bits`.

    Only keys that are adjacent in sorted order are paired, so n matching keys give n - 1 pairs
    instead of O(n²).
    """
    order = np.argsort(keys, kind="stable")
    buckets = keys[order] >> ignored_bits
    matches = np.flatnonzero(buckets[1:] == buckets[:-1])
    first, second = order[matches], order[matches + 1]
    return np.minimum(first, second), np.maximum(first, second)


def _estimate_pair_similarities(
    signatures: Signatures, earlier: Indices, later: Indices
) -> NDArray[np.float64]:
    similarities = np.empty(len(later))
    for start in range(0, len(later), _PAIR_BATCH_SIZE):
        batch = slice(start, start + _PAIR_BATCH_SIZE)
        similarities[batch] = estimate_similarity(
            signatures[earlier[batch]], signatures[later[batch]]
        )
    return similarities


def _merge_clusters(cluster_ids: Indices, earlier: Indices, later: Indices) -> Indices:
    """Return new cluster ids, in which the two texts of every pair have the same id."""
    if np.array_equal(cluster_ids[earlier], cluster_ids[later]):
        return cluster_ids
    sparse = import_optional("scipy.sparse", "news")
    edges = np.ones(len(later), np.bool_), (cluster_ids[earlier], cluster_ids[later])
    graph = sparse.coo_array(edges, shape=(len(cluster_ids), len(cluster_ids)))
    return sparse.csgraph.connected_components(graph, directed=False)[1][cluster_ids]


def _select_representatives(
    signatures: Signatures,
    lengths: NDArray[np.intp],
    threshold: float,
    cluster_ids: Indices,
    nearest: Indices,
) -> Indices:
    """Return each text's representative index.

    A text is a duplicate only of a retained one, so similarity is not applied transitively.
    `nearest` holds the index of the most similar earlier text, or else the text's own index.
    """
    representatives = np.arange(len(cluster_ids))
    retained_by_cluster: dict[int, list[int]] = {}
    for index in np.flatnonzero(np.bincount(cluster_ids)[cluster_ids] > 1).tolist():
        retained = retained_by_cluster.setdefault(cluster_ids[index], [])
        has_neighbour = nearest[index] != index
        candidates = [*retained, representatives[nearest[index]]] if has_neighbour else retained
        similarities = estimate_similarity(signatures[candidates], signatures[index])
        is_duplicate = is_near_duplicate(
            similarities, lengths[candidates], lengths[index], threshold
        )
        if is_duplicate.any():
            representatives[index] = candidates[(similarities * is_duplicate).argmax()]
        elif len(retained) < _MAX_REPRESENTATIVES:
            retained.append(index)
    return representatives
