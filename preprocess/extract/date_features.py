"""The candidates for a page's publication date, and their features."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import islice
from typing import NamedTuple

from .classifier import Features, encode_bin, encode_thresholds
from .date_grammar import (
    ALTERNATIVE_ORDER,
    DateMatch,
    find_dates,
    find_dates_in_metadata,
    find_dates_without_year,
)
from .hints import BOILERPLATE_HINTS, Hints, get_name_hints
from .page import Block, Page, is_paragraph

_MAX_MENTIONS = 300
_MAX_SEARCH_LENGTH = 300  # only the start of a block is searched, where a wire story has its date
_DISTANCE_BOUNDS = (-20, -6, -2, -1, 0, 1, 3, 8, 25)  # in blocks
_METADATA_ROLES = ("modified", "expires", "published", "created", "date")
_DIGIT = re.compile(r"\d")
_TIME_OF_DAY = re.compile(r"\d:\d\d")
_PUBLICATION_LABEL = re.compile(
    r"(?i)(?:published|posted|veröffentlicht|publié|publicado|发布|प्रकाशित)(?!.*\b(?:since|seit|daily)\b)"
)
_CUE_PATTERNS = {
    "modified": re.compile("updat|modif|aktualis|ändert|änderung|bearbeit|à jour|actualiz|更新"),
    "published": re.compile(
        r"publi|posted|öffentlich|erstellt|erschien|geschrieben|datum|\bdate|发布|प्रकाशित"
    ),
    "author": re.compile(r"\b(?:by|von|par|por)\b"),
    "span": re.compile(r"\b(?:bis|until|seit|since|ab|from|vom|born)\W*$"),
}


class DateMention(NamedTuple):
    """One occurrence of a date in a page's text, metadata or URL."""

    date: date
    source: str
    block_index: int | None
    features: Features
    is_eligible: bool = True  # if False, it only adds features to another mention of its date


