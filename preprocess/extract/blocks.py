"""Segments the visible text of an HTML tree into blocks, in one traversal."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from turbohtml import Element, Node, Text

from trunsum.text.normalize import to_nfc_line

from .hints import BOILERPLATE_HINTS, NO_HINTS, REGION_HINTS, Hints, get_element_hints
from .page import HEADING_TAGS, Block, MetadataEntry

_INVISIBLE_SELECTOR = (
    "script,style,noscript,template,title,svg,iframe,select,textarea,video,audio,object,"
    "rt,rp,rtc,annotation,"
    "img,source,input"  # these have no text, and removing them is faster than visiting them
)
_INLINE_TAGS = frozenset(
    """
    a abbr b bdi bdo big cite code data del dfn em font i img ins kbd mark meta nobr q rb ruby s
    samp small span strike strong sub sup time tt u var wbr
    """.split()  # noqa: SIM905
)
_DATE_HINTS = frozenset({"date", "time", "published"})
_DATE_ATTRIBUTES = ("datetime", "content", "title", "data-date", "data-time", "data-timestamp")

# All font sizes are in pixels.
HEADING_FONT_SIZES = {"h1": 32, "h2": 24, "h3": 19}
_DEFAULT_FONT_SIZE = 16
_FONT_TAG_SIZES = (10, 13, 16, 18, 24, 32, 48)  # of <font size=1> to <font size=7>
_SIZE_ATTRIBUTE = re.compile(r"\s*([-+]?)(\d)")
_CSS_FONT_SIZE = re.compile(r"font-size\s*:\s*(\d{1,3}(?:\.\d+)?)(px|pt|em|%)", re.I)


@dataclass(slots=True)
class _StackFrame:
    """The traversal state of an element that has been entered and not yet exited."""

    element: Element
    children: Iterator[Node]
    first_block_index: int = 0
    is_block: bool = True
    block_tag: str = "div"  # the tag of the block that its text belongs to
    font_size: int = _DEFAULT_FONT_SIZE
    element_hints: Hints = NO_HINTS
    element_and_parent_hints: Hints = NO_HINTS
    local_hints: Hints = NO_HINTS  # of the element, its parent and its grandparent
    regions: Hints = NO_HINTS


class Layout:
    """The blocks under `root`. Invisible elements, such as scripts, are removed from `root`.

    Attributes:
        blocks: The blocks, in document order.
        metadata: The attribute values that may be dates.
        block_ranges: The indices of the blocks inside each block-level element.
        boilerplate: The block-level elements that have a boilerplate hint, with their hints.
    """

    def __init__(self, root: Element) -> None:
        self.blocks: list[Block] = []
        self.metadata: list[MetadataEntry] = []
        self.block_ranges: dict[Element, range] = {}
        self.boilerplate: list[tuple[Element, Hints]] = []
        # The state of the unfinished block.
        self._runs: list[tuple[str, Hints]] = []
        self._link_length = self._font_size = 0
        self._walk_tree(root.remove(_INVISIBLE_SELECTOR))

    def _walk_tree(self, root: Element) -> None:
        stack = [_StackFrame(root, iter(root))]
        while stack:  # iterative, since unclosed tags can nest thousands of levels deep
            frame = stack[-1]
            for node in frame.children:
                if isinstance(node, Text):
                    self._add_text(node.data, frame)
                elif isinstance(node, Element):
                    stack.append(self._open_element(node, frame))
                    break
            else:
                stack.pop()
                if frame.is_block:
                    if self._runs:
                        self._finish_block(frame)
                    block_range = range(frame.first_block_index, len(self.blocks))
                    self.block_ranges[frame.element] = block_range
                    if frame.block_tag == "figure":
                        for block in self.blocks[frame.first_block_index :]:
                            block.is_in_figure = True
                    if not BOILERPLATE_HINTS.isdisjoint(frame.element_hints):
                        self.boilerplate.append((frame.element, frame.element_hints))
                elif frame.block_tag in HEADING_TAGS and frame.element.tag not in _INLINE_TAGS:
                    self._add_text(" ", frame)

    def _open_element(self, element: Element, parent: _StackFrame) -> _StackFrame:
        tag, get_attribute = element.tag, element.attr
        if tag == "a" and get_attribute("href") is None and get_attribute("name"):
            tag = "span"  # a link's target, which is often left unclosed
        hints = get_element_hints(
            tag,
            f"{get_attribute('class', '')} {get_attribute('id', '')} "
            f"{get_attribute('itemprop', '')}",
        )
        is_block = tag not in _INLINE_TAGS
        if is_block and parent.block_tag in HEADING_TAGS and tag not in HEADING_TAGS and tag != "p":
            is_block = False  # a heading that is broken into lines stays one block
            self._add_text(" ", parent)
        if is_block and self._runs:
            self._finish_block(parent)
        element_and_parent_hints = parent.element_hints
        local_hints, regions = parent.element_and_parent_hints, parent.regions
        if hints:  # most elements have none
            element_and_parent_hints, local_hints, regions = _merge_hints(
                hints, element_and_parent_hints, local_hints, regions
            )
        if not _DATE_HINTS.isdisjoint(hints) or tag in ("meta", "abbr"):
            for name in _DATE_ATTRIBUTES:
                if value := get_attribute(name):
                    key, entry_hints = " ".join(hints), local_hints | regions
                    self.metadata.append(
                        MetadataEntry("attribute", key, value, len(self.blocks), entry_hints)
                    )
                    break
        return _StackFrame(
            element,
            iter(element),
            len(self.blocks),
            is_block,
            tag if is_block else parent.block_tag,
            _compute_font_size(element, tag, parent.font_size),
            hints,
            element_and_parent_hints,
            local_hints,
            regions,
        )

    def _add_text(self, text: str, frame: _StackFrame) -> None:
        if not text.isspace():
            size = frame.font_size
            self._font_size = min(self._font_size, size) if self._runs else size
            self._runs.append((text, frame.local_hints))
            if "link" in frame.regions:
                self._link_length += len(text.strip())
        elif self._runs:
            self._runs.append((text, frame.local_hints))

    def _finish_block(self, frame: _StackFrame) -> None:
        runs, link_length = self._runs, self._link_length
        self._runs, self._link_length = [], 0
        if text := to_nfc_line("".join([run for run, _ in runs]).strip()):
            link_fraction = min(link_length / len(text), 1.0)
            tag, hints = frame.block_tag, frame.local_hints
            self.blocks.append(
                Block(text, tag, runs, hints, frame.regions, link_fraction, self._font_size)
            )


@lru_cache(maxsize=20_000)  # a page repeats a few combinations thousands of times
def _merge_hints(
    hints: Hints, parent_hints: Hints, parent_and_grandparent_hints: Hints, regions: Hints
) -> tuple[Hints, Hints, Hints]:
    """Add an element's `hints` to each of the three sets that it inherits."""
    return (
        hints | parent_hints,
        hints | parent_and_grandparent_hints,
        regions | (hints & REGION_HINTS),
    )


def _compute_font_size(element: Element, tag: str, parent_size: int) -> int:
    """Return the font size that the element's tag and attributes set. Style sheets are not read."""
    if (style := element.attr("style")) and (match := _CSS_FONT_SIZE.search(style)):
        pixels_per_unit = {"px": 1, "pt": 4 / 3, "em": parent_size, "%": parent_size / 100}
        return round(min(float(match[1]) * pixels_per_unit[match[2].lower()], 200))
    if tag == "font" and (match := _SIZE_ATTRIBUTE.match(element.attr("size") or "")):
        level = 3 + int(match[0]) if match[1] else int(match[2])
        return _FONT_TAG_SIZES[min(max(level, 1), 7) - 1]
    return parent_size + 3 if tag == "big" else HEADING_FONT_SIZES.get(tag, parent_size)
