"""`trunsum compare`: a table, a plot and an HTML page for several systems."""

import argparse
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from trunsum.cli.io import OUTPUT_FIELD, apply_reading_flags, build_text_file
from trunsum.cli.runner import Subcommands
from trunsum.cli.score import (
    adapt_bleu_tokenizer,
    add_field_arguments,
    add_scorer_arguments,
    add_source_arguments,
    build_scorer_factory,
    build_source_files,
    check_scored_texts,
    resolve_source_language,
)
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_positive_int
from trunsum.scoring.metrics import METRIC_NAME_BY_SCORE, SCORE_LABELS

if TYPE_CHECKING:
    from trunsum.comparison.systems import Comparison
    from trunsum.comparison.table import Table
    from trunsum.io.records import TextFile
    from trunsum.text.language_identification import LanguageIdentifier

_DEFAULT_SCORE_NAMES = ["rouge1", "rouge2", "rougeL"]
_SEED_SUFFIX = re.compile(r"[-_.]seed[-_]?\d+$")


def add_command(subcommands: Subcommands) -> None:
    summary = "compare systems in a table, a plot and a side-by-side page"
    parser = subcommands.add_parser("compare", help=summary, description=summary)
    add = parser.add_argument
    add("references", metavar="REFERENCES", type=Path, help="lines, or records")
    add("systems", metavar="SYSTEM", type=Path, nargs="+", help="a system's outputs, likewise")
    add_field_arguments(parser)
    add_source_arguments(parser)
    add(
        "--names",
        nargs="+",
        metavar="NAME",
        help="one for each file, the same for the seeds of one system "
        "(default: the files' stems, without a suffix such as -seed1)",
    )
    add("--against", metavar="NAME", help="the system to test the others against (default: last)")
    add(
        "--metrics",
        type=_parse_score_names,
        nargs="+",
        default=[_DEFAULT_SCORE_NAMES],
        metavar="METRIC",
        help=f"any of {', '.join(SCORE_LABELS)}; the last is tested and plotted "
        f"(default: {' '.join(_DEFAULT_SCORE_NAMES)})",
    )
    add("--best", action="store_true", help="print only the name of the top-scoring system")
    add("--precision-recall", action="store_true", help="add P and R for each ROUGE")
    add(
        "--length",
        type=parse_positive_int,
        nargs="+",
        metavar="N",
        help="the requested characters, per system or for all; adds the fraction within 20%% of N",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="STEM",
        help="also write STEM.md, STEM.png and, with --sources, STEM.html",
    )
    add_scorer_arguments(parser)
    parser.set_defaults(run=_run_compare)


def _parse_score_names(text: str) -> list[str]:
    """Parse one argument of --metrics, which may hold several names, as for `trunsum score`."""
    canonical_names = {name.lower(): name for name in SCORE_LABELS}
    try:
        return [canonical_names[name] for name in text.lower().split(",")]
    except KeyError as error:
        message = f"expected {', '.join(SCORE_LABELS)}, got {error}"
        raise argparse.ArgumentTypeError(message) from None


def _run_compare(args: argparse.Namespace) -> None:
    from trunsum.comparison.systems import System, add_unsupported, compare_systems
    from trunsum.comparison.table import build_table, render_markdown
    from trunsum.io.aligned import read_aligned_texts
    from trunsum.scoring.texts import normalize_scored_text
    from trunsum.text.normalize import normalize_text, to_nfc_line

    score_names = [name for group in args.metrics for name in group]
    if len(set(score_names)) < len(score_names):
        raise UserError(f"--metrics lists a metric twice: {' '.join(score_names)}")
    metric_names = {METRIC_NAME_BY_SCORE[name] for name in score_names}
    if args.precision_recall and "rouge" not in metric_names:
        raise UserError("--precision-recall needs a ROUGE among --metrics")
    create_scorer = build_scorer_factory(args, metric_names)
    system_files, reference_files, source_files = _build_input_files(args)
    names = _resolve_system_names(system_files, args)
    baseline_name = names[-1] if args.against is None else normalize_text(args.against)
    if baseline_name not in names:
        choices = ", ".join(dict.fromkeys(names))
        raise UserError(f"--against must be one of {choices}, got {baseline_name!r}")
    lengths = _resolve_requested_lengths(args, len(names))
    if len(set(zip(names, lengths, strict=True))) > len(set(names)):
        raise UserError("--length must be the same for the seeds of one system")
    output_paths = _resolve_output_paths(args)
    identifier, notes = _load_language_identifier(args)

    def build_system(name: str, lines: list[str], length: int | None = None) -> System:
        texts = list(map(normalize_scored_text, lines))
        languages = list(map(identifier.identify_language, texts)) if identifier else None
        return System(name, texts, length, languages)

    scored_files = [*system_files, *reference_files]
    streams = read_aligned_texts([*scored_files, *source_files], primary_index=len(system_files))
    sources = streams.pop() if source_files else []
    check_scored_texts(create_scorer(), scored_files, streams, len(reference_files))
    outputs, references = streams[: len(names)], streams[len(names) :]
    first_references = [
        next(filter(normalize_text, texts), "") for texts in zip(*references, strict=True)
    ]
    systems = list(map(build_system, names, outputs, lengths))
    systems.append(build_system("references", first_references))
    if sources:
        systems = add_unsupported(
            systems, sources, args.lang, resolve_source_language(args, sources)
        )
    comparison = compare_systems(
        systems[:-1],
        systems[-1],
        references,
        adapt_bleu_tokenizer(create_scorer, args, references[0]),
        score_names=score_names,
        baseline_name=baseline_name,
        resamples=args.resamples,
        seed=args.seed,
    )
    table = build_table(comparison, args.lang, precision_recall=args.precision_recall, notes=notes)
    if output_paths:
        _write_outputs(args, output_paths, table, comparison, list(map(to_nfc_line, sources)))
    print(f"{comparison.best_system_name}\n" if args.best else render_markdown(table), end="")


