"""The `sample` step: a directory with a random sample of records, and one sheet per annotator."""

import hashlib
import heapq
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import regex

from trunsum.errors import ParameterError, UserError
from trunsum.io.hints import append_flag_hint
from trunsum.io.lines import read_lines
from trunsum.io.records import TextFile, detect_record_format, read_full_records
from trunsum.io.versioned import DirectoryFormat
from trunsum.io.xlsx import import_openpyxl
from trunsum.runtime.progress import create_progress_bar
from trunsum.text.normalize import to_nfc_line
from trunsum.text.writing import check_output_path, write_lines, write_records, write_table

from .guidelines import (
    ANNOTATOR_COLUMN,
    FLAG_COLUMNS,
    GUIDELINES,
    ITEM_COLUMN,
    SCORE_COLUMN,
    SCORE_SCALE,
)

logger = logging.getLogger(__name__)

Record = dict[str, Any]

SAMPLE_FORMAT = DirectoryFormat(
    "a sample", 1, "sample.json", "trunsum-preprocess annotations sample"
)
_ITEMS_FILE = "items.jsonl"

# Excel shows at most 27 lines of a cell. Half of that is a margin for wide and tall scripts.
_MAX_LINES_PER_CELL = 13
_LINE_HEIGHT_POINTS = 30
_MAX_ROW_HEIGHT_POINTS = 409
# One line of wrapped text. It ends with its paragraph, or else after a word or syllable, or else
# between grapheme clusters.
_WRAPPED_LINE = regex.compile(r".{0,90}\n|.{1,90}\Z|.{1,90}(?<=[ ་།。，、])|\X{1,60}")
_TEXT_COLUMN_WIDTH = 100
# The columns that precede the text columns, in order.
_COLUMN_WIDTHS = {
    ITEM_COLUMN: 17,
    ANNOTATOR_COLUMN: 11,
    **dict.fromkeys(FLAG_COLUMNS, 12),
    SCORE_COLUMN: 7,
    "title": 40,
}


@dataclass(frozen=True)
class Sample:
    items: dict[str, Record]  # The original records, by item id.
    sheet_paths: dict[str, Path]  # The sheets that `create_sample` wrote, by annotator.


def create_sample(
    files: Sequence[TextFile],
    output_directory: Path,
    annotators: Sequence[str],
    size: int = 3000,
    seed: int = 1,
    sheet_format: str = "xlsx",
    fields: tuple[str, str] = ("title", "text"),
) -> str:
    """Sample distinct records from `files`, and write them with a sheet for each annotator.

    Args:
        files: Records with a title and a text.
        output_directory: Written atomically. An existing sample is never replaced.
        annotators: Two or more distinct names, which are also the sheets' file names.
        size: The maximum number of records.
        seed: The seed of the sample.
        sheet_format: "xlsx" or "csv".
        fields: The input keys or columns of the title and the text.

    Returns:
        A report for the user.

    Raises:
        UserError: An argument is invalid, or no record has both a title and a text.
    """
    if len({name.casefold() for name in annotators}) < max(2, len(annotators)):
        raise ParameterError(
            f"`annotators` needs two or more distinct names, got {','.join(annotators)!r}",
            "annotators",
        )
    if (output_directory / SAMPLE_FORMAT.index_file).exists():
        raise UserError(
            f"{output_directory} is a sample, whose sheets may contain answers; "
            "name a new directory"
        )
    sheet_names = {annotator: f"{annotator}.{sheet_format}" for annotator in annotators}
    with SAMPLE_FORMAT.create(output_directory) as directory:
        check_output_path(directory / sheet_names[annotators[0]])
        items, skip_counts = _sample_records(_read_input_records(files, fields), size, seed)
        if not items:
            raise UserError(f"{files[0].path}: no record has both a title and a text")
        if len(items) < size:
            logger.warning(f"{size:,} items were requested, but there are only {len(items):,}")
        write_records(directory / _ITEMS_FILE, items.values())
        # The index must not list the sheets' sizes, so it is written first: annotators will edit
        # them, and another run must refuse to replace them.
        SAMPLE_FORMAT.write_index(directory, {"seed": seed, "sheets": sheet_names})
        write_lines(directory / "guidelines.txt", GUIDELINES)
        for annotator, sheet_name in create_progress_bar(
            sheet_names.items(), terminal_only=True, desc="write", unit="sheet"
        ):
            _write_sheet(directory / sheet_name, annotator, items)
    lines = [
        f"Wrote {len(items):,} items to {output_directory}, in {', '.join(sheet_names.values())}.",
        *(f"Left out {count:,} {reason}." for reason, count in skip_counts.items()),
    ]
    return "\n".join(lines)


def read_sample(directory: Path) -> Sample:
    """Read the output of `create_sample`. Raise UserError if it is missing or damaged."""
    sheet_names = SAMPLE_FORMAT.read_index(directory)["sheets"]
    sheet_paths = {annotator: directory / name for annotator, name in sheet_names.items()}
    items_path = directory / _ITEMS_FILE
    try:
        items = {item[ITEM_COLUMN]: item for item in map(json.loads, read_lines(items_path))}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{items_path} is damaged ({type(error).__name__}: {error})") from error
    return Sample(items, sheet_paths)


