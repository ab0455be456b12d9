"""The strings on a page that may be its title, and where each one occurs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from trunsum.text.normalize import to_nfc_line
from trunsum.text.words import tokenize_words

from .date_grammar import is_date_only
from .page import HEADING_TAGS, Block, MetadataEntry, Page, is_paragraph

Words = tuple[str, ...]

# The names of sources and parts in this module are substrings of feature names.
FULL_TEXT = "whole"
VISIBLE_SOURCES = frozenset({"h1", "h2", "h3", "line"})  # all other sources are metadata
SEPARATOR = re.compile(r"\s+(?:[-–—|·•»«›‹>/~*]+|::)\s+|\s*[|｜_]\s*")

_MAX_TITLE_LENGTH = 600  # Tibetan titles can have several hundred characters
_MAX_CANDIDATE_BLOCKS = 80
_WORD_CHARACTER = re.compile(r"\w")
_COLON = re.compile(r":\s+")
_SOURCE_BY_META_KEY = {"og:title": "og", "twitter:title": "twitter"}


@dataclass
class TitleCandidate:
    """A possible title.

    Attributes:
        text: Its first occurrence, which is a visible one if there is any.
        origins: The source and the part of each occurrence, such as ("h1", FULL_TEXT).
        block_indices: The blocks that show it.
    """

    text: str
    origins: set[tuple[str, str]] = field(default_factory=set)
    block_indices: list[int] = field(default_factory=list)


def split_words(text: str) -> Words:
    """Return the words of `text`, as a key that ignores case and punctuation."""
    return tuple(tokenize_words(text))


def find_title_candidates(page: Page) -> dict[Words, TitleCandidate]:
    """Return the candidates in the blocks and metadata of `page`, keyed by their words."""
    metadata_titles = list(_iter_metadata_titles(page))
    visible_titles = _iter_visible_titles(page, {text for text, *_ in metadata_titles})
    candidates: dict[Words, TitleCandidate] = {}
    split_words_cached = cache(split_words)  # most strings occur several times
    for text, source, part, block_index in [*visible_titles, *metadata_titles]:
        if (words := split_words_cached(text)) and not is_date_only(text, page.language):
            candidate = candidates.setdefault(words, TitleCandidate(text))
            if candidate.text.isupper() and not text.isupper():  # uppercase is only styling
                candidate.text = text
            candidate.origins.add((source, part))
            if block_index is not None:
                candidate.block_indices.append(block_index)
    candidates.pop(split_words(page.site_name), None)
    return candidates


def has_kicker(heading: Block) -> bool:
    """Return whether the markup identifies the first run of `heading` as a label for the second."""
    run_indices = _find_word_run_indices(heading)
    if len(run_indices) < 2:
        return False
    first, second = run_indices[:2]
    first_hints, second_hints = heading.runs[first][1], heading.runs[second][1]
    # Sites add a hidden colon for screen readers, in place of the line break.
    has_hidden_separator = any("hidden" in hints for _, hints in heading.runs[first + 1 : second])
    is_label = not (first_hints - second_hints).isdisjoint(("kicker", "subtitle"))
    return has_hidden_separator or is_label or "headline" in second_hints - first_hints


def _iter_metadata_titles(page: Page) -> Iterator[tuple[str, str, str, None]]:
    """Yield (text, source, part, None) for each title in the metadata and each of its parts."""
    titles = [
        (source, entry.value) for entry in page.metadata if (source := _get_title_source(entry))
    ]
    for source, value in titles[:20]:
        if len(text := to_nfc_line(value.strip())) > _MAX_TITLE_LENGTH:
            continue
        separators = list(SEPARATOR.finditer(text))[:6]
        yield text, source, FULL_TEXT, None
        for separator in separators:
            prefix_part = "less end" if separator is separators[-1] else "start"
            yield text[: separator.start()], source, prefix_part, None
            yield text[separator.end() :], source, "end", None
        if len(separators) > 1:
            yield text[separators[0].end() : separators[-1].start()], source, "middle", None
        end = separators[-1].start() if separators else len(text)
        if colon := _COLON.search(text, 0, end):
            yield text[colon.end() : end], source, "after colon", None


def _get_title_source(entry: MetadataEntry) -> str | None:
    """Return the source name for `entry`, or None if it is not a title."""
    match entry.source, entry.key:
        case "title", _:
            return "title"
        case "meta", key if key.endswith(("title", "headline")) and "app" not in key:
            return _SOURCE_BY_META_KEY.get(key, "meta")
        case "json-ld", "headline":
            return "json-ld"
        case (("json-ld" | "json-ld-page"), ("headline" | "name" | "alternativeheadline")):
            return "json-ld-name"
    return None


def _iter_visible_titles(
    page: Page, metadata_titles: set[str]
) -> Iterator[tuple[str, str, str, int]]:
    """Yield (text, source, part, block index) for each block that may be the title."""
    indices = [
        index
        for index, block in enumerate(page.blocks)
        if len(block.text) <= _MAX_TITLE_LENGTH
        and _is_candidate_block(page, index, metadata_titles)
    ]
    indices.sort(key=lambda index: (page.blocks[index].tag != "h1", abs(index - page.body_start)))
    for index in indices[:_MAX_CANDIDATE_BLOCKS]:
        block = page.blocks[index]
        source = block.tag if block.tag in VISIBLE_SOURCES else "line"
        parts = _split_heading(block) if source in ("h1", "h2") else [(block.text, FULL_TEXT)]
        for text, part in parts:
            yield text, source, part, index


def _is_candidate_block(page: Page, index: int, metadata_titles: set[str]) -> bool:
    if not page.is_html:
        return index < 15 and not any(map(is_paragraph, page.blocks[: index + 1]))
    block, body_offset = page.blocks[index], index - page.body_start
    if block.tag == "h1" or block.text in metadata_titles or -4 <= body_offset < 0:
        return True
    is_styled = block.tag in HEADING_TAGS or "title" in block.hints or "headline" in block.hints
    return is_styled and -30 <= body_offset <= 5


def _split_heading(heading: Block) -> Iterator[tuple[str, str]]:
    """Yield (text, part) for `heading` and its parts, since a run may be a kicker or subtitle."""
    runs = [run for run, _ in heading.runs]
    run_indices = _find_word_run_indices(heading)
    if len(run_indices) < 2:
        yield heading.text, FULL_TEXT
        return
    prefix, suffix = "".join(runs[: run_indices[1]]), "".join(runs[run_indices[1] :])
    # A prefix of one or two characters is a drop capital, which no space follows.
    needs_space = prefix[-1].isalnum() and suffix[0].isupper() and len(prefix) > 2
    yield to_nfc_line(f"{prefix} {suffix}".strip()) if needs_space else heading.text, FULL_TEXT
    if has_kicker(heading):
        parts = {"kicker": prefix, "less kicker": suffix}
    else:
        parts = {"start": prefix, "end": suffix}
    if len(run_indices) > 2:
        parts["longest"] = max(runs, key=lambda run: len(run.strip()))
    for part, text in parts.items():
        yield to_nfc_line(text.strip()).strip(" :|/–-"), part


def _find_word_run_indices(block: Block) -> list[int]:
    return [index for index, (run, _) in enumerate(block.runs) if _WORD_CHARACTER.search(run)]
