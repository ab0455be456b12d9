"""Reading records from CSV and TSV, as spreadsheets and scripts write them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from trunsum.errors import UserError
from trunsum.io.formulas import unescape_formula
from trunsum.io.header import (
    HEADER_SEARCH_ROWS,
    Header,
    Record,
    Row,
    build_missing_header_error,
    build_second_header_error,
)
from trunsum.io.limits import MAX_HEADER_CHARACTERS, MAX_RECORD_CHARACTERS
from trunsum.io.lines import decode_lines, split_cr_terminated_lines
from trunsum.io.skipping import ErrorHandler, get_decoding_errors, handle_error, report_invalid_byte

_QUOTING_SAMPLE_LINES = 1000
_QUOTED_FIELD = re.compile(r'(?<![^\t\r\n])"(?:[^"]++|"")*+"(?![^\t\r\n])')
_UNFINISHED_FIELD = re.compile(r'(?<![^\t\r\n])"[^"]*+(?:""[^"]*+)*+\Z')
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"


def read_delimited(
    path: Path,
    encoding: str,
    fields: Sequence[str],
    delimiter: str,
    include_other_columns: bool,
    is_note: Callable[[Sequence[str]], bool] | None = None,
    on_error: ErrorHandler = None,
) -> Iterator[Record]:
    """Yield each row's first line number and the text of its `fields`.

    Args:
        path: A file, or "-".
        encoding: Used unless the file starts with a byte-order mark.
        fields: Column names, or 1-based column numbers if there is no header.
        delimiter: The default, which the header's delimiter overrides.
        include_other_columns: As for `records.read_records`.
        is_note: As for `records.read_records`.
        on_error: As for `records.read_records`.
    """
    errors = get_decoding_errors(on_error)
    csv.field_size_limit(MAX_RECORD_CHARACTERS)  # the default is less than a long article
    if delimiter == "\t":  # scripts write TSV without quoting, so a lone CR may be text
        lines = split_cr_terminated_lines(
            decode_lines(path, encoding, keep_bom=True, errors=errors)
        )
    else:
        lines = _merge_doubled_returns(
            decode_lines(path, encoding, newline="", keep_bom=True, errors=errors)
        )
    first_line = next(lines, "")
    lines = chain([first_line.removeprefix("\ufeff")], lines)
    first_number, header = 1, Header.from_column_numbers(fields)
    if header is None:
        first_number, header, delimiter, lines = _find_header(
            path, lines, fields, delimiter, include_other_columns
        )
    column_count, columns = len(header.names), header.columns
    if delimiter == "\t":
        rows = _parse_tsv_rows(path, lines, first_number, column_count or max(columns) + 1)
    else:
        # One column reveals no delimiter, and if it is a semicolon Excel leaves commas unquoted.
        separator = _NO_DELIMITER if column_count == 1 else delimiter
        rows = (row[:2] for row in _parse_quoted_rows(path, lines, first_number, separator))
    has_escaped_formulas = _is_trunsum_output(first_line, header.names, delimiter)
    for number, cells in header.select_data_rows(rows, f"{path}, line"):
        column_count = column_count or max(len(cells), max(columns) + 1)
        if len(cells) != column_count:
            texts = [cells[column] if column < len(cells) else "" for column in columns]
            if is_note and is_note(texts):
                yield number, tuple(texts)
                continue
            message = (
                f"{path}, line {number}: expected {column_count} columns, found {len(cells)}; "
                f"check the row's quotes and {delimiter!r} separators"
            )
            handle_error(on_error, UserError(message))
            continue
        # `_find_header` cannot look far ahead in a pipe.
        if (
            column_count == 1
            and number <= HEADER_SEARCH_ROWS
            and not path.is_file()
            and any(header.is_title_of(cells[0].split(symbol)) for symbol in _DELIMITERS)
        ):
            raise build_second_header_error(f"{path}, line {number}")
        texts = [cells[column] for column in columns]
        if (
            on_error
            and number
            and report_invalid_byte(on_error, f"{path}, line {number}", "".join(texts))
        ):
            continue
        yield number, tuple(map(unescape_formula, texts) if has_escaped_formulas else texts)


def _is_trunsum_output(first_line: str, names: list[str], delimiter: str) -> bool:
    """Return whether `write_table` wrote the file. In others, `'@home' opens` keeps its quote."""
    row = "\t".join(names) if delimiter == "\t" else ",".join(f'"{name}"' for name in names)
    # The columns of `-o` also identify a file that a spreadsheet has saved again.
    return first_line == f"\ufeff{row}\r\n" or {"number", "text", "output"} <= set(names)


def _merge_doubled_returns(lines: Iterator[str]) -> Iterator[str]:
    """`csv.writer` on Windows ends rows in CR CR LF, unless its file has `newline=""`."""
    follows_return = False
    for line in lines:
        if not (follows_return and line == "\r\n"):
            yield line
        follows_return = line.endswith("\r")


def _find_header(
    path: Path,
    lines: Iterator[str],
    fields: Sequence[str],
    default_delimiter: str,
    include_other_columns: bool,
) -> tuple[int, Header, str, Iterator[str]]:
    """Return the next line's number, the header, its delimiter, and the remaining lines."""
    buffered_lines: list[str] = []

    def iterate_lines_from(start: int) -> Iterator[str]:
        """Read only as far as a quoted name requires: a pipe's writer may be awaiting output."""
        for index in range(start, HEADER_SEARCH_ROWS):
            if (
                index == len(buffered_lines)
                and sum(map(len, buffered_lines)) <= MAX_HEADER_CHARACTERS
            ):
                buffered_lines.append(next(lines, ""))
            if index >= len(buffered_lines) or len(buffered_lines[index]) > MAX_HEADER_CHARACTERS:
                return
            yield buffered_lines[index].replace("\r", "")

    def parse_row(start: int, delimiter: str) -> tuple[list[str], int]:
        """Return the cells of the row at line index `start`, and the index of the next line."""
        reader = csv.reader(iterate_lines_from(start), delimiter=delimiter, skipinitialspace=True)
        return next(reader, []), start + max(reader.line_num, 1)

    def find_header_below(title: Header, start: int) -> int | None:
        """Return the line index of a wider header, if the next row has the same width."""
        while start < HEADER_SEARCH_ROWS:
            for delimiter in _DELIMITERS:
                cells, end = parse_row(start, delimiter)
                if title.is_title_of(cells):
                    rows = (parse_row(index, delimiter)[0] for index in range(end, end + 3))
                    if len(next(filter(any, rows), cells)) == len(cells):
                        return start
            cells, start = parse_row(start, default_delimiter)
            if any(cells) and not path.is_file():  # a pipe's writer may be awaiting output
                break
        return None

    start = 0
    while start < HEADER_SEARCH_ROWS:
        for delimiter in default_delimiter + _DELIMITERS:
            cells, end = parse_row(start, delimiter)
            location = f"{path}, line {start + 1}"
            if header := Header.from_row(cells, fields, location, include_other_columns):
                if sum(map(bool, cells)) == 1 and (index := find_header_below(header, end)):
                    start = index
                    break
                return end + 1, header, delimiter, chain(filter(None, buffered_lines[end:]), lines)
        else:
            start += 1
    first_row = next(filter(None, map(str.strip, buffered_lines)), "")
    raise build_missing_header_error(f"{path}, line 1", fields, first_row)