class DateCandidates:
    """The dates that `page` mentions.

    Attributes:
        features: The features of each date that has an eligible mention.
    """

    def __init__(self, page: Page) -> None:
        self._page = page
        self._body_indices, self._body_start = set(page.body_indices), page.body_start
        self._mentions: dict[date, list[DateMention]] = defaultdict(list)
        text_mentions = islice(self._iter_text_mentions(), _MAX_MENTIONS)
        for mention in [*self._iter_metadata_mentions(), *text_mentions]:
            self._mentions[mention.date].append(mention)
        self._yearless_indices = self._find_yearless_mentions()
        self.features = {
            candidate: self._compute_features(candidate)
            for candidate, mentions in self._mentions.items()
            if any(mention.is_eligible for mention in mentions)
            and not self._is_download_date(candidate)
        }

    def find_block_index(self, candidate: date | None) -> int | None:
        """Return the index of the block that shows `candidate` nearest to the body's start."""
        mentions = self._mentions.get(candidate, []) if candidate else []
        indices = [mention.block_index for mention in mentions if mention.block_index is not None]
        if candidate and not indices:
            indices = self._yearless_indices.get((candidate.month, candidate.day), [])
        return min(indices, key=lambda index: abs(index - self._body_start), default=None)

    def _is_download_date(self, candidate: date) -> bool:
        """Return whether `candidate` is only above the article, which states an earlier date."""
        return all(map(self._is_above_article, self._mentions[candidate])) and any(
            other < candidate and any(map(self._is_dateline, mentions))
            for other, mentions in self._mentions.items()
        )

    def _is_above_article(self, mention: DateMention) -> bool:
        page, index = self._page, mention.block_index
        if index is None or page.heading_index is None or index >= page.heading_index:
            return index is not None and not mention.is_eligible
        is_labelled = not mention.features.isdisjoint(("after published", "stated published"))
        return not is_labelled and "article" not in page.blocks[index].regions

    def _is_dateline(self, mention: DateMention) -> bool:
        """Return whether `mention` is labelled as published, or is a line of the article's own."""
        page, index, features = self._page, mention.block_index, mention.features
        if index is None or not mention.is_eligible:
            return index is None and ("stated published" in features or mention.source == "url")
        if not features.isdisjoint(("after published", "stated published")):
            return features.isdisjoint(("near related", "near aside", "near comment", "linked"))
        if self._is_above_article(mention) or "outside boilerplate" not in features:
            return False
        # A longer line after the body is often the teaser of another article.
        is_last_line = "at end of body" in features and len(page.blocks[index].text) <= 50
        return index <= self._body_start or (is_last_line and not page.blocks[index].link_fraction)

    def _compute_features(self, candidate: date) -> Features:
        mentions = self._mentions[candidate]
        source_count = len({mention.source for mention in mentions})
        days_before_latest = (max(self._mentions) - candidate).days
        features = set().union(*(mention.features for mention in mentions))
        features |= encode_thresholds("mentions", len(mentions), (1, 2, 3, 5))
        features |= encode_thresholds("sources", source_count, (2, 3, 4))
        features |= encode_thresholds("rivals", len(self._mentions) - 1, (1, 3, 8))
        features |= encode_thresholds("days before latest", days_before_latest, (1, 400, 3000))
        if candidate == min(self._mentions):
            features.add("earliest")
        if (candidate.month, candidate.day) in self._yearless_indices:
            features.add("repeated without year")
        if (candidate.month, candidate.day) == (1, 1):
            features.add("new year")
        if f"/{candidate:%Y/%m}/" in self._page.url:
            features.add("month in url")
        return features

    def _iter_metadata_mentions(self) -> Iterator[DateMention]:
        page, seen_features = self._page, set()
        for match in find_dates_in_metadata(page.url[:500], page.language):
            yield DateMention(match.date, "url", None, {"url"})
        for source, key, value, index, hints in page.metadata[: 5 * _MAX_MENTIONS]:
            role = next((role for role in _METADATA_ROLES if role in get_name_hints(key)), "other")
            if len(value) > 80 or (role == "other" and source == "meta" and "/" in value):
                continue
            for match in find_dates_in_metadata(value, page.language):
                source_feature = f"{source} {role}"
                features = {source_feature, f"stated {role}", f"stated order {match.field_order}"}
                if source_feature not in seen_features:
                    features |= {f"first {source_feature}", f"first stated {role}"}
                    seen_features.add(source_feature)
                if index is not None:
                    features |= self._compute_position_features(index, hints)
                is_eligible = index is None or not self._is_outside_article(index, hints)
                yield DateMention(match.date, source, index, features, is_eligible)

    def _iter_text_mentions(self) -> Iterator[DateMention]:
        page, seen_sides = self._page, set()
        for index, block in enumerate(page.blocks):
            if not _DIGIT.search(block.text, 0, _MAX_SEARCH_LENGTH):
                continue
            text = _get_search_text(block)
            for match in find_dates(text, page.language):
                features = _compute_context_features(block, text, match)
                if len(text) - (match.end - match.start) > 100:
                    features = {f"in prose {feature}" for feature in features}
                    distance = index - self._body_start
                    features.add(encode_bin("in prose from body", distance, (-1, 0, 2)))
                else:
                    hints = block.find_run_hints(text[match.start : match.end])
                    features |= self._compute_position_features(index, hints | block.regions)
                    side = "after" if index >= (page.heading_index or 0) else "before"
                    is_first = side not in seen_sides and index >= page.masthead_end
                    if is_first and match.field_order != ALTERNATIVE_ORDER:
                        seen_sides.add(side)
                        features.add(f"first line {side} heading")
                is_eligible = not (
                    self._is_inside_paragraph(index, match)
                    or self._is_outside_article(index, block.hints)
                )
                yield DateMention(match.date, "text", index, features, is_eligible)

    def _is_inside_paragraph(self, index: int, match: DateMatch) -> bool:
        block = self._page.blocks[index]
        if not self._page.is_html and index > self._body_start and len(block.text) > 60:
            return True
        return match.start > 40 and (len(block.text) > 150 or is_paragraph(block))

    def _is_outside_article(self, index: int, hints: Hints) -> bool:
        """Return whether block `index` is in the masthead, a comment or a related article."""
        if index < (masthead_end := self._page.masthead_end):
            if _PUBLICATION_LABEL.match(self._page.blocks[index].text):
                return not hints.isdisjoint(("related", "aside"))  # as in a column on the left
            # The masthead's last block may be the article's byline, in a separate table row.
            return index < masthead_end - 1 or "byline" not in hints
        return index > self._body_start and not hints.isdisjoint(("comment", "related", "aside"))

    def _compute_position_features(self, index: int, hints: Hints) -> Features:
        page = self._page
        features = {f"near {hint}" for hint in hints}
        features.add(encode_bin("from body", index - self._body_start, _DISTANCE_BOUNDS))
        if page.heading_index is not None:
            features.add(encode_bin("from heading", index - page.heading_index, _DISTANCE_BOUNDS))
        if page.body_indices and abs(index - page.body_indices[-1]) <= 4:
            features.add("at end of body")
        if index in self._body_indices:
            features.add("in body")
        if BOILERPLATE_HINTS.isdisjoint(hints):
            features.add("outside boilerplate")
        return features

    def _find_yearless_mentions(self) -> dict[tuple[int, int], list[int]]:
        """Map each (month, day), such as "Feb 26", near the body's start to its block indices.

        Such a mention supports a candidate, but does not create one.
        """
        page, start, indices = self._page, self._body_start, defaultdict(list)
        for index in range(max(start - 8, 0), min(start + 1, len(page.blocks))):
            if _DIGIT.search(text := page.blocks[index].text[:60]):
                for month_and_day in find_dates_without_year(text, page.language):
                    indices[month_and_day].append(index)
        return indices


def _get_search_text(block: Block) -> str:
    """Return the start of `block` with spaces between runs, which separate a year from a time."""
    if len(block.runs) < 2:
        return block.text[:_MAX_SEARCH_LENGTH]
    return " ".join(" ".join(run for run, _ in block.runs).split())[:_MAX_SEARCH_LENGTH]


def _compute_context_features(block: Block, text: str, match: DateMatch) -> Features:
    left_context = text[max(match.start - 30, 0) : match.start].lower()
    features = {"visible", f"form {match.format_name}", f"order {match.field_order}"}
    features |= {
        f"after {cue}" for cue, pattern in _CUE_PATTERNS.items() if pattern.search(left_context)
    }
    features.add(encode_bin("other text", len(text) - (match.end - match.start), (2, 15, 40, 100)))
    features.add(encode_bin("offset", match.start, (0, 35)))
    if _TIME_OF_DAY.search(text, max(match.start - 12, 0), match.end + 14):
        features.add("with clock")
    if block.link_fraction > 0.9:
        features.add("linked")
    return features
