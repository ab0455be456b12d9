"""Selection of the articles of train, valid and test, such that no held-out article leaks."""

import heapq
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trunsum.errors import ParameterError, UserError
from trunsum.runtime.progress import create_progress_bar
from trunsum.text.normalize import normalize_text

from ..annotations.guidelines import DEFAULT_BEST_COUNT
from ..annotations.rules import MIN_ALIGNED_SCORE, get_ranking_key, is_aligned
from ..common.held_out import DISTINCTIVE_CHARACTERS, to_comparison_key
from ..common.minhash import (
    BIN_COUNT,
    Signatures,
    compute_minhash,
    estimate_similarity,
    extract_alphanumerics,
    get_shingle_width,
)
from .files import SPLITS, Article, read_unscored_csv

logger = logging.getLogger(__name__)

REMOVALS_FILE = "removed.jsonl"

_DEFAULT_VALID_FRACTION = 0.05
_MAX_DEFAULT_VALID_SIZE = 1000
# Candidates per validation article, since some of them duplicate an annotated article.
_OVERSAMPLING_FACTOR = 10


class Removal(NamedTuple):
    """An article that was excluded from `split`."""

    split: str
    location: str
    article_id: str
    reason: str
    duplicate_of: str | None  # The location of the held-out article that it duplicates.

    def to_dict(self) -> dict[str, object]:
        """Return its record in `REMOVALS_FILE`."""
        return {
            "split": self.split,
            "place": self.location,
            "id": self.article_id,
            "reason": self.reason,
            "repeats": self.duplicate_of,
        }


@dataclass
class ConversionReport:
    """The retained and removed articles of a run. `str()` gives what the command prints."""

    output_directory: Path
    retained_counts: Counter[str] = field(default_factory=Counter)  # By split.
    best_count: int = 0
    removals: list[Removal] = field(default_factory=list)

    def format_removal_counts(self, split: str) -> str:
        """Return the number of removals from `split` by reason, or "" if there are none."""
        counts = Counter(removal.reason for removal in self.removals if removal.split == split)
        return ", ".join(f"{count:,} ({reason})" for reason, count in counts.most_common())

    def __str__(self) -> str:
        lines = []
        for split in SPLITS:
            removal_counts = self.format_removal_counts(split) or "none"
            lines.append(
                f"{split:5} {self.retained_counts[split]:7,} kept; removed: {removal_counts}"
            )
        lines.append(
            f"{self.best_count:,} test items are marked as the best"
            if self.best_count
            else "there are no annotators' scores, so no test item is marked as the best"
        )
        return "\n".join([*lines, f"{self.output_directory / REMOVALS_FILE} lists the removals"])


class HeldOutMatch(NamedTuple):
    reason: str
    article: Article


class HeldOutIndex:
    """Finds the held-out article that another article would leak.

    Articles match by their text, by a long title, or by a similarity of at least `threshold`. Ids
    are ignored: they may repeat within a file, and may differ between files. A query is compared
    with every held-out article, since there are only thousands of them.
    """

    def __init__(self, held_out: Sequence[Article], lang: str, threshold: float) -> None:
        self._shingle_width, self._threshold = get_shingle_width(lang), threshold
        self._by_text: dict[str, Article] = {}
        self._by_title: dict[str, Article] = {}
        self._hashed_articles: list[Article] = []
        signatures = []
        for article in held_out:
            title, text = (
                to_comparison_key(normalize_text(article.title)),
                normalize_text(article.text),
            )
            self._by_text.setdefault(to_comparison_key(text), article)
            if len(title) >= DISTINCTIVE_CHARACTERS:
                self._by_title.setdefault(title, article)
            if _has_enough_alphanumerics(text):
                self._hashed_articles.append(article)
                signatures.append(compute_minhash(text, self._shingle_width))
        self._signatures: Signatures = np.array(signatures, np.uint16).reshape(-1, BIN_COUNT)

    def find_match(self, article: Article) -> HeldOutMatch | None:
        text = normalize_text(article.text)
        if held_out := self._by_text.get(to_comparison_key(text)):
            return HeldOutMatch("same text", held_out)
        if self._hashed_articles and _has_enough_alphanumerics(text):
            signature = compute_minhash(text, self._shingle_width)
            similarities = estimate_similarity(self._signatures, signature)
            if similarities.max() >= self._threshold:
                return HeldOutMatch("similar text", self._hashed_articles[similarities.argmax()])
        if held_out := self._by_title.get(to_comparison_key(normalize_text(article.title))):
            return HeldOutMatch("same long title", held_out)
        return None