def _parse_quoted_rows(
    path: Path, lines: Iterator[str], first_number: int, delimiter: str
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each row's first line number, its cells, and the lines that it spans."""
    number, character_count = first_number, 0
    row_lines: list[str] = []

    def limit_row_length() -> Iterator[str]:
        """The csv module limits each field, but quoted line breaks leave a row unbounded."""
        nonlocal character_count
        for line in lines:
            character_count += len(line)
            if character_count > MAX_RECORD_CHARACTERS:
                raise csv.Error(f"over the limit of {MAX_RECORD_CHARACTERS:,} characters")
            row_lines.append(line)
            yield line

    reader = csv.reader(
        limit_row_length(), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True
    )
    try:
        for cells in reader:
            yield number, cells, row_lines
            number, character_count, row_lines = first_number + reader.line_num, 0, []
    except csv.Error as error:
        cause = str(error).replace(f"'{delimiter}' expected", "text follows directly")
        raise UserError(
            f"{path}, line {number}: {cause}; check that the row's quotes are closed, "
            "and doubled inside a field"
        ) from None


def _parse_tsv_rows(
    path: Path, lines: Iterator[str], first_number: int, min_column_count: int
) -> Iterator[Row]:
    """Spreadsheets quote TSV fields and scripts do not, so detect quoting at the first quote."""
    for number, line in enumerate(lines, first_number):
        if '"' in line:
            sample, is_complete = _sample_lines(chain([line], lines))
            remainder = chain(sample, lines)
            if _has_csv_quoting("".join(sample), is_complete):
                yield from _parse_quoted_tsv_rows(path, remainder, number, min_column_count)
            else:
                yield from enumerate(map(_split_unquoted_line, remainder), number)
            return
        yield number, _split_unquoted_line(line)


def _parse_quoted_tsv_rows(
    path: Path, lines: Iterator[str], first_number: int, min_column_count: int
) -> Iterator[Row]:
    """Parse quoted fields, until a quotation in the text turns out to have merged rows or cells."""
    for number, cells, row_lines in _parse_quoted_rows(path, lines, first_number, "\t"):
        if len(row_lines) > 1 or len(cells) < min_column_count:
            widths = [line.count("\t") + 1 for line in row_lines if line.strip()] or [0]
            # `csv.writer` and Excel end a row in CRLF, and a line within a cell in LF.
            terminators = {line.endswith("\r\n") for line in row_lines if line.endswith("\n")}
            if widths[0] == widths[-1] >= max(min_column_count, 2) and len(terminators) <= 1:
                if len(set(widths)) == 1:
                    yield from enumerate(map(_split_unquoted_line, chain(row_lines, lines)), number)
                    return
                raise UserError(
                    f"{path}, line {number}: a quotation mark opens here and closes on line "
                    f"{number + len(row_lines) - 1}, so these lines are either one row with a "
                    "quoted field, or separate rows of which one has missing or extra tabs; "
                    "correct that row, or save the table as CSV or JSON Lines"
                )
        yield number, cells


def _sample_lines(lines: Iterator[str]) -> tuple[list[str], bool]:
    """Return the next lines, and whether they reach the end of the file."""
    sample, character_count = [], 0
    for line in lines:
        sample.append(line)
        character_count += len(line)
        if len(sample) == _QUOTING_SAMPLE_LINES or character_count > MAX_RECORD_CHARACTERS:
            return sample, False
    return sample, True


def _split_unquoted_line(line: str) -> list[str]:
    text = line.rstrip("\r\n")
    return text.split("\t") if text else []


def _has_csv_quoting(sample: str, is_complete: bool) -> bool:
    """Return whether every quote in `sample` belongs to a correctly quoted field."""
    remainder = _QUOTED_FIELD.sub("", sample)
    if not is_complete:  # the sample may end inside a field
        remainder = _UNFINISHED_FIELD.sub("", remainder)
    return '"' not in remainder
