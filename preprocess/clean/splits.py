"""Deduplication, and the assignment of the remaining articles to train, valid and test."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunsum.errors import ParameterError
from trunsum.runtime.hashing import hash_text, splitmix64

from ..common.minhash import Indices, Signatures, find_duplicate_clusters
from .config import CleanConfig

logger = logging.getLogger(__name__)

SPLITS = ("train", "valid", "test")

_DEFAULT_HELD_OUT_FRACTION = 0.05
_MAX_DEFAULT_HELD_OUT_SIZE = 3000
# A larger cluster comes from a template, such as a daily price report, and would skew a metric.
_MAX_HELD_OUT_CLUSTER_SIZE = 10
# The approximate number of articles per split whose tokens are counted. Tokenizing all of them
# would cost more than the cleaning itself, and a mean needs only a sample.
_TOKEN_SAMPLE_SIZE = 3000


class SplitAssignment(NamedTuple):
    outcome: str  # One of `SPLITS`, or the reason why the article is dropped.
    duplicate_of: str | None = None  # For a duplicate, the location of the retained article.
    is_in_token_sample: bool = False


def assign_splits(
    features: NDArray[np.void], signatures: Signatures, locations: list[str], config: CleanConfig
) -> Iterator[SplitAssignment]:
    """Return an assignment for every article that passes the filters, in input order.

    Args:
        features: The `FilterResult.features` of all articles, including dropped ones.
        signatures: The MinHash signatures of the same articles.
        locations: Their locations in the input files.
        config: Gives the duplicate threshold, the split sizes and the seed.

    Raises:
        ParameterError: The valid and test splits leave no article for training.
    """
    input_indices = np.flatnonzero(features["passes_filters"])
    is_pure, lengths, text_hashes, title_hashes = (
        features[key][input_indices]
        for key in ("is_pure", "text_length", "text_hash", "title_hash")
    )
    # Dropped duplicates remain in their clusters, so they still link the other members.
    clusters = find_duplicate_clusters(
        signatures[input_indices], lengths, config.similarity, [text_hashes, title_hashes]
    )
    is_retained = clusters.is_retained
    split_indices = np.zeros(len(input_indices), np.int8)
    split_indices[is_retained] = _choose_splits(
        clusters.cluster_ids[is_retained], is_pure[is_retained], text_hashes[is_retained], config
    )
    sampling_strides = -(-np.bincount(split_indices[is_retained]) // _TOKEN_SAMPLE_SIZE)

    def get_assignment(index: int) -> SplitAssignment:
        if is_retained[index]:
            split_index = split_indices[index]
            is_sampled = bool(text_hashes[index] % int(sampling_strides[split_index]) == 0)
            return SplitAssignment(SPLITS[split_index], is_in_token_sample=is_sampled)
        representative = clusters.representatives[index]
        is_exact = text_hashes[index] == text_hashes[representative]
        drop_reason = "duplicate" if is_exact else "near duplicate"
        return SplitAssignment(drop_reason, locations[input_indices[representative]])

    return map(get_assignment, range(len(input_indices)))


def _choose_splits(
    cluster_ids: Indices,
    is_pure: NDArray[np.bool_],
    text_hashes: NDArray[np.uint64],
    config: CleanConfig,
) -> NDArray[np.int8]:
    """Return each article's index in `SPLITS`.

    A cluster is never divided, and is held out only if all of its articles are pure.
    """
    target_sizes = _resolve_held_out_sizes(len(cluster_ids), config)
    cluster_sizes = np.bincount(cluster_ids)
    impure_counts = np.bincount(cluster_ids, ~is_pure)
    is_eligible = (cluster_sizes <= _MAX_HELD_OUT_CLUSTER_SIZE) & (impure_counts == 0)
    # The sampling keys derive from the texts, so the result does not depend on the input order.
    sampling_keys = splitmix64(text_hashes ^ np.uint64(hash_text(str(config.seed))))
    shuffled_ids = cluster_ids[np.argsort(sampling_keys)]
    candidate_ids = shuffled_ids[is_eligible[shuffled_ids]].tolist()
    split_by_cluster = np.zeros(len(cluster_sizes), np.int8)  # 0 is train.
    for split, target_size in target_sizes.items():
        remaining_size = target_size
        for cluster_id in candidate_ids:
            if not remaining_size:
                break
            if not split_by_cluster[cluster_id] and cluster_sizes[cluster_id] <= remaining_size:
                split_by_cluster[cluster_id] = SPLITS.index(split)
                remaining_size -= cluster_sizes[cluster_id]
        if remaining_size:
            logger.warning(
                f"{split} has only {target_size - remaining_size:,} of {target_size:,} articles: "
                "the others are below --test-purity, or similar to articles in another split"
            )
    return split_by_cluster[cluster_ids]


def _resolve_held_out_sizes(article_count: int, config: CleanConfig) -> dict[str, int]:
    """Return the target sizes of test and valid, in the order in which they are filled."""
    default_size = min(
        round(article_count * _DEFAULT_HELD_OUT_FRACTION), _MAX_DEFAULT_HELD_OUT_SIZE
    )
    test_size = default_size if config.test_size is None else config.test_size
    valid_size = default_size if config.valid_size is None else config.valid_size
    if test_size + valid_size >= article_count:
        raise ParameterError(
            f"{valid_size:,} articles for valid and {test_size:,} for test leave none of "
            f"the {article_count:,} for training; lower `valid_size` or `test_size`",
            valid_size="--valid",
            test_size="--test",
        )
    return {"test": test_size, "valid": valid_size}
