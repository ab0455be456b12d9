"""How often a corpus has each word in its texts, in their headlines, and in both."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from trunsum.io.stored import check_keys
from trunsum.text.words import tokenize_words

MAX_SOURCE_CHARACTERS = 5000
MIN_COUNT = 3  # rarer words, such as most names, count as unseen and are not stored
MAX_STORED_WORDS = 10_000  # of the texts, and of the references
_COUNTER_KEYS = "sources", "references", "matches"


class WordCount(NamedTuple):
    """Numbers of pairs that have one word."""

    source: int
    reference: int
    match: int  # in both the source and the reference


@dataclass(frozen=True)
class WordCounts:
    pair_count: int
    sources: Counter[str]
    references: Counter[str]
    matches: Counter[str]

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """Count each word once for each (text, reference) that has it."""
        pair_count = 0
        sources, references, matches = Counter[str](), Counter[str](), Counter[str]()
        for text, reference in pairs:
            source_words = set(tokenize_source(text))
            reference_words = set(tokenize_words(reference))
            pair_count += 1
            sources.update(source_words)
            references.update(reference_words)
            matches.update(source_words & reference_words)
        return cls(pair_count, sources, references, matches)

    @classmethod
    def from_dict(cls, stored: object, location: str) -> Self:
        """Invert `to_dict`. Raise TypeError or ValueError for a value that is not a count."""
        stored = check_keys(stored, location, ["pair_count", *_COUNTER_KEYS])
        counters = (
            Counter({word: int(count) for word, count in dict(stored[key]).items()})
            for key in _COUNTER_KEYS
        )
        return cls(int(stored["pair_count"]), *counters)

    def to_dict(self) -> dict[str, Any]:
        """Return the counts of the most frequent words."""
        sources, references = map(_select_frequent, (self.sources, self.references))
        matches = {word: self.matches[word] for word in sources if self.matches[word]}
        return {
            "pair_count": self.pair_count,
            "sources": sources,
            "references": references,
            "matches": matches,
        }

    def __add__(self, other: Self) -> "WordCounts":
        return WordCounts(
            self.pair_count + other.pair_count,
            self.sources + other.sources,
            self.references + other.references,
            self.matches + other.matches,
        )

    def get_count(
        self, word: str, in_source: bool = False, in_reference: bool = False
    ) -> WordCount:
        """Return the counts of `word`, less those of one counted pair that the flags describe."""
        source, reference = self.sources[word] - in_source, self.references[word] - in_reference
        match = self.matches[word] - (in_source and in_reference)
        if source < MIN_COUNT:
            source = match = 0
        return WordCount(source, reference if reference >= MIN_COUNT else 0, match)


def tokenize_source(text: str) -> list[str]:
    """Return the words of the part of `text` that a ranker reads."""
    return tokenize_words(text[:MAX_SOURCE_CHARACTERS])


def _select_frequent(counts: Counter[str]) -> dict[str, int]:
    """Return at most MAX_STORED_WORDS entries of at least MIN_COUNT, in a reproducible order."""
    items = sorted((-count, word) for word, count in counts.items() if count >= MIN_COUNT)
    return {word: -count for count, word in items[:MAX_STORED_WORDS]}
