"""The parsed form of a page, which is the same for HTML and plain text."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .hints import NO_HINTS, Hints

HEADING_TAGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
SENTENCE_END = re.compile(r"[.。।۔᠃][\"”’»]?$")
_SENTENCE_TERMINATOR = re.compile(r"[.!?。！？।॥۔؟᠃།።։။។][\"“”’»«」』)]*$")
_CJK_CHARACTER = re.compile("[\u3040-\u9fff\uac00-\ud7af]")


@dataclass(slots=True)
class Block:
    """Text that a browser renders on separate lines, such as a heading, paragraph or menu item."""

    text: str
    tag: str = ""  # in plain text, the name of a header line such as "Date:", in lowercase
    runs: list[tuple[str, Hints]] = field(default_factory=list)  # the text between inline tags
    hints: Hints = NO_HINTS  # of its element, parent and grandparent
    regions: Hints = NO_HINTS  # the `REGION_HINTS` of its element and all ancestors
    link_fraction: float = 0.0  # the fraction of its characters that are inside links
    font_size: int = 0  # the minimum over its runs, in pixels
    is_in_figure: bool = False

    def find_run_hints(self, text: str) -> Hints:
        """Return the hints of the first run that contains `text`, or else those of the block."""
        return next((hints for run, hints in self.runs if text in run), self.hints)


class MetadataEntry(NamedTuple):
    """A machine-readable value that is not part of the page's visible text."""

    source: str  # such as "meta", "json-ld" or "attribute"
    key: str
    value: str
    block_index: int | None = None  # for an attribute of a visible element
    hints: Hints = NO_HINTS


@dataclass
class Page:
    """A page as a sequence of blocks, with its metadata."""

    blocks: list[Block]
    body_indices: list[int]  # the blocks of the article's text
    metadata: list[MetadataEntry] = field(default_factory=list)
    language: str = ""
    url: str = ""
    is_html: bool = True
    heading_index: int | None = None  # the heuristic estimate of the article's heading
    site_name: str = ""  # set only if the site's name is marked up like the article's heading
    masthead_end: int = 0  # the blocks before this index belong to the site, not to the article

    @cached_property
    def body_start(self) -> int:
        """The index of the first body block that is a paragraph, or else of the first one."""
        predicate = is_prose if self.is_html else is_paragraph
        indices = (index for index in self.body_indices if predicate(self.blocks[index]))
        return next(indices, self.body_indices[0] if self.body_indices else 0)


def is_prose(block: Block) -> bool:
    """Return whether `block` is long, is not a heading, and is mostly outside links."""
    text = block.text
    is_long = len(text) > 120 or (len(text) > 40 and _CJK_CHARACTER.search(text) is not None)
    return is_long and block.tag not in HEADING_TAGS and block.link_fraction < 0.5


def is_sentence(block: Block) -> bool:
    """Return whether `block` is mostly outside links, and has the length and end of a sentence."""
    text = block.text
    return (
        len(text) > 15
        and block.link_fraction < 0.5
        and block.tag not in HEADING_TAGS
        and _SENTENCE_TERMINATOR.search(text[-3:]) is not None
        and (len(text) > 40 or _CJK_CHARACTER.search(text) is not None)
    )


def is_paragraph(block: Block) -> bool:
    """Return whether `block` is very long, or is long and ends with a sentence terminator.

    In plain text, which has no tags, length alone does not distinguish it from a long title.
    """
    has_terminator = SENTENCE_END.search(block.text[-3:]) is not None
    return len(block.text) > 400 or (has_terminator and (len(block.text) > 80 or is_prose(block)))
