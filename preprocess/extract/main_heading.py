"""Heuristics that locate the article's heading and the end of the masthead in an HTML page.

They run before the classifiers, whose features include both positions.
"""

from collections.abc import Iterable, Mapping

from turbohtml import Element

from .blocks import HEADING_FONT_SIZES
from .hints import NO_HINTS
from .page import HEADING_TAGS, SENTENCE_END, Block, Page
from .title_candidates import split_words

Prominence = tuple[int, bool]  # the font size, and whether the text is bold

_MAX_BODY_DISTANCE = 8  # in blocks; allows for a byline, a date and a caption above the body
_MAX_HEADING_LENGTH = 400  # in characters
_MAX_SITE_NAME_WORDS = 8
_MAX_SITE_NAME_DEPTH = 3  # in blocks without links, from the top of the page
_MIN_SHARED_WORDS = 3  # with the lead, for a block to be on the article's topic
_SITE_HEADER_NAMES = frozenset({"masthead", "site-header", "topbar", "top-bar"})
_MIN_MENU_LINKS = 4  # an article rarely has this many links to its sections or tags


def mark_heading(page: Page) -> None:
    """Set `page.heading_index`, and `page.site_name` if the marked-up heading names the site.

    A heading that is identified only by its font or its words gets the tag "h2".
    """
    _demote_seo_headings(page)
    page.heading_index = declared_index = _find_declared_heading(page)
    if declared_index is not None and not _may_be_site_name(page, declared_index):
        return
    visual_index = _find_visual_heading(page, after_index=declared_index)
    if declared_index is not None:
        if not _is_site_name(page, declared_index, visual_index):
            return
        page.site_name = page.blocks[declared_index].text
    page.heading_index = visual_index
    if visual_index is not None and page.blocks[visual_index].tag not in HEADING_TAGS:
        page.blocks[visual_index].tag = "h2"
        del page.body_start  # clear the cache: a long heading may have counted as a paragraph


def find_masthead_end(page: Page, block_ranges: Mapping[Element, range]) -> int:
    """Return the index of the first block that may belong to the article.

    A date before it is the date of the download. Call this after `mark_heading`.

    Args:
        page: An HTML page.
        block_ranges: The indices of the blocks inside each element.
    """
    heading_index, body_start = page.heading_index, page.body_start
    if heading_index is None:
        return _find_menu_end(page.blocks, range(body_start))
    heading_text = page.blocks[heading_index].text
    duplicate_indices = (  # a page may show its heading twice
        index
        for index, block in enumerate(page.blocks[:body_start])
        if block.tag == "h1" and block.text == heading_text
    )
    article_start = min(body_start, heading_index, *duplicate_indices)
    end = _find_menu_end(page.blocks, range(article_start))
    for element, block_range in block_ranges.items():
        if block_range.start < end < block_range.stop <= article_start:
            end = block_range.stop  # the element contains the menu, but not the article
        elif element.tag == "td" and heading_index in block_range and body_start in block_range:
            end = max(end, block_range.start)
        elif (
            block_range
            and block_range.stop <= article_start
            and _is_site_header(element, page.blocks[block_range.start])
        ):
            end = max(end, block_range.stop)
    return end


def _is_site_header(element: Element, first_block: Block) -> bool:
    """Return whether `element`, which precedes the heading, is marked up as the site's header."""
    if not first_block.regions.isdisjoint(("article", "main")):
        return False
    names = f"{element.attr('class', '')} {element.attr('id', '')}".lower().split()
    is_page_header = element.tag == "header" and getattr(element.parent, "tag", "") == "body"
    return is_page_header or not _SITE_HEADER_NAMES.isdisjoint(names)


def _find_menu_end(blocks: list[Block], indices: Iterable[int]) -> int:
    """Return the index after the last sequence of links among `indices`, or 0 if there is none."""
    end = link_count = 0
    for index in indices:
        block = blocks[index]
        # Tags and share buttons are links that belong to the article.
        is_in_article = "article" in block.regions or "promotion" in block.hints
        if block.link_fraction > 0.6 and block.tag not in HEADING_TAGS and not is_in_article:
            link_count += max(sum("link" in hints for _, hints in block.runs), 1)
            end = index + 1 if link_count >= _MIN_MENU_LINKS else end
        else:
            link_count = 0
    return end


def _demote_seo_headings(page: Page) -> None:
    """Retag an <h1> that is hidden or in a breadcrumb as "div", and the next <h2> as "h1".

    Such an <h1> is for search engines, and readers see the <h2> as the heading.
    """
    is_h1_demoted = False
    for block in page.blocks[: page.body_start + 1]:
        if block.tag == "h1":
            is_breadcrumb = "menu" in block.hints or block.regions >= {"menu", "list"}
            if is_h1_demoted := is_breadcrumb or "hidden" in block.hints:
                block.tag = "div"
        elif block.tag == "h2" and is_h1_demoted and "menu" not in block.regions:
            block.tag, is_h1_demoted = "h1", False


