"""A comparison's table: its cells as plain text, and its Markdown form."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from tabulate import tabulate

from trunsum.comparison.systems import LENGTH_TOLERANCE_PERCENT, Comparison, System
from trunsum.scoring.metrics import SCORE_LABELS
from trunsum.scoring.report import Report

# An underscore inside a word is not markup. It stays unescaped, since names such as lead_20 are
# also read in a terminal.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]  # each starts with the system's name; the references' row is last
    notes: list[str]
    signatures: list[str]


def build_table(
    comparison: Comparison, lang: str, *, precision_recall: bool, notes: Sequence[str] = ()
) -> Table:
    """Return a table with a row per system and one for the references.

    Args:
        comparison: The scored systems.
        lang: The language that the outputs should be in.
        precision_recall: Add precision and recall columns for the scores that have them.
        notes: Lines to append to the legend.
    """
    references = comparison.references
    scored_indices = [index for index, text in enumerate(references.texts) if text]
    rows = []
    for name in comparison.reports:
        seeds = [s.select_items(scored_indices) for s in comparison.systems if s.name == name]
        rows.append(
            {"System": name}
            | ({"Seeds": str(len(seeds))} if comparison.has_seeds else {})
            | _format_score_cells(comparison, name, precision_recall)
            | _format_text_statistics(seeds, lang)
        )
    references = references.select_items(scored_indices)
    rows.append({"System": references.name} | _format_text_statistics([references], lang))
    headings = list(rows[0])
    results = comparison.reports[comparison.baseline_name].results
    return Table(
        headings,
        [[row.get(heading, "") for heading in headings] for row in rows],
        [*_format_legend(comparison), *notes],
        Report({name: results[name] for name in comparison.score_names}).format_signatures(),
    )


def render_markdown(table: Table) -> str:
    """Return the table, its notes and its signatures in Markdown."""
    headings, *rows = (list(map(_escape_markdown, row)) for row in [table.headings, *table.rows])
    rows[-1][0] = f"*{rows[-1][0]}*"  # italics distinguish the references from the systems
    alignments = ["left"] + ["right"] * (len(headings) - 1)
    grid = tabulate(rows, headings, "pipe", disable_numparse=True, colalign=alignments)
    notes = map(_escape_markdown, table.notes)
    return "\n".join([grid, "", *notes, "", "```", *table.signatures, "```\n"])


def _format_score_cells(
    comparison: Comparison, system_name: str, precision_recall: bool
) -> dict[str, str]:
    report, seed_scores = comparison.reports[system_name], comparison.seed_scores[system_name]
    row: dict[str, str] = {}
    for name in comparison.score_names:
        label, values = SCORE_LABELS[name], report.results[name].format_cells()
        if precision_recall and "precision" in values:
            row |= {f"{label} P": values["precision"], f"{label} R": values["recall"]}
            label += " F"
        deviation = _format_deviation([scores[name] for scores in seed_scores])
        row[label] = f"{values['score']}{deviation} ({values['95% CI']})"
    if len(comparison.reports) > 1:
        row["p"] = report.results[comparison.primary_score_name].format_cells().get("p", "-")
    return row


def _format_text_statistics(seeds: Sequence[System], lang: str) -> dict[str, str]:
    row = {"Length": f"{fmean(seed.compute_mean_length() for seed in seeds):.1f}"}
    if length := seeds[0].requested_length:
        row["Requested"] = str(length)
        fractions = [seed.compute_fraction_near_length(length) for seed in seeds]
        row[f"Within {LENGTH_TOLERANCE_PERCENT}%"] = f"{fmean(fractions):.2%}"
    if seeds[0].languages:
        fractions = [seed.compute_fraction_in_language(lang) for seed in seeds]
        row[f"In {lang}"] = f"{fmean(fractions):.2%}"
    if seeds[0].unsupported:
        rates = [100 * seed.compute_fraction_unsupported() for seed in seeds]
        row["Unsupported"] = f"{fmean(rates):.2f}{_format_deviation(rates)}%"
    return row


def _format_deviation(values: Sequence[float]) -> str:
    return f" ± {stdev(values):.2f}" if len(values) > 1 else ""


def _format_legend(comparison: Comparison) -> list[str]:
    notes = [
        f"Items: {sum(map(bool, comparison.references.texts)):,}. Brackets hold 95% intervals. "
        "Length is the mean, in characters."
    ]
    if len(comparison.reports) > 1:
        label, baseline = SCORE_LABELS[comparison.primary_score_name], comparison.baseline_name
        notes.append(f"p is from a two-sided paired test of {label} against {baseline}.")
    if comparison.has_seeds:
        notes.append(
            "A score is the mean ± the standard deviation over seeds. "
            "Intervals and p are over items, for these seeds."
        )
    if comparison.references.unsupported:
        notes.append("Unsupported is the rate of texts with a number or name not in the source.")
    if comparison.references.languages:
        notes.append("The references' share in the language shows how often the identifier errs.")
    return notes


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", html.escape(text, quote=False))
