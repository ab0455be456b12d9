"""Runs commands as subprocesses, with a timeout, and measures their time and memory."""

import contextlib
import os
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

REPOSITORY_ROOT = Path(__file__).parent.parent
CORE_COUNT = len(os.sched_getaffinity(0))


class CommandError(Exception):
    """A command failed or timed out. The suite records that and continues."""


@dataclass
class CommandResult:
    seconds: float = 0
    stdout: str = ""
    stderr: str = ""
    peak_bytes: int = 0
    exit_status: int = 0


@dataclass
class Shell:
    """Runs the commands of one measurement, and keeps their command lines and logs."""

    directory: Path
    timeout: float
    history: list[str] = field(default_factory=list)

    def run(
        self,
        *arguments: object,
        env: Mapping[str, object] | None = None,
        until: Callable[[str], bool] = lambda line: False,
        track_memory: bool = False,
        allow_failure: bool = False,
    ) -> CommandResult:
        """Run a command from the repository root.

        Args:
            arguments: The command line; each element is converted to a string.
            env: Variables to add to the environment.
            until: The command is killed at the first line of output for which this is true.
            track_memory: Whether to sample the peak memory of the command and its children.
            allow_failure: Whether to return the result after a failure or a timeout.

        Raises:
            CommandError: The command failed or timed out, and `allow_failure` is false.
        """
        command = list(map(str, arguments))
        variables = {name: str(value) for name, value in (env or {}).items()}
        self.history.append(shlex.join([*map("=".join, variables.items()), *command]))
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.directory.mkdir(parents=True, exist_ok=True)
        stderr_path = self.directory / "stderr.txt"
        result, lines, stopped_early = CommandResult(), [], False

        start = time.perf_counter()
        with stderr_path.open("w") as stderr:
            process = subprocess.Popen(
                command,
                cwd=REPOSITORY_ROOT,
                env=os.environ | {"PATH": search_path} | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                encoding="utf-8",
                process_group=0,  # so that its child processes can be killed with it
            )
        timer = threading.Timer(self.timeout, _kill_process_group, [process])
        timer.start()
        if track_memory:
            threading.Thread(target=_track_peak_memory, args=(process, result), daemon=True).start()
        try:
            for line in process.stdout:
                lines.append(line)
                if stopped_early := until(line):
                    break
            else:
                process.wait()
            result.seconds = time.perf_counter() - start
        finally:
            timer.cancel()
            _kill_process_group(process)
            process.communicate()

        result.stdout, result.stderr = "".join(lines), stderr_path.read_text(errors="replace")
        (self.directory / "stdout.txt").write_text(result.stdout)
        result.exit_status = process.returncode
        if allow_failure:
            return result
        if result.seconds >= self.timeout:
            raise CommandError(f"timed out after {self.timeout:g} s")
        if process.returncode and not stopped_early:
            stderr_tail = " ".join(result.stderr.strip().splitlines()[-2:])[-300:]
            raise CommandError(f"exit status {process.returncode}: {stderr_tail}")
        return result


class ResourceUsage(NamedTuple):
    cpu_seconds: float  # unlike wall time, this is stable on a busy machine
    peak_mib: float


def measure_resource_usage(shell: Shell, command: Sequence[object]) -> ResourceUsage:
    def get_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = get_cpu_seconds()
    result = shell.run(*command, track_memory=True)
    return ResourceUsage(get_cpu_seconds() - before, result.peak_bytes / 2**20)


def build_program_command(name: str) -> list[str]:
    """Return the command line that starts `benchmarks/programs/<name>.py`."""
    return ["python", "-m", f"benchmarks.programs.{name}"]


def _kill_process_group(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _track_peak_memory(process: subprocess.Popen[str], result: CommandResult) -> None:
    """Sample the process tree's proportional set size, which counts a shared page once."""
    while process.returncode is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            processes = [parent, *parent.children(recursive=True)]
            used_bytes = sum(member.memory_full_info().pss for member in processes)
            result.peak_bytes = max(result.peak_bytes, used_bytes)
        time.sleep(0.25)
