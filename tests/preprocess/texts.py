"""Synthetic text in any alphabet."""

import random
import string


def generate_pairs(count, alphabet=string.ascii_lowercase, word_count=8, separator=" "):
    """Return sources of `word_count` random words, each with its first three as the target."""
    rng = random.Random(0)
    lexicon = ["".join(rng.choices(alphabet, k=rng.randint(2, 6))) for _ in range(300)]
    sources = (rng.choices(lexicon, k=word_count) for _ in range(count))
    return [(separator.join(source), separator.join(source[:3])) for source in sources]


def decode_pairs(data, corpus, split="train"):
    pairs, decode = data.split(corpus, split), data.vocabulary.decode
    return list(zip(map(decode, pairs.source), map(decode, pairs.target), strict=True))
