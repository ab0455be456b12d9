"""The faults: SIGKILL at a random time or during a write, and a full tmpfs."""

import os
import random
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from benchmarks.faults.jobs import OUTPUT_NAME, Job, RecoveryError, hash_directory
from benchmarks.shell import CommandError, CommandResult, Shell, build_program_command

TIMEOUT_SECONDS = 300
_MAX_ATTEMPTS = 10
_MAX_DELAY_SECONDS = 0.005  # about the time to write one of these small files
_NAMESPACE_VARIABLE = "TRUNSUM_FAULTS_NAMESPACE"


@dataclass
class Baseline:
    """A job's run without a fault."""

    job: Job
    work_directory: Path
    seconds: float
    write_counts: dict[bool, int]  # keyed by whether a previous output is replaced

    @classmethod
    def from_job(cls, job: Job, work_directory: Path) -> Self:
        shell = Shell(work_directory / "logs", TIMEOUT_SECONDS)
        directory, write_counts = work_directory / job.name, {}
        counting_wrapper = *build_program_command("kill_on_write"), directory, 0, 0
        if job.previous_command:
            shell.run(*job.previous_command, directory / "previous")
            shutil.copytree(directory / "previous", directory / OUTPUT_NAME)
        for replaces_output in [True, False] if job.previous_command else [False]:
            if not replaces_output:
                shutil.rmtree(directory / OUTPUT_NAME, ignore_errors=True)
            result = shell.run(*counting_wrapper, *job.command, directory / OUTPUT_NAME)
            write_counts[replaces_output] = int(result.stderr.split()[-1])
        return cls(job, work_directory, result.seconds, write_counts)

    @property
    def directory(self) -> Path:
        return self.work_directory / self.job.name


@dataclass(frozen=True)
class Trial:
    """One fault: inject it, inspect the output, rerun the command, and compare."""

    baseline: Baseline
    directory: Path
    replaces_output: bool

    def run(self, *wrapper: object, timeout: float = TIMEOUT_SECONDS) -> CommandResult:
        shell = Shell(self.baseline.work_directory / "logs", timeout)
        return shell.run(
            *wrapper, *self.baseline.job.command, self.directory / OUTPUT_NAME, allow_failure=True
        )

    def inject_fault(self, fault: Callable[[Self], str | None]) -> str:
        """Inject `fault`, verify the recovery, and return a description of both.

        `fault` returns its description, or None if the command succeeded anyway and must be
        retried.

        Raises:
            RecoveryError: The interrupted output or the rerun is incorrect.
        """
        job, previous_output = self.baseline.job, self.baseline.directory / "previous"
        for _ in range(_MAX_ATTEMPTS):
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir()
            if self.replaces_output:
                shutil.copytree(previous_output, self.directory / OUTPUT_NAME)
            if description := fault(self):
                break
        else:
            raise CommandError(f"{job.name} succeeded {_MAX_ATTEMPTS} times despite the fault")
        file_count = sum(path.is_file() for path in self.directory.rglob("*"))
        description += f", left {file_count} files"
        try:
            expected = hash_directory(self.baseline.directory / OUTPUT_NAME)
            previous_digests = hash_directory(previous_output) if self.replaces_output else None
            job.check_interrupted_output(self.directory / OUTPUT_NAME, expected, previous_digests)
            self._check_rerun(expected)
        except RecoveryError as error:
            raise RecoveryError(f"{description}: {error}") from None
        return description

    def _check_rerun(self, expected: dict[str, str]) -> None:
        if (rerun := self.run()).exit_status:
            raise RecoveryError(f"the rerun failed: {get_last_error_line(rerun)}")
        if stale_paths := [
            path.name for path in self.directory.iterdir() if path.name != OUTPUT_NAME
        ]:
            raise RecoveryError(f"the rerun left {', '.join(stale_paths)}")
        actual = hash_directory(self.directory / OUTPUT_NAME)
        if differing := dict(expected.items() ^ actual.items()):
            raise RecoveryError(f"the rerun differs in {', '.join(sorted(differing))}")


def get_last_error_line(result: CommandResult) -> str:
    return result.stderr.strip().rpartition("\n")[2]


def kill_at_random_time(rng: random.Random, trial: Trial) -> str | None:
    fraction = rng.random()
    result = trial.run(timeout=fraction * trial.baseline.seconds)
    if not result.exit_status:  # the machine is less busy than during the baseline run
        trial.baseline.seconds = result.seconds
    return _describe_if_killed(result, f"killed {fraction:.0%} of the way")


def kill_during_write(rng: random.Random, trial: Trial) -> str | None:
    """Kill at a random write: between two renames with no delay, or within a file with one."""
    write_count = trial.baseline.write_counts[trial.replaces_output]
    step, delay = rng.randint(1, write_count), rng.choice([0, rng.uniform(0, _MAX_DELAY_SECONDS)])
    result = trial.run(*build_program_command("kill_on_write"), trial.directory, step, delay)
    return _describe_if_killed(
        result, f"killed {delay * 1000:.1f} ms after change {step} of {write_count}"
    )


def _describe_if_killed(result: CommandResult, description: str) -> str | None:
    if result.exit_status not in (0, -signal.SIGKILL):
        raise RecoveryError(f"the command failed before the kill: {get_last_error_line(result)}")
    return description if result.exit_status else None


def enter_mount_namespace() -> None:
    """Re-execute this process in a private namespace, where it can mount without root."""
    if _NAMESPACE_VARIABLE in os.environ:
        return
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        raise CommandError("full disks need `unshare` and user namespaces; or give --full-disks 0")
    os.execvpe(
        "unshare",
        [*unshare, sys.executable, *sys.orig_argv[1:]],
        os.environ | {_NAMESPACE_VARIABLE: "1"},
    )


@contextmanager
def mount_tmpfs(directory: Path) -> Iterator[Path]:
    directory.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(rng: random.Random, fraction_range: tuple[float, float], trial: Trial) -> str | None:
    """Run the command with a fraction of the space that it needs, drawn from `fraction_range`."""
    files = filter(Path.is_file, (trial.baseline.directory / OUTPUT_NAME).rglob("*"))
    required_bytes = trial.baseline.job.peak_disk_ratio * sum(path.stat().st_size for path in files)
    free_bytes = int(required_bytes * rng.uniform(*fraction_range))
    filler_path = trial.directory.with_name("filler")
    with filler_path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(trial.directory).free - free_bytes)
    result = trial.run()
    filler_path.unlink()
    description = f"{free_bytes:,} of {required_bytes:,} bytes free"
    error = get_last_error_line(result)
    if not result.exit_status:
        expected = hash_directory(trial.baseline.directory / OUTPUT_NAME)
        if hash_directory(trial.directory / OUTPUT_NAME) == expected:
            return None
        raise RecoveryError(
            f"{description}: the command reported success, and its output is incomplete"
        )
    if "Traceback" in result.stdout + result.stderr:
        raise RecoveryError(f"{description}: a traceback, which ends: {error}")
    if str(trial.directory / OUTPUT_NAME) not in error or "No space left" not in error:
        raise RecoveryError(f"{description}: the error lacks the path or the cause: {error}")
    return description
