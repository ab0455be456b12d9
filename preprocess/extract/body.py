"""Selects the blocks of the article's body: turbohtml's main element, without boilerplate."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from turbohtml import Element

from trunsum.text.normalize import to_nfc_line

from .blocks import Layout
from .hints import BOILERPLATE_HINTS, Hints
from .page import HEADING_TAGS, Block, Page, is_prose, is_sentence

# An element with a larger fraction of the page's prose is a wrapper, regardless of its class.
_MAX_BOILERPLATE_FRACTION = 0.6
_NON_PROSE_PENALTY = 40  # in characters of prose, for each short or linked block
# Class names with these hints also occur on an article's text: "sidebar-grid", "subscriber-only".
_AMBIGUOUS_HINTS = frozenset({"aside", "promotion"})
_OVERLAY_NAME = re.compile("cookie|consent|gdpr|modal|dialog|popup|newsletter", re.IGNORECASE)
_MAX_CORE_OFFSET = 3  # in paragraphs after the heading; allows for a standfirst and a notice
_MAX_CORE_GAP = 6  # in blocks between two paragraphs, not counting boilerplate
_MIN_TEASER_COUNT = 3
_MAX_LABEL_LENGTH = 40


def find_body_indices(root: Element, layout: Layout) -> list[int]:
    """Return the indices of the body's blocks, and remove boilerplate elements from `root`."""
    blocks = layout.blocks
    core_indices = _find_core_indices(layout)
    removed_indices = _remove_boilerplate(layout, core_indices)
    scores = [
        0 if index in removed_indices else _score_block(block) for index, block in enumerate(blocks)
    ]
    cumulative_scores = [0, *accumulate(scores)]

    def sum_scores(block_range: range) -> int:
        return cumulative_scores[block_range.stop] - cumulative_scores[block_range.start]

    # Advertisements often split an article into several elements, of which turbohtml finds one.
    # So an ancestor is selected instead if its score is over 25% higher.
    main_element = root.main_content() or root
    block_ranges = [
        layout.block_ranges[element]
        for element in (main_element, *main_element.ancestors)
        if isinstance(element, Element) and element in layout.block_ranges
    ]
    best_range = block_ranges[0]
    for block_range in block_ranges:
        if sum_scores(block_range) > 1.25 * max(sum_scores(best_range), 0):
            best_range = block_range
    if core_indices:
        best_range = _extend_to_core(layout, best_range, core_indices, removed_indices)
    indices = [
        index
        for index in best_range
        if index not in removed_indices and blocks[index].link_fraction < 0.7
    ]
    return _drop_article_copy(blocks, indices)


def is_section_page(page: Page) -> bool:
    """Return whether `page` lists teasers: nearly every paragraph follows a linked heading."""
    body_indices, teaser_flags, follows_linked_heading = set(page.body_indices), [], False
    for index, block in enumerate(page.blocks):
        if block.tag in HEADING_TAGS:
            follows_linked_heading = block.link_fraction > 0.9
        elif index in body_indices and is_prose(block):
            teaser_flags.append(follows_linked_heading)
            follows_linked_heading = False
    min_count = max(_MIN_TEASER_COUNT, 0.75 * len(teaser_flags))
    # An article that is a list of linked items starts with an introduction, not with a teaser.
    return sum(teaser_flags) >= min_count and teaser_flags[0]


def is_cross_reference(block: Block) -> bool:
    """Return whether `block` is a label followed by a link, as in "Read also: ..."."""
    label = "".join(run for run, hints in block.runs if "link" not in hints).strip()
    is_label = len(label) <= _MAX_LABEL_LENGTH and label.endswith((":", "："))
    return block.link_fraction > 0 and is_label and block.text.startswith(to_nfc_line(label))


def _drop_article_copy(blocks: list[Block], indices: list[int]) -> list[int]:
    """Omit a block that repeats the other paragraphs, as pages have for search engines."""
    longest = max(indices, key=lambda index: len(blocks[index].text), default=0)
    paragraphs = [
        blocks[index].text for index in indices if index != longest and is_prose(blocks[index])
    ]
    if len(paragraphs) < 3 or len(blocks[longest].text) > 1.25 * sum(map(len, paragraphs)):
        return indices
    sample = paragraphs[:20]
    is_copy = sum(text[:60] in blocks[longest].text for text in sample) > 0.75 * len(sample)
    return [index for index in indices if index != longest] if is_copy else indices


def _score_block(block: Block) -> int:
    if is_prose(block):
        return len(block.text)
    return 0 if is_sentence(block) else -_NON_PROSE_PENALTY


