"""Argument parsing, signal handling and error reporting for `trunsum` and `trunsum-preprocess`."""

import argparse
import logging
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from itertools import pairwise
from typing import TYPE_CHECKING, NoReturn

from trunsum.cli.streams import configure_standard_streams
from trunsum.errors import UserError, format_cli_error
from trunsum.runtime.cpu import START_METHOD

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Subcommands = argparse._SubParsersAction

DEVICE_HELP = "cpu, cuda or cuda:N; by default a GPU if there is one"


def run_command(
    program: str,
    description: str,
    commands: Iterable[Callable[[Subcommands], None]],
    argv: Sequence[str] | None,
) -> int:
    """Parse `argv`, run the subcommand that it names, and return the exit status.

    A `UserError` or `OSError` is printed as one line, without a traceback.

    Args:
        program: The command's name, which prefixes its messages.
        description: The summary in `--help`.
        commands: Functions that add subparsers. Each subparser sets the default `run` to a
            function of the parsed arguments.
        argv: The arguments; None for `sys.argv[1:]`.
    """
    parser = CommandParser(prog=program, description=description)
    subcommands = parser.add_subparsers(metavar="COMMAND", required=True)
    for add_command in commands:
        add_command(subcommands)
    configure_standard_streams()
    logging.basicConfig(format=f"{program}: %(message)s")
    # Otherwise a progress bar's lock starts a process, which warns when the command is killed.
    multiprocessing.set_start_method(START_METHOD, force=True)
    # SystemExit unwinds the stack, so SIGTERM also removes any partially written output.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        try:
            args = parser.parse_command(sys.argv[1:] if argv is None else argv)
            args.run(args)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (UserError, OSError) as error:
        print(f"{program}: error: {format_cli_error(error)}", file=sys.stderr)
        return 1
    return 0


def build_config_from_args[Config: DataclassInstance](
    config_class: type[Config], args: argparse.Namespace
) -> Config:
    """Construct the dataclass `config_class` from the attributes of `args` with the same names."""
    return config_class(**{field.name: getattr(args, field.name) for field in fields(config_class)})


class CommandParser(argparse.ArgumentParser):
    """An argument parser that reports an error in one line, without the usage text."""

    def parse_command(self, argv: Sequence[str]) -> argparse.Namespace:
        """Like `parse_intermixed_args`, so FILE may follow a flag, but also with subcommands.

        A parser that sets the default `unknown_arguments` receives them there, without an error.
        """
        if self.get_default("unknown_arguments") is not None:
            args, unknown_arguments = self.parse_known_args(argv)
            # argparse takes the value of an unknown flag for a positional argument, if one is left.
            for flag, value in pairwise(unknown_arguments):
                is_pair = flag.startswith("-") and not value.startswith("-")
                if is_pair and (flag, value) not in pairwise(argv):
                    self.error(f"{flag} and its value must follow the positional arguments")
            args.unknown_arguments = unknown_arguments
            return args
        subparsers = next(
            (action.choices for action in self._actions if isinstance(action, Subcommands)), None
        )
        if subparsers is None:
            return self.parse_intermixed_args(argv)
        if argv and argv[0] in subparsers:
            return subparsers[argv[0]].parse_command(argv[1:])
        return self.parse_args(argv)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")
