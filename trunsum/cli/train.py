"""`trunsum train`: from a manifest to a model directory and its scores."""

import argparse
from pathlib import Path

from trunsum.cli.runner import Subcommands


def add_command(subcommands: Subcommands) -> None:
    summary = "prepare corpora, train a model on them and score it"
    parser = subcommands.add_parser(
        "train",
        help=summary,
        usage="%(prog)s MANIFEST WORK [flags]",
        description=f"{summary}. Run it again to resume.",
        epilog="Every other flag goes to fairseq-train, such as --lr, --max-tokens, --arch, "
        "--stop-time-hours and --cpu. Any flag may also stand in the manifest's `training:` "
        "section, as in `max_update: 2000`.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("manifest", metavar="MANIFEST", type=Path, help="YAML listing the corpora")
    add("work", metavar="WORK", type=Path, help="the directory for WORK/model and WORK/scores.txt")
    add("--init-from", metavar="MODEL", help="fine-tune a model directory or a Hugging Face model")
    add("--max-update", metavar="N", help="stop after N updates (default: by the corpora's size)")
    add("--precision", help="fp32, fp16 or bf16 (default: the fastest on the device)")
    add(
        "--max-test-items",
        metavar="N",
        help="score at most N items of each corpus (default: by the model's size)",
    )
    add = parser.add_argument_group("flags of trunsum-preprocess prepare").add_argument
    add("--vocab", metavar="MODEL", help="reuse a vocabulary (default: that of --init-from)")
    add("--vocab-size", metavar="N", help="the size of a new vocabulary")
    add("--new-pieces", metavar="N", help="add up to N subwords to a reused vocabulary")
    add("--trim", action="store_true", help="drop its subwords that training never uses")
    parser.set_defaults(run=_run_train, unknown_arguments=[])


def _run_train(args: argparse.Namespace) -> None:
    from trunsum.workflow.options import parse_flags
    from trunsum.workflow.run import train_model

    flags = vars(args).copy()
    del flags["run"]
    manifest, work = flags.pop("manifest"), flags.pop("work")
    train_model(manifest, work, parse_flags(flags.pop("unknown_arguments")) | flags)
