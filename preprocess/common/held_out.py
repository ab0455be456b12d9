"""Detecting training pairs that would leak a validation or test item.

Exact copies are found by lookup. For the others, `fingerprints` selects candidates, `minhash`
decides which are near duplicates, and `word_alignment` rejects other instances of a template.
"""

import html
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from trunsum.text.normalize import normalize_text
from trunsum.text.words import tokenize_words

from .character_classes import match_characters, to_code_points
from .chunks import Chunk
from .fingerprints import FingerprintIndex
from .minhash import (
    ALPHANUMERIC,
    CLUSTER_THRESHOLD,
    Signatures,
    compute_minhash,
    estimate_similarity,
    get_shingle_width,
    is_near_duplicate,
)
from .word_alignment import (
    SegmentedText,
    SubstitutionRule,
    count_copied_characters,
    segment_text,
    split_segments,
)

# Shorter targets ("Thank you.", "Letters to the editor") recur with unrelated sources.
DISTINCTIVE_CHARACTERS = 30

# These lengths count letters and digits, and are scaled by the language's shingle width.
_REFERENCE_SHINGLE_WIDTH = 8
_MIN_HEADLINE_CHARACTERS = 15  # A shorter headline is a section label, like "Market report".
_MIN_EXCERPT_CHARACTERS = 60  # A shorter sentence may occur in unrelated articles.
_CHARACTERS_PER_SUBSTITUTION = 24

_MIN_LENGTH_RATIO = 0.6  # Of two texts, unless the shorter is long enough to be an excerpt.
# The fraction of the shorter text that must be copied.
_MIN_DUPLICATE_FRACTION, _MIN_SIMILAR_FRACTION, _MIN_EXCERPT_FRACTION = 0.6, 0.7, 0.8
_MIN_EXCERPT_FINGERPRINT_FRACTION = 0.5


@dataclass
class _Text:
    """One side of a pair."""

    raw: str
    key: str  # From `_extract_keys`.
    other_key: str  # That of the pair's other side.
    shingle_width: int

    @cached_property
    def signature(self) -> Signatures:
        return compute_minhash(self.key, self.shingle_width)

    @cached_property
    def segmented(self) -> SegmentedText:
        return segment_text(_fold_characters(self.raw))


@dataclass
class _HeldOutText(_Text):
    location: str
    is_headline: bool

    def scale_length(self, length: int) -> float:
        """Convert `length`, in alphabetic characters, to characters of this text's script."""
        return length * self.shingle_width / _REFERENCE_SHINGLE_WIDTH


