"""Finds the lead: the standfirst and paragraphs between the title and the body's element."""

from .hints import BOILERPLATE_HINTS
from .page import HEADING_TAGS, Block, Page, is_prose, is_sentence

_MIN_STANDFIRST_LENGTH = 40
_MAX_STANDFIRST_DISTANCE = 3  # in blocks from the title
_MAX_LEAD_DISTANCE = 60  # in blocks from the title; allows for share buttons and a gallery
_DESCRIPTION_KEYS = frozenset({"description", "og:description", "twitter:description"})
_COMPARED_LENGTH = 60  # a description is often the lead, truncated


def find_lead_indices(page: Page, title_index: int) -> list[int]:
    """Return the indices of the article's blocks after block `title_index` that the body lacks."""
    # A page may have a copy of the lead for each screen size.
    seen_prefixes = {
        page.blocks[index].text[:_COMPARED_LENGTH]
        for index in page.body_indices
        if index > title_index
    }
    descriptions = {
        " ".join(entry.value.split())[:_COMPARED_LENGTH]
        for entry in page.metadata
        if entry.key in _DESCRIPTION_KEYS
    }
    title = page.blocks[title_index]
    end = title_index + 1 + _MAX_LEAD_DISTANCE
    if page.body_indices:
        end = min(end, max(page.body_start, title_index + 1 + _MAX_STANDFIRST_DISTANCE))
    lead_indices = []
    for index, block in enumerate(page.blocks[title_index + 1 : end], title_index + 1):
        prefix = block.text[:_COMPARED_LENGTH]
        if prefix in seen_prefixes or block.link_fraction >= 0.5 or block.text == title.text:
            continue
        is_description = prefix in descriptions and len(prefix) >= _MIN_STANDFIRST_LENGTH
        is_above_body = index < page.body_start or not page.body_indices
        if is_description or (is_above_body and _is_lead(block, title, index - title_index)):
            seen_prefixes.add(prefix)
            lead_indices.append(index)
    return lead_indices


def _is_lead(block: Block, title: Block, distance: int) -> bool:
    """Return whether `block`, which is `distance` blocks after `title`, is the article's text."""
    boilerplate_hints = (block.regions - title.regions) & BOILERPLATE_HINTS
    is_near_title = distance <= _MAX_STANDFIRST_DISTANCE
    if is_near_title and block.tag not in HEADING_TAGS and "list" not in block.regions:
        boilerplate_hints -= {"related"}  # "teaser" is also a class name for the standfirst
    is_hidden_label = "hidden" in block.hints - title.hints and not is_prose(block)
    if boilerplate_hints or block.is_in_figure or is_hidden_label:
        return False
    if "byline" in block.hints - title.hints and "subtitle" not in block.hints:
        return False
    is_marked_up = "subtitle" in block.hints or (is_near_title and block.tag in HEADING_TAGS)
    is_standfirst = is_marked_up and len(block.text) >= _MIN_STANDFIRST_LENGTH
    return is_standfirst or is_prose(block) or is_sentence(block)
