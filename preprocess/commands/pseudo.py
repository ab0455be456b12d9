"""`trunsum-preprocess pseudo`: generate a corpus with a teacher model."""

import argparse
import re
from pathlib import Path

from trunsum.cli.few_shot import add_language_model_arguments, build_client_config
from trunsum.cli.runner import DEVICE_HELP, Subcommands, build_config_from_args
from trunsum.decode.engine import PRECISIONS
from trunsum.prompting.types import DEFAULT_MAX_NEW_TOKENS
from trunsum.runtime.flags import (
    parse_fraction,
    parse_non_negative_float,
    parse_positive_int,
    parse_shard,
)
from trunsum.text.languages import parse_language_code

from ..pseudo.settings import (
    DEFAULT_LENGTH_RATIOS,
    DEFAULT_SUMMARY_TOKENS,
    OPTIONAL_FILTERS,
    Settings,
)


def add_command(subcommands: Subcommands) -> None:
    summary = "have a teacher model summarize or translate a corpus, to make a new one"
    parser = subcommands.add_parser("pseudo", help=summary, description=summary)
    add = parser.add_argument
    add("manifest", type=Path, metavar="MANIFEST", help="YAML listing the corpora")
    add("corpus", metavar="CORPUS", help="translation pairs to summarize, or summary pairs")
    teacher_help = "a trunsum model, a Hugging Face name or directory, or a name on --endpoint"
    add("--teacher", required=True, help=teacher_help)
    add("-o", "--output", type=Path, required=True, metavar="DIRECTORY", help="a rerun resumes it")
    add(
        "--to",
        type=parse_language_code,
        metavar="LANG",
        help="the language that the teacher writes",
    )
    add("--drafts", action="store_true", help="add the teacher's summaries, to train a refiner")

    add = parser.add_argument_group("input").add_argument
    add("--split", choices=["train", "valid", "test"], help="default: %(default)s")
    add(
        "--min-source-characters", type=parse_positive_int, metavar="N", help="skip shorter sources"
    )
    add("--sample", type=parse_positive_int, metavar="N", help="take N of the rest, at random")
    add("--seed", type=int, metavar="N", help="for --sample (default: %(default)s)")

    add = parser.add_argument_group("teacher").add_argument
    add("--beam", type=parse_positive_int, metavar="K", help="default: %(default)s")
    add("--lenpen", type=float, metavar="X", help="default: %(default)s")
    add("--no-repeat-ngram-size", type=parse_positive_int, metavar="N")
    add("--device", help=DEVICE_HELP)
    add("--precision", choices=PRECISIONS)

    add = parser.add_argument_group("Hugging Face or endpoint teacher").add_argument
    add("--prompt", metavar="TEXT", help="goes before each text, or around {text}")
    add(
        "--language-code",
        type=_parse_code_override,
        action="append",
        metavar="LANG=CODE",
        help="en=eng_Latn",
    )
    default_help = (
        f"default: {DEFAULT_SUMMARY_TOKENS}, and {DEFAULT_MAX_NEW_TOKENS} for a language model"
    )
    add("--max-summary-tokens", type=parse_positive_int, metavar="N", help=default_help)
    add_language_model_arguments(parser)

    add = parser.add_argument_group("filters").add_argument
    for index, bound in enumerate(["min", "max"]):
        default_help = ", ".join(
            f"{ratios[index]} to {task}" for task, ratios in DEFAULT_LENGTH_RATIOS.items()
        )
        add(
            f"--{bound}-length-ratio",
            type=parse_non_negative_float,
            metavar="X",
            help=f"default: {default_help}",
        )
    add(
        "--max-repetition",
        type=parse_fraction,
        metavar="X",
        help="of n-grams (default: %(default)s)",
    )
    add(
        "--min-overlap",
        type=parse_fraction,
        metavar="X",
        help="of a summary's words with its input",
    )
    add("--skip-filter", action="append", choices=OPTIONAL_FILTERS, help="may be repeated")
    add("--round-trip", metavar="TEACHER", help="translates each output back, to compare it")
    add("--round-trip-prompt", metavar="TEXT", help="as --prompt, for that teacher")
    add(
        "--min-agreement",
        type=parse_fraction,
        metavar="X",
        help="in ROUGE-1 (default: %(default)s)",
    )

    add = parser.add_argument_group("sharding and resuming").add_argument
    add("--shard", type=parse_shard, default=(1, 1), metavar="I/N", help="do part I, from 1 to N")
    add("--chunk-size", type=parse_positive_int, metavar="N", help="pairs that are saved at a time")
    parser.set_defaults(
        run=run_pseudo, **vars(Settings()) | {"skip_filter": [], "language_code": []}
    )


def run_pseudo(args: argparse.Namespace) -> None:
    from ..pseudo.run import make_pseudo_corpus  # slow to import, and --help does not need it

    args.skip_filter, args.language_code = tuple(args.skip_filter), tuple(args.language_code)
    settings = build_config_from_args(Settings, args)
    report = make_pseudo_corpus(
        args.manifest,
        args.corpus,
        args.teacher,
        args.output,
        settings,
        round_trip=args.round_trip,
        device=args.device,
        shard=args.shard,
        access=build_client_config(args),
    )
    print(report)


def _parse_code_override(text: str) -> str:
    if not re.fullmatch(r"[\w-]+=[\w-]+", text):
        raise argparse.ArgumentTypeError(f"expected LANG=CODE, such as en=eng_Latn, got {text!r}")
    return text
