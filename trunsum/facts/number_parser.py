"""Find the numbers in a text, in digits of any script, in words, or in both."""

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import regex

from trunsum.facts.locales import load_locales
from trunsum.facts.number_words import load_number_words

# A space, an apostrophe or a full-width comma separates only groups of three digits.
_DIGITS = r"\d{1,3}(?:[ \u00a0\u2009\u202f'’，]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,٫٬．]\d+)*"
_GROUPED_INTEGER = regex.compile(r"\d+|[1-9]\d{0,2}(?:([.,])(?:\d{2,3}\1)*\d{3})")
_SEPARATORS = str.maketrans("٫٬．", ".,.", " \u00a0\u2009\u202f'’，")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
_SPACED_LETTER = rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]"
_IS_SPACED_LETTER = regex.compile(_SPACED_LETTER, regex.V1).match
_TERM_GAP = regex.compile(r"[ \u00a0\u202f་-]?| and |多|余")
_TIME = r"\d\d?:\d\d(?!\d)"  # its value is hours.minutes, since "16.30" is also a time
_HAN_YEAR = r"[〇零一二三四五六七八九]{4}"


@dataclass
class Number:
    """One number, at `text[start:end]`.

    Attributes:
        values: Its possible values: "100m" is 100 or 100 million, and "2 million 300" is one
            number or two.
        parts: The integers in it, if it may be a date, a time or a list, as "12.03.2018" is.
        scale: The multiplier that it ends with, or 1.
        has_multiplicand: False for a scale word alone, such as "million".
    """

    start: int
    end: int
    values: set[float]
    parts: list[float] = field(default_factory=list)
    scale: float = 1
    has_multiplicand: bool = True


def parse_numbers(text: str, language: str) -> list[Number]:
    """Return the numbers of `text`, in order. A number word may be the start of a longer word."""
    words = load_number_words(language)
    numbers: list[Number] = []
    terms: list[float] = []  # the last number is their sum; they are in descending order
    for match in _iter_tokens(text, language):
        token = match[0].lower()
        is_adjacent = bool(terms and _TERM_GAP.fullmatch(text, numbers[-1].end, match.start()))
        if match.lastgroup == "digits":
            values, parts = _parse_digits(token, language)
        elif match.lastgroup == "han_year":
            values, parts = [float("".join(f"{unicodedata.numeric(c):.0f}" for c in token))], []
        else:
            values, parts = [words.cardinals[token]] if token in words.cardinals else [], []
        scale = words.scales.get(token) or words.abbreviations.get(token)
        if scale and is_adjacent and terms[-1] < scale:
            _apply_scale(numbers[-1], terms, scale, is_optional=token not in words.scales)
        elif values and is_adjacent and _can_append_term(numbers[-1], terms, values[0], match):
            terms.append(values[0])
            numbers[-1].values.add(sum(terms))
            numbers[-1].parts.append(values[0])  # it may be a number of its own
            numbers[-1].scale = 1
        elif values or parts:
            terms = values[:1]
            numbers.append(Number(*match.span(), set(values), parts))
        elif token in words.scales:
            terms = [words.scales[token]]
            numbers.append(Number(*match.span(), set(terms), has_multiplicand=False))
        else:
            continue
        numbers[-1].end = match.end()
    return numbers


def is_inside_word(text: str, index: int) -> bool:
    """Return whether `text[index - 1]` and `text[index]` are letters of one word."""
    return bool(index and _IS_SPACED_LETTER(text, index - 1) and _IS_SPACED_LETTER(text, index))


def get_precision(value: float) -> float:
    """Return the place value of the last nonzero digit of `value`: 1200 gives 100."""
    if not 0 < value < math.inf:
        return 1
    mantissa, exponent = f"{value:.11e}".split("e")
    return 10.0 ** (int(exponent) - len(mantissa.rstrip("0")) + 2)


def _apply_scale(number: Number, terms: list[float], scale: float, *, is_optional: bool) -> None:
    """Multiply the trailing `terms` that are less than `scale` by it, and update `number`."""
    multiplicand, previous_total = 0.0, sum(terms)
    while terms and terms[-1] < scale:
        multiplicand += terms.pop()
    terms.append(multiplicand * scale)
    if not is_optional:
        number.values.discard(previous_total)
        number.parts.clear()
    number.values.add(sum(terms))
    number.scale, number.has_multiplicand = scale, True


def _can_append_term(number: Number, terms: list[float], value: float, match: regex.Match) -> bool:
    """Return whether `value` continues `number`, as in "twenty one" or "3万5000"."""
    follows_word = not match.string[number.end - 1].isdecimal()
    is_word = match.lastgroup == "word"
    is_lower_order = value < get_precision(terms[-1]) or (len(terms) > 1 and terms[-1] == 0)
    return is_lower_order and follows_word and (is_word or number.scale > 1)


def _iter_tokens(text: str, language: str) -> Iterator[regex.Match[str]]:
    """Yield the digit strings and number words that start a word or follow another one."""
    previous_end = 0
    for match in _compile_token_pattern(language).finditer(text):
        if match.start() == previous_end or not is_inside_word(text, match.start()):
            previous_end = match.end()
            yield match


@cache
def _compile_token_pattern(language: str) -> regex.Pattern[str]:
    words = load_number_words(language)
    # English has no closed compounds such as "dreijährig", and "tension" is not a number.
    boundary = r"(?!(?!fold)\p{L})" if language == "en" else ""
    return regex.compile(
        rf"(?P<digits>{_TIME}|{_DIGITS})|(?P<han_year>{_HAN_YEAR})"
        rf"|(?P<word>(?:{_join_alternatives([*words.cardinals, *words.scales])}){boundary})"
        rf"|(?<=\d\s?)(?P<abbreviation>{_join_alternatives(list(words.abbreviations))})(?!\p{{L}})",
        regex.IGNORECASE,
    )


def _join_alternatives(words: list[str]) -> str:
    return "|".join(map(regex.escape, sorted(words, key=len, reverse=True))) or "(?!)"


def _parse_digits(token: str, language: str) -> tuple[list[float], list[float]]:
    """Return the values of a digit string, most probable first, and `Number.parts`."""
    parts = list(map(float, regex.findall(r"\d+", token)))
    if len(parts) == 1:
        return parts, []
    if ":" in token:
        return [float(token.replace(":", "."))], parts
    digits = regex.sub(r"\d", lambda digit: str(int(digit[0])), token.translate(_SEPARATORS))
    values = []
    if _GROUPED_INTEGER.fullmatch(digits):
        values.append(float(regex.sub("[.,]", "", digits)))
    if match := regex.fullmatch(r"(.+)([.,])(\d+)", digits):
        integer, symbol, fraction = match.groups()
        if symbol not in integer and _GROUPED_INTEGER.fullmatch(integer):
            decimal = float(f"{regex.sub('[.,]', '', integer)}.{fraction}")
            # "1.500" is both an integer and a decimal, so the language decides.
            if symbol == _get_decimal_symbol(language):
                return [decimal], []
            if not values:
                return [decimal], parts
    return values, parts if not values or " " in token else []


def _get_decimal_symbol(language: str) -> str:
    locales = load_locales(language)
    return locales[0].number_symbols["latn"]["decimal"] if locales else "."
