"""`trunsum-preprocess select`: choose the training pairs for a short run."""

import argparse
from pathlib import Path

from trunsum.cli.runner import Subcommands
from trunsum.errors import UserError
from trunsum.runtime.flags import parse_fraction, parse_positive_int


def add_command(subcommands: Subcommands) -> None:
    summary = "select the training pairs whose sources best support their targets"
    parser = subcommands.add_parser("select", help=summary, description=summary)
    add = parser.add_argument
    add("manifest", type=Path, metavar="MANIFEST", help="YAML listing the corpora")
    add("corpus", metavar="CORPUS", help="translations, or articles and headlines in one language")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a new .jsonl or table")
    add("--count", type=parse_positive_int, required=True, metavar="N", help="pairs to write")
    lead_help = "reduce each article to sentences of N to 2N words (default: %(default)s)"
    add("--lead-words", type=parse_positive_int, default=24, metavar="N", help=lead_help)
    keep_help = "the fraction of a random sample that is kept (default: %(default)s)"
    add("--keep", type=parse_fraction, default=0.3, metavar="X", help=keep_help)
    add("--seed", type=int, default=1, metavar="N", help="default: %(default)s")
    parser.set_defaults(run=run_select)


def run_select(args: argparse.Namespace) -> None:
    from trunsum.data.manifest import read_manifest  # --help does not need these
    from trunsum.text.writing import check_output_path, write_table

    from ..common.corpus_lookup import find_corpus
    from ..pair_selection import TextPair, select_pairs

    if not args.keep:
        raise UserError("--keep must be above 0")
    check_output_path(args.output)
    corpus = find_corpus(args.manifest, read_manifest(args.manifest).corpora, args.corpus, "train")
    pairs = select_pairs(corpus, args.count, args.lead_words, args.keep, args.seed)
    write_table(args.output, TextPair._fields, pairs)
    print(f"Wrote {len(pairs):,} pairs to {args.output}.")
