"""Parses plain text, such as a wire story, into a Page, and applies the title rules for it."""

import re
from collections.abc import Iterator, Sequence

from trunsum.text.languages import is_unspaced_text
from trunsum.text.normalize import to_nfc_line

from ..common.markup import ANSI_ESCAPE_PATTERN
from .page import SENTENCE_END, Block, Page
from .title_candidates import TitleCandidate

_WRAP_WIDTHS = range(50, 101)
_HEADER = re.compile(r"(headline|title|subject|date|published|from|to|source|slug):\s+", re.I)
_TITLE_HEADERS = ("headline", "title", "subject")
_MAX_HEADER_LINES = 12
# Wire formats delimit a story with control characters.
_CONTROL_SEQUENCE = re.compile(rf"{ANSI_ESCAPE_PATTERN}|[\x00-\x08\x0e-\x1b\x7f]")
_MAX_UNSPACED_TITLE_LENGTH = 80  # in characters
_MIN_SENTENCE_LENGTH = 15


def parse_text(text: str) -> Page:
    """Parse plain text: remove control sequences, join wrapped lines, and detect header lines."""
    return build_text_page(list(_unwrap_lines(_CONTROL_SEQUENCE.sub("", text).splitlines())))


def build_text_page(paragraphs: Sequence[str]) -> Page:
    """Return a page with one block a paragraph. A header's name becomes the tag of its block."""
    blocks = [Block(text) for text in map(to_nfc_line, paragraphs) if text]
    for block in blocks[:_MAX_HEADER_LINES]:
        if header := _HEADER.match(block.text):
            block.tag, block.text = header[1].lower(), block.text[header.end() :]
    body_indices = [index for index, block in enumerate(blocks) if not block.tag]
    return Page(blocks, body_indices, is_html=False)


def apply_title_rules(
    page: Page, predicted: TitleCandidate | None, dateline_index: int | None
) -> TitleCandidate | None:
    """Return the title of a plain-text `page`: `predicted`, unless a layout rule overrides it."""
    blocks = page.blocks[:15]
    for index, block in enumerate(blocks):
        if block.tag in _TITLE_HEADERS:
            return TitleCandidate(block.text, block_indices=[index])
    sentence_indices = [
        index
        for index, block in enumerate(blocks)
        if index != dateline_index and not block.tag and _is_sentence(block.text)
    ]
    # The classifier counts words, so it misses Chinese and Japanese titles.
    if sentence_indices[:1] == [1] and dateline_index != 0 and not blocks[0].tag:
        first_line = blocks[0].text
        if len(first_line) < _MAX_UNSPACED_TITLE_LENGTH and is_unspaced_text([first_line]):
            return TitleCandidate(first_line, block_indices=[0])
    if predicted is None or predicted.text.endswith("。"):  # CJK titles have no full stop
        return None
    indices = predicted.block_indices
    is_in_body = indices and sentence_indices and indices[0] > sentence_indices[0]
    return None if is_in_body else predicted


def _is_sentence(text: str) -> bool:
    has_terminator = bool(SENTENCE_END.search(text)) or text.endswith("།")
    return has_terminator and len(text) >= _MIN_SENTENCE_LENGTH


def _unwrap_lines(lines: list[str]) -> Iterator[str]:
    """Yield paragraphs, joining the lines that were wrapped to a fixed width."""
    lines = [line.rstrip() for line in lines]
    width = max(map(len, lines), default=0)
    paragraph: list[str] = []
    for line in lines:
        if paragraph and not (width in _WRAP_WIDTHS and _is_continuation(paragraph, line, width)):
            yield " ".join(paragraph)
            paragraph = []
        if line:
            paragraph.append(line)
    yield " ".join(paragraph)


def _is_continuation(paragraph: list[str], line: str, width: int) -> bool:
    previous_line = paragraph[-1]
    if not line or _get_indent(line) > _get_indent(previous_line) or _HEADER.match(line):
        return False
    if len(paragraph) == 1 and previous_line.isupper() and not line.isupper():
        return False
    # The previous line was wrapped only if the next word did not fit on it.
    next_word_length = 1 if is_unspaced_text([line]) else len(line.split()[0])
    return len(previous_line) + 1 + next_word_length > 0.9 * width


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())
