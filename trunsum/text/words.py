"""Word tokenization for ROUGE, in every script. On ASCII text it matches rouge-score's."""

import re
from itertools import islice

import regex

# Joiners, variation selectors and soft hyphens affect only how a word is rendered, and a narrow
# no-break space joins a Mongolian suffix to its stem. A zero-width space does separate words.
_INVISIBLE = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}--\u200b]|\u202f(?=\p{Mongolian})", regex.V1
)
# Scripts that put no space between words. Complex_Context is Thai, Lao, Khmer, Myanmar, etc.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Yi}\p{Line_Break=Complex_Context}]"
_WORD = r"[\p{L}\p{M}\p{N}]"
_TOKEN = regex.compile(
    rf"""
      [{_WORD}--{_UNSPACED}--\p{{Tibetan}}]+    # a word or a number
    | [{_WORD}&&\p{{Tibetan}}]+                 # a syllable: the tsheg is punctuation
    | {_WORD}\p{{M}}*                           # an unspaced character, with its marks
    """,
    regex.V1 | regex.VERBOSE,
)
_ASCII_TOKEN = re.compile(r"[a-z0-9]+")


def tokenize_words(text: str) -> list[str]:
    """Return lower-case runs of letters, marks and digits, or characters in unspaced scripts."""
    if text.isascii():  # the same tokens, several times faster
        return _ASCII_TOKEN.findall(text.lower())
    # `str.lower` maps the Turkish İ to two characters, which would match no lower-case word.
    return _TOKEN.findall(_INVISIBLE.sub("", text).replace("İ", "i").lower())


def truncate_to_tokens(text: str, max_tokens: int) -> str:
    """Return `text` up to the end of token number `max_tokens`, or all of it if that is last."""
    tokens = list(islice(_TOKEN.finditer(_INVISIBLE.sub("", text)), max_tokens + 1))
    if len(tokens) <= max_tokens:
        return text
    end = tokens[max_tokens - 1].end() if max_tokens else 0
    for invisible in _INVISIBLE.finditer(text):  # each removed character shifts the offset
        if invisible.start() > end:
            break
        end += 1
    return text[:end]
