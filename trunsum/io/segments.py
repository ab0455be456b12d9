"""Selecting fields from the segments of WMT's SGML and XML, and of TMX."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from trunsum.errors import MissingFieldError, UserError
from trunsum.io.header import Record

ROLES = SOURCE, REFERENCE, HYPOTHESIS = "src", "ref", "hyp"
_ROLES_BY_DEFAULT_FIELD = {"text": SOURCE, "title": REFERENCE, "output": HYPOTHESIS}
_SAMPLE_SEGMENTS = 10_000  # a TMX file declares no list of its languages


class Side(NamedTuple):
    """Identifies one of a segment's parallel texts.

    Attributes:
        role: One of `ROLES`.
        name: The translator or system, or in TMX the language; "" if the file gives none.
        language: A code such as en-US, or "".
    """

    role: str
    name: str = ""
    language: str = ""

    @property
    def field(self) -> str:
        """The field name that selects this side, such as `ref:A`."""
        return f"{self.role}:{self.name}" if self.name else self.role


class Segment(NamedTuple):
    """A segment's line number, its id (None in TMX), and its parallel texts."""

    line_number: int
    id: str | None
    texts: dict[Side, str]


def select_segment_fields(
    path: Path, segments: Iterator[Segment], fields: Sequence[str]
) -> Iterator[Record]:
    """Yield each segment's line number and the text of its `fields`, or "" for a missing side.

    A field is a role, a name, both (`ref:A`), or a language. The default fields `text`, `title`
    and `output` select `src`, `ref` and `hyp`. A file with one side needs no field name.

    Raises:
        UserError: There is no segment, or a field matches no side or two sides of one segment.
    """
    sample = list(islice(segments, _SAMPLE_SEGMENTS))
    if not sample:
        raise UserError(f"{path} has no <seg> elements")
    all_sides = list(dict.fromkeys(side for segment in sample for side in segment.texts))
    has_one_side = len({side.role for side in all_sides}) == 1 and all(
        len(segment.texts) <= 1 for segment in sample
    )
    if has_one_side and len(set(fields)) == 1 and not {":", "."} & set(fields[0]):
        fields = [all_sides[0].role] * len(fields)
    for field in fields:
        if not find_matching_sides(field, all_sides):
            raise MissingFieldError(f"{path}: no field {field!r} among {_format_sides(all_sides)}")

    @cache
    def select_sides(sides: tuple[Side, ...]) -> list[Side | None]:
        matches = [find_matching_sides(field, sides) for field in fields]
        for field, candidates in zip(fields, matches, strict=True):
            if len(candidates) > 1:
                raise UserError(
                    f"{path}: {field!r} matches {_format_sides(candidates)}; "
                    "name one of them as the field"
                )
        return [candidates[0] if candidates else None for candidates in matches]

    number = 0
    for line_number, _, texts in chain(sample, segments):
        number = max(line_number, number + 1)  # unique even if the file is one line
        sides = select_sides(tuple(texts))
        yield number, tuple([texts[side] if side else "" for side in sides])


def find_matching_sides(field: str, sides: Iterable[Side]) -> list[Side]:
    """Return the `sides` that `field` selects, by the most specific rule that matches any."""
    sides, key = list(sides), _normalize_name(field)
    role = _ROLES_BY_DEFAULT_FIELD.get(key, key)
    human_sides = [side for side in sides if side.role != HYPOTHESIS]
    return (
        [side for side in sides if side.role == role]
        or [side for side in sides if _normalize_name(side.field) == key]
        or [side for side in human_sides if _normalize_name(side.language) == key]
        or [side for side in sides if _normalize_name(side.name) == key]
        or [side for side in human_sides if _is_same_language(side.language, key)]
    )


def unwrap_lines(text: str) -> str:
    """Replace the line breaks and indentation of pretty-printed XML with single spaces."""
    return " ".join(filter(None, (line.strip(" \t\r") for line in text.split("\n"))))


def _is_same_language(first_code: str, second_code: str) -> bool:
    """Match `pt` with `pt-BR`, but not `pt-PT` with `pt-BR`."""
    shorter, longer = sorted(map(_normalize_name, (first_code, second_code)), key=len)
    return longer.startswith(f"{shorter}-")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "-", name.strip().casefold())


def _format_sides(sides: Iterable[Side]) -> str:
    return ", ".join(
        side.field + (f" ({side.language})" if side.language not in ("", side.name) else "")
        for side in islice(sides, 40)
    )