def _find_core_indices(layout: Layout) -> list[int]:
    """Return the largest group of paragraphs with equal markup that starts just after an <h1>.

    Without an <h1>, the group starts near the top. Such a group is the article's text,
    regardless of class names and of turbohtml's selection.
    """
    blocks = layout.blocks
    heading_indices = [
        index
        for index, block in enumerate(blocks)
        if block.tag == "h1" and block.link_fraction < 0.5 and "menu" not in block.regions
    ]
    if not blocks:
        return []
    heading_index = max(heading_indices, key=lambda index: len(blocks[index].text), default=0)
    # Paragraphs after the heading's <article> belong to other articles.
    end = min(
        (
            block_range.stop
            for element, block_range in layout.block_ranges.items()
            if heading_index in block_range
            and element.tag in ("article", "main")
            and sum(map(is_prose, blocks[heading_index : block_range.stop])) > 1
        ),
        default=len(blocks),
    )
    excluded_hints = (
        (BOILERPLATE_HINTS | {"list"}) - _AMBIGUOUS_HINTS - blocks[heading_index].regions
    )
    excluded_indices = {
        index
        for element, _ in layout.boilerplate
        if _is_separate(element) and heading_index not in layout.block_ranges[element]
        for index in layout.block_ranges[element]
    }
    groups: dict[tuple[str, Hints, Hints], list[int]] = defaultdict(list)
    paragraph_count = 0
    for index, block in enumerate(blocks[heading_index:end], heading_index):
        if is_prose(block) and excluded_hints.isdisjoint(block.regions):
            markup = block.tag, block.hints, block.regions
            if index not in excluded_indices and not block.is_in_figure:
                if markup in groups or paragraph_count <= _MAX_CORE_OFFSET:
                    groups[markup].append(index)
                paragraph_count += 1
    return max(groups.values(), key=lambda group: _count_characters(blocks, group), default=[])


def _is_separate(element: Element) -> bool:
    """Return whether the markup of `element` shows unambiguously that it is not the article."""
    names = f"{element.tag} {element.attr('class', '')} {element.attr('id', '')}"
    return element.tag == "aside" or _OVERLAY_NAME.search(names) is not None


def _count_characters(blocks: list[Block], indices: Iterable[int]) -> int:
    return sum(len(blocks[index].text) for index in indices)


def _extend_to_core(
    layout: Layout, body_range: range, core_indices: list[int], removed_indices: set[int]
) -> range:
    """Return `body_range` with the adjacent part of the core, or the core if it is elsewhere."""
    blocks = layout.blocks
    if not any(index in body_range for index in core_indices):
        body_indices = (index for index in body_range if index not in removed_indices)
        if _count_characters(blocks, body_indices) >= _count_characters(blocks, core_indices):
            return body_range
        body_range = range(core_indices[0], core_indices[0] + 1)
    stop = body_range.stop
    for index in core_indices:
        gap = (other for other in range(stop, index) if other not in removed_indices)
        if index >= stop and sum(1 for _ in gap) > _MAX_CORE_GAP:
            break
        stop = max(stop, index + 1)
    return range(body_range.start, stop)


def _is_article_section(element: Element, hints: Hints, blocks: list[Block]) -> bool:
    """Return whether `element` is also marked up as the article, and is mostly paragraphs."""
    if "entry" not in hints or not hints & BOILERPLATE_HINTS <= _AMBIGUOUS_HINTS:
        return False
    paragraph_count = sum(
        is_prose(block) and block.tag == "p" and "article" in block.regions for block in blocks
    )
    return paragraph_count >= max(2, len(blocks) / 2) and not _is_separate(element)


def _remove_boilerplate(layout: Layout, core_indices: list[int]) -> set[int]:
    """Remove menus, comments and similar elements from the tree, and return their block indices."""
    cumulative_prose = [0, *accumulate(max(_score_block(block), 0) for block in layout.blocks)]
    cumulative_h1_counts = [0, *accumulate(block.tag == "h1" for block in layout.blocks)]
    removed_indices: set[int] = set()
    for element, hints in layout.boilerplate:
        block_range = layout.block_ranges[element]
        if bisect_left(core_indices, block_range.start) < bisect_left(
            core_indices, block_range.stop
        ):
            continue
        prose_length = cumulative_prose[block_range.stop] - cumulative_prose[block_range.start]
        has_h1 = cumulative_h1_counts[block_range.stop] > cumulative_h1_counts[block_range.start]
        follows_article = "comment" in hints and cumulative_prose[block_range.start] and not has_h1
        if _is_article_section(element, hints, layout.blocks[block_range.start : block_range.stop]):
            continue
        max_fraction = _MAX_BOILERPLATE_FRACTION / 3 if has_h1 else _MAX_BOILERPLATE_FRACTION
        if follows_article or prose_length <= max_fraction * cumulative_prose[-1]:
            removed_indices.update(block_range)
            element.extract()
    return removed_indices
