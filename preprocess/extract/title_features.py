"""The features of a page's title candidates."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from .classifier import Features, encode_bin, encode_thresholds
from .date_grammar import find_dates
from .hints import BOILERPLATE_HINTS
from .page import HEADING_TAGS, SENTENCE_END, Page
from .title_candidates import (
    FULL_TEXT,
    SEPARATOR,
    VISIBLE_SOURCES,
    TitleCandidate,
    Words,
    find_title_candidates,
    has_kicker,
    split_words,
)

_BODY_DISTANCE_BOUNDS = (-30, -12, -6, -3, -2, -1, 0, 3)  # in blocks
_DATELINE_DISTANCE_BOUNDS = (-12, -5, -2, -1, 0, 1, 3, 10)
_OVERLAP_THRESHOLDS = (0.3, 0.6, 0.9)
_SITE_NAME_KEYS = ("og:site_name", "application-name", "apple-mobile-web-app-title")
_URL_HOST_AND_PATH = re.compile(r"(?:\w+:)?(?://(?:www\.)?([^/]*))?(.*)", re.S)
_BYLINE = re.compile(r"(?:by|von|par|por) ", re.I)


class TitleFeatures:
    """Computes the features of the title candidates of `page`.

    Attributes:
        candidates: The candidates, keyed by their words.
    """

    def __init__(self, page: Page) -> None:
        self._page, self._body_start = page, page.body_start
        self.candidates = find_title_candidates(page)
        host, path = _URL_HOST_AND_PATH.findall(page.url[:500])[0]
        self._url_words = set(split_words(unquote(path)))
        self._site_names = _find_site_names(page, host)
        lead_indices = [index for index in page.body_indices if index >= self._body_start][:4]
        self._lead_words = {
            index: set(split_words(page.blocks[index].text[:400])) for index in lead_indices
        }
        self._reference_words = {
            source: self._find_reference_words(source)
            for source in ("title", "og", "h1", "json-ld")
        }
        self._features = {
            words: self._compute_features(words, candidate)
            for words, candidate in self.candidates.items()
        }

    def get_features(self, dateline_index: int | None) -> dict[Words, Features]:
        """Return each candidate's features.

        Args:
            dateline_index: The block of the predicted date, or None to omit the dateline features.
        """
        if dateline_index is None:
            return self._features
        return {
            words: features.union(
                self._iter_dateline_features(self.candidates[words], dateline_index)
            )
            for words, features in self._features.items()
        }

    def _find_reference_words(self, source: str) -> set[str]:
        """Return the words of the first candidate that is the full text of `source`, if any."""
        for words, candidate in self.candidates.items():
            if (source, FULL_TEXT) in candidate.origins:
                return set(words)
        return set()

    def _iter_dateline_features(
        self, candidate: TitleCandidate, dateline_index: int
    ) -> Iterator[str]:
        if not candidate.block_indices:
            yield "dateline shown, but not this"
            return
        index = min(candidate.block_indices, key=lambda index: abs(index - dateline_index))
        yield encode_bin("from dateline", index - dateline_index, _DATELINE_DISTANCE_BOUNDS)
        if abs(index - dateline_index) <= 5 and self._page.blocks[index].tag in HEADING_TAGS:
            yield "heading near dateline"

    def _compute_features(self, words: Words, candidate: TitleCandidate) -> Features:
        text, word_set = candidate.text, set(words)
        features = _compute_origin_features(candidate) | _compute_surface_features(text, words)
        features |= self._compute_site_name_features(words)
        sources = {source for source, _ in candidate.origins}
        for source, reference_words in self._reference_words.items():
            if reference_words and source not in sources:
                features.add(f"differs from {source}")
                features |= _encode_overlap(f"within {source}", word_set, reference_words)
                features |= _encode_overlap(f"covers {source}", reference_words, word_set)
        if self._url_words:
            features |= _encode_overlap("within url", word_set, self._url_words)
        lead_words: set[str] = set()
        for index, block_words in self._lead_words.items():
            if index not in candidate.block_indices:
                lead_words |= block_words
        features |= _encode_overlap(
            "within body", word_set, lead_words, (0.1, *_OVERLAP_THRESHOLDS)
        )
        if next(find_dates(text, self._page.language), None):
            features.add("has date" if len(words) > 8 else "is date")
        if candidate.block_indices:
            features |= self._compute_position_features(candidate)
        elif SEPARATOR.search(text):
            features.add("only stated, with separator")
        if ("title", "end") in candidate.origins and not sources & {"og", "json-ld", "twitter"}:
            features.add("only at end of title")
        return features

    def _compute_site_name_features(self, words: Words) -> Features:
        """Return a feature if `words` equal, start with or end with a name of the site."""
        text = "".join(words)
        if text in self._site_names:
            return {"is site name"}
        names = tuple(self._site_names)
        return {"has site name"} if text.startswith(names) or text.endswith(names) else set()

    def _compute_position_features(self, candidate: TitleCandidate) -> Features:
        blocks, body_start = self._page.blocks, self._body_start
        index = min(candidate.block_indices, key=lambda index: "menu" in blocks[index].regions)
        block = blocks[index]
        features = {"shown", encode_bin("from body", index - body_start, _BODY_DISTANCE_BOUNDS)}
        if not self._page.is_html:
            next_line_length = len(blocks[index + 1].text) if index + 1 < len(blocks) else 0
            return features | {
                encode_bin("line", index, (0, 1, 2, 3, 5)),
                encode_bin("next line", next_line_length, (0, 40, 120)),
            }
        if self._page.heading_index in candidate.block_indices:
            features.add("main heading")
        is_full_block = any(
            source in VISIBLE_SOURCES and part == FULL_TEXT for source, part in candidate.origins
        )
        if not is_full_block:
            run_hints = block.find_run_hints(candidate.text)
            features |= {f"part {hint}" for hint in run_hints - block.hints}
        elif has_kicker(block):
            features.add("has kicker")
        features |= {f"near {hint}" for hint in block.hints}
        features |= {f"in {region}" for region in block.regions}
        if BOILERPLATE_HINTS.isdisjoint(block.regions):
            features.add("outside boilerplate")
        if block.link_fraction > 0.9:
            features.add("linked")
        if index <= body_start:
            tags_before_body = [other.tag for other in blocks[index + 1 : body_start]]
            heading_count = sum(tag in ("h1", "h2") for tag in tags_before_body)
            features |= encode_thresholds("headings before body", heading_count, (1, 2))
            if block.tag in HEADING_TAGS and block.tag not in tags_before_body:
                features.add(f"last {block.tag} before body")
        if block.tag == "h1" and sum(other.tag == "h1" for other in blocks) == 1:
            features.add("only h1")
        return features


def is_supported_metadata_title(features: Features) -> bool:
    """Return whether a candidate is a title in the metadata whose words recur in the lead."""
    return features >= {"statements>=1", "within body>=0.3"} and "is site name" not in features


def _find_site_names(page: Page, host: str) -> set[str]:
    """Return the names of the site in the metadata and in `host`, each as concatenated words."""
    names = [
        entry.value
        for entry in page.metadata
        if entry.key in _SITE_NAME_KEYS or entry.source == "publisher"
    ]
    names += [host, host.rpartition(".")[0]]
    return {"".join(split_words(name[:100])) for name in names[:20]} - {""}


def _compute_origin_features(candidate: TitleCandidate) -> Features:
    """Return features for the sources that contain `candidate`, and for their agreement."""
    features = set()
    visible_sources, metadata_sources = set(), set()
    for source, part in candidate.origins:
        if source in VISIBLE_SOURCES:
            visible_sources.add(name := source if part == FULL_TEXT else "part of heading")
            features |= {name, f"shown {part}"}
        elif part in (FULL_TEXT, "less end"):  # the removed end is usually the site's name
            metadata_sources.add(source)
            features |= {source, f"{source} {part}", f"stated {part}"}
        else:
            metadata_sources.add("part of statement")
            features.add(f"stated {part}")
    features |= {
        f"{visible} and {metadata}" for visible in visible_sources for metadata in metadata_sources
    }
    features |= {f"{visible} and stated" for visible in visible_sources if metadata_sources}
    return features | encode_thresholds("statements", len(metadata_sources), (1, 2, 3))


def _compute_surface_features(text: str, words: Words) -> Features:
    features = {
        encode_bin("words", len(words), (1, 2, 4, 7, 14, 22, 35)),
        encode_bin("digits", sum(map(str.isdigit, text)) / len(text), (0, 0.1, 0.25)),
    }
    conditions = {
        "ends like a sentence": SENTENCE_END.search(text),
        "byline": _BYLINE.match(text),
        "starts small": text[0].islower(),
        "has bar": "|" in text,
        "has dash": " - " in text or " – " in text,
        "has colon": ": " in text,
        "is cut": text.endswith(("…", "...")),
    }
    return features | {name for name, is_true in conditions.items() if is_true}


def _encode_overlap(
    name: str,
    words: set[str],
    other_words: set[str],
    thresholds: tuple[float, ...] = _OVERLAP_THRESHOLDS,
) -> Features:
    """Return threshold features for the fraction of `words` that are in `other_words`."""
    return encode_thresholds(name, len(words & other_words) / len(words), thresholds)