def filter_articles(
    articles: Iterable[Article],
    split: str,
    report: ConversionReport,
    held_out_index: HeldOutIndex | None = None,
) -> Iterator[Article]:
    """Yield the `articles` that may be in `split`, and record the others in `report.removals`.

    An article is removed if it is empty, has a low score, or matches `held_out_index`.

    Raises:
        UserError: No article remains.
    """
    for article in articles:
        duplicate_of = None
        if article.is_empty:
            reason = "no title or no text"
        elif article.mean_score is not None and not is_aligned(article.mean_score):
            reason = f"score below {MIN_ALIGNED_SCORE}"
        elif held_out_index and (match := held_out_index.find_match(article)):
            reason, duplicate_of = f"{match.reason} as a held-out item", match.article.location
        else:
            report.retained_counts[split] += 1
            yield article
            continue
        report.removals.append(Removal(split, article.location, article.id, reason, duplicate_of))
    if not report.retained_counts[split]:
        removal_counts = report.format_removal_counts(split)
        cause = f"removed: {removal_counts}" if removal_counts else "its input has none"
        raise UserError(f"no article is left for {split}; {cause}")


def select_best_articles(test: Sequence[Article]) -> set[Article]:
    """Return the 500 articles of `test` with the highest mean score.

    Break ties by annotator disagreement, then by text hash. Most articles have the maximum score,
    so the hash decides much of the selection.
    """
    sort_keys = {
        article: (
            get_ranking_key(article.mean_score, article.score_difference),
            article.sampling_key,
        )
        for article in test
        if article.mean_score is not None
    }
    return set(sorted(sort_keys, key=sort_keys.__getitem__)[:DEFAULT_BEST_COUNT])


def sample_valid_articles(
    raw_path: Path, valid_size: int | None, annotated_index: HeldOutIndex
) -> list[Article]:
    """Return the articles with the lowest sampling keys that do not match `annotated_index`.

    Args:
        raw_path: CMHG's file of all articles.
        valid_size: The number of articles; None means 5% of the file, and at most 1,000.
        annotated_index: An index of all annotated articles.

    Raises:
        UserError: No article would be left for training, or every candidate matches.
    """
    article_count = 0

    def read_nonempty_articles() -> Iterator[Article]:
        nonlocal article_count
        for article in create_progress_bar(
            read_unscored_csv(raw_path), desc="sampling", unit=" articles"
        ):
            if not article.is_empty:
                article_count += 1
                yield article

    candidates = heapq.nsmallest(
        _OVERSAMPLING_FACTOR * (valid_size or _MAX_DEFAULT_VALID_SIZE),
        read_nonempty_articles(),
        key=lambda article: article.sampling_key,
    )
    default_size = min(round(article_count * _DEFAULT_VALID_FRACTION), _MAX_DEFAULT_VALID_SIZE)
    valid_size = valid_size or max(1, default_size)
    if valid_size >= article_count:
        raise ParameterError(
            f"{raw_path} has {article_count:,} articles: too few for `valid_size` {valid_size} "
            "and training",
            valid_size="--valid",
        )
    valid: dict[int, Article] = {}
    for article in candidates:
        if len(valid) < valid_size and not annotated_index.find_match(article):
            valid.setdefault(article.sampling_key, article)
    if not valid:
        raise UserError(f"{raw_path}: every candidate for valid duplicates an annotated article")
    if len(valid) < valid_size:
        logger.warning(
            f"valid has only {len(valid):,} of {valid_size:,} articles: "
            "the other candidates were duplicates"
        )
    return list(valid.values())


def _has_enough_alphanumerics(text: str) -> bool:
    """Return whether over a quarter of `text` contributes to its MinHash signature.

    MinHash ignores symbols and punctuation, so all texts that consist of those would be similar.
    """
    return 4 * len(extract_alphanumerics(text)) > len(text)
