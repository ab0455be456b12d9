"""Removal of markup, emoji and control characters from a text. All other characters are kept."""

import re
import unicodedata

import regex

from trunsum.text.languages import is_unspaced_text, split_subtags
from trunsum.text.normalize import normalize_text

from ..common.character_classes import count_characters, to_code_points
from ..common.markup import ANSI_ESCAPE_PATTERN, remove_markup

_PICTOGRAPH = r"""[
    \p{Emoji_Presentation} \p{Emoji_Modifier} \p{Regional_Indicator}
    [ \p{Extended_Pictographic} -- [©®™‼⁉ℹ〰♀♂ \p{Block=Arrows} \p{Sm}] ]
    [ [\u2500-\u27bf\u2b00-\u2bff] && \p{So} -- [♀♂♭♮♯○◌❛-❞] ]
]""".replace(" ", "").replace("\n", "")
# Non-whitespace controls, the soft hyphen, directional overrides, replacement characters,
# noncharacters and lone surrogates.
_NONPRINTING = (
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u202a-\u202e\u2066-\u2069\ufffc-\uffff\p{Cs}]"
)
_PRESENTATION_FORM = r"[[\ufb50-\ufdc7\ufe80-\ufefc]&&\p{L}]"
# A text with none of these skips the slower regex substitutions.
_NEEDS_SUBSTITUTION = rf"[{_PICTOGRAPH}{_NONPRINTING}{_PRESENTATION_FORM}\ufe0f\u20e3\p{{Co}}]"

_EMOJI = regex.compile(
    rf"""(?:
        (?: {_PICTOGRAPH} | \p{{Extended_Pictographic}}\ufe0f | [0-9\#*]\ufe0f?\u20e3 )
        (?: [\ufe0e\ufe0f\U000e0020-\U000e007f] | \u200d\p{{Extended_Pictographic}}? )*+
        # A web font's icon. In runs or words, private-use characters are a legacy font's letters.
      | (?<!\S) \p{{Co}} (?!\S)
    )++""",
    regex.V1 | regex.VERBOSE,
)
_CONTROL_SEQUENCE = regex.compile(rf"{ANSI_ESCAPE_PATTERN}|[{_NONPRINTING}\ufe0f]", regex.V1)
_PRESENTATION_FORM_RUN = regex.compile(f"{_PRESENTATION_FORM}+", regex.V1)
# Uyghur's e and h have no presentation forms, so texts use those of the Arabic heh.
_UYGHUR_PRESENTATION_FORMS = str.maketrans("\ufee9\ufeea\ufeeb\ufeec", "\u06d5\u06d5\u06be\u06be")
# UTF-8 punctuation decoded as Latin-1. Removing its control characters would leave only "â".
_MOJIBAKE = re.compile("\xe2[\x80-\x9f][\x80-\xbf]")
_TWO_WORD_CHARACTERS = regex.compile(r"\w\w")


def normalize_article_text(text: str, lang: str) -> str:
    """Return `text` as normalized, non-blank lines. `lang` selects the rules for Uyghur."""
    text = remove_markup(text)
    if count_characters(_NEEDS_SUBSTITUTION, to_code_points(text)):
        text = _MOJIBAKE.sub(lambda match: match[0].encode("latin-1").decode(), text)
        text = _CONTROL_SEQUENCE.sub("", _EMOJI.sub(_get_emoji_replacement, text))
        if split_subtags(lang)[0] in ("ug", "uig"):
            text = text.translate(_UYGHUR_PRESENTATION_FORMS)
        text = _PRESENTATION_FORM_RUN.sub(
            lambda match: unicodedata.normalize("NFKC", match[0]), text
        )
    lines = (normalize_text(line) for line in text.splitlines())
    return "\n".join(filter(None, lines))


def _get_emoji_replacement(emoji: regex.Match[str]) -> str:
    """Return a space if removing the match `emoji` would join two words, and otherwise nothing."""
    text, (start, end) = emoji.string, emoji.span()
    neighbours = text[start - 1 : start] + text[end : end + 1]
    joins_words = _TWO_WORD_CHARACTERS.match(neighbours) and not is_unspaced_text([neighbours])
    return " " if joins_words else ""
