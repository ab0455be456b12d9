"""The normal forms of text: one for a model's input and for matching, and one for its output.

The patterns use only syntax that Oniguruma shares, since an exported tokenizer applies them too.
"""

import re
import unicodedata

WHITESPACE = re.compile("[ \t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
_BLANK = re.compile(r"[\s\u180e\u200b]*")
# A lone surrogate, left in JSON by a tool that truncated an emoji. UTF-8 cannot encode it.
_SURROGATE = re.compile("[\ud800-\udfff]")

# The contents of character classes.
# Unicode's space separators, and the blank Braille pattern and Hangul fillers used in their place.
_SPACES = "\x1f\xa0\u1680\u2000-\u200a\u202f\u205f\u2800\u3000\u3164\uffa0"
_JOINERS = "\u034f\u180b-\u180f\u200c\u200d"  # with Mongolian's separator and variation selectors
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_TAGS = "\U000e0020-\U000e007f"
# Control characters other than whitespace, and Default_Ignorable_Code_Point.
_INVISIBLES = (
    r"\x00-\x08\x0e-\x1b"
    "\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\ufe00-\ufe0f\ufeff\ufff0-\ufffc\U000e0000-\U000e0fff"
)
# Scripts in which a joiner changes a word: right-to-left and Brahmic ones, and Mongolian.
_SHAPED = (
    "\u0590-\u061b\u061d-\u109f\u1700-\u180a\u1810-\u1cff\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc"
    "\U00010800-\U00011fff\U0001e900-\U0001e95f"
)
# Scripts whose word separator is U+200B: Thai, Lao, Myanmar, Khmer, Tai, Balinese and Javanese.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff"
_MONGOLIAN = "\u1800-\u18af"
_EMOJI = "\u2190-\u27ff\u2900-\u2bff\U0001f000-\U0001faff"
_IDEOGRAPHS = "\u3001-\u303f\u3200-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"
_VARIATION_BASES = f"©®‼⁉\u2100-\u214f{_EMOJI}{_IDEOGRAPHS}{_SHAPED}"
_VISIBLE = rf"[^\s{_SPACES}{_INVISIBLES}]"

# Each alternative matches directly after a character that is significant in its context.
_SIGNIFICANT_INVISIBLE = "|".join(
    [
        f"(?<=[{_SHAPED}][{_JOINERS}])",
        f"(?<=[{_SHAPED}][{_JOINERS}]{{2}})",
        f"(?<=[{_JOINERS}])[{_SHAPED}]",
        f"(?<=[{_UNSPACED}]\u200b)[{_INVISIBLES}]{{0,8}}{_VISIBLE}",
        f"(?<={_VISIBLE}\u200b)[{_UNSPACED}]",
        f"(?<=[{_VARIATION_BASES}][{_SELECTORS}])",
        f"(?<=[{_EMOJI}]\u200d)[{_EMOJI}]",
        f"(?<=[{_EMOJI}]\ufe0f\u200d)[{_EMOJI}]",
        "(?<=\ufe0f)\u20e3",  # a keycap
        *(f"(?<=\U0001f3f4[{_TAGS}]{{{count}}})" for count in range(1, 9)),  # a regional flag
    ]
)
_SIGNIFICANT_SPACE = "|".join(
    [
        f"(?<=\u202f)[{_MONGOLIAN}]",  # it attaches a suffix
        f"(?<=[{_MONGOLIAN}]\u202f)",
        "(?<=[\u2801-\u28ff]\u2800)",
    ]
)
# Patterns and their replacements, which `normalize_text` applies in order.
SUBSTITUTIONS = (
    (f"[{_INVISIBLES}](?!{_SIGNIFICANT_INVISIBLE})", ""),
    (f"[{_SPACES}](?!{_SIGNIFICANT_SPACE})", " "),
)
_IRREGULAR = re.compile(f"[{_INVISIBLES}{_SPACES}\ud800-\udfff]")


def normalize_text(text: str) -> str:
    """Return `text` as one NFC line, with plain spaces and no insignificant invisible characters.

    A model reads an unfamiliar space or an invisible character as part of a word. Joiners,
    variation selectors, U+200B and U+202F are kept only in the scripts and emoji that need them.
    """
    is_printable = text.isprintable()
    if not (is_printable and text.isascii()) and _IRREGULAR.search(text):
        for pattern, replacement in SUBSTITUTIONS:
            text = re.sub(pattern, replacement, text)  # compiled on first use, not at import
        return to_nfc_line(text)
    if not is_printable or "  " in text:
        text = " ".join(text.split())
    return unicodedata.normalize("NFC", text.strip(" "))


def to_nfc_line(text: str) -> str:
    """Return `text` as one NFC line with single spaces and no byte-order marks; "" if blank.

    Unlike `normalize_text`, it keeps every other character. It is for a model's output, and for
    scores that must equal those of other tools.
    """
    if not text.isprintable() or "  " in text:  # most text has nothing to replace
        text = WHITESPACE.sub(" ", _SURROGATE.sub("\ufffd", text.replace("\ufeff", "")))
    return "" if _BLANK.fullmatch(text) else unicodedata.normalize("NFC", text.strip(" "))
