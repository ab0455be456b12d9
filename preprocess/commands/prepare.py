"""`trunsum-preprocess prepare`, and `lexicon` and `embeddings`, which read its output.

Each implementation is imported only when its command runs, to keep --help fast.
"""

import argparse
from pathlib import Path

from trunsum.cli.runner import Subcommands
from trunsum.runtime.flags import (
    parse_non_negative_int,
    parse_positive_int,
    parse_rate,
    parse_shard,
)


def add_prepare_command(subcommands: Subcommands) -> None:
    summary = "encode the corpora of a manifest as a data directory for fairseq-train"
    parser = subcommands.add_parser("prepare", help=summary, description=summary)
    parser.add_argument("manifest", type=Path, metavar="MANIFEST", help="YAML listing the corpora")
    parser.add_argument("destination", type=Path, metavar="DATA", help="the directory to write")
    parser.add_argument(
        "--vocab",
        type=Path,
        metavar="MODEL",
        help="reuse the vocabulary of a sentencepiece .model, prepared data or a model directory",
    )
    parser.add_argument(
        "--vocab-size",
        type=parse_positive_int,
        metavar="N",
        help="the size of a new vocabulary (default: the manifest's vocab_size)",
    )
    parser.add_argument(
        "--new-pieces",
        type=parse_non_negative_int,
        metavar="N",
        help="learn up to N pieces for scripts that --vocab encodes at over 0.75 tokens a "
        "character, or 1.25 if syllabic (default: 4000 for new scripts, but 0 if --vocab is "
        "prepared data that has every output language)",
    )
    parser.add_argument(
        "--trim",
        action="store_true",
        help="drop the pieces of --vocab that training never uses, which rules out export-hf",
    )
    parser.add_argument(
        "--workers",
        type=parse_positive_int,
        metavar="N",
        help="worker processes (default: one for each core)",
    )
    parser.add_argument(
        "--shard",
        type=parse_shard,
        default=(1, 1),
        metavar="I/N",
        help="keep every Nth training pair of each corpus, from the Ith, and all of valid and test",
    )
    parser.set_defaults(run=_run_prepare)


def add_lexicon_command(subcommands: Subcommands) -> None:
    summary = "align the translation corpora of prepared data into a lexicon for the pointer"
    parser = subcommands.add_parser("lexicon", help=summary, description=summary)
    parser.add_argument("data", type=Path, metavar="DATA", help="prepared data")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write"
    )
    parser.add_argument(
        "--corpus",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="the translation corpora to align (default: all)",
    )
    parser.add_argument(
        "--entries",
        type=parse_positive_int,
        default=8,
        metavar="N",
        help="the maximum number of translations of a piece (default: %(default)s)",
    )
    parser.add_argument(
        "--floor",
        type=parse_rate,
        default=0.05,
        metavar="P",
        help="keep only translations with a probability above this (default: %(default)s)",
    )
    parser.add_argument(
        "--pairs",
        type=parse_positive_int,
        default=200_000,
        metavar="N",
        help="align a sample of at most this many pairs (default: %(default)s)",
    )
    parser.set_defaults(run=_run_lexicon)


def add_embeddings_command(subcommands: Subcommands) -> None:
    summary = "make initial embeddings for prepared data with fastText"
    parser = subcommands.add_parser("embeddings", help=summary, description=summary)
    parser.add_argument("data", type=Path, metavar="DATA", help="prepared data")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write"
    )
    parser.add_argument(
        "--width",
        type=parse_positive_int,
        default=256,
        metavar="N",
        help="the model's width (default: %(default)s, as in trunsum_small)",
    )
    parser.add_argument(
        "--vectors",
        type=Path,
        metavar="FILE",
        help="published fastText vectors, .bin or .vec (default: train on DATA's training text)",
    )
    parser.set_defaults(run=_run_embeddings)


def _run_prepare(args: argparse.Namespace) -> None:
    from ..prepare import prepare

    report = prepare(
        args.manifest,
        args.destination,
        vocab=args.vocab,
        workers=args.workers,
        shard=args.shard,
        new_pieces=args.new_pieces,
        trim=args.trim,
        vocab_size=args.vocab_size,
    )
    print(report)


def _run_lexicon(args: argparse.Namespace) -> None:
    from ..lexicon import build_lexicon

    print(build_lexicon(args.data, args.output, args.corpus, args.entries, args.floor, args.pairs))


def _run_embeddings(args: argparse.Namespace) -> None:
    from ..embeddings.build import build_embeddings

    print(build_embeddings(args.data, args.output, args.width, args.vectors))
