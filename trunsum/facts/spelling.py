"""Compare spellings of a name across inflections, languages and scripts."""

import re
from functools import lru_cache

import regex
from anyascii import anyascii
from rapidfuzz.distance import Indel, Prefix

# A dotted abbreviation, a Han character, or a run of letters of one script.
WORD = regex.compile(
    r"""
      (?:\p{Lu}\.)+\p{Lu}\b\.? | \p{Han} | [\p{Katakana}ー]+ | \p{Hiragana}+
    | \p{Latin}[\p{Latin}\p{M}\u00ad]*
    | [\p{L}--\p{Latin}][[\p{L}\p{M}\u200c\u200d]--\p{Latin}--\p{Han}]*
    """,
    regex.V1 | regex.VERBOSE,
)
MIN_STEM_LENGTH = 4
_MAX_SUFFIX_LENGTH = 6
# The ending of a plural, a case, a demonym or an adjective, mainly of English and German.
ENDING = re.compile(
    r"[aeiouy]{0,2}[mns]?|(?:[aeiln]|es)*"
    r"(?:(?:an|ic|is[mt]|ite)s?|ese|ish|(?:er|isch)(?:e?[mnrs]?|in|innen)|sk.*)"
)
_MIN_SIMILARITY = 0.8
# Letters that romanizations interchange. Each row is a pattern and its replacement, in order.
_PHONETIC_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        ("t?sch|t?sh|t?ch|zh|t?s|t?z|c(?=[eiy])", "s"),
        ("x", "ks"),
        ("[cq]", "k"),
        ("ph", "f"),
        ("[vw]", "v"),
        ("(?<=[^aeiou])h", ""),
        ("[jy]", "i"),
        ("(?<=[aou])e|o(?=u)", ""),
        (r"(.)\1+", r"\1"),
    ]
]
# The consonants that each Latin letter may become in another script, once that is romanized.
_TRANSLITERATIONS = {
    letter: pattern
    for letters, pattern in {
        "bp": "[bpf]",
        "f": "[bpf]?",
        "vw": "[bfv]?",
        "c": "[cgkqst]{1,2}",
        "kq": "[gkqx]",
        "gj": "[dgjkqz]{0,2}",
        "sz": "[cjstxz]{1,2}",
        "x": "[gk]?[jsz]",
        "dt": "[cdjstz]{1,2}",
        "lr": "[lr]?",
        "mn": "[mn]",
    }.items()
    for letter in letters
}
_MAX_TRANSLITERATED_LETTERS = 12


@lru_cache(maxsize=2**16)
def fold_word(word: str) -> str:
    """Return `word` romanized, as lower-case ASCII letters."""
    return "".join(filter(str.isalpha, anyascii(word).lower())) or word


def fold_words(text: str) -> list[str]:
    if text.isascii() and text.isalpha():  # the same result, several times faster
        return [text.lower()]
    return list(map(fold_word, WORD.findall(text)))


def is_inflection(first: str, second: str) -> bool:
    """Return whether two folded words differ only in their endings."""
    shorter, longer = sorted((first, second), key=len)
    stem_length = Prefix.similarity(first, second)
    if stem_length < MIN_STEM_LENGTH:
        return longer == shorter + "s"
    max_replaced = 1 if stem_length == MIN_STEM_LENGTH else 2
    return (
        len(shorter) - stem_length <= max_replaced
        and len(longer) - stem_length <= _MAX_SUFFIX_LENGTH
    )


def has_derivational_endings(first: str, second: str) -> bool:
    """Return whether two folded words are one stem, each with an `ENDING`."""
    length = Prefix.similarity(first, second)
    return any(
        ENDING.fullmatch(first, start) and ENDING.fullmatch(second, start)
        for start in range(max(length - 2, 0), length + 1)
    )


def is_respelling(first: str, second: str, *, is_cross_lingual: bool) -> bool:
    """Return whether two folded words are phonetically equal, as "mueller" and "muller" are.

    Across languages, a vowel may differ too. A missing consonant is a misspelling.
    """
    first, second = _compute_phonetic_key(first), _compute_phonetic_key(second)
    if first == second or not is_cross_lingual:
        return first == second
    if is_inflection(first, second) and has_derivational_endings(first, second):
        return True
    first, second = first.removesuffix("s"), second.removesuffix("s")
    return (
        Indel.normalized_similarity(first, second) >= _MIN_SIMILARITY
        and min(len(first), len(second)) >= MIN_STEM_LENGTH
        and _get_consonants(first) == _get_consonants(second)
    )


def is_transliteration(latin_word: str, other_word: str) -> bool:
    """Return whether a folded word of another script has the consonants of a folded Latin word.

    `other_word` may have one more before them and any after them, as particles attach to names.
    """
    return _compile_transliteration(latin_word).match(_get_consonants(other_word)) is not None


@lru_cache(maxsize=2**16)
def _compute_phonetic_key(word: str) -> str:
    for pattern, replacement in _PHONETIC_RULES:
        word = pattern.sub(replacement, word)
    return word


@lru_cache(maxsize=2**12)
def _compile_transliteration(word: str) -> re.Pattern[str]:
    letters = re.sub(r"(.)\1+", r"\1", word[:_MAX_TRANSLITERATED_LETTERS]).replace("ck", "k")
    return re.compile(".?" + "".join(_TRANSLITERATIONS.get(letter, "") for letter in letters))


@lru_cache(maxsize=2**16)
def _get_consonants(word: str) -> str:
    return re.sub("[aehiouwy]", "", re.sub(r"(.)\1+", r"\1", word))