class OverlapIndex:
    """An index of the validation and test items of every corpus."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        # Each maps a key to the location of the first item that has it.
        self._sources: dict[str, str] = {}
        self._distinctive_texts: dict[str, str] = {}
        self._pairs: dict[tuple[str, str], str] = {}
        self._headlines: dict[str, str] = {}
        self._key_counts: Counter[str] = Counter()
        texts_by_width: dict[int, dict[str, _HeldOutText]] = defaultdict(dict)
        for chunk in chunks:
            for text in self._add_chunk(chunk):
                self._key_counts[text.key] += 1
                if text.is_headline and len(text.key) >= text.scale_length(
                    _MIN_HEADLINE_CHARACTERS
                ):
                    self._headlines.setdefault(text.key, text.location)
                if len(text.key) >= text.scale_length(DISTINCTIVE_CHARACTERS):
                    texts_by_width[text.shingle_width].setdefault(text.key, text)
        # Longer shingles than MinHash's give fewer accidental candidates.
        self._indexes = [
            (FingerprintIndex(list(texts), width * 3 // 2), list(texts.values()))
            for width, texts in texts_by_width.items()
        ]

    def find_overlaps(
        self, pairs: Sequence[Sequence[str]], is_denoising: bool = False
    ) -> list[str | None]:
        """Return, for each pair, the location of an item that it leaks, or None.

        A pair leaks an item if it has the item's source, is the item in either direction, or has a
        side that is a near duplicate of a distinctive side of the item, contains one, or is a long
        excerpt of one.

        Args:
            pairs: Each is (source, target, ...), as read. Large batches are much faster.
            is_denoising: Whether the pairs are texts to denoise. The model learns to write every
                sentence of those, so they leak shorter held-out texts too.
        """
        if not self._sources:
            return [None] * len(pairs)
        side_count = 1 if is_denoising else 2
        raw_texts = [text for pair in pairs for text in pair[:side_count]]
        keys = _extract_keys(raw_texts)
        if is_denoising:
            locations = list(map(self._find_exact_segment, raw_texts))
        else:
            locations = list(map(self._find_exact_pair, pairs, keys[::2], keys[1::2]))
        for index, items in self._indexes:
            text, text_index = None, None
            for query_index, item_index, shared_fraction in index.find_candidates(keys):
                if locations[query_index // side_count]:
                    continue
                item = items[item_index]
                if text is None or text_index != query_index:
                    other_key = "" if is_denoising else keys[query_index ^ 1]
                    text = _Text(
                        raw_texts[query_index], keys[query_index], other_key, item.shingle_width
                    )
                    text_index = query_index
                is_templated = bool(index.is_templated[item_index])
                if self._is_copy(text, item, shared_fraction, is_templated, is_denoising):
                    locations[query_index // side_count] = item.location
        return locations

    def _add_chunk(self, chunk: Chunk) -> list[_HeldOutText]:
        """Index the items of `chunk` for exact lookup, and return their sides."""
        corpus, sides = chunk.corpus, []
        widths = get_shingle_width(corpus.source_lang), get_shingle_width(corpus.target_lang)
        keys = _extract_keys([text for _, texts in chunk.pairs for text in texts[:2]])
        for (line_number, texts), *pair_keys in zip(
            chunk.pairs, keys[::2], keys[1::2], strict=True
        ):
            location = chunk.format_location(line_number)
            exact_keys = [to_comparison_key(normalize_text(text)) for text in texts[:2]]
            self._sources.setdefault(exact_keys[0], location)
            for side, other_side in (0, 1), (1, 0):
                # A side without letters or digits is identified by its symbols.
                key, other_key = (pair_keys[i] or exact_keys[i] for i in (side, other_side))
                self._pairs.setdefault((key, other_key), location)
                if len(exact_keys[side]) >= DISTINCTIVE_CHARACTERS:
                    self._distinctive_texts.setdefault(exact_keys[side], location)
                is_headline = side == 1 and corpus.task in ("summarize", "refine")
                sides.append(
                    _HeldOutText(
                        texts[side], pair_keys[side], other_key, widths[side], location, is_headline
                    )
                )
        return sides

    def _find_exact_pair(self, pair: Sequence[str], source_key: str, target_key: str) -> str | None:
        if source_key not in self._key_counts and target_key not in self._key_counts:
            return None
        source, target = (to_comparison_key(normalize_text(text)) for text in pair[:2])
        return (
            self._sources.get(source)
            or self._distinctive_texts.get(source)
            or self._distinctive_texts.get(target)
            or self._pairs.get((source_key or source, target_key or target))
        )

    def _find_exact_segment(self, text: str) -> str | None:
        """Find an item that is all of `text`, or a headline that is a line or sentence of it."""
        exact_key = to_comparison_key(normalize_text(text))
        keys = _extract_keys([*text.splitlines(), *split_segments(text)]) if self._headlines else []
        return (
            self._sources.get(exact_key)
            or self._distinctive_texts.get(exact_key)
            or next(filter(None, map(self._headlines.get, keys)), None)
        )

    def _is_copy(
        self,
        text: _Text,
        item: _HeldOutText,
        shared_fraction: float,
        is_templated: bool,
        is_denoising: bool,
    ) -> bool:
        """Return whether `text` is a near duplicate of `item`, or either contains the other."""
        shorter, longer = (item, text) if len(item.key) <= len(text.key) else (text, item)
        length = len(shorter.key)
        if length < item.scale_length(DISTINCTIVE_CHARACTERS):
            return False
        is_long = length >= item.scale_length(_MIN_EXCERPT_CHARACTERS)
        if text.key == item.key or (is_long and shorter.key in longer.key):
            return True
        may_be_excerpt = is_long or (
            shorter is item
            and (item.is_headline or is_denoising or item.other_key in text.other_key)
        )
        if not may_be_excerpt and length < _MIN_LENGTH_RATIO * len(longer.key):
            return False

        # A short instance of a template may have too few fingerprints to be recognized by them.
        is_templated = is_templated or self._template_words.issuperset(item.segmented.words)
        similarity = estimate_similarity(text.signature, item.signature)
        is_similar = similarity >= CLUSTER_THRESHOLD
        if is_similar and not is_templated and self._has_same_other_side(text, item):
            return True  # An update of the item, whichever facts changed.
        is_excerpt = may_be_excerpt and shared_fraction >= _MIN_EXCERPT_FINGERPRINT_FRACTION
        # A few edits take a short text below MinHash's threshold, so the alignment decides.
        if is_near_duplicate(similarity, length, len(longer.key)):
            min_fraction = _MIN_EXCERPT_FRACTION if is_templated else _MIN_DUPLICATE_FRACTION
        elif is_long and is_similar and not is_templated:
            min_fraction = _MIN_SIMILAR_FRACTION
        elif is_long and is_excerpt:
            min_fraction = _MIN_EXCERPT_FRACTION
        elif is_excerpt and shorter.key in longer.key:
            min_fraction = 1
        else:
            return False
        if is_templated:
            rule = SubstitutionRule(template_words=self._template_words)
        elif is_long:
            rule = SubstitutionRule(item.scale_length(_CHARACTERS_PER_SUBSTITUTION))
        else:
            rule = SubstitutionRule()
        copied_count = count_copied_characters(shorter.segmented, longer.segmented, rule)
        return copied_count >= min_fraction * sum(map(len, shorter.segmented.words))

    @cached_property
    def _template_words(self) -> frozenset[str]:
        """The words of the templated items, which include the values of the templates' slots."""
        return frozenset(
            word
            for index, items in self._indexes
            for item in compress(items, index.is_templated)
            for word in tokenize_words(_fold_characters(item.raw))
        )

    def _has_same_other_side(self, text: _Text, item: _HeldOutText) -> bool:
        """Return whether both are paired with the same text, which identifies a single item."""
        return (
            text.other_key == item.other_key
            and len(item.other_key) >= item.scale_length(_MIN_HEADLINE_CHARACTERS)
            and self._key_counts[item.other_key] <= self._key_counts[item.key]
        )


def to_comparison_key(text: str) -> str:
    """Remove whitespace and case, which differ between tokenized and raw copies of a corpus."""
    return "".join(text.split()).casefold()


def _extract_keys(texts: Sequence[str]) -> list[str]:
    """Return the case-folded letters, marks and digits of each text."""
    folded = [_fold_characters(text).casefold() for text in texts]
    code_points = to_code_points("".join(folded))
    positions = np.flatnonzero(match_characters(ALPHANUMERIC, code_points))
    offsets = positions.searchsorted(np.cumsum([0, *map(len, folded)])).tolist()
    joined_keys = code_points[positions].tobytes().decode("utf-32-le")
    return [joined_keys[start:end] for start, end in pairwise(offsets)]


def _fold_characters(text: str) -> str:
    """Resolve character references, as in Moses's `&apos;`, ligatures and full-width forms."""
    return unicodedata.normalize("NFKC", html.unescape(text))
