"""Reading records from Parquet: only the requested columns, one batch at a time."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trunsum.errors import MissingFieldError, UserError
from trunsum.io.header import (
    FullRecord,
    Record,
    find_other_names,
    join_sentences,
    resolve_field_name,
)
from trunsum.io.limits import (
    MAX_RECORD_CHARACTERS,
    SMALL_PARQUET_COLUMN_BYTES,
    build_limit_error,
    check_compression_ratio,
)
from trunsum.io.lines import open_seekable_file
from trunsum.runtime.requirements import import_optional

logger = logging.getLogger(__name__)

_BATCH_BYTES = 256_000_000
_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 4, 1024
_LIST_ELEMENT_SUFFIX = re.compile(r"(?:\.list\.\w+|\.bag\.array\w*|\.array)+\Z")


def read_parquet(path: Path, fields: Sequence[str]) -> Iterator[Record]:
    """Yield each row's number and its `fields`.

    `a.b` selects from a struct, null gives "", and the sentences of a list are joined.
    """
    for number, values in _read_values(path, fields):
        yield number, _convert_to_texts(f"{path}, row {number}", values, fields)


def read_full_parquet(
    path: Path, fields: Sequence[str], excluded_fields: Sequence[str]
) -> Iterator[FullRecord]:
    """Like `read_parquet`, but add all columns but `excluded_fields`, as text or lists of it."""
    names = _find_other_columns(path, excluded_fields)
    for number, values in _read_values(path, [*fields, *names]):
        texts = _convert_to_texts(f"{path}, row {number}", values[: len(fields)], fields)
        yield number, texts, dict(zip(names, values[len(fields) :], strict=True))


def _convert_to_texts(
    location: str, values: Sequence[Any], fields: Sequence[str]
) -> tuple[str, ...]:
    texts = tuple(map(join_sentences, values, fields))
    if max(map(len, texts), default=0) > MAX_RECORD_CHARACTERS:
        raise build_limit_error(location, MAX_RECORD_CHARACTERS)
    return texts


def _read_values(path: Path, fields: Sequence[str]) -> Iterator[tuple[int, tuple[Any, ...]]]:
    parquet = import_optional("pyarrow.parquet", "parquet")
    with open_seekable_file(path, "Parquet") as file:
        # By default, pyarrow loads the entire columns of a row group.
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        column_paths = list(map(_get_column_name, table.schema))
        try:
            names = [resolve_field_name(field, column_paths) for field in fields]
        except MissingFieldError as error:
            raise MissingFieldError(f"{path}: {error}") from None
        for name in names:
            if _is_in_list_of_structs(table.schema.column(column_paths.index(name))):
                raise UserError(f"{path}: the field {name!r} is in a list of structs, not text")
        unique_names, number = list(dict.fromkeys(names)), 1
        for row_group_index in range(table.num_row_groups):
            group_metadata = table.metadata.row_group(row_group_index)
            chunks = [group_metadata.column(column_paths.index(name)) for name in unique_names]
            batch_rows = _choose_batch_rows(chunks, f"{path}, from row {number}")
            for batch in table.iter_batches(
                batch_rows, [row_group_index], unique_names, use_threads=False
            ):
                for values in zip(
                    *(_get_column_values(batch, name) for name in names), strict=True
                ):
                    yield number, values
                    number += 1


def _find_other_columns(path: Path, fields: Sequence[str]) -> list[str]:
    """Return the columns that are not in `fields`. Warn of those that have no text form."""
    parquet = import_optional("pyarrow.parquet", "parquet")
    with open_seekable_file(path, "Parquet") as file:
        columns = {_get_column_name(column): column for column in parquet.ParquetFile(file).schema}
    names = []
    for name in find_other_names(list(columns), fields):
        column = columns[name]
        is_bytes = "BYTE" in column.physical_type and column.logical_type.type in ("NONE", "UUID")
        if is_bytes or _is_in_list_of_structs(column):
            logger.warning(f"{path}: left out the field {name!r}: bytes, or in a list of structs")
        else:
            names.append(name)
    return names


def _get_column_name(column: Any) -> str:
    """Return the path of the leaf `column`, or of the list whose elements it holds."""
    return _LIST_ELEMENT_SUFFIX.sub("", column.path) if column.max_repetition_level else column.path


def _is_in_list_of_structs(column: Any) -> bool:
    name = _get_column_name(column)
    return column.max_repetition_level > 0 and (name == column.path or ".list." in name)


def _choose_batch_rows(chunks: list[Any], location: str) -> int:
    """Check the declared sizes of a row group's column `chunks`, and return a safe batch size.

    A dictionary-encoded value may fill its chunk and still appear in every row.
    """
    for chunk in chunks:
        sizes = chunk.total_compressed_size, chunk.total_uncompressed_size
        check_compression_ratio(location, *sizes, SMALL_PARQUET_COLUMN_BYTES)
        if chunk.total_uncompressed_size > 4 * MAX_RECORD_CHARACTERS * max(chunk.num_values, 1):
            raise build_limit_error(
                location, MAX_RECORD_CHARACTERS
            )  # even at four bytes a character
    total_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
    return min(max(_BATCH_BYTES // max(total_bytes, 1), _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)


def _get_column_values(batch: Any, name: str) -> list[Any]:
    if name in batch.schema.names:
        column = batch.column(name)
    else:
        outer, *inner = name.split(".")
        struct_field = import_optional("pyarrow.compute", "parquet").struct_field
        column = struct_field(batch.column(outer), inner)
    if column.type != "string":
        column = column.cast(_get_text_type(column.type))
    return ["" if value is None else value for value in column.to_pylist()]


def _get_text_type(data_type: Any) -> Any:
    """Return the Arrow type that has the lists of `data_type`, with strings as their elements."""
    pyarrow = import_optional("pyarrow", "parquet")
    if hasattr(data_type, "value_field"):
        return pyarrow.large_list(_get_text_type(data_type.value_type))
    return pyarrow.large_string()
