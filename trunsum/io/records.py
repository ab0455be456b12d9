"""Reading records from a file in any supported format. The path "-" is standard input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

from trunsum.errors import UserError
from trunsum.io.delimited import read_delimited
from trunsum.io.formats import (
    MARKUP_SUFFIXES,
    RECORD_FORMATS,
    detect_record_format,
    detect_structured_text,
    get_format_suffix,
)
from trunsum.io.header import FullRecord, Header, Record
from trunsum.io.hints import append_flag_hint
from trunsum.io.json_lines import read_full_json_lines, read_json_lines
from trunsum.io.lines import decode_lines, read_document, read_lines
from trunsum.io.markup import parse_segments
from trunsum.io.parquet import read_full_parquet, read_parquet
from trunsum.io.segments import (
    HYPOTHESIS,
    REFERENCE,
    Segment,
    find_matching_sides,
    select_segment_fields,
)
from trunsum.io.skipping import ErrorHandler, get_decoding_errors, handle_error, report_invalid_byte
from trunsum.io.xlsx import read_workbook


@dataclass(frozen=True)
class TextFile:
    """An input file and the options for reading it. Iterating over it yields its texts.

    Attributes:
        path: A file, or "-".
        field: The key or column of the texts; None for one text per line.
        format: One of `RECORD_FORMATS`, "document" for one text per file, "lines" if the user has
            specified it, or None to detect it.
        encoding: Used unless the file starts with a byte-order mark.
        sheet: The sheet of a workbook; by default, the one that has `field`.
        is_only_input: Whether the command has no other file, so its flags need not name `path`.
    """

    path: Path
    field: str | None = None
    format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    is_only_input: bool = False

    def __iter__(self) -> Iterator[str]:
        return (text for text, _ in self.read_texts())

    def read_texts(
        self, include_fields: bool = False, on_error: ErrorHandler = None
    ) -> Iterator[tuple[str, dict[str, Any] | None]]:
        """Yield each text, with all named fields of its record if `include_fields` is set.

        `on_error` is as for `read_records`. It also receives the error of a document or a line.
        """
        with self.append_flag_hint():
            if self.format == "document":
                try:
                    document = read_document(self.path, self.encoding)
                    _check_plain_text(self.path, document.lstrip().partition("\n")[0], "")
                    yield document, None
                except UserError as error:
                    handle_error(on_error, error)
            elif self.field is None:
                read = read_lines if self.format == "lines" else read_plain_lines
                lines = read(self.path, self.encoding, get_decoding_errors(on_error))
                for number, line in enumerate(lines, 1):
                    if not (
                        on_error
                        and report_invalid_byte(on_error, f"{self.path}, line {number}", line)
                    ):
                        yield line, None
            else:
                arguments = self.path, [self.field], self.format, self.encoding, self.sheet
                if include_fields:
                    records = read_full_records(
                        *arguments, include_requested=True, on_error=on_error
                    )
                    yield from ((text, fields) for _, (text,), fields in records)
                else:
                    yield from (
                        (text, None) for _, (text,) in read_records(*arguments, on_error=on_error)
                    )

    def append_flag_hint(self) -> AbstractContextManager[None]:
        """Return a context that adds this file's flag to an `AmbiguousFileError`."""
        return append_flag_hint(None if self.is_only_input or self.path == Path("-") else self.path)


