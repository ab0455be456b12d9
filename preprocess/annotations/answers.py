"""Parsing of filled sheets, tolerant of the ways in which people type scores and flags."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import regex

from trunsum.errors import UserError
from trunsum.io.hints import append_option_hint
from trunsum.io.records import TextFile, detect_record_format, read_records

from .guidelines import ANNOTATOR_COLUMN, FLAG_COLUMNS, ITEM_COLUMN, SCORE_COLUMN, SCORE_SCALE
from .sample import Sample

logger = logging.getLogger(__name__)

_TRUE_VALUES = {"x", "y", "yes", "true", "1", "✓", "✔", "√", "☑", "✅", "是"}
_FALSE_VALUES = {"", "n", "no", "false", "0", "-", "–", "—", "none", "normal", "☐", "否"}
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")  # Such as right-to-left marks.
_INTEGER = regex.compile(r"([0-9]{1,9})(?:[.,٫]0{0,2})?")


@dataclass(frozen=True)
class Answer:
    """One annotator's row for one item."""

    score: int | None
    flags: tuple[str, ...] = ()
    location: str = field(default="", compare=False)  # The file and row, for error messages.


Answers = dict[str, dict[str, Answer]]  # By annotator, and then by item id.
Sheet = tuple[str | None, TextFile]  # An annotator that overrides the file's column, and the file.


def read_answers(sheets: Iterable[Sheet], sample: Sample) -> Answers:
    """Read the rows of `sheets` that have a score or a flag. The result is sorted by annotator.

    Raises:
        UserError: A cell is invalid, an item or annotator is not in `sample`, an annotator's
            answers conflict, or one file is given for two annotators.
    """
    answers: Answers = defaultdict(dict)
    expected_names = {_normalize_cell(name): name for name in sample.sheet_paths}
    canonical_names = dict(expected_names)
    annotator_by_path: dict[Path, str | None] = {}
    blank_paths = []
    for annotator, file in sheets:
        # A file that counted for two annotators would agree with itself.
        if annotator_by_path.setdefault(file.path.resolve(), annotator) != annotator:
            raise UserError(f"{file.path} is given twice, and can count for only one annotator")
        if not (rows := list(_read_filled_rows(file, annotator))):
            blank_paths.append(str(file.path))
        for name, item_id, answer in rows:
            if item_id not in sample.items:
                raise UserError(
                    f"{answer.location}: {item_id[:80]!r} is not an item of this sample"
                )
            # A typo must not create a new annotator.
            if not annotator and _normalize_cell(name) not in expected_names:
                raise UserError(
                    f"{answer.location}: the {ANNOTATOR_COLUMN} {name[:80]!r} is not one of "
                    f"{', '.join(sample.sheet_paths)}; correct it, or give the sheet as NAME=FILE"
                )
            name = canonical_names.setdefault(_normalize_cell(name), name)
            if (previous := answers[name].setdefault(item_id, answer)) != answer:
                raise UserError(
                    f"{answer.location}: {name} answered {item_id} differently in "
                    f"{previous.location}; clear one, or if two people filled these in, give each "
                    "sheet as NAME=FILE"
                )
    # With fewer than two annotators the caller fails, so no partial result can go unnoticed.
    if blank_paths and len(answers) > 1:
        logger.warning(f"no answers in {', '.join(blank_paths)}")
    return dict(sorted(answers.items()))


def parse_score(cell: str) -> int | None:
    """Return the score in `cell`, written in any script's digits, or None if it is blank."""
    if not (text := _normalize_cell(cell)):
        return None
    if text in map(str, SCORE_SCALE):
        return int(text)
    raise UserError(
        f"the {SCORE_COLUMN} {cell[:80]!r} is not an integer from 1 to {max(SCORE_SCALE)}"
    )


def parse_flag(cell: str, column: str) -> bool:
    """Return whether `cell` is marked. An ambiguous value raises a UserError naming `column`."""
    if (text := _normalize_cell(cell)) in _TRUE_VALUES or text in _FALSE_VALUES:
        return text in _TRUE_VALUES
    raise UserError(f"{column} contains {cell[:80]!r}; write x or yes, or else no or nothing")


def _read_filled_rows(file: TextFile, annotator: str | None) -> Iterator[tuple[str, str, Answer]]:
    """Yield (annotator, item id, answer). If `annotator` is None, read it from each row."""
    columns = [ITEM_COLUMN, SCORE_COLUMN, *FLAG_COLUMNS] + ([] if annotator else [ANNOTATOR_COLUMN])
    with append_option_hint("give --OPTION FILE=VALUE"):
        records = read_records(file.path, columns, file.format, file.encoding, file.sheet)
        for row_index, (record_number, cells) in enumerate(records):
            row = dict(zip(columns, cells, strict=True))
            item_id = _normalize_cell(row[ITEM_COLUMN])
            location = _format_location(file.path, record_number, row_index)
            try:
                flags = tuple(flag for flag in FLAG_COLUMNS if parse_flag(row[flag], flag))
                answer = Answer(parse_score(row[SCORE_COLUMN]), flags, location)
            except UserError as error:
                raise UserError(f"{location} ({item_id[:80]}): {error}") from error
            if answer.score or answer.flags:
                yield annotator or row[ANNOTATOR_COLUMN].strip(), item_id, answer


def _format_location(path: Path, record_number: int, row_index: int) -> str:
    if detect_record_format(path) == "xlsx":
        return f"{path}, row {record_number}"
    # Articles contain newlines, so a CSV's line numbers differ from a spreadsheet's row numbers.
    return f"{path}, line {record_number}, row {row_index + 1} below the header"


def _normalize_cell(cell: str) -> str:
    """Fold case and width, strip padding, and write an integer in plain ASCII digits."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell)).strip().lstrip("'").casefold()
    text = regex.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text)
    return str(int(match[1])) if (match := _INTEGER.fullmatch(text)) else text
