"""Matching requested fields to the columns of a table or the keys of a record."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from trunsum.errors import MissingFieldError, UserError

HEADER_SEARCH_ROWS = 20
# A list in such a field holds whole texts, and not the sentences of one text.
_ALTERNATIVES_FIELDS = frozenset(
    """
    references refs targets titles headlines summaries translations
    outputs predictions hypotheses candidates
    """.split()  # noqa: SIM905
)

Row = tuple[int, list[str]]  # the line or row number, and all cells
Record = tuple[int, tuple[str, ...]]  # the line or row number, and the requested fields
FullRecord = tuple[int, tuple[str, ...], dict[str, Any]]  # a `Record`, and its other fields


@dataclass(frozen=True)
class Header:
    """The columns to read from a CSV, TSV or xlsx table.

    Attributes:
        fields: The requested column names or numbers.
        columns: The index of each of `fields`, then those of any other included columns.
        names: The cells of the header row; empty if `fields` are column numbers.
        include_other_columns: Whether `columns` includes every named column.
    """

    fields: Sequence[str]
    columns: list[int]
    names: list[str]
    include_other_columns: bool = False

    @classmethod
    def from_column_numbers(cls, fields: Sequence[str]) -> Self | None:
        """Return the header of a table with no header row, if all `fields` are 1-based numbers."""
        if all(field.isdecimal() and int(field) > 0 for field in fields):
            return cls(fields, [int(field) - 1 for field in fields], [])
        return None

    @classmethod
    def from_row(
        cls, names: list[str], fields: Sequence[str], location: str, include_other_columns: bool
    ) -> Self | None:
        """Return the header with the cells `names`, or None if one of `fields` is not among them.

        Raises:
            UserError: A field matches two columns. The message starts with `location`.
        """
        matches = [find_name_indices(field, names) for field in fields]
        if not all(matches):
            return None
        if duplicates := [names[indices[0]] for indices in matches if len(indices) > 1]:
            raise UserError(f"{location}: two columns are named {duplicates[0]!r}")
        columns = [indices[0] for indices in matches]
        if include_other_columns:
            columns += [
                index for index, name in enumerate(names) if name.strip() and index not in columns
            ]
        return cls(fields, columns, names, include_other_columns)

    def select_data_rows(self, rows: Iterable[Row], location_prefix: str) -> Iterator[Row]:
        """Yield the `rows` that contain data, after `names` as row 0 if `include_other_columns`.

        Args:
            rows: The rows below the header.
            location_prefix: Precedes a row number in an error message, as in "a.csv, line".
        """
        if self.include_other_columns:
            yield 0, self.names
        has_one_name = has_one_column = sum(map(bool, self.names)) == 1
        first_blank_number = 0
        for number, cells in rows:
            has_text = any(map(str.strip, cells))
            if has_text and (has_one_name or not self.names):  # a column may have no name
                has_one_column = (sum(map(bool, cells)) if self.names else len(cells)) == 1
            # Spreadsheets leave empty rows. In a single column they are empty texts, unless they
            # are at the end and have no explicit cell, such as CSV's `""`.
            if not has_text and not (has_one_column and cells == [""]):
                first_blank_number = first_blank_number or number
                continue
            if has_one_column and first_blank_number:
                for blank_number in range(first_blank_number, number):
                    yield blank_number, [""] * max(len(self.names), 1)
            first_blank_number = 0
            if cells == self.names:  # concatenating files repeats the header
                continue
            if number <= HEADER_SEARCH_ROWS and self._is_better_header(cells):
                raise build_second_header_error(f"{location_prefix} {number}")
            yield number, cells

    def is_title_of(self, cells: list[str]) -> bool:
        """Return whether this row is one cell, such as `Text`, above the real header `cells`."""
        return sum(map(bool, self.names)) == 1 and self._is_better_header(cells)

    def _is_better_header(self, cells: list[str]) -> bool:
        """A note above the table, such as `Title, May's export`, can be mistaken for its header."""
        has_more_cells = sum(map(bool, cells)) > sum(map(bool, self.names)) > 0
        return has_more_cells and all(find_name_indices(field, cells) for field in self.fields)


def find_name_indices(field: str, names: Sequence[str]) -> list[int]:
    """Return the indices of `field` in `names`; with no exact match, ignore case and spacing."""
    exact_indices = [index for index, name in enumerate(names) if name == field]
    key = _normalize_name(field)
    return exact_indices or [
        index for index, name in enumerate(names) if _normalize_name(name) == key
    ]


def resolve_field_name(field: str, names: Sequence[str]) -> str:
    """Return the element of `names` that matches `field`.

    Raises:
        MissingFieldError: None matches, or several do.
    """
    indices = find_name_indices(field, names)
    if len(indices) != 1:
        raise MissingFieldError(f"no field {field!r} among {str(list(names))[:500]}")
    return names[indices[0]]


def find_other_names(names: Sequence[str], fields: Sequence[str]) -> list[str]:
    """Return the `names` that match none of `fields`."""
    matched = {index for field in fields for index in find_name_indices(field, names)}
    return [name for index, name in enumerate(names) if index not in matched]


def build_missing_header_error(location: str, fields: Sequence[str], first_row: str) -> UserError:
    """Return the error for a table with no header; `first_row` is its first non-blank row."""
    if not first_row:
        return UserError(f"{location}: the file is empty")
    requested = " and ".join(map(repr, dict.fromkeys(fields)))
    return MissingFieldError(
        f"{location}: no header names {requested}; the file starts {first_row[:80]!r}"
    )


def build_second_header_error(location: str) -> UserError:
    """Return the error for a row at `location` that names the fields better than the header."""
    return UserError(
        f"{location}: this looks like the header, but so does an earlier row; "
        "delete the rows above the real one"
    )


def join_sentences(value: object, field: str) -> str:
    """Return the text of `value`: a string, None, or a list of those, which may be nested."""
    if isinstance(value, list):
        if len(value) > 1 and _normalize_name(field) in _ALTERNATIVES_FIELDS:
            raise UserError(
                f"the field {field!r} holds {len(value)} texts, which are either alternatives or "
                "the sentences of one text; put each alternative in its own file, or give a field "
                "of sentences a singular name"
            )
        return " ".join(filter(None, (join_sentences(item, field).strip() for item in value)))
    if not isinstance(value, str | None):
        raise UserError(f"the field {field!r} holds a {type(value).__name__}, not text")
    return value or ""


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
