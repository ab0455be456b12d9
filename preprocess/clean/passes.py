"""The normalization and filtering passes, which worker processes apply to batches of articles.

Between passes a batch is a file on disk. Workers return hashes and counts, and never the texts.
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunsum.io.hints import append_flag_hint
from trunsum.io.json_lines import encode_merged_json_line, format_json
from trunsum.io.records import TextFile, detect_record_format, get_numbering_unit, read_full_records
from trunsum.runtime.hashing import hash_text
from trunsum.runtime.parallel import batch_by_size

from ..common.character_classes import count_characters, to_code_points
from ..common.held_out import DISTINCTIVE_CHARACTERS, to_comparison_key
from ..common.minhash import BIN_COUNT, Signatures, compute_minhash, get_shingle_width
from .config import CleanConfig
from .filters import contains_headline, remove_headline
from .normalize import normalize_article_text
from .purity import PurityScorer

_BATCH_CHARACTERS = 500_000
_ARTICLE_OVERHEAD_CHARACTERS = 500  # Bounds the number of very short articles in a batch.
# An input field with one of these names gets the prefix "raw_".
_OUTPUT_FIELDS = {"title", "text", "drop_reason", "drop_place", "duplicate_of"}
_WORD_CHARACTER = r"[\p{L}\p{N}\p{Co}]"

# What deduplication and splitting need to know about an article. All zeros for a dropped one.
_FEATURES_DTYPE = np.dtype(
    [
        ("passes_filters", "?"),
        ("is_pure", "?"),  # Both the headline and the body reach `test_purity`.
        ("text_length", "i8"),
        ("text_hash", "u8"),
        ("title_hash", "u8"),
    ]
)


@dataclass(slots=True)
class Article:
    """An input record. The passes fill in `title`, `text` and `drop_reason`."""

    location: str  # Such as "news.jsonl, line 3".
    raw_title: str
    raw_text: str
    extra_fields_json: str  # The record's other fields, as a JSON object.
    title: str = ""
    text: str = ""
    drop_reason: str | None = None

    def to_json_line(self, **fields: str) -> bytes:
        """Return a line of JSON Lines with the record's extra fields, followed by `fields`."""
        return encode_merged_json_line(self.extra_fields_json, fields)


class NormalizationResult(NamedTuple):
    line_hashes: NDArray[np.uint64]  # The hashes of every article's distinct lines, concatenated.
    line_counts: NDArray[np.intp]  # The number of those hashes for each article.
    signatures: Signatures


class FilterResult(NamedTuple):
    features: NDArray[np.void]  # One element of `_FEATURES_DTYPE` per article.
    updated_signatures: dict[int, Signatures]  # Of the texts that changed, by index in the batch.
    locations: list[str]
    boilerplate_counts: Counter[str]  # For each removed line, the number of articles that had it.
    removed_headline_count: int


def read_batches(files: Iterable[TextFile], config: CleanConfig) -> Iterator[list[Article]]:
    """Read the articles of `files`, in batches of about `_BATCH_CHARACTERS` characters."""
    articles = (article for file in files for article in _read_articles(file, config))
    return batch_by_size(articles, _estimate_article_size, _BATCH_CHARACTERS)


def save_batch(path: Path, batch: list[Article]) -> None:
    path.write_bytes(pickle.dumps(batch))


def load_batch(path: Path) -> list[Article]:
    return pickle.loads(path.read_bytes())


def normalize_batch(config: CleanConfig, job: tuple[Path, list[Article]]) -> NormalizationResult:
    """Normalize and hash the articles of `job`, which is (path, batch), and save them there."""
    path, batch = job
    shingle_width = get_shingle_width(config.lang)
    line_hashes = []
    signatures = np.empty((len(batch), BIN_COUNT), np.uint16)
    for index, article in enumerate(batch):
        article.title = normalize_article_text(article.raw_title, config.lang).replace("\n", " ")
        text = normalize_article_text(article.raw_text, config.lang)
        # An unchanged text reuses the same object, which pickle stores only once.
        article.text = article.raw_text if text == article.raw_text else text
        line_hashes.append(np.fromiter(map(hash_text, set(text.split("\n"))), np.uint64))
        signatures[index] = compute_minhash(text, shingle_width)
    save_batch(path, batch)
    line_counts = np.array([len(hashes) for hashes in line_hashes])
    return NormalizationResult(np.concatenate(line_hashes), line_counts, signatures)


