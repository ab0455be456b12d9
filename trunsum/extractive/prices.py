"""Read daily closing prices as finance sites export them, and find the significant changes."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from math import inf, log, pi, sqrt
from pathlib import Path

import numpy as np
import regex
from babel.numbers import parse_decimal

from trunsum.errors import MissingFieldError, ParameterError, UserError
from trunsum.extractive.dates import Cell, is_date, parse_date_column
from trunsum.io.header import Record
from trunsum.io.hints import AmbiguousFileError
from trunsum.io.records import detect_record_format, get_numbering_unit, read_records

logger = logging.getLogger(__name__)

# yfinance heads its date column "Price", and adds header rows for "Ticker" and "Date".
_DATE_FIELDS = ("Date", "Datum", "Data", "Fecha", "日期", "Timestamp", "Datetime", "Time", "Price")
_EXTRA_HEADER_LABELS = {"Ticker", "Date", "Datetime"}
# In order of preference. Adjusted prices come first, since a split or a dividend is not a move.
_PRICE_FIELDS = (
    *("Adj Close", "Adj. Close", "Adj Close**", "Adjusted Close"),
    *("adj_close", "adjusted_close", "adjClose", "AdjustedClose", "Adjusted"),
    *("Close", "Close*", "Close/Last", "Close Price", "Closing Price", "Price", "Last"),
    *("Schluss", "Schlusskurs", "Zuletzt", "Kurs"),
    *("Dernier", "Clôture", "Último", "Cierre", "收盘"),
)
_MISSING_VALUES = {"", "null", "nan", "none", "na", "n/a", "#n/a", "-", "--", "–", "—", "."}
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3})"
_CURRENCY_OR_GROUP_SEPARATOR = regex.compile(
    rf"^{_CURRENCY}\s*|\s*{_CURRENCY}$|(?<=\d)[\s'’](?=\d{{3}}(?!\d))"
)
_DATE_DIGITS = regex.compile(r"\d{4}|\d\D+\d")  # a year, or two numbers
_LOCALES_BY_DECIMAL_MARK = {"point": ("en_US", "en_IN"), "comma": ("de_DE",)}

_SIGNIFICANT_DEVIATIONS = 2
_HISTORY_LENGTH = 60  # changes
# A series starts with no history, so the estimate includes five typical days of a large-cap stock.
_PRIOR_DAY_COUNT, _PRIOR_MAGNITUDE = 5, 0.01


@dataclass(frozen=True)
class PriceChange:
    """The change between consecutive closes. Its window is `previous_day` to `day`, inclusive."""

    previous_day: date
    day: date
    previous_close: float
    close: float
    is_significant: bool

    @property
    def percent(self) -> float:
        return 100 * (self.close / self.previous_close - 1)

    @property
    def trend(self) -> str:
        if self.close > self.previous_close:
            return "up"
        return "down" if self.close < self.previous_close else "flat"


def read_prices(
    path: Path,
    *,
    date_field: str | None = None,
    price_field: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> dict[date, float]:
    """Return each day's close, oldest first. Rows with no date or price are skipped with a warning.

    Notes above and below the table, such as its source or an average, are skipped too.

    Args:
        path: A file of records; CSV if its suffix names no other format.
        date_field: The column of dates; by default, one with a known name.
        price_field: The column of prices; by default, the adjusted close or else the close.
        date_order: "dmy", "mdy" or "ymd"; by default, the one that fits every date.
        decimal: "point" or "comma"; by default, the one that fits every price.
        encoding: The file's encoding.
        sheet: The sheet, if `path` is a workbook.

    Raises:
        UserError: A column is missing, a value is invalid or ambiguous, a day has two prices, or
            there are fewer than two days.
    """
    format = detect_record_format(path) or "csv"
    location_unit = get_numbering_unit(format)
    records = _read_price_records(path, date_field, price_field, format, encoding, sheet)
    date_cells: list[Cell] = []
    price_cells: list[Cell] = []
    row_count = len(records)
    while row_count and _is_note(records[row_count - 1][1]):
        row_count -= 1
    row_count = row_count or len(records)  # with no data row, the first one gives the error
    skipped_count = len(records) - row_count
    for number, (date_text, price_text) in records[:row_count]:
        if date_text in _EXTRA_HEADER_LABELS:
            continue
        if not date_text.strip() or price_text.strip().lower() in _MISSING_VALUES:
            skipped_count += 1
            continue
        location = f"{path}, {location_unit} {number}"
        date_cells.append((location, date_text))
        price_cells.append((location, price_text))
    if skipped_count:
        logger.warning(f"{path}: skipped {skipped_count} row(s) with no date or no price")
    days = [timestamp.date() for timestamp in parse_date_column(date_cells, date_order)]
    closes = _parse_price_column(price_cells, decimal)
    prices: dict[date, float] = {}
    for (location, _), day, close in zip(date_cells, days, closes, strict=True):
        if prices.setdefault(day, close) != close:
            raise UserError(
                f"{location}: a second price for {day}; expected one company's daily closes"
            )
    if len(prices) < 2:
        raise UserError(f"{path}: a move needs the prices of two days, and it has {len(prices)}")
    return dict(sorted(prices.items()))


def compute_price_changes(
    prices: Mapping[date, float], threshold: float | None = None
) -> list[PriceChange]:
    """Return the change between each pair of consecutive closes, oldest first.

    Args:
        prices: The closing price of each day.
        threshold: The minimum significant change, in percent. By default, it is two standard
            deviations, estimated from the previous 60 changes.

    Raises:
        UserError: A price is not a finite positive number.
    """
    for day, close in prices.items():
        if not 0 < close < inf:  # a NaN in the history would mask the next 60 changes
            raise UserError(f"the price of {day} must be a number above 0, not {close}")
    history: deque[float] = deque(maxlen=_HISTORY_LENGTH)
    changes = []
    for (previous_day, previous_close), (day, close) in pairwise(sorted(prices.items())):
        # As in a random walk, the expected change grows with the square root of the day count.
        day_count = np.busday_count(previous_day, day) or 1
        magnitude = abs(log(close) - log(previous_close)) / sqrt(day_count)
        if threshold is None:
            # Use the mean absolute change: with the mean square, one crash would mask later moves.
            total = sum(history) + _PRIOR_DAY_COUNT * _PRIOR_MAGNITUDE
            mean = total / (len(history) + _PRIOR_DAY_COUNT)
            is_significant = magnitude >= _SIGNIFICANT_DEVIATIONS * sqrt(pi / 2) * mean
        else:
            is_significant = round(100 * abs(close / previous_close - 1), 9) >= threshold
        changes.append(PriceChange(previous_day, day, previous_close, close, is_significant))
        history.append(magnitude)
    return changes


def _read_price_records(
    path: Path,
    date_field: str | None,
    price_field: str | None,
    format: str,
    encoding: str,
    sheet: str | None,
) -> list[Record]:
    """Return the date and price of each record. A field that is None is detected by its name."""

    def read_fields(*fields: str) -> list[Record]:
        return list(read_records(path, fields, format, encoding, sheet, is_note=_is_note))

    def has_fields(*fields: str) -> bool:
        try:
            next(read_records(path, fields, format, encoding, sheet, is_note=_is_note), None)
        except MissingFieldError:
            return False
        except UserError:
            if len(fields) > 1:  # a single name may match a note above the table, or several sheets
                raise
        return True

    if date_field and price_field:
        return read_fields(date_field, price_field)
    if path == Path("-") or path.is_fifo():
        raise ParameterError(
            f"{path}: a pipe can be read only once, so give `date_field` and `price_field`",
            "date_field",
            "price_field",
        )
    for date_name in filter(has_fields, [date_field] if date_field else _DATE_FIELDS):
        for price_name in [price_field] if price_field else _PRICE_FIELDS:
            if price_name != date_name and has_fields(date_name, price_name):
                return read_fields(date_name, price_name)
    try:  # to get the reader's error, which lists the columns that the file has
        return read_fields(date_field or "Date", price_field or "Close")
    except MissingFieldError as error:
        raise ParameterError(
            f"{error}; name the columns with `date_field` and `price_field`",
            "date_field",
            "price_field",
        ) from None


def _is_note(texts: Sequence[str]) -> bool:
    """Return whether a row's date and price cells are a note, as opposed to a mistyped date."""
    date_text, price_text = texts[0], texts[-1]
    has_price = any(_parse_price(price_text, mark) for mark in _LOCALES_BY_DECIMAL_MARK)
    resembles_date = bool(_DATE_DIGITS.search(date_text))
    return not (resembles_date and has_price) and not is_date(date_text)