def _resolve_system_names(files: Sequence["TextFile"], args: argparse.Namespace) -> list[str]:
    """Return a name for each of `files`: from --names, or else its system id or stem.

    Files with one name are the seeds of one system.
    """
    from trunsum.io.lines import strip_compression_suffix
    from trunsum.text.normalize import normalize_text

    paths, names = [file.path for file in files], args.names
    if names and len(names) != len(paths):
        raise UserError(f"--names needs one name for each system: {len(paths)}, not {len(names)}")
    names = names or [
        (file.field or "").partition("hyp:")[2] or strip_compression_suffix(file.path).stem
        for file in files
    ]
    names = list(map(normalize_text, names))
    for index, (name, path) in enumerate(zip(names, paths, strict=True)):
        if not name:
            raise UserError(f"{path} has an empty name; give one with --names")
        if name in names[:index] and not args.names:
            raise UserError(
                f"{paths[names.index(name)]} and {path} are both named {name!r}; "
                "give --names, with one name for the seeds of one system"
            )
    # --best and --against can select one seed.
    if args.names or args.best or _SEED_SUFFIX.search(args.against or ""):
        return names
    prefixes = [_SEED_SUFFIX.sub("", name) for name in names]
    return [
        prefix if prefix and prefixes.count(prefix) > 1 and prefix not in names else name
        for name, prefix in zip(names, prefixes, strict=True)
    ]


def _resolve_requested_lengths(args: argparse.Namespace, system_count: int) -> list[int | None]:
    lengths = args.length or [None]
    if len(lengths) not in (1, system_count):
        raise UserError(f"--length needs one N for each system: {system_count}, not {len(lengths)}")
    return lengths if len(lengths) == system_count else lengths * system_count


def _resolve_output_paths(args: argparse.Namespace) -> dict[str, Path]:
    """Return the paths to write, by suffix. Raise before scoring if they cannot be written."""
    from trunsum.comparison.outputs import build_output_paths, check_replaceable
    from trunsum.runtime.requirements import import_optional

    if args.output is None:
        return {}
    import_optional("matplotlib", "report")
    suffixes, input_paths = [".md", ".png"], [args.references, *args.systems]
    if args.sources:
        suffixes.append(".html")
        input_paths.append(args.sources)
    paths = build_output_paths(args.output, suffixes, input_paths)
    check_replaceable(paths)
    return paths


def _load_language_identifier(
    args: argparse.Namespace,
) -> tuple["LanguageIdentifier | None", list[str]]:
    """Return an identifier if the two languages differ and it supports both, and table notes."""
    from trunsum.text.language_identification import LanguageIdentifier, is_same_language

    if not args.source_lang or is_same_language(args.lang, args.source_lang):
        return None, []
    identifier = LanguageIdentifier(args.lang, args.source_lang)
    if unknown := " or ".join(identifier.unsupported_codes):
        return None, [f"The share in {args.lang} is left out: py3langid does not know {unknown}."]
    return identifier, []


def _build_input_files(
    args: argparse.Namespace,
) -> tuple[list["TextFile"], list["TextFile"], list["TextFile"]]:
    """Return one file per system, one per reference stream, and one for --sources if given."""
    from trunsum.io.records import expand_references, expand_systems

    files = [build_text_file(args.references, "--field", args.field, "title")]
    for path in args.systems:
        files.append(build_text_file(path, "--output-field", args.output_field, OUTPUT_FIELD))
    reference_file, *files = apply_reading_flags([*files, *build_source_files(args)], args)
    source_files = [files.pop()] if args.sources else []
    system_files = [system_file for file in files for system_file in expand_systems(file)]
    return system_files, expand_references([reference_file], args.lang), source_files


def _write_outputs(
    args: argparse.Namespace,
    paths: dict[str, Path],
    table: "Table",
    comparison: "Comparison",
    sources: list[str],
) -> None:
    from trunsum.comparison.outputs import check_replaceable
    from trunsum.comparison.page import render_page
    from trunsum.comparison.plot import render_plot
    from trunsum.comparison.table import render_markdown
    from trunsum.io.atomic import resolve_path, write_file_atomically
    from trunsum.text.normalize import normalize_text

    contents = {".md": render_markdown(table).encode(), ".png": render_plot(comparison)}
    if sources:
        title, source_lang = normalize_text(args.output.name), args.source_lang or args.lang
        html = render_page(
            title, table, comparison, sources, lang=args.lang, source_lang=source_lang
        )
        contents[".html"] = html.encode()
    # Write every file before renaming any. The table is renamed first, since `check_replaceable`
    # accepts a plot only together with its table.
    with ExitStack() as stack:
        for suffix, content in reversed(contents.items()):
            temporary_path = stack.enter_context(write_file_atomically(resolve_path(paths[suffix])))
            temporary_path.write_bytes(content)
        check_replaceable(paths)  # again, since a file may have been created during scoring
