"""The child processes of a training run: `trunsum-preprocess prepare`, and fairseq-train.

Neither runs in the caller's process, which may be a notebook: both fork, and fairseq-train also
sets signal handlers, logging and global state.
"""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from trunsum.errors import UserError
from trunsum.workflow.options import Flags, TrainingOptions, format_flags

FLAGS_ACCEPTED = "the flags are valid"  # the trainer's output once `check_flags` passes

_ERROR_LINE = re.compile(r"(?:fairseq-train|trunsum-preprocess(?: prepare)?): error: (.*)")
_STOP_STATUSES = 128 + signal.SIGTERM, 128 + signal.SIGINT

LineHandler = Callable[[str], None]


class ChildProcess:
    """A Python module running in a new interpreter, with its output and errors in one pipe."""

    def __init__(self, name: str, process: subprocess.Popen[str], options: TrainingOptions) -> None:
        self._name, self._process, self._options = name, process, options

    @classmethod
    @contextmanager
    def start(
        cls,
        name: str,
        arguments: Sequence[str],
        options: TrainingOptions,
        inherits_lock: bool = False,
    ) -> Iterator[Self]:
        """Run `python -m` with `arguments`, and terminate it when the block exits.

        Args:
            name: The command's name in error messages.
            arguments: The module, and its arguments.
            options: The user's options, to which the child's errors may refer.
            inherits_lock: Whether WORK stays locked while the child outlives this process.
                fairseq-train has a lock of its own, which its loaders do not inherit.
        """
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "LOGLEVEL": "INFO",  # progress is read from fairseq's log
        }
        with subprocess.Popen(
            [sys.executable, "-P", "-u", "-W", "ignore::FutureWarning", "-m", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            close_fds=not inherits_lock,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                yield cls(name, process, options)
            finally:
                process.terminate()

    def send_message(self, message: Flags | list[str]) -> None:
        """Write one line of JSON to the child. If it has exited, `read_output` reports why."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            line = json.dumps(message, default=str) + "\n"
            os.write(self._process.stdin.fileno(), line.encode())

    def wait_for_line(self, line: str) -> None:
        """Discard the output up to `line`. Raise as `read_output` does."""
        self.read_output(lambda _: None, line)

    def read_output(self, handle_line: LineHandler, final_line: str | None = None) -> None:
        """Pass each line but an error message to `handle_line`, until `final_line` or the exit.

        After an interruption, this stops the child and waits for it, so that a scheduler which
        kills the remaining processes when this one exits does not prevent the last checkpoint.

        Raises:
            UserError: The child failed.
            SystemExit: Only the child received SIGTERM or SIGINT. The status is the child's.
        """
        assert self._process.stdout
        message, last_line = None, ""
        interruption: BaseException | None = None
        while True:
            try:
                if not (line := self._process.stdout.readline()):
                    status = self._process.wait()
                    break
                line = line.rstrip("\n")
                if line == final_line and not interruption:
                    return
                if match := _ERROR_LINE.match(line):
                    message = message or match[1]
                elif line.strip():
                    last_line = line
                    handle_line(line)
            except (KeyboardInterrupt, SystemExit, OSError) as error:
                interruption = interruption or error
                self._process.terminate()
        if interruption:
            raise interruption
        if status in _STOP_STATUSES:
            raise SystemExit(status)
        if status < 0:
            hint = "; memory may have run out" if -status == signal.SIGKILL else ""
            raise UserError(f"{self._name} was killed by {signal.Signals(-status).name}{hint}")
        if status:
            raise self._options.build_error(message or f"{self._name} failed: {last_line}")


def run_prepare(manifest: Path, destination: Path, flags: Flags, options: TrainingOptions) -> None:
    """Run `trunsum-preprocess prepare`, and print its output."""
    paths = str(manifest), str(destination)
    arguments = ["trunsum_preprocess", "prepare", *format_flags(flags), "--", *paths]
    with ChildProcess.start("prepare", arguments, options, inherits_lock=True) as child:
        child.read_output(lambda line: print(line, flush=True))
