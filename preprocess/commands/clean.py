"""The arguments and handler of `trunsum-preprocess clean`."""

import argparse
from pathlib import Path

from trunsum.cli.io import FORMATS, add_reading_arguments, apply_reading_flags
from trunsum.cli.runner import Subcommands, build_config_from_args
from trunsum.runtime.flags import parse_fraction, parse_non_negative_int, parse_positive_int
from trunsum.text.languages import parse_language_code

from ..clean.config import HEADLINE_POLICIES, CleanConfig


def add_command(subcommands: Subcommands) -> None:
    summary = "normalize, deduplicate and split raw articles into a corpus for prepare"
    parser = subcommands.add_parser("clean", help=summary, description=summary)
    add = parser.add_argument
    add("files", type=Path, nargs="*", metavar="FILE", help="records (default: standard input)")
    add(
        "--lang",
        type=parse_language_code,
        required=True,
        help="a code such as ne, bo, ug or mn-Mong",
    )
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the output directory")
    add("--workers", type=parse_positive_int, metavar="N", help="processes (default: one per core)")

    add("--format", choices=FORMATS[1:], help="by default, FILE's extension, or else jsonl")
    add("--title-field", metavar="NAME", help="the headline's key or column (default: title)")
    add("--text-field", metavar="NAME", help="the body's key or column (default: text)")
    add_reading_arguments(parser)

    for flag, description in [
        ("--similarity", "minimum Jaccard index of a near duplicate"),
        ("--train-purity", "minimum fraction of a text's letters in the language's script"),
        ("--test-purity", "the same for valid and test, and for their headlines"),
    ]:
        add(
            flag,
            type=parse_fraction,
            metavar="FRACTION",
            help=f"{description} (default: %(default)s)",
        )
    add(
        "--boilerplate",
        dest="boilerplate_threshold",
        type=parse_non_negative_int,
        metavar="N",
        help="remove lines that occur in N or more articles; 0 removes none "
        "(default: 0.1%% of the articles, at least 5)",
    )
    add(
        "--repeated-headlines",
        choices=HEADLINE_POLICIES,
        help="cut a headline out of its body (default), drop such articles, or keep them unchanged",
    )
    add(
        "--remove-stop-words",
        action="store_true",
        help="remove the language's stop words from each body",
    )
    add(
        "--stop-words",
        dest="stop_words_path",
        type=Path,
        metavar="FILE",
        help="remove these words from each body",
    )
    for split in "valid", "test":
        add(
            f"--{split}",
            dest=f"{split}_size",
            type=parse_non_negative_int,
            metavar="N",
            help="number of articles (default: 5%%, at most 3,000)",
        )
    add("--seed", type=int, metavar="N", help="seed of the split (default: %(default)s)")
    parser.set_defaults(run=_run_clean, **vars(CleanConfig(lang="")))


def _run_clean(args: argparse.Namespace) -> None:
    from trunsum.io.records import TextFile

    from ..clean.run import clean_corpus

    files = [TextFile(path, format=args.format) for path in args.files or [Path("-")]]
    config = build_config_from_args(CleanConfig, args)
    print(clean_corpus(apply_reading_flags(files, args), args.output, config))
