"""The process in which `trunsum train` runs fairseq-train.

It reads two lines of JSON from standard input. The first has flags to check, so that a mistake is
reported before the data is prepared. The second has the arguments of fairseq-train. One process
does both, since importing fairseq takes seconds.
"""

import difflib
import json
import os
import signal
import sys
import threading
from contextlib import suppress

from trunsum.errors import UserError
from trunsum.startup import install_import_hook
from trunsum.workflow.options import WORKFLOW_OPTIONS, Flags, format_flag, format_flags
from trunsum.workflow.processes import FLAGS_ACCEPTED


def main() -> None:
    sys.argv[0] = "fairseq-train"
    install_import_hook()  # an installation with --target does not run the .pth file
    from fairseq_cli.train import cli_main

    import trunsum

    trunsum.register()
    check_flags(json.loads(sys.stdin.readline()))
    print(FLAGS_ACCEPTED)
    if line := sys.stdin.readline():
        sys.argv[1:] = json.loads(line)
        threading.Thread(target=_stop_after_parent_exit, daemon=True).start()
        cli_main()


def check_flags(flags: Flags) -> None:
    """Exit with argparse's error if one of `flags` is unknown, or its value has the wrong type."""
    from fairseq import options

    parser = options.get_training_parser()
    with suppress(UserError):  # it may depend on --init-from, and otherwise it will recur
        options.parse_args_and_arch(parser, ["DATA", *format_flags(flags)], parse_known=True)
    known_flags = [*parser._option_string_actions, *map(format_flag, WORKFLOW_OPTIONS)]
    for flag in map(format_flag, flags):
        if flag not in known_flags:
            matches = difflib.get_close_matches(flag, known_flags, 1, cutoff=0.8)
            hint = f"; did you mean {matches[0]}?" if matches else ""
            parser.error(f"unknown training option {flag}{hint}")


def _stop_after_parent_exit() -> None:
    """Save a checkpoint and exit once standard input closes, as when the parent is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