def split_into_cells(text: str) -> list[str]:
    """Split `text` losslessly into parts that a spreadsheet cell can display in full."""
    lines = _WRAPPED_LINE.findall(text)
    return [
        "".join(lines[start : start + _MAX_LINES_PER_CELL])
        for start in range(0, len(lines), _MAX_LINES_PER_CELL)
    ]


def _read_input_records(files: Sequence[TextFile], fields: tuple[str, str]) -> Iterator[Record]:
    for file in files:
        records = read_full_records(file.path, fields, file.format, file.encoding, file.sheet)
        with append_flag_hint():
            for _, (title, text), extra_fields in create_progress_bar(
                records, terminal_only=True, desc=file.path.name
            ):
                yield extra_fields | {"title": title, "text": text}


def _sample_records(
    records: Iterable[Record], size: int, seed: int
) -> tuple[dict[str, Record], Counter[str]]:
    """Return the `size` records with the lowest hashes by item id, and skip counts by reason.

    The result does not depend on the order of `records`, and a larger sample extends a smaller one.
    """
    skip_counts: Counter[str] = Counter()
    seen_digests: set[bytes] = set()

    def hash_distinct_records() -> Iterator[tuple[bytes, Record]]:
        for record in records:
            title, text = to_nfc_line(record["title"]), to_nfc_line(record["text"])
            digest = hashlib.sha256(f"{seed}\n{title}\n{text}".encode()).digest()[:16]
            if not title or not text:
                skip_counts["with no title or no text"] += 1
            elif digest in seen_digests:
                skip_counts["repeated"] += 1
            else:
                seen_digests.add(digest)
                yield digest, record

    items = {}
    for digest, record in heapq.nsmallest(size, hash_distinct_records(), key=lambda pair: pair[0]):
        # No spreadsheet parses this id as a number or a date, and it is specific to the sample.
        item_id = f"item-{digest[-6:].hex()}"
        items[item_id] = record | {ITEM_COLUMN: item_id}
    return items, skip_counts


def _write_sheet(path: Path, annotator: str, items: Mapping[str, Record]) -> None:
    """Write one row per item, so that sorting is safe. A long article spans several columns."""
    text_cells = [split_into_cells(record["text"]) for record in items.values()]
    text_column_count = max(map(len, text_cells))
    columns = [*_COLUMN_WIDTHS, "text"]
    columns += [f"text {number}" for number in range(2, text_column_count + 1)]
    blank_answers = [None] * (len(FLAG_COLUMNS) + 1)
    rows = (
        [item_id, annotator, *blank_answers, record["title"], *cells]
        + [None] * (text_column_count - len(cells))
        for (item_id, record), cells in zip(items.items(), text_cells, strict=True)
    )
    write_table(path, columns, rows)
    if detect_record_format(path) == "xlsx":
        _format_workbook(path, columns)


def _format_workbook(path: Path, columns: list[str]) -> None:
    """Wrap the text, add a drop-down list of scores, and add a worksheet of guidelines."""
    openpyxl = import_openpyxl()
    workbook = openpyxl.load_workbook(path)
    sheet = workbook.worksheets[0]
    column_letters = {
        column: openpyxl.utils.get_column_letter(number) for number, column in enumerate(columns, 1)
    }
    for column, letter in column_letters.items():
        sheet.column_dimensions[letter].width = _COLUMN_WIDTHS.get(column, _TEXT_COLUMN_WIDTH)
    alignment = openpyxl.styles.Alignment(wrap_text=True, vertical="top")
    for row in sheet.iter_rows():
        for cell in row:
            if cell.value is not None:
                cell.alignment = alignment
    # Without an explicit height, LibreOffice may display a wrapped row as a single line.
    article_rows = sheet.iter_rows(min_row=2, min_col=len(_COLUMN_WIDTHS), values_only=True)
    for row_number, (title, *text_cells) in enumerate(article_rows, 2):
        sheet.row_dimensions[row_number].height = _compute_row_height(title, text_cells)

    score_validation = openpyxl.worksheet.datavalidation.DataValidation(
        type="list",
        formula1=f'"{",".join(map(str, SCORE_SCALE))}"',
        allow_blank=True,
        showErrorMessage=True,
        errorStyle="warning",  # Not "stop", since digits of other scripts are valid too.
        error=f"Scores are whole numbers from {min(SCORE_SCALE)} to {max(SCORE_SCALE)}.",
    )
    score_letter = column_letters[SCORE_COLUMN]
    score_validation.add(f"{score_letter}2:{score_letter}{sheet.max_row}")
    sheet.add_data_validation(score_validation)

    guidelines_sheet = workbook.create_sheet("Guidelines")
    guidelines_sheet.column_dimensions["A"].width = _TEXT_COLUMN_WIDTH
    for line in GUIDELINES:
        guidelines_sheet.append([line])
    workbook.save(path)


def _compute_row_height(title: str, text_cells: Sequence[str | None]) -> int:
    """Return the height, in points, that displays the row's tallest cell."""
    text_line_count = max(len(_WRAPPED_LINE.findall(cell or "")) for cell in text_cells)
    title_line_count = ceil(len(title) / _COLUMN_WIDTHS["title"])
    return min(max(text_line_count, title_line_count) * _LINE_HEIGHT_POINTS, _MAX_ROW_HEIGHT_POINTS)
