"""Distinguishing an edited copy of a text from another instance of the same template.

Both have a high Jaccard index. A copy adds, omits or respells words, whereas a template's instances
substitute names and numbers: "Acme cuts 90 jobs in Rome" and "Acme cuts 40 jobs in Rome".
"""

import math
import re
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from trunsum.text.sentences import split_sentences
from trunsum.text.words import tokenize_words

# These end a dateline or a label, which is a segment of its own: "RIGA (Reuters) - ".
_LABEL_END = re.compile(r"\s--?\s|\s[–|]\s|—|:\s|\n")
_MIN_RESPELLED_CHARACTERS = 5  # Shorter words that differ in one letter are different words.


class SegmentedText(NamedTuple):
    words: list[str]  # In lower case.
    segment_indices: list[int]  # For each word.
    capitalized_words: set[str]  # In lower case.


class SubstitutionRule(NamedTuple):
    """The substitutions that a segment may have and still be a copy. By default, none.

    Attributes:
        interval: The number of copied characters that allow one substitution.
        template_words: If not empty, a substitution is ignored if it has a word that is not one of
            these, nor a name or number. Such a word is an edit, not another value of a slot.
    """

    interval: float = math.inf
    template_words: frozenset[str] = frozenset()


def split_segments(text: str) -> list[str]:
    """Split `text` into lines, sentences and datelines."""
    return [sentence for part in _LABEL_END.split(text) for sentence in split_sentences(part)]


def segment_text(text: str) -> SegmentedText:
    """Return the words of `text`, with what `count_copied_characters` needs to know of each."""
    words, segment_indices = [], []
    for index, segment in enumerate(split_segments(text)):
        segment_words = tokenize_words(segment)
        words += segment_words
        segment_indices += [index] * len(segment_words)
    capitalized = " ".join(word for word in text.split() if word != word.lower())
    return SegmentedText(words, segment_indices, set(tokenize_words(capitalized)))


def count_copied_characters(
    text: SegmentedText, other: SegmentedText, rule: SubstitutionRule
) -> int:
    """Count the characters of `text` that `other` has too, in segments that state the same facts.

    A segment does not count if `other` substitutes its words more often than `rule` allows.
    Each name or number that replaces another counts separately, even in a single run of words.
    """
    copied_counts: Counter[int] = Counter()
    substitution_counts: Counter[int] = Counter()
    opcodes = SequenceMatcher(None, text.words, other.words).get_opcodes()
    for operation, start, end, other_start, other_end in opcodes:
        words, other_words = text.words[start:end], other.words[other_start:other_end]
        segment_indices = text.segment_indices[start:end]
        if operation in ("insert", "delete"):
            continue
        if operation == "equal" or _is_respelling("".join(words), "".join(other_words)):
            for word, index in zip(words, segment_indices, strict=True):
                copied_counts[index] += len(word)
            continue
        if rule.template_words and any(
            word not in rule.template_words and not _is_name_or_number(word, owner)
            for owner, owner_words in ((text, words), (other, other_words))
            for word in owner_words
        ):
            continue
        fact_counts = Counter(
            index
            for word, index in zip(words, segment_indices, strict=True)
            if _is_name_or_number(word, text)
        )
        max_fact_count = sum(_is_name_or_number(word, other) for word in other_words)
        for index in set(segment_indices):
            substitution_counts[index] += max(1, min(fact_counts[index], max_fact_count))
    return sum(
        count
        for index, count in copied_counts.items()
        if substitution_counts[index] <= count / rule.interval
    )


def _is_name_or_number(word: str, text: SegmentedText) -> bool:
    return word in text.capitalized_words or any(map(str.isdigit, word))


def _is_respelling(first: str, second: str) -> bool:
    """Return whether the strings are equal but for one letter, or two transposed ones."""
    if first == second:
        return True
    max_length = max(len(first), len(second))
    if max_length < _MIN_RESPELLED_CHARACTERS or abs(len(first) - len(second)) > 1:
        return False
    if any(map(str.isdigit, first + second)):
        return False
    blocks = SequenceMatcher(None, first, second).get_matching_blocks()
    return sum(block.size for block in blocks) >= max_length - 1
