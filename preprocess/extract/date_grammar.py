"""Finds dates in text of many languages, and converts them to the Gregorian calendar."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

import nepali_datetime
import regex
from babel import Locale, UnknownLocaleError

# The values of `DateMatch.field_order`, which are substrings of feature names.
LOCALE_ORDER, ALTERNATIVE_ORDER = "usual", "unusual"

# \d and int() accept the digits of every script.
_SUBPATTERNS = {
    "YEAR": r"(?P<year>\d{4})",
    "MONTH": r"(?P<month>\d\d?)",
    "DAY": r"(?P<day>\d\d?)",
    "NAME": r"(?<![\p{L}\p{M}])(?P<name>[\p{L}\p{M}][\p{L}\p{M}.]{1,14}+)",
    "NTH": r"(?:\s?(?:st|nd|rd|th|er|º|गते))?",
    "GAP": r"[\s,،.॰/-]{1,3}",
}
# The keys are substrings of feature names.
_FORMAT_TEMPLATES = {
    "iso": r"YEAR\s?(?P<mark>[-/.।])\s?MONTH\s?(?P=mark)\s?DAY",
    "numeric": r"(?<!\d\.)DAY\s?(?P<mark>[-/.])\s?MONTH\s?(?P=mark)\s?"
    r"(?P<year>\d{4}|\d\d(?![.:]\d))",
    # Chinese, Japanese, Korean, Tibetan, Uyghur and Mongolian number their months.
    # Tibetan may put "year" before the number, so that "month" (ཟླ) is next.
    "counted": r"YEAR(?:[\s-]?(?:年|년|ལོ|يىل|он|ᠣᠨ)|[\s་།]{0,2}(?:ཕྱི་|སྤྱི་)?ཟླ)\D{0,12}MONTH"
    r"[\s-]?(?:月|월|པ|ཚེས|་|ئاي|(?:д[ауү]+г[аэ]+р\s|р\s)?сар|ᠰᠠᠷ)\D{0,12}DAY",
    "vietnamese": r"DAY\stháng\sMONTH,?\s(?:năm\s)?YEAR",
    "day-name": r"DAY NTH [\s.,/-]{0,3}(?:de\s|of\s)?NAME GAP(?:del?\s)?YEAR",
    "name-day": r"NAME \s?DAY NTH GAP YEAR",
    "year-name": r"YEAR GAP(?:साल\s)?NAME GAP DAY",
    "short-year": r"DAY(?P<mark>[-\s])NAME(?P=mark)(?P<year>\d\d)(?![.:]\d)",
}


def _compile_template(template: str) -> regex.Pattern[str]:
    pattern = re.sub("|".join(_SUBPATTERNS), lambda match: _SUBPATTERNS[match[0]], template)
    return regex.compile(rf"(?<!\d)(?:{pattern})(?!\d)", regex.VERBOSE)


_FORMAT_PATTERNS = {
    name: _compile_template(template) for name, template in _FORMAT_TEMPLATES.items()
}
_SHORT_YEAR_FORMATS = ("numeric", "short-year")
_MONTH_AND_DAY = _compile_template(r"DAY NTH \.?\s(?:de\s|of\s)?NAME|NAME \s DAY")
_TWO_NUMBERS = re.compile(r"\d\D{1,24}\d")
_FOUR_DIGITS = re.compile(r"\d{4}")
_COMPACT_TIMESTAMP = re.compile(r"(?<!\d)((?:19|20)\d\d)(\d\d)(\d\d)(?:\d{4}|\d{6})?(?!\d)")
_UNIX_TIMESTAMP = re.compile(r"1\d{9}(?:\d{3})?")
_DEVANAGARI = re.compile("[\u0900-\u097f]")

# Many pages declare no language, or their template's English. These are tried after the page's.
_FALLBACK_LOCALES = """
    en de de_AT fr es pt it nl sv da nb fi pl cs sk hu ro tr id ms sw ca el ru uk bg sr kk ky mn
    ar ar_SY ar_DZ ar_MA fa ur ug he hi ne mr bn ta te th
    """.split()  # noqa: SIM905
# The months of Bikram Sambat as Nepali newspapers write them. CLDR does not have them.
_BIKRAM_MONTH_VARIANTS = [
    "बैशाख वैशाख बैसाख baisakh baishakh",
    "जेठ जेष्ठ ज्येष्ठ jestha jeth",
    "असार आषाढ अषाढ asar ashad ashadh",
    "साउन श्रावण shrawan saun",
    "भदौ भाद्र bhadra bhadau",
    "असोज आश्विन अशोज asoj ashoj ashwin",
    "कात्तिक कार्तिक kartik",
    "मंसिर मङ्सिर मंसीर मङि्सर मार्ग मार्गशीर्ष mangsir",
    "पुस पुष पौष पूस poush paush",
    "माघ magh",
    "फागुन फाल्गुन फाल्गुण falgun phalgun",
    "चैत चैत्र chaitra chait",
]
_BIKRAM_MONTHS = {
    name: month for month, names in enumerate(_BIKRAM_MONTH_VARIANTS, 1) for name in names.split()
}
_BIKRAM_YEARS = range(2050, 2101)
_THAI_YEARS, _THAI_YEAR_OFFSET = range(2500, 2643), 543
_MIN_YEAR = 1900


class DateMatch(NamedTuple):
    """A date, and the span of the text that it was parsed from.

    An ambiguous date such as 03/05/2024 gives two matches, whose `field_order` is `LOCALE_ORDER`
    and `ALTERNATIVE_ORDER`. For any other date it is empty.
    """

    date: date
    format_name: str
    start: int = 0
    end: int = 0
    field_order: str = ""


def find_dates(text: str, language: str) -> Iterator[DateMatch]:
    """Yield the dates in `text` that have a year and are not in the future.

    Args:
        text: The text to search.
        language: A language tag, which selects month names and the order of day and month.
            An empty or invalid tag means English.
    """
    if not _TWO_NUMBERS.search(text):
        return
    text = text.replace("\u200e", " ").replace("\u200f", " ")  # bidirectional marks
    matched_offsets: set[int] = set()
    for format_name in _FORMAT_PATTERNS if _FOUR_DIGITS.search(text) else _SHORT_YEAR_FORMATS:
        for match in _FORMAT_PATTERNS[format_name].finditer(text):
            if match.start() not in matched_offsets and match.end() - 1 not in matched_offsets:
                for parsed_date, field_order in _parse_match(format_name, match, language):
                    matched_offsets.update(range(*match.span()))
                    yield DateMatch(parsed_date, format_name, *match.span(), field_order)


def find_dates_in_metadata(value: str, language: str) -> list[DateMatch]:
    """Return the dates in `value` as `find_dates` does, or else a Unix or YYYYMMDD timestamp."""
    if matches := list(find_dates(value, language)):
        return matches
    parsed_date = None
    if _UNIX_TIMESTAMP.fullmatch(value):
        parsed_date = _build_date(*datetime.fromtimestamp(int(value[:10]), UTC).timetuple()[:3])
    elif match := _COMPACT_TIMESTAMP.search(value):
        parsed_date = _build_date(int(match[1]), int(match[2]), int(match[3]))
    return [DateMatch(parsed_date, "stamp")] if parsed_date else []


def find_dates_without_year(text: str, language: str) -> Iterator[tuple[int, int]]:
    """Yield (month, day) for each expression such as "Feb 26" in `text`."""
    for match in _MONTH_AND_DAY.finditer(text, overlapped=True):
        if month := _get_month_number(match["name"].rstrip("."), language):
            yield month, int(match["day"])


def is_date_only(text: str, language: str) -> bool:
    """Return whether `text` is short, contains a date, and has no letters outside that date."""
    match = next(find_dates(text, language), None) if len(text) < 50 else None
    return bool(match and not any(map(str.isalpha, text[: match.start] + text[match.end :])))


def _parse_match(
    format_name: str, match: regex.Match[str], language: str
) -> list[tuple[date, str]]:
    """Return (date, field order) for each valid interpretation of `match`."""
    groups = match.groupdict()
    year, day = int(groups["year"]), int(groups["day"])
    if len(groups["year"]) == 2:
        if _DEVANAGARI.match(groups["year"]):  # 81 is more likely Bikram Sambat 2081 than 1981
            return []
        year += 2000 if 2000 + year <= date.today().year else 1900
    if month_name := groups.get("name", "").rstrip(".").lower():
        is_bikram = month_name in _BIKRAM_MONTHS
        month = _BIKRAM_MONTHS.get(month_name) or _get_month_number(month_name, language) or 0
    else:
        month = int(groups["month"])
        is_nepali = language.startswith("ne") or _DEVANAGARI.search(match.string)
        is_bikram = year in _BIKRAM_YEARS and bool(is_nepali)
    parsed_date = _build_date(year, month, day, is_bikram)
    swapped_date = _build_date(year, day, month, is_bikram) if format_name == "numeric" else None
    if parsed_date and swapped_date and parsed_date != swapped_date:
        if groups["mark"] == ".":  # a date with dots never has the month first
            return [(parsed_date, "")]
        if _is_month_first(language):
            return [(swapped_date, LOCALE_ORDER), (parsed_date, ALTERNATIVE_ORDER)]
        return [(parsed_date, LOCALE_ORDER), (swapped_date, ALTERNATIVE_ORDER)]
    return [(valid_date, "")] if (valid_date := parsed_date or swapped_date) else []


def _build_date(year: int, month: int, day: int, is_bikram: bool = False) -> date | None:
    """Return the Gregorian date, or None if it is invalid, before `_MIN_YEAR` or in the future."""
    try:
        if is_bikram:
            result: date = nepali_datetime.date(year, month, day).to_datetime_date()
        else:
            result = date(year - _THAI_YEAR_OFFSET if year in _THAI_YEARS else year, month, day)
    except (ValueError, OverflowError):
        return None
    max_date = date.today() + timedelta(days=1)  # the current date in time zones further east
    return result if result.year >= _MIN_YEAR and result <= max_date else None


def _is_month_first(language: str) -> bool:
    return _get_locale(language).date_formats["short"].pattern.startswith("M")


def _get_month_number(name: str, language: str) -> int | None:
    name = name.lower()
    return _load_month_names(_get_locale(language)).get(name) or _load_fallback_month_names().get(
        name
    )


@lru_cache(maxsize=1000)
def _get_locale(language: str) -> Locale:
    for identifier in (language.replace("-", "_"), language[:2]):
        try:
            return Locale.parse(identifier)
        except (ValueError, TypeError, UnknownLocaleError):
            continue
    return Locale("en")


@cache
def _load_month_names(locale: Locale) -> dict[str, int]:
    months = {
        name.lower().rstrip(".॰").removeprefix("de "): month
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for month, name in locale.months[context][width].items()
    }
    return {name: month for name, month in months.items() if len(name.encode()) > 2}


@cache
def _load_fallback_month_names() -> dict[str, int]:
    months = {"sept": 9, "mrz": 3, "mär": 3}
    for language in reversed(_FALLBACK_LOCALES):
        months |= _load_month_names(_get_locale(language))
    return months