def read_plain_lines(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    """Like `read_lines`, but raise UserError if the name or first line shows another format."""
    lines = read_lines(path, encoding, errors)
    first_lines = list(islice(lines, 1))
    hint = "; where a format can be specified, `lines` reads it unparsed"
    _check_plain_text(path, "".join(first_lines), hint)
    return chain(first_lines, lines)


def read_records(
    path: Path,
    fields: Sequence[str],
    format: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    *,
    include_other_columns: bool = False,
    is_note: Callable[[Sequence[str]], bool] | None = None,
    on_error: ErrorHandler = None,
) -> Iterator[Record]:
    """Yield each record's line or row number and the text of its `fields`. Skip blank rows.

    Args:
        path: A file, or "-".
        fields: Keys or column names, or 1-based column numbers for a table with no header.
        format: One of `RECORD_FORMATS`; by default, detected from the suffix of `path`.
        encoding: Used unless the file starts with a byte-order mark.
        sheet: The sheet of a workbook; by default, the one that has `fields`.
        include_other_columns: For CSV, TSV and xlsx with a header: append the other named columns
            to each record, and first yield the column names as record 0.
        is_note: For CSV and TSV: receives the `fields` of a row with missing or extra cells. If it
            returns True, the row is a record and not an error.
        on_error: Receives the error of each invalid record, which is then omitted. An error after
            which the next record cannot be located, such as an unclosed quote, is still raised.

    Raises:
        UserError: The file is unreadable or malformed, or lacks one of `fields`.
    """
    match format or detect_record_format(path):
        case "jsonl":
            lines = read_lines(path, encoding, get_decoding_errors(on_error))
            return read_json_lines(path, lines, fields, on_error)
        case "csv" | "tsv" as table_format:
            delimiter = "," if table_format == "csv" else "\t"
            return read_delimited(
                path, encoding, fields, delimiter, include_other_columns, is_note, on_error
            )
        case "xml":
            return select_segment_fields(path, _read_segments(path, encoding), fields)
        case "parquet":
            return read_parquet(path, fields)
        case "xlsx":
            return read_workbook(path, fields, sheet, include_other_columns, on_error)
    raise UserError(f"{path}: unknown record format; expected {', '.join(RECORD_FORMATS)}")


def read_full_records(
    path: Path,
    fields: Sequence[str],
    format: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    *,
    include_requested: bool = False,
    on_error: ErrorHandler = None,
) -> Iterator[FullRecord]:
    """Like `read_records`, but add a dict of the other fields to each record.

    JSON values keep their types, and table cells are text. A column without a name is omitted,
    so a table without a header has no other fields. With `include_requested`, the dict also has
    `fields`, under the file's own names for them.
    """
    format = format or detect_record_format(path)
    excluded_fields = [] if include_requested else fields
    if format == "jsonl":
        lines = read_lines(path, encoding, get_decoding_errors(on_error))
        yield from read_full_json_lines(path, lines, fields, excluded_fields, on_error)
        return
    if format == "parquet":
        yield from read_full_parquet(path, fields, excluded_fields)
        return
    has_names = not (format == "xml" or Header.from_column_numbers(fields))
    records = read_records(
        path, fields, format, encoding, sheet, include_other_columns=has_names, on_error=on_error
    )
    names = _make_names_unique(next(records)[1]) if has_names else []
    start = len(excluded_fields)
    for number, texts in records:
        yield (
            number,
            texts[: len(fields)],
            dict(zip(names[start:], texts[start:], strict=has_names)),
        )


def expand_references(files: Sequence[TextFile], language: str) -> list[TextFile]:
    """Return `files`, with each SGML or XML file that has the default field made specific.

    A test set gives one file for each of its translators, and TMX gives its side in `language`.
    """
    expanded = []
    for file in files:
        segments = _iterate_segments(file) if file.field == "title" else iter([])
        fields: dict[str, None] = {}
        for segment in segments:
            if segment.id is None:
                fields = {language: None}
                break
            references = [side for side in segment.texts if side.role == REFERENCE]
            if len({side.language for side in references}) > 1:
                references = find_matching_sides(language, references) or references
            fields |= dict.fromkeys(side.field for side in references)
        expanded += [replace(file, field=field) for field in fields] or [file]
    return expanded


def expand_systems(file: TextFile) -> list[TextFile]:
    """Return one file for each system of an SGML or XML `file` that has the default field."""
    segments = _iterate_segments(file) if file.field == "output" else iter([])
    fields = dict.fromkeys(
        side.field for segment in segments for side in segment.texts if side.role == HYPOTHESIS
    )
    return [replace(file, field=field) for field in fields] if len(fields) > 1 else [file]


def match_segment_order(files: Sequence[TextFile], texts: list[list[str]]) -> list[list[str]]:
    """Return the `texts` of each of `files`, with SGML and XML in the order of the last such file.

    Raises:
        UserError: One file has a segment id that another lacks.
    """
    ids_by_index = {}
    for index, file in enumerate(files):
        if ids := list(takewhile(bool, (segment.id or "" for segment in _iterate_segments(file)))):
            ids_by_index[index] = ids
    if not ids_by_index:
        return texts
    last_index = max(ids_by_index)
    ordered_ids, ordered_texts = ids_by_index[last_index], list(texts)
    for index, ids in ids_by_index.items():
        if ids == ordered_ids:
            continue
        if unmatched_ids := set(ids) ^ set(ordered_ids):
            raise UserError(
                f"only one of {files[index].path} and {files[last_index].path} has "
                f"{min(unmatched_ids)[:200]}"
            )
        texts_by_id = dict(zip(ids, texts[index], strict=True))
        if len(texts_by_id) < len(ids):
            raise UserError(f"{files[index].path} repeats a document id, so it cannot be aligned")
        ordered_texts[index] = [texts_by_id[segment_id] for segment_id in ordered_ids]
    return ordered_texts


def get_numbering_unit(format: str) -> str:
    """Return what a record's number counts in `format`: "row" or "line"."""
    return "row" if format in ("parquet", "xlsx") else "line"


def _check_plain_text(path: Path, first_line: str, hint: str) -> None:
    if (suffix := get_format_suffix(path)) in MARKUP_SUFFIXES or detect_record_format(path):
        remedy = "run `trunsum-preprocess extract` on it" if "htm" in suffix else "save its text"
        raise UserError(f"{path}: a .{suffix} file is not plain text; {remedy}{hint}")
    if kind := detect_structured_text(first_line):
        raise UserError(
            f"{path}, line 1: this is {kind}, not plain text; specify its format or correct its "
            f"extension, such as .jsonl or .sgm{hint}"
        )


def _read_segments(path: Path, encoding: str) -> Iterator[Segment]:
    return parse_segments(path, decode_lines(path, encoding))


def _iterate_segments(file: TextFile) -> Iterator[Segment]:
    """Yield nothing for another format, or for a pipe, which can be read only once."""
    if (file.format or detect_record_format(file.path)) == "xml" and file.path.is_file():
        with file.append_flag_hint():
            yield from _read_segments(file.path, file.encoding)


def _make_names_unique(names: Sequence[str]) -> list[str]:
    """Append underscores to duplicates: a second column named `note` becomes `note_`."""
    unique_names: dict[str, None] = {}
    for name in map(str.strip, names):
        while name in unique_names:
            name += "_"
        unique_names[name] = None
    return list(unique_names)
