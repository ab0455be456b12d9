"""The entry point of `trunsum`, and the subcommands that inspect the installation."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import trunsum
from trunsum.cli import (
    compare,
    convert,
    explain,
    few_shot,
    generate,
    ranker,
    recipe,
    score,
    serve,
    train,
)
from trunsum.cli.runner import DEVICE_HELP, Subcommands, run_command

DESCRIPTION = "Train, summarize, translate and score with one model. --version prints the version."


def main(argv: Sequence[str] | None = None) -> int:
    """Run `trunsum` with `argv`, by default `sys.argv[1:]`, and return its exit status."""
    if list(sys.argv[1:] if argv is None else argv) == ["--version"]:
        from trunsum.runtime.requirements import PackageMetadata

        print("trunsum", PackageMetadata.read().version)
        return 0
    commands = [
        generate.add_summarize_command,
        generate.add_translate_command,
        ranker.add_command,
        generate.add_lead_command,
        train.add_command,
        serve.add_command,
        few_shot.add_command,
        score.add_command,
        compare.add_command,
        explain.add_command,
        convert.add_export_command,
        convert.add_import_command,
        convert.add_export_hf_command,
        _add_path_command,
        _add_doctor_command,
        recipe.add_command,
    ]
    return run_command("trunsum", DESCRIPTION, commands, argv)


def _add_path_command(subcommands: Subcommands) -> None:
    parser = subcommands.add_parser("path", help="print the plugin's directory, for --user-dir")
    parser.set_defaults(run=lambda _: print(Path(trunsum.__file__).parent))


def _add_doctor_command(subcommands: Subcommands) -> None:
    parser = subcommands.add_parser(
        "doctor", help="check the installation and the kernels, and report what will run"
    )
    parser.add_argument("--device", help=DEVICE_HELP)
    parser.set_defaults(run=_run_doctor)


def _run_doctor(args: argparse.Namespace) -> None:
    from trunsum.doctor.report import print_report

    print_report(args.device)
