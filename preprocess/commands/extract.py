"""The `trunsum-preprocess extract` and `train-extractor` commands."""

import argparse
import sys
from pathlib import Path

from trunsum.cli.runner import Subcommands
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_positive_int


def add_extract_command(subcommands: Subcommands) -> None:
    summary = "print the title, date and text of saved pages or wire stories, as JSON Lines"
    parser = subcommands.add_parser("extract", help=summary, description=summary)
    parser.add_argument(
        "pages",
        nargs="+",
        type=Path,
        metavar="PAGE",
        help="an HTML or text file, a directory of them, or a crawl's directory or pages.jsonl",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write a new .jsonl file instead"
    )
    parser.add_argument(
        "--weights", type=Path, metavar="FILE", help="use weights from train-extractor"
    )
    parser.add_argument(
        "--allow-failures",
        action="store_true",
        help="exit with 0 even if some pages could not be read",
    )
    _add_reading_options(parser)
    parser.set_defaults(run=run_extract)


def add_train_extractor_command(subcommands: Subcommands) -> None:
    summary = "train extract's classifiers on pages whose titles and dates you know"
    parser = subcommands.add_parser("train-extractor", help=summary, description=summary)
    parser.add_argument(
        "labels", type=Path, metavar="LABELS", help="records with file, title and date (YYYY-MM-DD)"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the new weights, as JSON"
    )
    parser.add_argument(
        "--pages",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="the base directory of each file (default: the current one, as in extract's output)",
    )
    parser.add_argument(
        "--from-scratch",
        action="store_true",
        help="start from zero instead of the default weights; this needs hundreds of pages",
    )
    _add_reading_options(parser)
    parser.set_defaults(run=run_train_extractor)


def run_extract(args: argparse.Namespace) -> None:
    # The imports are deferred, to keep --help fast.
    from trunsum.io.encoding import canonicalize_encoding
    from trunsum.io.json_lines import encode_json_line
    from trunsum.io.records import detect_record_format
    from trunsum.text.writing import write_records

    from ..extract.extractor import DEFAULT_WEIGHTS_PATH, Extractor
    from ..extract.run import ExtractionStats, extract_pages

    if args.output and detect_record_format(args.output) != "jsonl":
        raise UserError(
            f"cannot write {args.output}: --output must end in .jsonl, or in a compressed form "
            "such as .jsonl.gz"
        )
    extractor, stats = Extractor.load(args.weights or DEFAULT_WEIGHTS_PATH), ExtractionStats()
    encoding = canonicalize_encoding(args.encoding)
    records = extract_pages(args.pages, extractor, stats, encoding, args.workers)
    if args.output:
        write_records(args.output, records)
    else:
        for record in records:
            print(encode_json_line(record).decode(), end="")
    if stats.failed_count and not args.allow_failures:
        raise UserError(str(stats))
    print(stats, file=sys.stderr)


def run_train_extractor(args: argparse.Namespace) -> None:
    from ..extract.training import train_extractor  # deferred, to keep --help fast

    report = train_extractor(
        args.labels, args.pages, args.output, args.from_scratch, args.encoding, args.workers
    )
    print(report)


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="the encoding of plain text (default: UTF-8)",
    )
    parser.add_argument(
        "--workers",
        type=parse_positive_int,
        metavar="N",
        help="the number of processes (default: one for each core)",
    )
