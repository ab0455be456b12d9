"""Read dated articles, and select those that name a company."""

import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import regex

from trunsum.errors import ParameterError, UserError
from trunsum.extractive.dates import Cell, is_order_dependent, parse_date_column
from trunsum.io.records import detect_record_format, get_numbering_unit, read_records
from trunsum.runtime.progress import create_progress_bar
from trunsum.text.normalize import normalize_text

logger = logging.getLogger(__name__)

_LEGAL_SUFFIX = regex.compile(r",? (?:& )?(?:Inc|Corp|Corporation|Co|Ltd|plc|PLC|AG|SE|SA|NV)\.?$")
# A name needs a word boundary only in scripts with case: Nepali attaches suffixes to it, and
# Chinese has no spaces.
_CASED_LETTER = r"[\p{Lu}\p{Ll}]"


class Article(NamedTuple):
    date: datetime
    title: str
    text: str


class Company:
    """A company's names, as articles write them. Reports show the first."""

    def __init__(self, *names: str) -> None:
        self.names = [normalize_text(name) for name in names]
        if not self.names or not all(self.names):
            raise ParameterError("`names`: the company's name is empty", names="--company")
        self._pattern = regex.compile("|".join(map(_build_name_pattern, self.names)))

    def is_named_in(self, *texts: str) -> bool:
        """Return whether any of `texts` contains one of the company's names."""
        return any(self._pattern.search(normalize_text(text)) for text in texts)


def read_articles(
    path: Path,
    company: Company | None = None,
    *,
    fields: Sequence[str] = ("date", "title", "text"),
    date_order: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> list[Article]:
    """Read articles in file order. Those with no date or no text are skipped with a warning.

    Args:
        path: A file of records; JSON Lines if its suffix names no other format.
        company: If given, only articles that name it are returned or kept in memory.
        fields: The keys or columns of the date, the title and the text.
        date_order: "dmy", "mdy" or "ymd"; by default, the one that fits every date.
        encoding: The file's encoding.
        sheet: The sheet, if `path` is a workbook.

    Raises:
        UserError: A date is invalid or ambiguous, or no article has both a date and a text.
    """
    format = detect_record_format(path) or "jsonl"
    location_unit = get_numbering_unit(format)
    records = read_records(path, fields, format, encoding, sheet)
    progress = create_progress_bar(records, terminal_only=True, unit=" articles", leave=False)
    date_cells: list[Cell] = []
    selected: dict[int, tuple[str, str]] = {}  # index in date_cells -> title and text
    record_count = skipped_count = 0
    for number, (date_text, title, text) in progress:
        record_count += 1
        if not (date_text.strip() and text.strip()):
            skipped_count += 1
            continue
        if company is None or company.is_named_in(title, text):
            selected[len(date_cells)] = title, text
        elif not is_order_dependent(date_text):  # others' dates can still determine the order
            continue
        date_cells.append((f"{path}, {location_unit} {number}", date_text))
    if skipped_count:
        logger.warning(f"{path}: skipped {skipped_count} article(s) with no date or no text")
    if skipped_count == record_count:
        raise UserError(f"{path} has no article with a date and a text")
    timestamps = parse_date_column(date_cells, date_order)
    return [Article(timestamps[index], title, text) for index, (title, text) in selected.items()]


def _build_name_pattern(name: str) -> str:
    """Match `name` in any case, except for an initial capital: "Target" is not "price target"."""
    first, *rest = (
        "['’]" if character in "'’" else r"\s" if character.isspace() else regex.escape(character)
        for character in _LEGAL_SUFFIX.sub("", name)
    )
    start = first if name[0].isupper() else f"(?i:{first})"
    return rf"(?<!{_CASED_LETTER}){start}(?i:{''.join(rest)})(?!{_CASED_LETTER})"
