import random
import string

import numpy as np
import pytest

from trunsum_preprocess.common import minhash
from trunsum_preprocess.common.minhash import (
    compute_minhash,
    estimate_similarity,
    find_duplicate_clusters,
    get_shingle_width,
)

HAN_CHARACTERS = [chr(code) for code in range(0x4E00, 0x5000)]


def generate_text(rng, length, alphabet=string.ascii_lowercase):
    return "".join(rng.choices(alphabet, k=length))


def compare_texts(first, second):
    return estimate_similarity(compute_minhash(first, 8), compute_minhash(second, 8))


def cluster_texts(texts, width=8, threshold=0.6):
    signatures = np.array([compute_minhash(text, width) for text in texts])
    return find_duplicate_clusters(signatures, np.array([len(text) for text in texts]), threshold)


@pytest.mark.parametrize("length", [20, 300, 5000])
def test_minhash_estimates_the_jaccard_index(length):
    rng, errors = random.Random(length), []
    for _ in range(60):
        first = generate_text(rng, length)
        prefix_length = rng.randrange(length)
        second = first[:prefix_length] + generate_text(rng, length - prefix_length)
        first_shingles, second_shingles = (
            {text[start : start + 8] for start in range(length - 7)} for text in (first, second)
        )
        intersection, union = first_shingles & second_shingles, first_shingles | second_shingles
        errors.append(compare_texts(first, second) - len(intersection) / len(union))
    assert abs(np.mean(errors)) < 0.01 and np.std(errors) < 0.035


def test_minhash_ignores_spacing_case_and_punctuation():
    assert compare_texts("Rain, then SNOW fell", "rainthen snow\nfell.") == 1
    assert compare_texts("a", "b") < 0.05


def test_clustering_finds_edited_copies_of_unspaced_text():
    rng = random.Random(1)
    texts = [generate_text(rng, 300, HAN_CHARACTERS) for _ in range(100)]
    copies = [
        "".join(
            rng.choice(HAN_CHARACTERS) if rng.random() < 0.02 else character for character in text
        )
        for text in texts
    ]
    clusters = cluster_texts(texts + copies, get_shingle_width("zh"))
    assert clusters.representatives.tolist() == [*range(100)] * 2


def test_clustering_drops_an_excerpt_and_retains_a_partial_overlap():
    rng = random.Random(2)
    text = generate_text(rng, 2000)
    texts = [text, text[:1000], text[:1200] + generate_text(rng, 800), generate_text(rng, 2000)]
    representatives, cluster_ids = cluster_texts(texts)
    assert representatives.tolist() == [0, 0, 2, 3]
    assert cluster_ids[0] == cluster_ids[1] == cluster_ids[2] != cluster_ids[3]
    assert cluster_texts(texts, threshold=0.9).representatives.tolist() == [0, 1, 2, 3]


def test_deduplication_is_not_transitive():
    stream = generate_text(random.Random(3), 6000)
    representatives, cluster_ids = cluster_texts(
        [stream[start : start + 1000] for start in range(0, 5000, 100)]
    )
    assert len(set(cluster_ids)) == 1
    assert all(representatives[representatives] == representatives)
    assert max(np.arange(50) - representatives) <= 3


@pytest.mark.parametrize(("unique_length", "retained_count"), [(20, 1), (250, 1000)])
def test_large_cluster_takes_a_bounded_number_of_comparisons(
    monkeypatch, unique_length, retained_count
):
    rng, comparison_counts = random.Random(4), []
    common_prefix = generate_text(rng, 400)

    def count_comparisons(first, second):
        comparison_counts.append(len(first))
        return estimate_similarity(first, second)

    monkeypatch.setattr(minhash, "estimate_similarity", count_comparisons)
    representatives, cluster_ids = cluster_texts(
        [common_prefix + generate_text(rng, unique_length) for _ in range(1000)]
    )
    assert len(set(cluster_ids)) == 1
    assert len(set(representatives)) == pytest.approx(retained_count, rel=0.01)
    assert sum(comparison_counts) <= 1000 * 265
