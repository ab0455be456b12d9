"""The arguments and handlers of `trunsum-preprocess annotations`."""

import argparse
from pathlib import Path

from trunsum.cli.io import add_reading_arguments, apply_reading_flags
from trunsum.cli.runner import Subcommands
from trunsum.runtime.flags import parse_positive_int

from ..annotations.guidelines import DEFAULT_BEST_COUNT

_DEFAULT_HELP = "default: %(default)s"


def add_command(subcommands: Subcommands) -> None:
    summary = "have annotators score a sample of headlines, and keep the good ones as a test set"
    parser = subcommands.add_parser("annotations", help=summary, description=summary)
    steps = parser.add_subparsers(metavar="STEP", required=True)
    _add_sample_step(steps)
    _add_collect_step(steps)


def _add_sample_step(steps: Subcommands) -> None:
    summary = "sample records at random, and write a sheet of them for each annotator"
    parser = steps.add_parser("sample", help=summary, description=summary)
    add = parser.add_argument
    add("files", type=Path, nargs="+", metavar="RECORDS", help="JSON Lines, or a table")
    add("-o", "--output", type=Path, required=True, metavar="SAMPLE", help="a new directory")
    add("--size", type=parse_positive_int, default=3000, metavar="N", help=_DEFAULT_HELP)
    add("--seed", type=int, default=1, metavar="N", help=_DEFAULT_HELP)
    add("--annotators", type=_parse_annotators, default="a,b", metavar="NAMES", help=_DEFAULT_HELP)
    add("--sheets", choices=["xlsx", "csv"], default="xlsx", help=_DEFAULT_HELP)
    add("--title-field", default="title", metavar="NAME", help=_DEFAULT_HELP)
    add("--text-field", default="text", metavar="NAME", help=_DEFAULT_HELP)
    add_reading_arguments(parser)
    parser.set_defaults(run=_run_sample_step)


def _add_collect_step(steps: Subcommands) -> None:
    summary = "read the filled sheets, and write the test set, the agreement and the rewards"
    parser = steps.add_parser("collect", help=summary, description=summary)
    add = parser.add_argument
    add("sample", type=Path, metavar="SAMPLE", help="the directory that `sample` wrote")
    add("files", nargs="*", default=[], metavar="[NAME=]SHEET", help="default: those in SAMPLE")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the output directory")
    add(
        "--best",
        type=parse_positive_int,
        default=DEFAULT_BEST_COUNT,
        metavar="N",
        help=_DEFAULT_HELP,
    )
    add_reading_arguments(parser)
    parser.set_defaults(run=_run_collect_step)


def _run_sample_step(args: argparse.Namespace) -> None:
    from trunsum.io.records import TextFile

    from ..annotations.sample import create_sample

    files = [TextFile(path, format="jsonl" if path == Path("-") else None) for path in args.files]
    report = create_sample(
        apply_reading_flags(files, args),
        args.output,
        args.annotators,
        size=args.size,
        seed=args.seed,
        sheet_format=args.sheets,
        fields=(args.title_field, args.text_field),
    )
    print(report)


def _run_collect_step(args: argparse.Namespace) -> None:
    from trunsum.io.records import TextFile

    from ..annotations.collect import collect_annotations, format_statistics
    from ..annotations.sample import read_sample

    sample = read_sample(args.sample)
    named_paths = [_parse_sheet_argument(argument) for argument in args.files]
    named_paths = named_paths or [(None, path) for path in sample.sheet_paths.values()]
    files = apply_reading_flags([TextFile(path) for _, path in named_paths], args)
    sheets = [(annotator, file) for (annotator, _), file in zip(named_paths, files, strict=True)]
    print(format_statistics(collect_annotations(sample, sheets, args.output, args.best)))


def _parse_sheet_argument(argument: str) -> tuple[str | None, Path]:
    """Split [NAME=]SHEET into (annotator, path), unless `argument` is an existing path."""
    annotator, _, path = argument.partition("=")
    if path and not Path(argument).exists():
        return annotator, Path(path)
    return None, Path(argument)


def _parse_annotators(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    # A name becomes a file name, and must survive a round trip through a spreadsheet.
    if not all(name[:1].isalpha() and name.isprintable() and "/" not in name for name in names):
        raise argparse.ArgumentTypeError(f"expected names like dolma,tashi, got {text!r}")
    return names