def _parse_price_column(cells: Sequence[Cell], decimal: str | None) -> list[float]:
    """Parse `cells` with the mark `decimal`, or by default with the one that fits all of them."""
    if decimal not in (None, *_LOCALES_BY_DECIMAL_MARK):
        raise ParameterError(f"`decimal` must be point or comma, got {decimal!r}", "decimal")
    marks = [decimal] if decimal else list(_LOCALES_BY_DECIMAL_MARK)
    columns: dict[str, list[float]] = {mark: [] for mark in marks}
    for location, text in cells:
        expected = " or ".join(columns)
        for mark in list(columns):
            if 0 < (price := _parse_price(text, mark)) < inf:
                columns[mark].append(price)
            else:
                del columns[mark]
        if not columns:
            raise UserError(
                f"{location}: {text[:60]!r} is not a price above zero with a decimal {expected}"
            )
    for (location, text), *values in zip(cells, *columns.values(), strict=True):
        if len(set(values)) > 1:
            message = f"{location}: {text!r} could be {values[0]:g} or {values[1]:g}"
            raise AmbiguousFileError(f"{message}; write two decimals", "decimal", "point or =comma")
    return next(iter(columns.values()))


def _parse_price(text: str, decimal_mark: str) -> float:
    """Return the number in `text`, or 0 if it is invalid with `decimal_mark`."""
    digits = _CURRENCY_OR_GROUP_SEPARATOR.sub("", text.strip())
    for locale in _LOCALES_BY_DECIMAL_MARK[decimal_mark]:
        with suppress(ArithmeticError, ValueError):
            return float(parse_decimal(digits, locale, strict=True))
    return 0