def _find_declared_heading(page: Page) -> int | None:
    """Return the last block before the body that is an <h1> or repeats a title in the metadata."""
    titles = " ".join(
        entry.value for entry in page.metadata if entry.source == "title" or "title" in entry.key
    )
    reversed_blocks = list(enumerate(page.blocks[: page.body_start + 3]))[::-1]
    for index, block in reversed_blocks:
        repeats_title = len(block.text) > 15 and block.text in titles[:2000]
        is_content = "menu" not in block.regions and "hidden" not in block.hints
        if (repeats_title and is_content) or (block.tag == "h1" and index <= page.body_start):
            return index
    return next((index for index, block in reversed_blocks if block.tag == "h1"), None)


def _find_visual_heading(page: Page, after_index: int | None) -> int | None:
    """Return the most prominent block just above the body, preferring those on its topic."""
    blocks, body_start = page.blocks, page.body_start
    first_index = 0 if after_index is None else after_index + 1
    menu_end = _find_menu_end(blocks, range(first_index, body_start))
    first_index = max(first_index, body_start - _MAX_BODY_DISTANCE, menu_end)
    body_prominence, sort_keys = _get_body_prominence(page), {}
    for index, block in enumerate(blocks[first_index : body_start + 1], first_index):
        if len(block.text) > _MAX_HEADING_LENGTH:
            continue
        is_prominent = _is_prominent(block, body_prominence)
        shared_count = _count_shared_words(page, index)
        is_on_topic = shared_count >= max(_MIN_SHARED_WORDS, 0.3 * len(split_words(block.text)))
        is_plain_line = (
            index < body_start and not block.link_fraction and not SENTENCE_END.search(block.text)
        )
        if is_prominent or (is_on_topic and is_plain_line):
            sort_keys[index] = is_prominent and is_on_topic, _get_prominence(block), shared_count
    return max(sort_keys, key=sort_keys.__getitem__, default=None)


def _may_be_site_name(page: Page, index: int) -> bool:
    """Return whether block `index` is short, near the top, and not the title in the metadata."""
    block = page.blocks[index]
    depth = sum(not previous.link_fraction for previous in page.blocks[:index])
    if depth > _MAX_SITE_NAME_DEPTH or len(split_words(block.text)) > _MAX_SITE_NAME_WORDS:
        return False
    titles = (entry.value for entry in page.metadata if entry.key in ("og:title", "headline"))
    return not any(block.text in title for title in titles)


def _is_site_name(page: Page, declared_index: int, visual_index: int | None) -> bool:
    """Return whether the declared heading names the site, judged by its position and words."""
    is_above_menu = _find_menu_end(page.blocks, range(declared_index + 1, page.body_start)) > 0
    lacks_heading_tag = page.blocks[declared_index].tag not in HEADING_TAGS
    shared_count = _count_shared_words(page, declared_index)
    if is_above_menu and lacks_heading_tag and shared_count < _MIN_SHARED_WORDS:
        return True
    if visual_index is None or _count_shared_words(page, visual_index) <= shared_count:
        return False
    return lacks_heading_tag or (
        is_above_menu and _is_prominent(page.blocks[visual_index], _get_body_prominence(page))
    )


def _count_shared_words(page: Page, block_index: int) -> int:
    """Count the block's words in the lead, which repeats a title's words but not a site's name."""
    lead_indices = [
        index for index in page.body_indices if index >= page.body_start and index != block_index
    ]
    lead_words = split_words(" ".join(page.blocks[index].text[:600] for index in lead_indices[:4]))
    return len(set(split_words(page.blocks[block_index].text)).intersection(lead_words))


def _get_body_prominence(page: Page) -> Prominence:
    """Return the longest paragraph's prominence. Tibetan sites often enlarge all their text."""
    body_blocks = (page.blocks[index] for index in page.body_indices)
    return _get_prominence(max(body_blocks, key=lambda block: len(block.text), default=Block("")))


def _is_prominent(block: Block, body_prominence: Prominence) -> bool:
    return block.tag in HEADING_TAGS or _get_prominence(block) > body_prominence


def _get_prominence(block: Block) -> Prominence:
    run_hints = [hints for run, hints in block.runs if run.strip()] or [NO_HINTS]
    if block.tag not in HEADING_TAGS and all(hints & {"title", "headline"} for hints in run_hints):
        # The style sheet, which is not read, probably renders such a class like an <h2>.
        return max(block.font_size, HEADING_FONT_SIZES["h2"]), True
    is_bold = block.tag in HEADING_TAGS or all("bold" in hints for hints in run_hints)
    return block.font_size, is_bold