def filter_batch(
    config: CleanConfig, score_purity: PurityScorer, boilerplate_hashes: set[int], path: Path
) -> FilterResult:
    """Remove boilerplate and repeated headlines in the batch at `path`, and set drop reasons."""
    batch, shingle_width = load_batch(path), get_shingle_width(config.lang)
    features = np.zeros(len(batch), _FEATURES_DTYPE)
    updated_signatures = {}
    boilerplate_counts: Counter[str] = Counter()
    removed_headline_count = 0
    for index, article in enumerate(batch):
        normalized_text = article.text
        if boilerplate_hashes:
            lines = normalized_text.split("\n")
            boilerplate = {line for line in lines if hash_text(line) in boilerplate_hashes}
            article.text = "\n".join(line for line in lines if line not in boilerplate)
            boilerplate_counts.update(boilerplate)
        if not _has_words(article.title):
            article.drop_reason = "no headline"
        elif not _has_words(article.text):
            article.drop_reason = "only boilerplate" if _has_words(normalized_text) else "no text"
        elif not (text := _apply_headline_policy(article, config.repeated_headlines)):
            article.drop_reason = "headline repeated"
        else:
            removed_headline_count += text != article.text
            article.text = text
            title_purity, text_purity = score_purity(article.title), score_purity(text)
            # Headlines have a lower threshold, since one foreign name can be most of their letters.
            if text_purity < config.train_purity or title_purity < config.train_purity / 4:
                article.drop_reason = "script or language"
                continue
            is_pure = min(title_purity, text_purity) >= config.test_purity
            features[index] = True, is_pure, len(text), hash_text(text), _hash_title(article)
            if text != normalized_text:
                updated_signatures[index] = compute_minhash(text, shingle_width)
    save_batch(path, batch)
    locations = [article.location for article in batch]
    return FilterResult(
        features, updated_signatures, locations, boilerplate_counts, removed_headline_count
    )


def _read_articles(file: TextFile, config: CleanConfig) -> Iterator[Article]:
    fields = [config.title_field, config.text_field]
    file_format = file.format or detect_record_format(file.path) or "jsonl"
    location_unit = get_numbering_unit(file_format)
    with append_flag_hint(None if file.is_only_input else file.path):
        records = read_full_records(file.path, fields, file_format, file.encoding, file.sheet)
        for number, (title, text), extra_fields in records:
            extra_fields = {
                f"raw_{key}" if key in _OUTPUT_FIELDS else key: value
                for key, value in extra_fields.items()
            }
            location = f"{file.path}, {location_unit} {number}"
            yield Article(location, title, text, format_json(extra_fields))


def _estimate_article_size(article: Article) -> int:
    content_length = len(article.raw_title) + len(article.raw_text) + len(article.extra_fields_json)
    return content_length + _ARTICLE_OVERHEAD_CHARACTERS


def _has_words(text: str) -> bool:
    if any(map(str.isalpha, text[:20])):  # The fast path, which almost every text takes.
        return True
    return count_characters(_WORD_CHARACTER, to_code_points(text)) > 0


def _apply_headline_policy(article: Article, policy: str) -> str | None:
    """Return the body under one of `HEADLINE_POLICIES`, or None to drop the article."""
    if policy == "keep":
        return article.text
    text = remove_headline(article.title, article.text)
    if policy == "drop" and (
        text != article.text or contains_headline(article.title, article.text)
    ):
        return None
    return text if text and _has_words(text) else None


def _hash_title(article: Article) -> int:
    """Hash a long headline, or else the body, since unrelated articles share short headlines.

    Articles with the same hash go to the same split. Otherwise `prepare` would treat the headline
    as a leak.
    """
    title = to_comparison_key(article.title)
    return hash_text(title if len(title) >= DISTINCTIVE_CHARACTERS else article.text)
