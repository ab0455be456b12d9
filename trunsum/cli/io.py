"""The input flags that commands share, and the reading that they control."""

import argparse
import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trunsum.errors import UserError, format_cli_error
from trunsum.io.formats import RECORD_FORMATS
from trunsum.runtime.flags import parse_shard

if TYPE_CHECKING:
    from trunsum.io.records import TextFile

logger = logging.getLogger(__name__)

FORMATS = ["lines", *RECORD_FORMATS]
OUTPUT_FIELD = "output"

_MAX_BUFFERED_CHARACTERS = 32_000_000  # bounds memory use if the texts are very long


class InputRecord(NamedTuple):
    number: int  # the 1-based position in the unsharded input, in which skipped records count
    text: str
    fields: dict[str, Any] | None = None  # all of the record's own, if they were requested


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `read_texts` uses."""
    add = parser.add_argument
    add("file", metavar="FILE", type=Path, nargs="?", help="by default, standard input")
    add("--document", metavar="FILE", type=Path, nargs="+", help="read each file as one text")
    add("--format", choices=FORMATS, help="by default, FILE's extension")
    add("--field", help="the key or column that holds the text (default: text)")
    add_reading_arguments(parser)
    add("--shard", metavar="I/N", type=parse_shard, help="read only the Ith of N consecutive parts")
    add(
        "--on-error",
        choices=["stop", "skip"],
        default="stop",
        help="skip: report an invalid record and continue (default: stop)",
    )


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --encoding and --sheet, which `apply_reading_flags` uses."""
    for flag, description in [
        ("--encoding", "a code page such as cp1252 (default: UTF-8)"),
        ("--sheet", "a workbook's sheet (default: the one that has the columns)"),
    ]:
        description += "; with FILE=, for that file only"
        parser.add_argument(flag, metavar="[FILE=]NAME", action="append", help=description)


def read_texts(args: argparse.Namespace, include_fields: bool = False) -> Iterator[InputRecord]:
    """Return an iterator over the input's records, or over those of `args.shard`."""
    files = apply_reading_flags(_build_input_files(args), args)
    can_skip = args.on_error == "skip"
    numbers = range(1, sys.maxsize)
    if args.shard:
        # Consecutive shards need an extra pass to count the texts, but `cat` can merge them.
        for file in files:
            if file.path == Path("-") or (file.path.exists() and not file.path.is_file()):
                raise UserError("--shard reads the input twice, so it needs a file and not a pipe")
        shard_number, shard_count = args.shard
        errors: list[UserError] = []
        on_error = errors.append if can_skip else None
        count = sum(1 for file in files for _ in file.read_texts(include_fields, on_error))
        count += len(errors)
        numbers = numbers[
            count * (shard_number - 1) // shard_count : count * shard_number // shard_count
        ]
    return _read_records(files, numbers, include_fields, can_skip)


def _read_records(
    files: list["TextFile"], numbers: range, include_fields: bool, can_skip: bool
) -> Iterator[InputRecord]:
    """Yield the records whose number is in `numbers`, and log those that are skipped."""
    number = skipped_count = 0

    def skip_record(error: UserError) -> None:
        nonlocal number, skipped_count
        number += 1
        if number in numbers:
            skipped_count += 1
            logger.warning("skipped %s", format_cli_error(error))

    on_error = skip_record if can_skip else None
    for text, fields in chain.from_iterable(
        file.read_texts(include_fields, on_error) for file in files
    ):
        number += 1
        if number >= numbers.stop:
            break
        if number in numbers:
            yield InputRecord(number, text, fields)
    if skipped_count and skipped_count == number:
        raise UserError(f"no record is valid; skipped {skipped_count}")


def build_text_file(path: Path, flag: str, field: str | None, default_field: str) -> "TextFile":
    """Return a reader of records if the suffix of `path` names a record format, or else of lines.

    Args:
        path: The file to read.
        flag: The flag that sets `field`, for the error message.
        field: The key or column to read, if the user gave one. It is an error for lines.
        default_field: The key or column to read if `field` is None.
    """
    from trunsum.io.records import TextFile, detect_record_format

    if detect_record_format(path):
        return TextFile(path, field or default_field)
    if field:
        raise UserError(f"{flag} needs records, but {path} is not named like .jsonl, .csv or .xlsx")
    return TextFile(path)


