"""The arguments and handler of `trunsum-preprocess cmhg`."""

import argparse
from pathlib import Path

from trunsum.cli.runner import Subcommands
from trunsum.runtime.flags import parse_fraction, parse_positive_int
from trunsum.text.languages import parse_language_code


def add_command(subcommands: Subcommands) -> None:
    summary = "split one language of the CMHG benchmark, with no test item left in training"
    parser = subcommands.add_parser("cmhg", help=summary, description=summary)
    add = parser.add_argument
    add(
        "data",
        type=Path,
        metavar="DATA",
        help="DATA/LANG contains CMHG's CSV files, or train.jsonl, valid.jsonl and test.jsonl",
    )
    add(
        "--lang",
        type=parse_language_code,
        required=True,
        help="the subdirectory: in CMHG, bo, mn or ug",
    )
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the output directory")
    add(
        "--valid",
        type=parse_positive_int,
        metavar="N",
        help="number of articles (default: 5%%, at most 1,000)",
    )
    add(
        "--similarity",
        type=parse_fraction,
        metavar="FRACTION",
        help="remove articles that have at least this Jaccard index with a held-out item "
        "(default and minimum: 0.3)",
    )
    parser.set_defaults(run=_run_cmhg)


def _run_cmhg(args: argparse.Namespace) -> None:
    from ..cmhg.run import convert_benchmark

    print(convert_benchmark(args.data, args.lang, args.output, args.valid, args.similarity))
