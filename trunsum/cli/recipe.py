"""`trunsum recipe`: the internal steps that the scripts in recipes/ call. --help omits it."""

import argparse
import os
import shlex
from pathlib import Path

from trunsum.cli.runner import Subcommands


def add_command(subcommands: Subcommands) -> None:
    steps = subcommands.add_parser("recipe").add_subparsers(metavar="STEP", required=True)
    parser = steps.add_parser("defaults", help="print the default flags as bash assignments")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"])
    parser.set_defaults(run=_print_defaults)

    parsers = {}
    for name, run, summary in (
        ("lock", _lock_directory, "lock WORK's lock file, which is open as DESCRIPTOR"),
        ("check-untrained", _check_untrained, "fail if WORK has checkpoints or a trained model"),
        ("check-inputs", _check_inputs, "compare an experiment's inputs with the record NAME"),
        ("commit-inputs", _commit_inputs, "store the checked inputs in each record NAME"),
    ):
        parsers[name] = steps.add_parser(name, help=summary)
        parsers[name].add_argument("work", metavar="WORK", type=Path)
        parsers[name].set_defaults(run=run)
    parsers["lock"].add_argument("descriptor", metavar="DESCRIPTOR", type=int)
    add = parsers["check-inputs"].add_argument
    add("name", metavar="NAME")
    add("--variables", type=str.split, default=[], help="the names of environment variables")
    add("--data", type=Path, help="a directory of input files")
    parsers["commit-inputs"].add_argument("names", metavar="NAME", nargs="+")


def _print_defaults(args: argparse.Namespace) -> None:
    from trunsum.training.fine_tuning import FINE_TUNING_FLAGS
    from trunsum.workflow import defaults
    from trunsum.workflow.options import format_flags

    if not (precision := args.precision):
        from trunsum.decode.torch_engine import resolve_device

        precision = defaults.select_training_precision(resolve_device("cpu" if args.cpu else None))
    print(f"PRECISION={precision}")
    for name, flags in {
        "plugin_flags": defaults.PLUGIN_FLAGS | {"cpu": args.cpu},
        "training_flags": defaults.TRAINING_FLAGS | {precision: precision != "fp32"},
        "fine_tuning_flags": dict(FINE_TUNING_FLAGS),
    }.items():
        print(f"{name}=({shlex.join(format_flags(flags))})")


def _lock_directory(args: argparse.Namespace) -> None:
    from trunsum.workflow.locks import lock_work_directory

    lock_work_directory(args.work, args.descriptor)


def _check_untrained(args: argparse.Namespace) -> None:
    from trunsum.workflow.work_directory import WorkDirectory

    WorkDirectory(args.work).check_untrained()


def _check_inputs(args: argparse.Namespace) -> None:
    from trunsum.workflow.experiment import check_experiment_inputs

    variables = {name: os.environ.get(name) for name in args.variables}
    check_experiment_inputs(args.work, args.name, variables, args.data)


def _commit_inputs(args: argparse.Namespace) -> None:
    from trunsum.workflow.experiment import commit_experiment_inputs

    for name in args.names:
        commit_experiment_inputs(args.work, name)
