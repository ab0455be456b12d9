"""Writing lines and tables to new files, atomically. An existing file is never overwritten."""

import csv
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, cast

from trunsum.errors import UserError
from trunsum.io.atomic import write_file_atomically
from trunsum.io.formats import (
    BINARY_SUFFIXES,
    MARKUP_SUFFIXES,
    detect_record_format,
    get_format_suffix,
)
from trunsum.io.formulas import escape_formula
from trunsum.io.json_lines import format_json
from trunsum.io.lines import strip_compression_suffix
from trunsum.io.xlsx import Cell, import_openpyxl, write_workbook

_TABLE_SUFFIXES = ".jsonl, .json, .csv, .tsv or .xlsx"


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write a table to a new file.

    Args:
        path: Its suffix selects JSON Lines, JSON, CSV, TSV or xlsx, and the compression.
        columns: The column names.
        rows: One value per column in each. They are streamed, and iterated once.

    Raises:
        UserError: `path` exists, or has an unsupported suffix.
    """
    check_output_path(path)
    match detect_record_format(path):
        case "jsonl":
            write_records(path, (dict(zip(columns, row, strict=True)) for row in rows))
        case "csv":
            _write_delimited(path, chain([columns], rows), ",")
        case "tsv":
            _write_delimited(path, chain([columns], rows), "\t")
        case "xlsx":
            with _create_file(path) as staged:
                write_workbook(staged, columns, rows)
        case _:
            raise UserError(f"cannot write {path}: name a table {_TABLE_SUFFIXES}")


def write_records(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    """Write `records` to the new file `path`: an array if it is named .json, or JSON Lines."""
    lines = map(format_json, records)
    write_lines(path, _format_json_array(lines) if get_format_suffix(path) == "json" else lines)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to the new file `path` in UTF-8, compressed as its suffix specifies."""
    with _create_file(path) as staged, _open_text_file(staged) as file:
        file.writelines(f"{line}\n" for line in lines)


def check_output_path(path: Path) -> None:
    """Raise UserError if `path` exists or its format cannot be written. Call it before work."""
    check_path_absent(path)
    format, suffix = detect_record_format(path), get_format_suffix(path)
    if (
        format in ("parquet", "xml")
        or suffix in MARKUP_SUFFIXES | BINARY_SUFFIXES | {"psv"}
        or (format == "xlsx" and path.suffix.lower() != ".xlsx")
    ):
        raise UserError(
            f"cannot write {path}: tables are written as {_TABLE_SUFFIXES}, and lines as .txt"
        )
    if format == "xlsx":
        import_openpyxl()


def check_path_absent(path: Path) -> None:
    """Raise UserError if `path` exists, even as a dangling symbolic link."""
    if os.path.lexists(path):
        raise UserError(f"{path} already exists; remove it, or name another file")


def _format_json_array(elements: Iterator[str]) -> Iterator[str]:
    """Yield the lines of an array of the JSON texts `elements`."""
    yield "["
    if previous := next(elements, None):
        for element in elements:
            yield f"{previous},"
            previous = element
        yield previous
    yield "]"


def _write_delimited(path: Path, rows: Iterable[Sequence[Cell]], delimiter: str) -> None:
    with _create_file(path) as staged, _open_text_file(staged) as file:
        file.write("\ufeff")  # without it, Excel assumes a code page
        # Some readers split a CSV at semicolons too, unless they are quoted.
        writer = csv.writer(
            file,
            delimiter=delimiter,
            quoting=csv.QUOTE_NONNUMERIC if delimiter == "," else csv.QUOTE_MINIMAL,
        )
        writer.writerows(
            [escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )


@contextmanager
def _create_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    check_path_absent(path)
    with write_file_atomically(path) as staged:
        yield staged
        check_path_absent(path)  # another process may have created it in the meantime


def _open_text_file(path: Path) -> TextIO:
    from xopen import xopen  # slow to import

    # xopen's own detection is case-sensitive, and would write plain text to a.GZ.
    compression: Any = None if strip_compression_suffix(path) == path else path.suffix[1:].lower()
    # A lone surrogate, which JSON input may contain, is written as its JSON escape.
    file = xopen(path, "wt", threads=0, errors="backslashreplace", newline="", format=compression)
    return cast(TextIO, file)
