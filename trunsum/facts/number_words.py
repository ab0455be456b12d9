"""A language's number words, from CLDR's spell-out rules and compact number patterns."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import regex

from trunsum.facts.locales import load_locales

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

# The tables below hold only what CLDR lacks. Each maps a value to its words; _ is a space.
_EXTRA_CARDINALS: dict[str, dict[float, str]] = {
    "en": {0.5: "half_a"},
    "de": {0.5: "einhalb eine_halbe einer_halben", 1.5: "anderthalb eineinhalb"},
    "ne": {1.5: "डेढ", 2.5: "अढाई"},
    "bo": {
        1: "གཅིག དང་པོ",
        2: "གཉིས ཉིས",
        3: "གསུམ སུམ",
        4: "བཞི",
        5: "ལྔ",
        6: "དྲུག",
        7: "བདུན",
        8: "བརྒྱད",
        9: "དགུ",
        10: "བཅུ བཅོ",
        20: "ཉི་ཤུ ཉི་ཤུ་རྩ ཉེར",
        30: "སུམ་ཅུ སུམ་ཅུ་སོ",
        40: "བཞི་བཅུ བཞི་བཅུ་ཞེ",
        50: "ལྔ་བཅུ ལྔ་བཅུ་ང",
        60: "དྲུག་ཅུ དྲུག་ཅུ་རེ",
        70: "བདུན་ཅུ བདུན་ཅུ་དོན",
        80: "བརྒྱད་ཅུ བརྒྱད་ཅུ་གྱ",
        90: "དགུ་བཅུ དགུ་བཅུ་གོ",
    },
}
_EXTRA_SCALES: dict[str, dict[float, str]] = {
    "en": {1e5: "lakh lakhs", 1e6: "millions", 1e7: "crore crores", 1e9: "billions"},
    "hi": {1e6: "मिलियन", 1e9: "बिलियन"},
    "ne": {1e6: "मिलियन", 1e9: "अर्ब बिलियन", 1e11: "खर्ब"},
    "zh": {10: "十", 1e4: "萬", 1e8: "億"},
    "ja": {10: "十"},
}
_EXTRA_ABBREVIATIONS = {"en": {1e6: "mn mln mil", 1e7: "cr", 1e9: "bn bln", 1e12: "tn trn"}}
# Words that support a number in an output, but that are not themselves checked.
_IMPLIED_NUMBERS = {
    "en": {2: "both couple pair twice double twins", 10: "decade", 12: "dozen", 50: "half"},
    "de": {2: "beide paar doppel zwilling", 10: "jahrzehnt", 12: "dutzend", 50: "hälfte"},
    "ne": {2: "दुवै दुबै", 3: "तिन", 5: "पांच", 10: "दश"},
}
_EXTRA_PERCENT_WORDS = {"en": ["per cent", "pct"], "bo": ["བརྒྱ་ཆ"], "zh": ["百分"], "ja": ["割"]}
_HAN_COMPOUND = regex.compile(r"\p{Han}.+")


@dataclass(frozen=True)
class NumberWords:
    """Lower-case words and their values."""

    cardinals: dict[str, float]  # with the ordinals
    scales: dict[str, float]  # multipliers, such as "million"
    abbreviations: dict[str, float]  # multipliers that only follow digits, such as "bn"
    implied: dict[str, float]
    percent_words: list[str]


@cache
def load_number_words(language: str) -> NumberWords:
    """Return the number words of `language`, which are empty if CLDR lacks it."""
    scales = _invert_table(_EXTRA_SCALES, language)
    for word, value in [*_iter_spell_out_scales(language), *_iter_compact_scales(language, "long")]:
        scales.setdefault(word, value)
    cardinals = _invert_table(_EXTRA_CARDINALS, language)
    for value in [*range(100), *range(200, 1000, 100)]:
        for word in _format_as_words(language, value, include_ordinals=value < 100):
            if word not in scales and not _HAN_COMPOUND.fullmatch(word):
                cardinals.setdefault(word, value)
    abbreviations = dict(_iter_compact_scales(language, "short"))
    abbreviations |= _invert_table(_EXTRA_ABBREVIATIONS, language)
    percent_words = ["%", "％", "٪", *_EXTRA_PERCENT_WORDS.get(language, [])]
    for locale in load_locales(language):
        percent_words += _get_percent_words(locale._data["unit_patterns"])
    return NumberWords(
        cardinals,
        scales,
        {word: value for word, value in abbreviations.items() if word not in scales},
        _invert_table(_IMPLIED_NUMBERS, language),
        percent_words,
    )


def _invert_table(table: dict[str, dict], language: str) -> dict[str, float]:
    rows = table.get(language, {}).items()
    return {word.replace("_", " "): value for value, words in rows for word in words.split()}


def _format_as_words(language: str, value: int, *, include_ordinals: bool = False) -> set[str]:
    """Return every inflection of `value` that CLDR has, in lower case."""
    from unicode_rbnf import FormatPurpose
    from unicode_rbnf.engine import RbnfError

    words: set[str] = set()
    for purpose in [FormatPurpose.CARDINAL, FormatPurpose.ORDINAL][: 1 + include_ordinals]:
        with suppress(RbnfError, ValueError):  # the language has no such rules
            texts = _load_engine(language).format_number(value, purpose).text_by_ruleset
            words.update(text.lower().replace("\u200b", "") for text in texts.values())
    return {word for word in words if word and not any(map(str.isdecimal, word))}


@cache
def _load_engine(language: str) -> "RbnfEngine":
    from unicode_rbnf import RbnfEngine

    if language not in RbnfEngine.get_supported_languages():
        return RbnfEngine(language)
    return RbnfEngine.for_language(language)


def _iter_spell_out_scales(language: str) -> Iterator[tuple[str, float]]:
    """Yield each word that follows a multiplier in a power of ten: "two thousand" gives 1000."""
    for multiplier in (1, 2, 5):
        prefixes = sorted(_format_as_words(language, multiplier), key=len, reverse=True)
        for exponent in range(2, 13):
            for text in sorted(_format_as_words(language, multiplier * 10**exponent)):
                words = [
                    text.removeprefix(prefix) for prefix in prefixes if text.startswith(prefix)
                ]
                if multiplier == 1:
                    words.append(text)  # such as the French "mille"
                for word in map(str.strip, words):
                    if word and " " not in word and not _HAN_COMPOUND.fullmatch(word):
                        yield word, 10**exponent


def _iter_compact_scales(language: str, width: str) -> Iterator[tuple[str, float]]:
    """Yield the word of each pattern such as "0 million". Tibetan uses Dzongkha's."""
    for locale in load_locales("dz" if language == "bo" else language):
        for patterns in locale.compact_decimal_formats.get(width, {}).values():
            for value, pattern in patterns.items():
                word = regex.sub(r"^[\s0་\p{Cf}]+|[\s0'.་]+$", "", pattern.pattern).lower()
                is_valid = word and (width == "short" or len(word) > 1 or not word.isascii())
                if is_valid and pattern.pattern.count("0") == 1:
                    yield word, int(value)


def _get_percent_words(unit_patterns: dict) -> list[str]:
    patterns = unit_patterns.get("concentr-percent", {}).get("long", {}).values()
    return [pattern.replace("{0}", "").strip().lower() for pattern in patterns]
