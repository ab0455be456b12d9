"""Text direction on the HTML page, where `dir="auto"` considers only a text's first letter."""

from collections.abc import Sequence

import regex

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
_TRAILING_PUNCTUATION = regex.compile(r"(?r)[\s:,.،\-–—\p{Ps}\p{Pi}]+\Z")


def is_right_to_left(texts: Sequence[str]) -> bool:
    """Return whether the first 100 `texts` have more right-to-left than left-to-right letters."""
    sample = "".join(texts[:100])
    return len(_RIGHT_TO_LEFT.findall(sample)) > len(_LEFT_TO_RIGHT.findall(sample))


def find_opposite_direction_prefix(text: str, right_to_left: bool) -> str:
    """Return the words of the opposite direction that start `text`, or "" if there are none.

    Unless that prefix is isolated, an Arabic headline that starts with "BBC" is laid out left to
    right. A text with no letter of the direction `right_to_left` has no such prefix.
    """
    forward, opposite = _RIGHT_TO_LEFT, _LEFT_TO_RIGHT
    if not right_to_left:
        forward, opposite = opposite, forward
    first_letter = forward.search(text)
    prefix = text[: first_letter.start()] if first_letter else ""
    # Punctuation after the prefix belongs to the enclosing sentence.
    return _TRAILING_PUNCTUATION.sub("", prefix) if opposite.search(prefix) else ""
