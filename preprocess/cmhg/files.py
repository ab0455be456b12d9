"""The input files of one language: CMHG's published CSV files, or three JSON Lines splits."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trunsum.errors import UserError
from trunsum.io.records import read_full_records, read_records
from trunsum.runtime.hashing import hash_text
from trunsum.text.normalize import normalize_text, to_nfc_line

SPLITS = ("train", "valid", "test")

_ARTICLE_COLUMNS = ["id", "title", "content"]
_SCORE_COLUMNS = ["average_score", "score_difference"]
_MAX_SCORE = 7


@dataclass(frozen=True)
class Article:
    location: str  # Such as "bo-all.csv, line 3".
    id: str
    title: str
    text: str
    mean_score: float | None = None  # None if the article has no annotations.
    score_difference: float = 0  # Between the annotators.

    @property
    def is_empty(self) -> bool:
        """Whether the title or the text is blank."""
        return not (normalize_text(self.title) and normalize_text(self.text))

    @property
    def sampling_key(self) -> int:
        """A pseudorandom rank that depends on the text, and not on ids or the file's order."""
        return hash_text(to_nfc_line(self.text))

    def to_dict(self) -> dict[str, object]:
        return {"id": self.id, "title": self.title, "text": self.text}


class PublishedFiles(NamedTuple):
    raw: Path  # All articles, without scores.
    retained: Path  # Annotated articles with a mean score of 4 or more.
    rejected: Path  # The other annotated articles.


class SplitFiles(NamedTuple):
    train: Path
    valid: Path
    test: Path


def find_input_files(directory: Path) -> PublishedFiles | SplitFiles:
    """Detect the layout of `directory`, whose name is the language code.

    Raises:
        UserError: `directory` has neither layout, or a file is missing or ambiguous.
    """
    published_patterns = [
        f"{directory.name}-*.csv*",
        "average_score_4_or_higher.csv*",
        "average_score_below_4.csv*",
    ]
    split_patterns = [f"{split}.jsonl*" for split in SPLITS]
    for layout, patterns in (PublishedFiles, published_patterns), (SplitFiles, split_patterns):
        if any(any(directory.glob(pattern)) for pattern in patterns):
            return layout(*(_find_single_file(directory, pattern) for pattern in patterns))
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory; DATA must contain one per language")
    raise UserError(
        f"{directory} has neither CMHG's files ({', '.join(published_patterns)}) "
        f"nor {', '.join(split_patterns)}"
    )


def read_unscored_csv(path: Path) -> Iterator[Article]:
    """Read one of CMHG's published files, ignoring any scores."""
    for line_number, (article_id, title, text) in read_records(path, _ARTICLE_COLUMNS, "csv"):
        yield Article(f"{path.name}, line {line_number}", article_id, title, text)


def read_scored_csv(path: Path) -> Iterator[Article]:
    """Read one of CMHG's annotated files. The scores of empty articles are not parsed."""
    records = read_records(path, _ARTICLE_COLUMNS + _SCORE_COLUMNS, "csv")
    for line_number, (article_id, title, text, *score_cells) in records:
        location = f"{path.name}, line {line_number}"
        if (unscored := Article(location, article_id, title, text)).is_empty:
            yield unscored
        else:
            mean_score, difference = (
                _parse_score(cell, f"{path}, line {line_number}: {column}")
                for column, cell in zip(_SCORE_COLUMNS, score_cells, strict=True)
            )
            yield Article(location, article_id, title, text, mean_score, abs(difference))


def read_jsonl_split(path: Path) -> Iterator[Article]:
    """Read an existing split. An article without an "id" takes its line number."""
    records = read_full_records(path, ["title", "text"], "jsonl")
    for line_number, (title, text), extra_fields in records:
        article_id = str(extra_fields.get("id", line_number))
        yield Article(f"{path.name}, line {line_number}", article_id, title, text)


def _find_single_file(directory: Path, pattern: str) -> Path:
    matches = sorted(directory.glob(pattern))
    if len(matches) != 1:
        names = ", ".join(path.name for path in matches) or "none"
        raise UserError(f"expected one file {directory / pattern}, found {names}")
    return matches[0]


def _parse_score(cell: str, location: str) -> float:
    try:
        if abs(score := float(cell)) <= _MAX_SCORE:  # False for NaN.
            return score
    except ValueError:
        pass
    raise UserError(
        f"{location} should be a number like 6.5, up to {_MAX_SCORE}; got {cell[:40]!r}"
    )
