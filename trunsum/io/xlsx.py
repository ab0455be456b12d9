"""Reading and writing xlsx workbooks, with every cell as text."""

import datetime
import errno
import logging
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

from trunsum.errors import UserError
from trunsum.io import limits
from trunsum.io.header import (
    HEADER_SEARCH_ROWS,
    Header,
    Record,
    Row,
    build_missing_header_error,
    find_name_indices,
)
from trunsum.io.hints import AmbiguousFileError
from trunsum.io.limits import MAX_CELL_UTF16_UNITS, MAX_RECORD_CHARACTERS, MAX_SHEET_ROWS
from trunsum.io.lines import open_seekable_file
from trunsum.io.skipping import ErrorHandler, handle_error
from trunsum.runtime.requirements import import_optional

logger = logging.getLogger(__name__)

Cell = str | int | float | None

_OVERFLOW_SHEET = "Continued"
_OVERFLOW_MARK = f" [see the sheet {_OVERFLOW_SHEET}]"
_MIN_OVERFLOW_CHARACTERS = MAX_CELL_UTF16_UNITS // 10  # an escape has seven units

# XML forbids these characters, or converts CR to LF. Text that looks like an escape is escaped too.
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


def read_workbook(
    path: Path,
    fields: Sequence[str],
    sheet: str | None,
    include_other_columns: bool,
    on_error: ErrorHandler = None,
) -> Iterator[Record]:
    """Yield each row's number and its `fields`. See `records.read_records` for the arguments."""
    openpyxl = import_openpyxl()
    # These warn of features that saving would drop, and the workbook is not saved.
    warnings.filterwarnings("ignore", module=r"openpyxl\.")
    with open_seekable_file(path, "an xlsx workbook") as file, ExitStack() as open_workbooks:
        _check_archive(path, file)

        @cache
        def load_workbook(saved_results: bool) -> Any:
            """openpyxl loads either a workbook's formulas or their saved results."""
            workbook = openpyxl.load_workbook(
                file, read_only=True, data_only=saved_results, keep_links=False
            )
            return open_workbooks.enter_context(closing(workbook))

        titles = _select_sheet_titles(path, load_workbook(False), sheet)
        top_rows = {
            title: list(islice(_read_rows(load_workbook, title), HEADER_SEARCH_ROWS))
            for title in titles
        }
        title, header_row, header = _find_table(path, top_rows, fields, include_other_columns)
        location_prefix = f"{path}, sheet {title!r}, row"
        rows = islice(_read_rows(load_workbook, title), header_row, None)
        read_continuations = cache(lambda: _read_continuations(load_workbook))
        for number, cells in header.select_data_rows(rows, location_prefix):
            texts: list[str] = []
            for column in header.columns:
                text = cells[column] if column < len(cells) else ""
                if isinstance(text, _CellError):
                    message = f"{location_prefix} {number}: {text}"
                    if len(texts) < len(fields):
                        handle_error(on_error, UserError(message))
                        break
                    logger.warning("%s; that cell is read as empty", message)
                    text = ""
                if len(text) > _MIN_OVERFLOW_CHARACTERS and text.endswith(_OVERFLOW_MARK):
                    coordinate = f"{openpyxl.utils.get_column_letter(column + 1)}{number}"
                    if not (chunks := read_continuations().get(coordinate)):
                        raise UserError(
                            f"{location_prefix} {number}: the sheet {_OVERFLOW_SHEET} has no "
                            f"continuation for {coordinate}; restore the sheet and the row order"
                        )
                    text = "".join([text.removesuffix(_OVERFLOW_MARK), *chunks])
                texts.append(text)
            else:
                yield number, tuple(texts)


