"""Distinguish common words from names where case does not, with simplemma's word lists."""

import re
from functools import lru_cache

from trunsum.facts.word_list import WordList, load_word_list

# Frequent names in news that the English list also has as lower-case words.
_ENGLISH_HOMOGRAPHS = frozenset(
    """
    adobe airbus ajax alexander amazon android angela ankara anna apple arab arctic atlantic baltic
    bangkok barry berlin billy bob bobby brad brian burke bush butler caribbean carl carter castro
    chandler charleston chevron christ cisco colin cooper costa cox dell diane dodd dow drake
    fleming fletcher ford fox freeman glen google gore graham harry henry hogan jack jake jay jenny
    jersey jimmy joe john jones josh julia kane ken kent khan kirk kodak lee lisa london macron
    madonna manila maria martin matt max mike miller mitch morgan muller murphy musk nazi nelson
    newton nick oracle oxford pacific pence pentagon perry peter ralph reagan rick roger rogers ross
    rudd sam sanders sean shanghai siemens skype smith spencer steven ted terry tesla thatcher tom
    tommy tony trump twitter victoria wales walker walter wang warren wellington xi yahoo
    """.split()  # noqa: SIM905
)
_UNLISTED_ENGLISH_WORDS = {"continental", "hardline", "hasn", "her", "lesser", "shouldn"}
_ENGLISH_PREFIX = re.compile("(?:anti|cyber|de|mis|non|over|pre|re|super|under|un)(?=.{5})")
# Languages that capitalize every noun.
NOUN_CAPITALIZING_LANGUAGES = {"de", "lb"}
_GERMAN_NOUN_ENDINGS = ("e", "en", "n", "es", "nen")
_MIN_HEAD_LENGTH = 4
_MAX_COMPOUND_LENGTH = 60


@lru_cache(maxsize=2**16)
def is_common_word(word: str, language: str) -> bool | None:
    """Return whether the capitalized `word` is a common word; None if `language` has no list."""
    words, lower = load_word_list(language), word.lower()
    if not words:
        return None
    if language in NOUN_CAPITALIZING_LANGUAGES:
        return lower in words or _is_common_noun(lower, words)
    if language != "en":
        return lower in words
    prefix = _ENGLISH_PREFIX.match(lower)
    return lower not in _ENGLISH_HOMOGRAPHS and (
        lower in words
        or lower in _UNLISTED_ENGLISH_WORDS
        or (prefix is not None and lower[prefix.end() :] in words)
    )


def has_capitalized_entry(word: str, language: str) -> bool:
    """Return whether the word list, if `language` has one, has `word` with a capital."""
    words = load_word_list(language)
    return not words or word.capitalize() in words


def _is_common_noun(word: str, words: WordList) -> bool:
    """Return whether the lower-case German `word` is a listed noun, or a compound of one."""
    if word in _ENGLISH_HOMOGRAPHS:
        return False
    if (noun := word.capitalize()) in words:
        # The list has names too. They take no ending but "s", and the English list has many.
        is_inflected = any(noun + ending in words for ending in _GERMAN_NOUN_ENDINGS)
        return is_inflected or is_common_word(word, "en") or noun not in load_word_list("en")
    indices = range(1, min(len(word), _MAX_COMPOUND_LENGTH))
    parts = [word[index:] for index in indices[2:] if len(word) - index >= _MIN_HEAD_LENGTH]
    parts += [word[:index] for index in indices[_MIN_HEAD_LENGTH:-2]]
    return any(part in words or part.capitalize() in words for part in parts)
