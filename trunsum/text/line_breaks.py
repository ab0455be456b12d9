"""Distinguishing word wrap from a line break that ends a heading, a list item or an address."""

from itertools import pairwise

import regex

from trunsum.text.translation_segments import BEFORE_ORDINAL, INITIAL_WORDS, LINE_MARKER
from trunsum.text.untranslatable import is_untranslatable

# Wrapped lines of a proportional font, as copied from a PDF, differ in their character counts.
_MIN_WRAPPED_FRACTION = 0.75
_TERMINATOR = regex.compile(r"[\p{Sentence_Terminal}།](?![a-z0-9])")
_FINAL_TERMINATOR = regex.compile(r"[\p{Sentence_Terminal}།]\W{0,16}$")
_CONTINUATION = regex.compile(r"[,،、，\-]$")
_FIRST_WORD = regex.compile(r"\W*+(\w{0,24})")


def group_wrapped_lines(lines: list[str]) -> list[str]:
    """Join the lines of a paragraph with LF where the break is word wrap, and return the groups.

    Args:
        lines: The paragraph's lines, which are normalized and not blank.
    """
    if len(lines) == 1:
        return lines
    prose = [line for line in lines if not is_untranslatable(line)]
    width = max(map(len, prose), default=0)
    is_list = sum(bool(LINE_MARKER.match(line)) for line in lines) > 1
    has_terminator = any(map(_TERMINATOR.search, prose))
    groups = [[lines[0]]]
    for line, next_line in pairwise(lines):
        if _is_word_wrap(line, next_line, width, is_list, has_terminator):
            groups[-1].append(next_line)
        else:
            groups.append([next_line])
    return ["\n".join(group) for group in groups]


def _is_word_wrap(
    line: str, next_line: str, width: int, is_list: bool, has_terminator: bool
) -> bool:
    """Return whether a sentence may continue from `line` into `next_line`.

    Args:
        line: The line before the break.
        next_line: The line after it.
        width: The length of the paragraph's longest line of prose.
        is_list: Whether several lines of the paragraph start with a marker.
        has_terminator: Whether the paragraph has any sentence terminator.
    """
    marker = LINE_MARKER.match(next_line)
    if line.startswith(("# ", "##")) or (marker and is_list):
        return False
    if is_untranslatable(line):
        return False
    if is_untranslatable(next_line):  # It may be the end of a sentence: "in the year\n2031."
        return bool(_FINAL_TERMINATOR.search(next_line)) and not _FINAL_TERMINATOR.search(line)
    first_word = _FIRST_WORD.match(next_line, marker.end() if marker else 0)
    assert first_word
    if (
        first_word[1][:1].islower()
        or _CONTINUATION.search(line)
        or BEFORE_ORDINAL.fullmatch(line.rpartition(" ")[2])  # An article or a preposition.
    ):
        return True
    if first_word[1] in INITIAL_WORDS or (marker and line.endswith(":")):
        return False
    if not has_terminator and first_word[1][:1].isupper():
        return False
    return len(line) + 1 + len(first_word[0]) > _MIN_WRAPPED_FRACTION * width