def write_workbook(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write a table to `path`. Text over Excel's cell limit continues in a second sheet."""
    openpyxl = import_openpyxl()
    workbook = openpyxl.Workbook(write_only=True)
    sheet, overflow_sheet = workbook.create_sheet("Table"), None
    sheet.freeze_panes = "A2"

    def create_text_cell(text: str) -> Any:
        cell = openpyxl.cell.WriteOnlyCell(sheet, _escape_text(text))
        cell.data_type = "s"  # openpyxl would store =1+1 as a formula, and #N/A as an error
        cell.quotePrefix = True  # and so would Excel, once the cell is edited
        return cell

    def convert_value(value: Cell, column: int, number: int) -> Any:
        nonlocal overflow_sheet
        if not isinstance(value, str):
            return value
        if _count_utf16_units(value) <= MAX_CELL_UTF16_UNITS:
            return create_text_cell(value)
        if overflow_sheet is None:
            logger.warning("texts too long for a cell continue in the sheet %s", _OVERFLOW_SHEET)
            overflow_sheet = workbook.create_sheet(_OVERFLOW_SHEET)
            overflow_sheet.append(["cell", "continuation"])
        first_chunk, *other_chunks = _split_to_cell_limit(
            value, MAX_CELL_UTF16_UNITS - len(_OVERFLOW_MARK)
        )
        coordinate = f"{openpyxl.utils.get_column_letter(column)}{number}"
        for chunk in other_chunks:
            overflow_sheet.append([coordinate, create_text_cell(chunk)])
        return create_text_cell(first_chunk + _OVERFLOW_MARK)

    try:
        for number, row in enumerate(chain([columns], rows), 1):
            if number > MAX_SHEET_ROWS:
                raise UserError(f"a sheet holds {MAX_SHEET_ROWS:,} rows; write .csv or .jsonl")
            sheet.append(
                [convert_value(value, column, number) for column, value in enumerate(row, 1)]
            )
        # Not `workbook.save`, which leaves the archive open after an error.
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            openpyxl.writer.excel.ExcelWriter(workbook, archive).save()
    except BaseException as error:
        for unfinished in workbook.worksheets:
            with suppress(Exception):
                unfinished.close()  # left open, it prints a traceback at exit
        # lxml buffers sheets in the temporary directory, and its error says only IO_ENOSPC.
        if str(error).startswith("IO_") and (code := getattr(errno, str(error)[3:], None)):
            raise OSError(code, os.strerror(code), tempfile.gettempdir()) from None
        raise


def import_openpyxl() -> ModuleType:
    """Import openpyxl, or raise UserError if the `xlsx` extra is not installed."""
    import_optional("defusedxml", "xlsx")  # without it, openpyxl would expand XML entities
    return import_optional("openpyxl", "xlsx")


class _CellError(str):
    """The reason that a cell has no text. It is raised only for a requested column."""


def _check_archive(path: Path, file: BinaryIO) -> None:
    """Reject a file that is not a valid zip archive within the size limits."""
    signature = file.read(4)
    if signature == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{path} is an old .xls workbook or has a password; save it as plain .xlsx")
    if not signature:
        raise UserError(f"{path} is empty")
    if not signature.startswith(b"PK"):
        raise UserError(f"{path} is not an xlsx workbook; if it is CSV or TSV, name it so")
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        size = sum(part.file_size for part in parts)
        limits.check_compression_ratio(
            str(path), path.stat().st_size, size, limits.SMALL_WORKBOOK_BYTES
        )
        if size > limits.MAX_WORKBOOK_BYTES:
            raise limits.build_limit_error(
                str(path), limits.MAX_WORKBOOK_BYTES, "bytes uncompressed"
            )
        # The declared sizes may be false. `testzip` detects that in bounded memory, but only
        # for these compression methods.
        if {part.compress_type for part in parts} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise zipfile.BadZipFile("compressed by a method that xlsx does not allow")
        if damaged_part := archive.testzip():
            raise zipfile.BadZipFile(f"wrong checksum for {damaged_part}")


def _select_sheet_titles(path: Path, workbook: Any, requested_title: str | None) -> list[str]:
    """Return the titles of the sheets to search for the table."""
    if requested_title is None:
        return [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    titles = [sheet.title for sheet in workbook.worksheets]
    if matches := find_name_indices(requested_title, titles):
        return [titles[matches[0]]]
    raise UserError(f"{path}: no sheet {requested_title!r} among {titles}")


def _find_table(
    path: Path, top_rows: dict[str, list[Row]], fields: Sequence[str], include_other_columns: bool
) -> tuple[str, int, Header]:
    """Search each sheet's `top_rows`; return the sheet's title, header row number and header."""
    tables, first_row = [], ""
    for title, rows in top_rows.items():
        for number, cells in rows:
            if not any(cells):
                continue
            first_row = first_row or ", ".join(cells)
            if header := Header.from_column_numbers(fields):
                tables.append((title, 0, header))
                break
            location = f"{path}, sheet {title!r}, row {number}"
            if header := Header.from_row(cells, fields, location, include_other_columns):
                if any(header.is_title_of(later_cells) for _, later_cells in rows[number:]):
                    continue
                tables.append((title, number, header))
                break
    if not tables:
        raise build_missing_header_error(str(path), fields, first_row)
    if len(tables) > 1:
        titles = [title for title, _, _ in tables]
        message = f"{path}: the sheets {titles} each have the columns; keep only one"
        raise AmbiguousFileError(message, "sheet", repr(titles[0]))
    return tables[0]


def _read_continuations(load_workbook: Callable[[bool], Any]) -> dict[str, list[str]]:
    """Return the chunks that `write_workbook` moved to a second sheet, by their cell."""
    chunks: dict[str, list[str]] = {}
    if _OVERFLOW_SHEET in load_workbook(False).sheetnames:
        for _, cells in _read_rows(load_workbook, _OVERFLOW_SHEET):
            if len(cells) > 1:
                chunks.setdefault(cells[0], []).append(cells[1])
    return chunks


def _read_rows(load_workbook: Callable[[bool], Any], title: str) -> Iterator[Row]:
    def iterate_cells(saved_results: bool) -> Iterator[tuple[int, Sequence[Any]]]:
        sheet = load_workbook(saved_results)[title]
        sheet.reset_dimensions()  # some programs declare too few rows
        yield from enumerate(sheet.iter_rows(), 1)

    result_rows = iterate_cells(True)  # loaded at the first formula
    for number, cells in iterate_cells(False):
        if number > limits.MAX_SHEET_ROWS:
            raise ValueError(f"sheet {title!r} has over {limits.MAX_SHEET_ROWS:,} rows")
        result_cells = cells
        if any(cell.data_type == "f" for cell in cells):
            result_cells = next(row for saved_number, row in result_rows if saved_number == number)
        texts = list(map(_get_cell_text, cells, result_cells))
        yield number, texts if any(texts) else []


def _get_cell_text(cell: Any, result: Any) -> str:
    """Return the text of `cell`. `result` is its saved result if a formula, or else `cell`."""
    value = result.value
    if result.data_type == "e":
        return _CellError(f"{cell.coordinate} holds the error {value}; correct or clear it")
    if value is None and cell.data_type == "f" and result.data_type != "str":
        return _CellError(
            f"{cell.coordinate} is a formula with no saved result; "
            "open and save the workbook in a spreadsheet program, or store the cell as text"
        )
    match value:
        case None:
            return ""
        case str() if len(value) > MAX_RECORD_CHARACTERS:
            return _CellError(f"over the limit of {MAX_RECORD_CHARACTERS:,} characters")
        case str():
            return _unescape_text(value) if "_x" in value else value
        case bool():
            return str(value).upper()
        case int() | float() if result.number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        case float():
            return f"{value:.15g}"  # as many digits as Excel keeps
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


def _escape_text(text: str) -> str:
    """Apply Excel's escapes, such as `_x000D_`. openpyxl's function misses several characters."""
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _unescape_text(text: str) -> str:
    unescaped = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    # An emoji may have been escaped as a surrogate pair.
    return unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _count_utf16_units(text: str) -> int:
    """Include escapes, because openpyxl truncates a cell by its escaped length."""
    return len(_escape_text(text).encode("utf-16-le")) // 2


def _split_to_cell_limit(text: str, max_units: int) -> list[str]:
    chunks, start = [], 0
    while chunk := text[start : start + max_units]:
        while _count_utf16_units(chunk) > max_units:
            chunk = chunk[: len(chunk) * 9 // 10]
        chunks.append(chunk)
        start += len(chunk)
    return chunks
