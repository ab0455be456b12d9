"""JSON Lines: one JSON value per line. The reader also accepts an array or indented objects."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

from trunsum.errors import UserError
from trunsum.io.header import (
    FullRecord,
    Record,
    find_other_names,
    join_sentences,
    resolve_field_name,
)
from trunsum.io.limits import MAX_LOADED_CHARACTERS, build_limit_error
from trunsum.io.skipping import ErrorHandler, handle_error, report_invalid_byte

# Numbers stay text, as a headline may be one. Data frames write a missing value as NaN.
_TEXT_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
)
_TYPED_DECODER = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_ARRAY_OR_INDENTED_START = re.compile(r"\s*(?:\[|\{\s*\Z)")
_SEPARATOR = re.compile(r"[\s,]*")


def read_json_lines(
    path: Path, lines: Iterable[str], fields: Sequence[str], on_error: ErrorHandler = None
) -> Iterator[Record]:
    """Yield the line number and the text of `fields` for each non-blank element of `lines`.

    Args:
        path: The file that `lines` come from, for error messages.
        lines: One JSON object each.
        fields: Keys, where `a.b` selects from a nested object. A null value gives "", and the
            sentences of a list are joined.
        on_error: Receives the error of each invalid record, instead of the caller.

    Raises:
        UserError: A line is not a JSON object with text under each of `fields`.
    """
    return _parse_objects(
        path,
        lines,
        on_error,
        lambda number, line: (number, _parse_texts(path, number, line, fields)),
    )


def read_full_json_lines(
    path: Path,
    lines: Iterable[str],
    fields: Sequence[str],
    excluded_fields: Sequence[str],
    on_error: ErrorHandler = None,
) -> Iterator[FullRecord]:
    """Like `read_json_lines`, but add a dict of all keys but `excluded_fields`, with JSON types."""

    def parse_record(number: int, line: str) -> FullRecord:
        texts = _parse_texts(path, number, line, fields)
        try:
            record = _TYPED_DECODER.decode(line)
        except ValueError as error:  # `_parse_texts` has raised for any other cause
            raise UserError(f"{path}, line {number}: a number has too many digits") from error
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: expected a JSON object")
        names = find_other_names(list(record), excluded_fields)
        return number, texts, {name: record[name] for name in names}

    return _parse_objects(path, lines, on_error, parse_record)


def write_json_lines(
    file: IO[bytes], values: Iterable[object], *, ascii_only: bool = False
) -> None:
    """Write one line per value to the binary `file`. See `encode_json_line`."""
    file.writelines(encode_json_line(value, ascii_only=ascii_only) for value in values)


def encode_json_line(value: object, *, ascii_only: bool = False) -> bytes:
    """Return `value` as one line of JSON in UTF-8, with its line feed.

    Args:
        value: Any value that `json.dumps` accepts.
        ascii_only: Write non-ASCII characters as `\\uXXXX` escapes.
    """
    return _encode_line(json.dumps(value, ensure_ascii=ascii_only))


def format_json(value: object) -> str:
    """Return `value` as single-line JSON text, with non-ASCII characters unescaped."""
    return json.dumps(value, ensure_ascii=False)


def encode_merged_json_line(serialized_fields: str, fields: dict[str, str]) -> bytes:
    """Return the line for one object with the fields of both arguments, without parsing JSON.

    Args:
        serialized_fields: An object from `format_json`, whose fields come first.
        fields: One or more further fields, with keys that are not in `serialized_fields`.
    """
    text = format_json(fields)
    if serialized_fields != "{}":
        text = f"{serialized_fields[:-1]}, {text[1:]}"
    return _encode_line(text)


def _encode_line(text: str) -> bytes:
    # A lone surrogate has no UTF-8 encoding, and its backslash form is also its JSON escape.
    return f"{text}\n".encode(errors="backslashreplace")


def _parse_objects[Parsed](
    path: Path, lines: Iterable[str], on_error: ErrorHandler, parse: Callable[[int, str], Parsed]
) -> Iterator[Parsed]:
    for number, line in _split_objects(path, lines):
        if on_error and report_invalid_byte(on_error, f"{path}, line {number}", line):
            continue
        try:
            yield parse(number, line)
        except UserError as error:
            handle_error(on_error, error)


def _split_objects(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield the line number and the JSON text of each record."""
    lines = iter(lines)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if _ARRAY_OR_INDENTED_START.match(line):
            yield from _split_document(path, _join_lines(path, chain([line], lines)), number)
            return
        yield number, line
        yield from (entry for entry in enumerate(lines, number + 1) if entry[1].strip())


def _join_lines(path: Path, lines: Iterable[str]) -> str:
    loaded_lines, character_count = [], 0
    for line in lines:
        loaded_lines.append(line)
        character_count += len(line) + 1
        if character_count > MAX_LOADED_CHARACTERS:
            unit = "characters in JSON that is not JSON Lines; convert it with `jq -c '.[]'`"
            raise build_limit_error(str(path), MAX_LOADED_CHARACTERS, unit)
    return "\n".join(loaded_lines).strip()


def _split_document(path: Path, text: str, first_number: int) -> Iterator[tuple[int, str]]:
    """Split one array, or a sequence of objects, which starts at line `first_number`."""
    is_array = text.startswith("[")
    start, line_number, number = 0, first_number, 0
    end = int(is_array)
    while True:
        separator = _SEPARATOR.match(text, end)
        assert separator is not None
        line_number += text.count("\n", start, separator.end())
        start = separator.end()
        if text[start : start + 2] == ("]" if is_array else ""):
            return
        try:
            end = _TEXT_DECODER.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {first_number + error.lineno - 1}: expected JSON Lines or one array "
                f"of objects ({error.msg}: column {error.colno})"
            ) from None
        except RecursionError:
            raise UserError(f"{path}, line {line_number}: the JSON is nested too deeply") from None
        number = max(line_number, number + 1)  # unique even if the array is one line
        yield number, text[start:end]


def _parse_texts(path: Path, number: int, line: str, fields: Sequence[str]) -> tuple[str, ...]:
    try:
        record = _TEXT_DECODER.decode(line)
        return tuple([_get_field_text(record, field) for field in fields])
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {number}: expected one JSON object on each line "
            f"({error.msg}: column {error.colno})"
        ) from None
    except RecursionError:
        raise UserError(f"{path}, line {number}: the JSON is nested too deeply") from None
    except UserError as error:
        raise type(error)(f"{path}, line {number}: {error}") from None


def _get_field_text(record: Any, field: str) -> str:
    if not isinstance(record, dict):
        raise UserError(f"expected a JSON object with the field {field!r}")
    if field not in record:
        outer, _, inner = field.partition(".")
        if inner and outer in record:
            return _get_field_text(record[outer], inner)
        field = resolve_field_name(field, list(record))
    value = record[field]
    return value if isinstance(value, str) else join_sentences(value, field)
