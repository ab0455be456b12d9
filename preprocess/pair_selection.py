"""Selecting the training pairs whose sources best support their targets.

A headline that says more than its source teaches a model to invent facts (Matsumaru et al., 2020),
and a short run reads only a small part of a corpus. So it should read the best-supported part.
Among translations, the same measure selects those with many names and numbers to copy.
"""

import heapq
import math
import random
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from trunsum.data.manifest import RawCorpus
from trunsum.data.readers import PairFiles
from trunsum.errors import UserError
from trunsum.facts import find_unsupported
from trunsum.text.normalize import normalize_text
from trunsum.text.sentences import split_sentences
from trunsum.text.words import tokenize_words, truncate_to_tokens

MAX_LENGTH_RATIO = 0.6  # of a headline to its lead, in characters
MAX_TRANSLATION_SUPPORT = 0.5  # above this, most of the target is untranslated
NGRAM_LENGTH = 4  # characters, so that inflected forms match, and unspaced scripts need no words
LENGTH_SMOOTHING = 20  # n-grams added to every target's count, so that fragments do not rank first


class TextPair(NamedTuple):
    source: str
    target: str


def select_pairs(
    corpus: RawCorpus, count: int, lead_words: int, keep_fraction: float, seed: int
) -> list[TextPair]:
    """Return the best-supported training pairs of a random sample, in random order.

    Args:
        corpus: Translations, or articles and headlines in one language.
        count: The maximum number of pairs.
        lead_words: Each article is replaced by `extract_lead(article, lead_words)`.
        keep_fraction: `count` over the size of the sample, which draws evenly from the files.
        seed: Determines the sample and the order.

    Raises:
        UserError: `corpus` is of another kind, a file is malformed, or no pair is usable.
    """
    is_summary = corpus.task == "summarize" and corpus.source_lang == corpus.target_lang
    if not is_summary and corpus.task != "translate":
        raise UserError(f"{corpus.name} must hold translations, or summaries within one language")
    generator = random.Random(seed)
    sample = _sample_evenly(corpus.splits["train"], math.ceil(count / keep_fraction), generator)
    pairs = [TextPair(*map(normalize_text, texts)) for texts in sample]
    if is_summary:
        pairs = [TextPair(extract_lead(source, lead_words), target) for source, target in pairs]
    generator.shuffle(pairs)  # breaks ties, which are the norm between two scripts
    pairs.sort(key=compute_support, reverse=True)
    usable_pairs = (
        pair
        for pair in pairs
        if all(pair)
        and (
            _is_faithful_summary(pair, corpus.source_lang)
            if is_summary
            else compute_support(pair) <= MAX_TRANSLATION_SUPPORT
        )
    )
    selected = list(islice(usable_pairs, count))
    if not selected:
        raise UserError(f"train.{corpus.name} has no pair whose source supports its target")
    generator.shuffle(selected)
    return selected


def extract_lead(text: str, min_words: int) -> str:
    """Return the first sentences of `text` that reach `min_words`, truncated at twice as many."""
    text = truncate_to_tokens(text, 2 * min_words)
    end = 0
    for sentence in split_sentences(text):
        end = text.index(sentence, end) + len(sentence)
        if len(tokenize_words(text[:end])) >= min_words:
            break
    return text[:end]


def compute_support(pair: TextPair) -> float:
    """Return the smoothed fraction of the target's character n-grams that occur in the source.

    Case counts, so a corpus that mixes styles yields its sentence-case headlines first.
    """
    starts = range(len(pair.target) - NGRAM_LENGTH + 1)
    match_count = sum(pair.target[start : start + NGRAM_LENGTH] in pair.source for start in starts)
    return match_count / (len(starts) + LENGTH_SMOOTHING)


def _is_faithful_summary(pair: TextPair, language: str) -> bool:
    source, target = pair
    return len(target) <= MAX_LENGTH_RATIO * len(source) and not find_unsupported(
        target, source, language=language, source_language=language
    )


def _sample_evenly(
    files: Sequence[PairFiles], size: int, generator: random.Random
) -> list[tuple[str, ...]]:
    """Return at most `size` random pairs, in numbers as equal as the sizes of `files` allow."""
    file_samples = [
        heapq.nsmallest(size, (texts for _, texts in file), key=lambda _: generator.random())
        for file in files
    ]
    sample: list[tuple[str, ...]] = []
    for index, file_sample in enumerate(sorted(file_samples, key=len)):
        sample += file_sample[: (size - len(sample)) // (len(files) - index)]
    return sample
