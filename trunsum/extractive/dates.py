"""Parse a column of dates, inferring the order of day, month and year from all of its values."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

from dateutil import parser

from trunsum.errors import ParameterError, UserError
from trunsum.io.hints import AmbiguousFileError

Cell = tuple[str, str]  # a location for error messages, such as "a.csv, line 7", and the text

_ORDER_DESCRIPTIONS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]")
_UNIX_TIME = re.compile(r"(\d{9,10})(?:000){0,3}")  # in seconds, or down to nanoseconds
_SECONDS_PER_DAY = 86_400
# dateutil takes missing fields from a default, so a date is complete if two defaults agree.
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 3)


def parse_date_column(cells: Sequence[Cell], date_order: str | None = None) -> list[datetime]:
    """Return each cell's date and time as written, without its time zone.

    Args:
        cells: The column's values.
        date_order: "dmy", "mdy" or "ymd"; by default, the one that fits every cell.

    Raises:
        UserError: A cell is not a date in that order, or several orders fit and give other dates.
    """
    if date_order not in (None, *_ORDER_DESCRIPTIONS):
        raise ParameterError(
            f"`date_order` must be one of {', '.join(_ORDER_DESCRIPTIONS)}, got {date_order!r}",
            "date_order",
        )
    texts = [text.strip() for _, text in cells]
    candidates = {text: _parse_in_all_orders(text) for text in set(texts)}
    orders, evidence = [date_order] if date_order else list(_ORDER_DESCRIPTIONS), ""
    for (location, _), text in zip(cells, texts, strict=True):
        if not candidates[text]:
            raise UserError(f"{location}: {text[:60]!r} is not a date such as 2024-05-31")
        valid_orders = [order for order in orders if order in candidates[text]]
        if not valid_orders:
            expected = " or ".join(_ORDER_DESCRIPTIONS[order] for order in orders)
            raise UserError(f"{location}: {text!r} is not a date with the {expected}{evidence}")
        if valid_orders != orders:
            orders, evidence = valid_orders, f", as {text!r} is ({location})"
    columns = {order: [candidates[text][order] for text in texts] for order in orders}
    # 28/05/17 could be in 2028, but then the days of one month would span decades.
    spans = {order: max(days) - min(days) for order, days in columns.items() if days}
    if len(spans) > 1 and "ymd" in spans and spans["ymd"] > min(spans.values()):
        del columns["ymd"]
    for (location, text), *values in zip(cells, *columns.values(), strict=True):
        if len(set(values)) > 1:
            alternatives = " or ".join(
                f"{day:%Y-%m-%d} ({order})" for order, day in zip(columns, values, strict=True)
            )
            message = f"{location}: {text!r} could be {alternatives}; write dates like 2024-05-31"
            raise AmbiguousFileError(message, "date-order", " or =".join(columns))
    return next(iter(columns.values()))


def parse_date(text: str, location: str, date_order: str | None = None) -> date:
    """Parse a single date. Error messages start with `location`."""
    return parse_date_column([(location, text)], date_order)[0].date()


def is_date(text: str) -> bool:
    """Return whether `text` is a complete date in any order of day, month and year."""
    return bool(_parse_in_all_orders(text.strip()))


def is_order_dependent(text: str) -> bool:
    """Return whether `text` has a date like 12/03/2024, which can determine a column's order."""
    return bool(_NUMERIC_DATE.search(text))


def _parse_in_all_orders(text: str) -> dict[str, datetime]:
    """Return the value of `text` for each order in which it is valid."""
    if len(text) > 8 and text.isdecimal():  # `fromisoformat` reads 1701011200123 as 1701-01-12
        timestamp = _parse_unix_date(text)
        return dict.fromkeys(_ORDER_DESCRIPTIONS, timestamp) if timestamp else {}
    with suppress(ValueError):
        return dict.fromkeys(_ORDER_DESCRIPTIONS, datetime.fromisoformat(text).replace(tzinfo=None))
    text = _EAST_ASIAN_DATE.sub(r"\1/\2/\3 ", text)
    match = _NUMERIC_DATE.search(text)
    if not match:  # the month is a name, or a four-digit year comes first
        timestamp = None if text.isdecimal() else _parse_complete_date(text)
        return dict.fromkeys(_ORDER_DESCRIPTIONS, timestamp) if timestamp else {}
    first, second, third = map(int, match.group(1, 3, 4))
    timestamps = {}
    for order, month, day in [
        ("dmy", second, first),
        ("mdy", first, second),
        ("ymd", second, third),
    ]:
        timestamp = _parse_complete_date(text, order)
        # dateutil silently swaps fields that are out of range in the requested order.
        if timestamp and (timestamp.month, timestamp.day) == (month, day):
            timestamps[order] = timestamp
    return timestamps


def _parse_unix_date(text: str) -> datetime | None:
    """Accept only midnight in UTC, as pandas writes dates. Another time's local day is unknown."""
    match = _UNIX_TIME.fullmatch(text)
    if not match or int(match[1]) % _SECONDS_PER_DAY:
        return None
    return datetime.fromtimestamp(int(match[1]), UTC).replace(tzinfo=None)


def _parse_complete_date(text: str, order: str = "mdy") -> datetime | None:
    """Return None if `text` is invalid, or lacks the year, the month or the day."""
    with suppress(ValueError, ArithmeticError), warnings.catch_warnings(action="ignore"):
        first, second = (
            parser.parse(
                text, default=day, ignoretz=True, dayfirst=order == "dmy", yearfirst=order == "ymd"
            )
            for day in _DEFAULT_DATES
        )
        return first if first == second else None
    return None
