"""Training data for the extractor: labels, and the examples that are built from labelled pages."""

import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from trunsum.io.records import read_records

from .date_features import DateCandidates
from .extractor import Classifiers
from .page import Page
from .plain_text import build_text_page
from .title_candidates import TitleCandidate, Words, split_words
from .title_features import TitleFeatures

logger = logging.getLogger(__name__)

Labels = dict[Path, tuple[str, date | None]]  # the title and date of each page


@dataclass
class Example:
    """The candidates of one page, and its labels. An empty label means that the page has none."""

    dates: DateCandidates
    titles: TitleFeatures
    gold_date: date | None
    gold_title: Words
    is_html: bool

    def evaluate_classifiers(self, classifiers: Classifiers) -> tuple[bool, bool]:
        """Return whether `classifiers` predict the correct title, and the correct date."""
        predicted_date, title = classifiers.predict_date_and_title(self.dates, self.titles)
        title_words = split_words(title.text if title else "")
        return title_words == self.gold_title, predicted_date == self.gold_date


def read_labels(path: Path, pages_directory: Path) -> Labels:
    """Read records with the fields `file`, `title` and `date`, skipping those with invalid dates.

    Args:
        path: A record file.
        pages_directory: The directory that each `file` is relative to.
    """
    labels: Labels = {}
    for line_number, (file, title, date_text) in read_records(path, ["file", "title", "date"]):
        try:
            gold_date = date.fromisoformat(date_text.strip()[:10]) if date_text else None
        except ValueError:
            logger.warning(
                f"{path}, line {line_number}: skipped, since {date_text!r} is not a YYYY-MM-DD date"
            )
        else:
            labels[pages_directory / file] = title, gold_date
    return labels


def build_examples(page: Page, title: str, gold_date: date | None) -> list[Example]:
    """Return the example for `page`, followed by synthetic plain-text examples if it is HTML.

    The synthetic examples compensate for the scarcity of labelled plain text.
    """
    gold_title = split_words(title)

    def build_example(page: Page) -> Example:
        dates, titles = DateCandidates(page), TitleFeatures(page)
        return Example(dates, titles, gold_date, gold_title, page.is_html)

    example = build_example(page)
    candidate = example.titles.candidates.get(gold_title)
    if page.is_html and candidate and candidate.block_indices:
        return [example, *map(build_example, _convert_to_text_pages(page, candidate))]
    return [example]


def _convert_to_text_pages(page: Page, title: TitleCandidate) -> Iterator[Page]:
    """Yield the article as plain text: from up to 3 lines above `title`, and as its body alone."""
    lines, title_index = [block.text for block in page.blocks], title.block_indices[0]
    body_start = max(page.body_start, title_index + 1)
    preceding_count = random.Random(title.text).choice((0, 0, 1, 2, 3))
    preceding_lines = lines[max(title_index - preceding_count, 0) : title_index]
    following_lines = lines[title_index + 1 : body_start][:6]
    body_lines = [lines[index] for index in page.body_indices if index >= body_start][:20]
    yield build_text_page([*preceding_lines, title.text, *following_lines, *body_lines])
    yield build_text_page(body_lines)