def apply_reading_flags(files: Sequence["TextFile"], args: argparse.Namespace) -> list["TextFile"]:
    """Return copies of `files` with the encoding and the sheet that `args` give for each."""
    from trunsum.io.encoding import canonicalize_encoding
    from trunsum.io.records import detect_record_format

    paths = [file.path for file in files]
    encodings = resolve_per_file_flag(paths, "--encoding", args.encoding)
    sheets = resolve_per_file_flag(paths, "--sheet", args.sheet)
    if args.sheet and all(
        (file.format or detect_record_format(file.path)) != "xlsx" for file in files
    ):
        raise UserError("--sheet needs an xlsx workbook")
    return [
        replace(
            file,
            encoding=canonicalize_encoding(encoding or "utf-8"),
            sheet=sheet,
            is_only_input=len(files) == 1,
        )
        for file, encoding, sheet in zip(files, encodings, sheets, strict=True)
    ]


def resolve_per_file_flag(
    paths: list[Path], flag: str, entries: list[str] | None
) -> list[str | None]:
    """Return the value of a repeatable `[FILE=]VALUE` flag for each of `paths`.

    A path gets the value of its `FILE=VALUE` entry, or else that of a bare `VALUE`, or else None.

    Raises:
        UserError: One of `entries` names a file that is not in `paths`.
    """
    default_value, values_by_path = None, {}
    for entry in entries or []:
        file_name, _, value = entry.rpartition("=")
        if not file_name:
            default_value = value
        elif Path(file_name) in paths:
            values_by_path[Path(file_name)] = value
        else:
            raise UserError(f"{flag} {entry}: {file_name} is not one of the command's files")
    return [values_by_path.get(path, default_value) for path in paths]


def iter_available_batches(
    texts: Iterable[InputRecord], max_batch_size: int
) -> Iterator[list[InputRecord]]:
    """Read `texts` in a thread, and return an iterator over batches of those read so far.

    It blocks only while no text is available. A file therefore gives batches of `max_batch_size`,
    while a terminal or a pipe gets an output after every line. If reading raises an exception,
    the iterator raises it after it has yielded the earlier texts.
    """
    condition = threading.Condition()
    buffer: list[InputRecord] = []
    character_count = 0
    is_finished = False
    read_error: Exception | None = None

    def fill_buffer() -> None:
        nonlocal character_count, is_finished, read_error
        try:
            for record in texts:
                with condition:
                    while (
                        len(buffer) == max_batch_size or character_count > _MAX_BUFFERED_CHARACTERS
                    ):
                        condition.wait()
                    buffer.append(record)
                    character_count += len(record.text) + len(str(record.fields or ""))
                    condition.notify()
        except Exception as error:
            read_error = error
        with condition:
            is_finished = True
            condition.notify()

    def take_batch() -> list[InputRecord]:
        nonlocal buffer, character_count
        with condition:
            condition.wait_for(lambda: buffer or is_finished)
            batch, buffer, character_count = buffer, [], 0
            condition.notify()
        return batch

    def iter_batches() -> Iterator[list[InputRecord]]:
        while batch := take_batch():
            yield batch
        if read_error:
            raise read_error

    # Started here and not in the generator, so that reading overlaps with loading the model.
    threading.Thread(target=fill_buffer, daemon=True).start()
    return iter_batches()


def _build_input_files(args: argparse.Namespace) -> list["TextFile"]:
    from trunsum.io.records import TextFile, detect_record_format

    if args.document:
        if args.file or args.format or args.field:
            raise UserError("--document cannot be combined with FILE, --format or --field")
        return [TextFile(path, format="document") for path in args.document]
    path = args.file or Path("-")
    format = args.format or detect_record_format(path) or "lines"
    if format == "lines" and args.field:
        raise UserError(f"--field needs records: add --format with one of {', '.join(FORMATS[1:])}")
    return [TextFile(path, None if format == "lines" else args.field or "text", args.format)]
