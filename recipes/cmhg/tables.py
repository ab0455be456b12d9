#!/usr/bin/env python
"""The CMHG paper's Tables 2 and 3, for the outputs of a work directory.

WORK holds LANG/test.jsonl from `trunsum-preprocess cmhg`, outputs/LANG-SYSTEM.txt with a line for
each of its items, and perhaps models/LANG-SYSTEM.
"""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open
from tabulate import tabulate

from trunsum.cli.runner import CommandParser
from trunsum.errors import UserError
from trunsum.io.aligned import read_aligned_texts
from trunsum.io.atomic import resolve_path, write_file_atomically
from trunsum.io.records import TextFile, read_full_records
from trunsum.scoring.scorer import Scorer
from trunsum.serialization.model_directory import WEIGHTS_FILE

TABLE_TITLES = {
    2: "Table 2: all test items",
    3: "Table 3: the items with the best annotators' scores",
}
PAPER_LANGUAGES = "bo", "mn", "ug"
PAPER_RESULTS = {  # quoted from the paper, times 100: the size, then each table's scores
    "cino-cum": ("411M", {2: (20, 12, 9), 3: (21, 13, 10)}),
    "swcm": ("457M", {2: (23, 18, 15), 3: (23, 17, 14)}),
    "Qwen2.5": ("72B", {2: (24, 32, 29), 3: (24, 29, 34)}),
    "LLaMA3.1": ("70B", {2: (34, 30, 35), 3: (34, 31, 34)}),
}
LEGEND = "ROUGE-L F from 0 to 100, with its 95% interval. A dash is a missing figure. Items: {}."
CAVEAT = (
    "Rows marked (paper) are quoted, times 100. The paper does not say how it tokenised for ROUGE "
    "or which items were its best 500, so they are not strictly comparable with the others."
)
NO_SCORES_NOTE = "There is nothing to show: this data has no annotators' scores."
_SECTION = rf"## Table .*\n\n((\|.*\n)+\n(.+\n)+\n```\n(.+\n)*```|{NO_SCORES_NOTE})\n"
GENERATED_FILE_PATTERN = re.compile(f"{_SECTION}\n{_SECTION}".encode())  # without user edits


class LanguageColumn:
    """One language's scores."""

    def __init__(self, work_directory: Path, lang: str, systems: Sequence[str]) -> None:
        test = work_directory / lang / "test.jsonl"
        best = [others.get("best") is True for *_, others in read_full_records(test, ["title"])]
        self.lang, self.is_cmhg = lang, any(best)  # only annotated data has best items
        self.item_counts = {2: len(best), 3: sum(best)}
        self.cells: dict[tuple[int, str], str] = {}
        self.signature = ""
        scorer = Scorer(lang, metrics=["rouge"])
        for system in systems:
            if not (path := work_directory / "outputs" / f"{lang}-{system}.txt").exists():
                continue
            titles, outputs = read_aligned_texts([TextFile(test, "title"), TextFile(path)])
            statistics = scorer.statistics(outputs, [titles])
            for table, rows in (2, statistics), (3, statistics[best]):
                if len(rows):
                    result = scorer.report(rows).results["rougeL"]
                    self.cells[table, system] = "{score} ({95% CI})".format_map(
                        result.format_cells()
                    )
                    self.signature = result.signature

    def format_paper_score(self, scores: Sequence[int]) -> str:
        by_language = dict(zip(PAPER_LANGUAGES, scores, strict=True)) if self.is_cmhg else {}
        return str(by_language.get(self.lang, "-"))


def format_model_size(work_directory: Path, system: str, languages: Sequence[str]) -> str:
    """Format the parameter count, for each language if their vocabularies make it differ."""
    paths = [work_directory / "models" / f"{lang}-{system}" / WEIGHTS_FILE for lang in languages]
    sizes = [_format_count(_count_parameters(path)) if path.exists() else "-" for path in paths]
    return sizes[0] if len(set(sizes)) == 1 else " / ".join(sizes)


def _count_parameters(path: Path) -> int:
    try:
        with safe_open(path, "numpy") as file:
            return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    except SafetensorError as error:
        raise UserError(f"{path} is not a valid safetensors file: {error}") from error


def _format_count(count: int) -> str:
    return f"{count / 1e9:.3g}B" if count >= 999_500_000 else f"{count / 1e6:.3g}M"


def format_section(table: int, columns: Sequence[LanguageColumn], sizes: dict[str, str]) -> str:
    heading = f"## {TABLE_TITLES[table]}\n\n"
    if not any(column.item_counts[table] for column in columns):
        return f"{heading}{NO_SCORES_NOTE}\n"
    rows = [
        [system, size, *(column.cells.get((table, system), "-") for column in columns)]
        for system, size in sizes.items()
    ]
    notes = [
        LEGEND.format(
            ", ".join(f"{column.lang} {column.item_counts[table]:,}" for column in columns)
        )
    ]
    if others := ", ".join(column.lang for column in columns if not column.is_cmhg):
        notes.append(f"The data for {others} is not CMHG, and has no annotators' scores.")
    if any(column.is_cmhg for column in columns):
        for name, (size, scores) in PAPER_RESULTS.items():
            rows.append(
                [
                    f"{name} (paper)",
                    size,
                    *(column.format_paper_score(scores[table]) for column in columns),
                ]
            )
        notes.append(CAVEAT)
    headings = ["System", "Size", *(column.lang for column in columns)]
    alignments = ["left"] + ["right"] * (len(headings) - 1)
    grid = tabulate(rows, headings, "pipe", disable_numparse=True, colalign=alignments)
    signatures = [
        f"{column.lang} ROUGE {column.signature}"
        for column in columns
        if column.signature and column.item_counts[table]
    ]
    return heading + "\n".join([grid, "", *notes, "", "```", *signatures, "```\n"])


def format_tables(
    work_directory: Path, languages: list[str], systems: list[str], size_overrides: list[str]
) -> str:
    sizes = {system: format_model_size(work_directory, system, languages) for system in systems}
    for entry in size_overrides:
        system, _, size = entry.rpartition("=")
        if system not in sizes:
            raise UserError(f"--sizes {entry}: expected SYSTEM=SIZE, for one of --systems")
        sizes[system] = size
    columns = [LanguageColumn(work_directory, lang, systems) for lang in languages]
    if not any(column.cells for column in columns):
        raise UserError(
            f"{work_directory / 'outputs'} has no LANG-SYSTEM.txt for these languages and systems"
        )
    return "\n".join(format_section(table, columns, sizes) for table in TABLE_TITLES)


def save_tables(tables: str, output: Path) -> None:
    """Write `tables` to `output`, replacing only an unedited output of this script."""
    path = resolve_path(output)
    if path.exists() and not (
        path.is_file() and GENERATED_FILE_PATTERN.fullmatch(path.read_bytes())
    ):
        raise UserError(
            f"{output} exists, and is not this script's unedited output; pass another -o"
        )
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(tables, encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("work", type=Path, metavar="WORK")
    add("--languages", nargs="+", required=True, metavar="LANG", help="the columns")
    add("--systems", nargs="+", required=True, metavar="SYSTEM", help="the rows")
    add("--sizes", nargs="+", default=[], metavar="SYSTEM=SIZE", help="such as few-shot=135M")
    add("-o", "--output", type=Path, metavar="FILE", help="also write the tables there")
    args = parser.parse_args(argv)
    try:
        tables = format_tables(args.work, args.languages, args.systems, args.sizes)
        if args.output:
            save_tables(tables, args.output)
    except (UserError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    print(tables, end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
