"""Iterables over the source and target texts in a corpus's files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from trunsum.data.data_bin import is_binarized, read_binarized_texts
from trunsum.data.hf_dataset import DatasetSplit
from trunsum.errors import UserError
from trunsum.io.hints import append_option_hint
from trunsum.io.lines import read_lines
from trunsum.io.records import TextFile, match_segment_order, read_plain_lines, read_records

Pair = tuple[int, tuple[str, ...]]  # (line number, (source, target[, draft]))

_OPTION_HINT = "give the corpus `OPTION: VALUE` in the manifest"


@dataclass(frozen=True)
class AlignedFiles:
    """A source file and a target file whose lines correspond."""

    path: Path
    target_path: Path
    encoding: str
    target_encoding: str
    formats: tuple[str | None, str | None] = (None, None)  # "lines", "xml", or None to check
    fields: tuple[str, str] = ("text", "title")  # the sides to read from SGML, XML or TMX

    def __iter__(self) -> Iterator[Pair]:
        """Yield the pairs, except trailing blank lines, which editors often add."""
        last_text_line = 0  # the number of the last line that is not blank
        common_line_count = 0  # the lines that both files have
        with append_option_hint(_OPTION_HINT):
            numbered_pairs = enumerate(zip_longest(*self._read_sides()), 1)
            for line_number, texts in numbered_pairs:
                source, target = texts
                has_both_sides = source is not None and target is not None
                common_line_count += has_both_sides
                if not ((source and source.strip()) or (target and target.strip())):
                    continue
                if not has_both_sides:
                    max_line_count = line_number + sum(1 for _ in numbered_pairs)
                    source_count, target_count = (
                        common_line_count if text is None else max_line_count for text in texts
                    )
                    raise UserError(
                        f"{self.path} has {source_count} lines but {self.target_path} has "
                        f"{target_count}; they must be line-aligned"
                    )
                for blank_line_number in range(last_text_line + 1, line_number):
                    yield blank_line_number, ("", "")
                yield line_number, texts
                last_text_line = line_number

    def _read_sides(self) -> Sequence[Iterable[str]]:
        paths, encodings = (self.path, self.target_path), (self.encoding, self.target_encoding)
        sides = list(map(_read_texts, paths, encodings, self.formats, self.fields))
        if self.formats != ("xml", "xml"):
            return sides
        files = list(map(TextFile, paths, self.fields, self.formats, encodings))
        return match_segment_order(files, list(map(list, sides)))


@dataclass(frozen=True)
class RecordFile:
    """A file of records, in which `fields` name the texts of a pair."""

    path: Path
    fields: tuple[str, ...]
    format: str
    encoding: str
    sheet: str | None = None

    def __iter__(self) -> Iterator[Pair]:
        with append_option_hint(_OPTION_HINT):
            yield from read_records(self.path, self.fields, self.format, self.encoding, self.sheet)


@dataclass(frozen=True)
class UnlabelledFile:
    """A file with one text on each line, which is both source and target."""

    path: Path
    encoding: str
    format: str | None = None  # "lines" if the manifest specifies it

    def __iter__(self) -> Iterator[Pair]:
        with append_option_hint(_OPTION_HINT):
            for line_number, line in enumerate(
                _read_texts(self.path, self.encoding, self.format, "text"), 1
            ):
                yield line_number, (line, line)


PairFiles = AlignedFiles | RecordFile | UnlabelledFile | DatasetSplit


def _read_texts(path: Path, encoding: str, format: str | None, field: str) -> Iterator[str]:
    if is_binarized(path):
        return read_binarized_texts(path, join_subwords=format != "lines")
    if format == "xml":
        return (text for _, (text,) in read_records(path, [field], format, encoding))
    return read_lines(path, encoding) if format == "lines" else read_plain_lines(path, encoding)
