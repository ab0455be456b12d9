"""Decide whether a source supports each number of an output."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import regex

from trunsum.facts.locales import load_locales
from trunsum.facts.number_parser import Number, get_precision, is_inside_word, parse_numbers
from trunsum.facts.number_words import load_number_words

_MAX_ROUNDING_ERROR = 0.2  # as a fraction of the output's value
_HALF_PERCENTAGE = 50
_YEARS = range(1800, 2101)
_MAX_RANGE_GAP = len(" and ")  # in "2 and 3 million", the scale applies to both
_ASCII_PREFIX = regex.compile(r"(?r)[A-Za-z]*")
_ASCII_SUFFIX = regex.compile(r"[A-Za-z]*")
_AFTERNOON_SUFFIX = regex.compile(r" ?p\.?m\b", regex.IGNORECASE)
_SHORT_YEAR = regex.compile(r"(?<=['’]|\d{4}[/–-])\d\d(?!\d)|\d0(?:'?s|er)\b")
# Number words that more often are other words, or in Thai and its like, parts of them.
_HOMOGRAPHS = regex.compile(
    r"second[eo]?|segundo|achten?|neuf|sei|सत्र|ཉེར|\p{Line_Break=Complex_Context}+"
)
_NUMERIC_MONTH_LANGUAGES = {"bo", "ja", "ko", "mn", "ug", "vi", "zh"}


class SourceNumbers:
    """The values that one source text states."""

    def __init__(self, text: str, language: str) -> None:
        self._text, self._language = text, language
        words, lower_text = load_number_words(language), text.lower()
        self._has_percentage = any(word in lower_text for word in words.percent_words)
        # A German word may end a compound, as in "Ehepaar", but "repair" implies no number.
        pattern = r"\b{}[ds]?\b" if language == "en" else "{}"
        self._values = {
            value
            for word, value in words.implied.items()
            if word in lower_text and regex.search(pattern.format(word), lower_text)
        }
        self._has_half = _HALF_PERCENTAGE in self._values
        self._values.discard(_HALF_PERCENTAGE)  # "half" does not support "50 dead"
        numbers = parse_numbers(text, language)
        self._literals = {text[number.start : number.end] for number in numbers}
        for number in numbers:
            self._values.update(_get_values(number, text), number.parts)
        for first, second in pairwise(numbers):
            if second.scale > 1 and second.start - first.end <= _MAX_RANGE_GAP:
                self._values.update(value * second.scale for value in first.values)
        self._roundable_values = [value for value in self._values if value not in _YEARS]

    def supports(self, number: Number, output: str, language: str) -> bool:
        """Return whether the source states `number`, of `output`, or a value that rounds to it."""
        if self._has_half and number.values == {_HALF_PERCENTAGE}:
            suffix = output[number.end :].lstrip().lower()
            if suffix.startswith(tuple(load_number_words(language).percent_words)):
                return True
        # A percent word is not checked, since sources use more forms of it than CLDR lists.
        if output.startswith("%", number.end) and not self._may_state_percentage():
            return False
        literal, values = output[number.start : number.end], _get_values(number, output)
        if (number.scale == 1 and literal in self._literals) or values & self._values:
            return True
        if len(number.parts) > 1 and self._values.issuperset(number.parts):
            return True
        if language in _NUMERIC_MONTH_LANGUAGES and values & self._month_numbers:
            return True
        if not (_has_trailing_scales(language) and _has_trailing_scales(self._language)):
            mantissas = set(map(_get_mantissa, self._values))
            if not mantissas.isdisjoint(map(_get_mantissa, values)):
                return True
        is_year = literal.isdecimal() and min(values) in _YEARS
        return not is_year and any(
            _is_rounded(value, exact) for value in values for exact in self._roundable_values
        )

    @cached_property
    def _month_numbers(self) -> set[float]:
        lower_text = self._text.lower()
        return {
            number
            for locale in load_locales(self._language)
            for number, name in locale.months["format"]["abbreviated"].items()
            if name.lower().rstrip(".") in lower_text
        }

    def _may_state_percentage(self) -> bool:
        has_percent_word = any(map(str.isalpha, load_number_words(self._language).percent_words))
        return self._has_percentage or not has_percent_word


def iter_checked_numbers(output: str, language: str) -> Iterator[Number]:
    """Yield the numbers of `output`, without the words that often are not numbers.

    Those are the words for 0 and 1, such as "one" and "first", a scale word alone, a word of one
    or two characters, and the start of a longer word.
    """
    for number in parse_numbers(output, language):
        text = output[number.start : number.end]
        if any(map(str.isdecimal, text)) or (
            number.has_multiplicand
            and min(number.values) > 1
            and len(text) > (1 if number.parts or number.scale > 1 else 2)
            and not _HOMOGRAPHS.fullmatch(text.lower())
            and not is_inside_word(output, number.end)
        ):
            yield number


def get_token_span(number: Number, output: str) -> tuple[int, int]:
    """Return the span of `number` with any attached ASCII letters, as in "G20" or "21st"."""
    prefix = _ASCII_PREFIX.match(output, 0, number.start)
    suffix = _ASCII_SUFFIX.match(output, number.end)
    assert prefix and suffix  # both patterns match the empty string
    return prefix.start(), suffix.end()


def _get_values(number: Number, text: str) -> set[float]:
    """Return `number.values`, with the hour of "8pm" and the years of "'19" and "2018/19"."""
    values = set(number.values)
    if _AFTERNOON_SUFFIX.match(text, number.end):
        values |= {value + 12 for value in number.values}
    if _SHORT_YEAR.match(text, number.start):
        values |= {value + century for value in number.values for century in (1900, 2000)}
    return {float(f"{value:.12g}") if value < 1e12 else value for value in values}


def _is_rounded(value: float, exact: float) -> bool:
    """Return whether `exact` rounds or truncates to `value`. Integers under 100 must be equal."""
    if not math.isclose(value, exact, rel_tol=_MAX_ROUNDING_ERROR):
        return False
    precision = get_precision(value) if value >= 100 else min(get_precision(value), 1)
    return -0.5001 * precision <= exact - value < 0.9999 * precision


def _has_trailing_scales(language: str) -> bool:
    """Return whether the parser applies the language's scale words. Tibetan's precede digits."""
    return language != "bo" and bool(load_number_words(language).scales)


def _get_mantissa(value: float) -> str:
    return f"{value:.11e}".partition("e")[0]
