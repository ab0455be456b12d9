"""The extractor, which predicts a page's date and then its title, and its weights file."""

import json
import math
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Self

from trunsum.errors import UserError
from trunsum.io.stored import check_keys
from trunsum.io.versioned import check_version
from trunsum.text.writing import write_lines

from .body import is_cross_reference, is_section_page
from .classifier import NONE_FEATURE, Weights, select_candidate
from .date_features import DateCandidates
from .lead import find_lead_indices
from .page import Page
from .plain_text import apply_title_rules
from .title_candidates import TitleCandidate
from .title_features import TitleFeatures, is_supported_metadata_title

DEFAULT_WEIGHTS_PATH = Path(__file__).with_name("weights.json")
_FORMAT_NAME, _FORMAT_VERSION = "trunsum extractor", 1


class Article(NamedTuple):
    """The extracted fields of a page. `date` has the form YYYY-MM-DD."""

    title: str | None
    date: str | None
    text: str

    def to_dict(self) -> dict[str, str | None]:
        return {"title": self.title, "date": self.date, "text": self.text}


@dataclass(frozen=True)
class Classifiers:
    """The date and title classifiers for one input format."""

    date_weights: Weights = field(default_factory=dict)
    title_weights: Weights = field(default_factory=dict)

    def predict_date_and_title(
        self, dates: DateCandidates, titles: TitleFeatures
    ) -> tuple[date | None, TitleCandidate | None]:
        """Select the date, and then the title, whose features include its distance to the date."""
        predicted_date = select_candidate(self.date_weights, dates.features)
        title_features = titles.get_features(dates.find_block_index(predicted_date))
        words = select_candidate(self.title_weights, title_features)
        if words is None:
            # Few training pages have their title only in <title>, so the classifier rejects those.
            fallbacks = {
                key: features
                for key, features in title_features.items()
                if is_supported_metadata_title(features)
            }
            words = select_candidate({**self.title_weights, NONE_FEATURE: -math.inf}, fallbacks)
        return predicted_date, titles.candidates[words] if words else None

    def to_dict(self) -> dict[str, Weights]:
        return {"dateline": self.date_weights, "headline": self.title_weights}

    @classmethod
    def from_dict(cls, stored: object, location: str) -> Self:
        """Read the result of `to_dict`. `location` is the prefix of error messages."""
        tables = check_keys(stored, location, ("dateline", "headline"))
        return cls(_parse_weights(tables["dateline"]), _parse_weights(tables["headline"]))


@dataclass(frozen=True)
class Extractor:
    """Extracts articles, with separate classifiers for HTML and for plain text."""

    html_classifiers: Classifiers = field(default_factory=Classifiers)
    text_classifiers: Classifiers = field(default_factory=Classifiers)

    def extract(self, page: Page) -> Article:
        """Return the title, date and body text of `page`. A missing title or date is None."""
        if is_section_page(page):  # its titles and dates are those of other pages
            return Article(None, None, _build_body_text(page, None, None))
        dates = DateCandidates(page)
        classifiers = self.get_classifiers(page.is_html)
        predicted_date, title = classifiers.predict_date_and_title(dates, TitleFeatures(page))
        dateline_index = dates.find_block_index(predicted_date)
        if not page.is_html:
            title = apply_title_rules(page, title, dateline_index)
        return Article(
            title.text if title else None,
            predicted_date.isoformat() if predicted_date else None,
            _build_body_text(page, title, dateline_index),
        )

    def get_classifiers(self, is_html: bool) -> Classifiers:
        return self.html_classifiers if is_html else self.text_classifiers

    @classmethod
    def load(cls, path: Path = DEFAULT_WEIGHTS_PATH) -> Self:
        """Read a weights file, or raise UserError if it is invalid or has a newer version."""
        try:
            return cls.from_dict(json.loads(path.read_bytes()), path)
        except UserError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{path} is damaged, or not an extractor's weights "
                f"({type(error).__name__}: {error!s:.200}); "
                "`trunsum-preprocess train-extractor` writes such a file"
            ) from error

    def save(self, path: Path) -> None:
        """Write the weights as JSON to `path`, which must not exist."""
        write_lines(path, [json.dumps(self.to_dict(), indent=1)])

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": _FORMAT_NAME,
            "version": _FORMAT_VERSION,
            "html": self.html_classifiers.to_dict(),
            "text": self.text_classifiers.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], path: Path) -> Self:
        """Read the result of `to_dict`, ignoring other top-level keys. Errors name `path`."""
        if stored["format"] != _FORMAT_NAME:
            raise ValueError(f"format is {stored['format']!r}, expected {_FORMAT_NAME!r}")
        check_version(path, stored["version"], _FORMAT_VERSION)
        return cls(
            Classifiers.from_dict(stored["html"], f"{path}: html"),
            Classifiers.from_dict(stored["text"], f"{path}: text"),
        )


def _parse_weights(stored: dict[str, Any]) -> Weights:
    return {feature: float(weight) for feature, weight in stored.items()}


def _build_body_text(page: Page, title: TitleCandidate | None, dateline_index: int | None) -> str:
    """Join the lead and the body, without the title, the blocks above it, or cross-references.

    A summarizer that is trained on text that contains the title would learn to copy it.
    """
    title_indices, body_start = title.block_indices if title else [], page.body_start
    title_index = max((index for index in title_indices if index <= body_start), default=-1)
    indices = page.body_indices
    if page.is_html:
        # The title may be a metadata string, and without a body every title follows `body_start`.
        heading_index = (
            title_index if title_index >= 0 else min(title_indices, default=page.heading_index)
        )
        if heading_index is not None:
            indices = sorted({*indices, *find_lead_indices(page, heading_index)})
    excluded_indices = {
        *title_indices,
        *(index for index in indices if is_cross_reference(page.blocks[index])),
    }
    if (
        dateline_index is not None
        and dateline_index < body_start
        and len(page.blocks[dateline_index].text) < 80
    ):
        excluded_indices.add(dateline_index)
    return "\n".join(
        page.blocks[index].text
        for index in indices
        if index > title_index and index not in excluded_indices
    )
