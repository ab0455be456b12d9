"""The -o flag of the commands that write one output per text, and the records that they write."""

import argparse
import pickle
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from trunsum.cli.io import OUTPUT_FIELD, InputRecord
from trunsum.io.formats import detect_record_format

if TYPE_CHECKING:
    from trunsum.io.xlsx import Cell

_RENAMED_FIELD_PREFIX = "input_"
_MAX_EXACT_CELL_INTEGER = 10**15  # a spreadsheet rounds a number to 15 digits


class OutputRecord(NamedTuple):
    source: InputRecord
    fields: Mapping[str, Any]  # the command's own, including `OUTPUT_FIELD`


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    """Add -o, which `write_results` uses."""
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=lambda name: None if name == "-" else Path(name),
        help="a new file: .jsonl, .json, .csv, .tsv or .xlsx for each record beside its output, "
        "or a name such as .txt for lines (default: standard output)",
    )


def has_record_output(args: argparse.Namespace) -> bool:
    """Return whether `write_results` writes whole records, and not only each output's line."""
    if args.output is None:
        return getattr(args, "nbest", None) is not None
    return detect_record_format(args.output) is not None


def write_results(args: argparse.Namespace, results: Iterable[OutputRecord]) -> None:
    """Write `results` to `args.output`, which is validated before the first result is computed."""
    from trunsum.io.json_lines import format_json
    from trunsum.text.writing import check_output_path, write_lines, write_records

    records = (_merge_fields(result, args.document) for result in results)
    if has_record_output(args):
        lines = map(format_json, records)
    else:
        lines = map(str, (result.fields[OUTPUT_FIELD] for result in results))
        # Among several outputs, a line break within one would misalign the rest.
        if len(args.document or []) != 1:
            lines = map(_join_lines, lines)
    if args.output is None:
        for line in lines:
            print(line, flush=True)
        return
    check_output_path(args.output)
    match detect_record_format(args.output):
        case None:
            write_lines(args.output, lines)
        case "jsonl":
            write_records(args.output, records)
        case _:
            _write_as_table(args.output, records)


def _merge_fields(result: OutputRecord, documents: list[Path] | None) -> dict[str, Any]:
    """Return the command's fields, then the input's own, renamed where their names are taken."""
    number, text, input_fields = result.source
    file_field = {"file": str(documents[number - 1])} if documents else {}
    record = {"number": number, **file_field, "text": text, **result.fields}
    reserved_names = set(record)
    for name, value in (input_fields or {}).items():
        if name in reserved_names and (name, value) != ("text", text):
            while name in record or name in (input_fields or {}):
                name = _RENAMED_FIELD_PREFIX + name
        record[name] = value
    return record


def _write_as_table(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Write a column for each key of any record. Records are spooled until all keys are known."""
    from trunsum.text.writing import write_table

    columns: dict[str, None] = {}
    with tempfile.TemporaryFile() as spool:
        record_count = 0
        for record in records:
            columns |= dict.fromkeys(record)
            pickle.dump(record, spool)
            record_count += 1
        spool.seek(0)
        spooled = (pickle.load(spool) for _ in range(record_count))
        rows = ([_convert_to_cell(record.get(name)) for name in columns] for record in spooled)
        write_table(path, list(columns) or ["number", "text", OUTPUT_FIELD], rows)


def _convert_to_cell(value: Any) -> "Cell":
    from trunsum.io.json_lines import format_json

    is_long_integer = isinstance(value, int) and abs(value) >= _MAX_EXACT_CELL_INTEGER
    return format_json(value) if is_long_integer or isinstance(value, list | dict) else value


def _join_lines(text: str) -> str:
    return " ".join(filter(None, text.splitlines()))
